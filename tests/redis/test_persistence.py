"""RDB, AOF, DUMP and replicas."""

import shutil
import socket
import time

import pytest
import redis

from tests.redis.harness import HERE, Client, eventually, module_server, wait_for_child
from tests.redis.workload import HOUR, write_everything

KEPT = HERE / "encoding-900"
"""Written by probds 0.1.0 in Redis 7.0, whose files every later server reads. Never replace it."""


def restart(server):
    server.stop()
    server.start()


def test_a_background_save_survives_a_restart(flavour, tmp_path):
    with module_server(flavour, tmp_path) as server, Client(server) as db:
        write_everything(db)
        saved = db.contents()
        db.bgsave()
        assert wait_for_child(db)["rdb_last_bgsave_status"] == "ok"
        db.close()
        restart(server)
        assert db.contents() == saved
        assert db("BF.ADD", "grown:a", "after") == 1


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_the_aof_and_its_rewrite_survive_a_restart(flavour, tmp_path, preamble):
    options = ("--appendonly", "yes", "--appendfsync", "always", "--aof-use-rdb-preamble", preamble)
    with module_server(flavour, tmp_path, *options) as server, Client(server) as db:
        write_everything(db, "rewritten")
        db.bgrewriteaof()
        assert wait_for_child(db)["aof_last_bgrewrite_status"] == "ok"
        write_everything(db, "appended")
        # The first deadline has passed by the restart, but the second hit kept the key alive.
        hits = db.pipeline().execute_command("RL.HIT", "kept", 5, 50)
        hits.execute_command("RL.HIT", "kept", 5, HOUR).execute()
        db("RL.HIT", "renewed", 5, 1)
        time.sleep(0.06)
        assert db("RL.HIT", "renewed", 5, HOUR)[1] == 4
        written = db.contents()
        db.close()
        restart(server)
        assert db.contents() == written


def test_saved_data_needs_the_prefix_that_wrote_it(flavour, tmp_path):
    options = ("--appendonly", "yes", "--appendfsync", "always")
    with module_server(flavour, tmp_path, *options, prefix="PY.") as server, Client(server) as db:
        db("PY.BF.ADD", "seen", "ann")
    with pytest.raises(RuntimeError, match=r"(?i)unknown command 'PY\.BF\.ADD'"):
        module_server(flavour, tmp_path, *options).start()
    with server, Client(server) as db:
        assert db("PY.BF.EXISTS", "seen", "ann") == 1


def run_out_of_memory_in_a_batch(db):
    db("BF.RESERVE", "cramped", 0.01, 1000, "EXPANSION", 30_000)
    db.config_set("maxmemory", db.info("memory")["used_memory"] + (10 << 20))
    *added, refused = db("BF.MADD", "cramped", *range(2000))
    db("CF.RESERVE", "crowded", 1000, "EXPANSION", 30_000)
    *inserted, not_inserted = db("CF.INSERT", "crowded", "ITEMS", *range(2000))
    db.config_set("maxmemory", 0)
    assert sum(added) == 1000
    assert 600 < sum(inserted) <= 1024
    assert isinstance(refused, redis.exceptions.OutOfMemoryError)
    assert isinstance(not_inserted, redis.exceptions.OutOfMemoryError)


def test_a_replica_ends_identical_and_takes_over(flavour, tmp_path_factory):
    strict = ("--propagation-error-behavior", "panic", "--appendonly", "yes")
    with (
        module_server(flavour, tmp_path_factory.mktemp("primary")) as first,
        module_server(flavour, tmp_path_factory.mktemp("replica"), *strict) as second,
        Client(first) as primary,
        Client(second) as replica,
    ):
        write_everything(primary, "synced")
        write_everything(replica, "dropped")
        replica.config_set("repl-diskless-load", "swapdb")
        replica.replicaof("127.0.0.1", first.port)
        eventually(lambda: replica.info("replication")["master_link_status"] == "up")
        replica.config_set("maxmemory", 1)  # it must take what the primary took
        replica.client_pause(150, all=False)  # so that it applies the hits later than they were
        write_everything(primary, "streamed")
        primary("BF.RESERVE", "large", 0.01, 1_000_000)
        run_out_of_memory_in_a_batch(primary)
        for _ in range(30):
            primary("RL.HIT", "short", 3, 4)
            time.sleep(0.001)
        primary("RL.HIT", "short", 100, HOUR)
        primary.set("done", 1)
        eventually(lambda: replica.exists("done"))
        replica.config_set("maxmemory", 0)
        assert replica.contents() == primary.contents()
        assert replica("RL.PEEK", "log:streamed", 100, HOUR)[:2] == [1, 49]
        with pytest.raises(redis.ReadOnlyError):
            replica("BF.ADD", "grown:synced", "ann")

        replica.replicaof("NO", "ONE")
        wait_for_child(replica)
        replica("DEBUG", "LOADAOF")
        assert replica.contents() == primary.contents()
        assert replica("RL.HIT", "log:streamed", 52, HOUR)[:2] == [1, 0]


BUSY_THREAD = """
import threading
stop = threading.Event()
def spin(stop):
    while not stop.is_set():
        pass
threading.Thread(target=spin, args=[stop]).start()
"""


def test_a_save_forks_safely_while_another_thread_holds_the_gil(db):
    db("BF.ADD", "seen", "ann")
    db("PROBE.READ", "key", BUSY_THREAD)
    try:
        for _ in range(3):
            db.bgsave()
            assert wait_for_child(db)["rdb_last_bgsave_status"] == "ok"
            assert db.many([("BF.ADD", "seen", "ann"), ("BGSAVE",)])[0] == 0  # with the GIL kept
            assert wait_for_child(db)["rdb_last_bgsave_status"] == "ok"
    finally:
        db("PROBE.READ", "key", "stop.set()")


def test_other_threads_run_while_the_server_waits_for_clients(db):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        program = f"import socket; socket.create_connection({listener.getsockname()}).close()"
        code = f"import threading; threading.Timer(0.05, exec, [{program!r}, {{}}]).start()"
        db("PROBE.READ", "key", code)
        caller, (address, _) = listener.accept()
        caller.close()
    assert address == "127.0.0.1"


def test_a_handler_can_start_a_process(db):
    code = "import os\nif not (pid := os.fork()): os._exit(7)\nreply = os.waitpid(pid, 0)[1] >> 8"
    assert db("PROBE.READ", "key", code) == 7


def test_dump_and_restore(db):
    write_everything(db)
    digest = db.digest()
    for key in db.keys("*"):
        db.restore(key, max(db.pttl(key), 0), db.dump(key), replace=True)
    assert db.digest() == digest


def crc64(data):
    """The checksum that ends a DUMP payload: the Jones polynomial, reflected."""
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x95AC9329AC4BC9B5 if crc & 1 else 0)
    return crc.to_bytes(8, "little")


def sealed(body, like):
    payload = body + like[-10:-8]
    return payload + crc64(payload)


def test_a_cut_or_damaged_payload_is_refused(db):
    db("BF.RESERVE", "seen", 0.1, 10)
    db.config_set("rdbcompression", "no")  # or two payloads could mean the same bytes
    payload = db.dump("seen")
    db.config_set("rdbcompression", "yes")
    body = payload[:-10]
    assert sealed(body, payload) == payload
    cut = [body[:size] for size in range(10, len(body) - 1)]
    flipped = [body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :] for at in range(12, len(body))]
    replies = db.many([("RESTORE", "bad", 0, sealed(one, payload)) for one in cut + flipped])
    assert {str(reply) for reply in replies} == {"Bad data format"}
    assert db.figure("values") == 1


@pytest.mark.parametrize(
    ("encoding", "advice"), [(4, "move filters with BF.SCANDUMP"), (901, "upgrade probds")]
)
def test_another_encoding_is_refused_with_advice(db, encoding, advice):
    db("BF.ADD", "seen", "ann")
    payload = db.dump("seen")
    type_id = int.from_bytes(payload[2:10], "big")
    assert type_id & 1023 == 900
    body = payload[:2] + (type_id - 900 + encoding).to_bytes(8, "big") + payload[10:-10]
    with pytest.raises(redis.ResponseError, match="Bad data format"):
        db.restore("other", 0, sealed(body, payload))
    assert advice in db.server.log.read_text()


def test_data_from_the_first_release_still_opens(flavour, tmp_path):
    """The AOF is a rewrite without a preamble, then commands; the RDB has the same keys."""
    shutil.copytree(KEPT, tmp_path, dirs_exist_ok=True)
    for appendonly in ("no", "yes"):
        options = ("--appendonly", appendonly)
        with module_server(flavour, tmp_path, *options) as server, Client(server) as db:
            db.restore("dumped", 0, (KEPT / "filter.dump").read_bytes())
            for key in ("seen", "dumped"):
                assert db("BF.MEXISTS", key, 0, 299, "later", "absent") == [1, 1, 1, 0]
            assert db("HIST.QUANTILE", "latency", 0.5) == b"20"
            assert db("NOTE", "LIST", "notes") == [b"kept"]
            (member, score), _ = db.zrange("log", 0, -1, withscores=True)
            assert member == b"%d-0" % score
            assert db.pexpiretime("log") == score + 2**50
