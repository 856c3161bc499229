"""Replay is all or nothing, and keeps no more than the first run did."""

import sys
from contextlib import closing, suppress

import pytest
import redis

from probds._native import memory
from probds._native.resp_writer import ReplyWriter
from probds.commands import GROWS, STRING, CommandError, CommandTable, Engine, Key, Module, Text
from probds.hosts.server import Limits, Server, frames
from probds.hosts.server.directory import Directory
from probds.storage import FormatError
from tests.commands import slips
from tests.server.harness import client, files_in, opened, run

PUT = "db.put(key, STRING, b'v')"
PUT_MORE = "db.put(b'more', STRING, b'v')"
ENDINGS = {
    "well": PUT,
    "with nothing changed": "pass",
    "with more changed": f"{PUT}; {PUT_MORE}",
    "in an error at once": "raise CommandError('ERR no')",
    "in an error half way": f"{PUT}; raise CommandError('ERR no')",
    "in an error later": f"{PUT}; {PUT_MORE}; raise CommandError('ERR no')",
    "in an exception half way": f"{PUT}; 1 / 0",
    "in an error for one item": f"{PUT}; reply = [1, CommandError('ERR no')]",
    "out of memory": f"{PUT}; raise MemoryError",
    "out of disk": f"{PUT}; raise OSError(28, 'No space left on device')",
}
JOURNALED = [name for name in ENDINGS if PUT in ENDINGS[name] and "out of" not in name]
SLIP = "SLIP", "k", "s", "exec(world['code'])"


def ending(name):
    slips.world["code"] = ENDINGS[name]
    return {"table": slips.table()}


@pytest.mark.parametrize("first", JOURNALED)
def test_an_entry_must_end_as_it_first_did_or_no_file_changes(tmp_path, first):
    with opened(tmp_path, **ending(first)) as db:
        with suppress(redis.ResponseError):
            db.execute_command(*SLIP)
        db.set("later", 1)
        keys = db.mget("k", "more", "later")
    with (tmp_path / "journal.0").open("ab") as journal:
        journal.write(b"torn")
    (tmp_path / ".probds-left.tmp").touch()
    before = files_in(tmp_path)
    for other in ENDINGS.keys() - {first}:
        refused = pytest.raises((FormatError, MemoryError), match=r"journal\.0, byte 22: .*SLIP")
        with refused, Server(directory=tmp_path, **ending(other)):
            pass
        assert files_in(tmp_path) == before
    with opened(tmp_path, **ending(first)) as db:
        assert db.mget("k", "more", "later") == keys


def test_a_later_standard_module_does_not_replay_for_a_users_of_its_name(tmp_path):
    own = Module("cuckoo")
    own.command("CF.ADD", flags=GROWS, args=[Key("key"), Text("item")])(
        lambda db, key, item: db.put(key, STRING, item)
    )
    with opened(tmp_path, table=CommandTable(["keys", own])) as db:
        db.execute_command("CF.ADD", "key", "mine")
    with pytest.raises(FormatError, match="load the module cuckoo"), Server(directory=tmp_path):
        pass
    with opened(tmp_path, table=CommandTable(["strings", own])) as db:
        assert db.get("key") == b"mine"


def write_version_1(directory, *requests):
    entries = ReplyWriter(sys.maxsize)
    for request in [("@time", "1700000000000"), *requests]:
        entries.add(request)
    header = frames.with_checksum(frames.FILE_HEADER.pack(frames.JOURNAL_MAGIC, 1, 0))
    (directory / "journal.0").write_bytes(b"".join([header, *frames.frame(entries.take())]))


@pytest.mark.parametrize("name", ENDINGS)
def test_an_entry_of_version_1_is_refused_only_if_it_is_skipped_or_lacks_room(tmp_path, name):
    write_version_1(tmp_path, ("slips/SLIP", *SLIP), ("strings/SET", "SET", "later", "1"))
    if "at once" in name or "out of" in name:
        with pytest.raises((FormatError, MemoryError)), Server(directory=tmp_path, **ending(name)):
            pass
        assert {path.name for path in tmp_path.iterdir()} == {"journal.0", "lock"}
    else:
        with opened(tmp_path, **ending(name)) as db:
            assert db.get("later") == b"1"


@pytest.mark.parametrize("value", ["UNLISTED, b'x'", "STRING, 'x'"])
def test_a_mistake_in_version_1_never_keeps_the_server_from_starting(tmp_path, value):
    write_version_1(tmp_path, ("slips/SLIP", "SLIP", "k", "s", f"db.put(key, {value})"))
    for starts in (1, 2, 3):
        with Server(directory=tmp_path, table=slips.table()) as server, client(server) as db:
            assert (db.exists("k"), db.incr("starts")) == (1, starts)
    with opened(tmp_path, table=slips.table()) as db:
        with pytest.raises(redis.ResponseError, match="the key b'k' cannot be saved"):
            db.save()
        assert run(db, "DEL k\nSAVE") == [1, b"OK"]


@pytest.mark.parametrize("catches", [False, True])
def test_room_that_was_refused_is_refused_again_whatever_the_limit(tmp_path, catches):
    code = f"db.reserve(1); {PUT}\ntry: db.reserve(10**6); {PUT_MORE}\nexcept CommandError: "
    with opened(tmp_path, table=slips.table(), limits=Limits(memory=10**5)) as db:
        with suppress(redis.OutOfMemoryError):
            db.execute_command("SLIP", "k", "s", code + ("pass" if catches else "raise"))
        db.execute_command("SLIP", "other", "s", f"db.reserve(1); db.reserve(1); {PUT}")
    with opened(tmp_path, table=slips.table()) as db:
        assert db.mget("k", "more", "other") == [b"v", None, b"v"]


@pytest.mark.parametrize(
    "code", [ENDINGS["out of memory"], ENDINGS["out of disk"], f"{PUT}; db.replicate(b'TYPO')"]
)
def test_a_write_that_no_replay_would_repeat_goes_into_a_snapshot(tmp_path, code):
    with opened(tmp_path, table=slips.table()) as db:
        pipeline = db.pipeline(transaction=False).incr("n").execute_command("SLIP", "k", "s", code)
        assert pipeline.incr("n").execute(raise_on_error=False)[::2] == [1, 2]
        db.incr("n")
    with opened(tmp_path) as db:
        assert db.mget("k", "n") == [b"v", b"3"]


def test_a_replicated_request_may_hold_numbers(tmp_path):
    code = f"{PUT}; db.replicate('SLIP', 5, 0.5, {PUT!r})"
    with opened(tmp_path, table=slips.table()) as db:
        db.execute_command("SLIP", "k", "s", code)
    with opened(tmp_path, table=slips.table()) as db:
        assert db.get(5) == b"v"


WRITES = [
    ("ZADD", "z", *range(400)),
    ("BF.MADD", "f", *range(400)),
    ("TOP.ADD", "t", *range(100)),
    ("PFADD", "h", *range(100)),
    ("BF.REBUILD", "f", "z"),
]


def contents(engine):
    reads = "ZRANGE z 0 -1 WITHSCORES", "BF.CARD f", "TOP.LIST t COUNT 999", "GET h"
    return [engine.execute(*read.split()) for read in reads]


def test_memory_that_fails_at_any_point_of_a_replay_skips_nothing(tmp_path):
    with closing(Directory(tmp_path, first := Engine(), "no", 2**40)):
        for request in WRITES:
            first.execute(*request)
    for successes in range(10_000):
        engine, directory = Engine(), None
        memory.fail_after(successes)
        with suppress(MemoryError):
            directory = Directory(tmp_path, engine, "no", 2**40)
        has_failed = memory.fail_after(None)
        if directory is not None:
            directory.close()
            assert contents(engine) == contents(first)
        if not has_failed:
            break
    assert successes > 20


FURTHER_WRITES = [
    ("ZADD", "z", *range(1000, 1400)),
    ("GEOADD", "z", *(word for n in range(80) for word in (n, n, -n))),
    ("RL.HIT", "z", 1000, 10**15, "COST", 300),
    ("RL.RESERVE", "z", "holds", "SLIDING", 1000, 10**15, "id", "COST", 300),
    ("RL.SETTLE", "z", "holds", "SLIDING", 1000, 10**15, "1 0 1 id", 300),
    ("ZUNIONSTORE", "z", 2, "z", "z"),
    ("BF.MADD", "f", *range(1000, 2000)),
    ("BF.REBUILD", "f", "z"),
    ("TOP.ADD", "t", *range(1000, 1100)),
    ("TOP.MERGE", "t", "other t"),
    ("PFADD", "h", *range(1000, 3000)),
    ("PFMERGE", "h", "sparse", "dense"),
]
SOURCES = [("TOP.ADD", "other t", "x"), ("PFADD", "sparse", "x"), ("PFADD", "dense", *range(3000))]


@pytest.mark.parametrize("request_", FURTHER_WRITES, ids=lambda request: request[0])
def test_memory_that_fails_at_any_point_of_a_write_leaves_what_a_restart_gives(tmp_path, request_):
    for successes in range(10_000):
        path, engine = tmp_path / str(successes), Engine()
        with closing(Directory(path, engine, "no", 2**40)) as directory:
            for request in (*WRITES, *SOURCES):
                engine.execute(*request)
            memory.fail_after(successes)
            with suppress(CommandError):
                engine.execute(*request_)
            has_failed = memory.fail_after(None)
            assert directory.commit()
        Directory(path, restarted := Engine(), "no", 2**40).close()
        assert contents(restarted) == contents(engine)
        if not has_failed:
            break
    assert successes


def test_replay_drops_what_has_expired_as_it_goes(tmp_path, clock):
    with closing(Directory(tmp_path, first := Engine(clock=clock), "no", 2**40)):
        for number in range(100):
            first.execute("BF.RESERVE", number, 0.01, 100_000)
            first.execute("PEXPIRE", number, 10)
            clock.ms += 11
    Directory(tmp_path, restarted := Engine(clock=clock), "no", 2**40).close()
    assert 100_000 < restarted.keyspace.peak_memory <= first.keyspace.peak_memory < 400_000


@pytest.mark.parametrize("earlier", ["", f"{PUT_MORE}; "])
def test_a_handler_may_replicate_and_then_fail(tmp_path, earlier):
    code = "db.get(key, ZSET)"
    with opened(tmp_path, table=slips.table()) as db:
        db.set("k", "v")
        both = f"db.replicate(b'SLIP', key, source, {earlier + code!r}); {earlier}{code}"
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            db.execute_command("SLIP", "k", "s", both)
    with opened(tmp_path, table=slips.table()) as db:
        assert db.exists("more") == bool(earlier)
    (old := tmp_path / "old").mkdir()
    write_version_1(old, ("strings/SET", "SET", "k", "v"), ("slips/SLIP", "SLIP", "k", "s", code))
    with opened(old, table=slips.table()) as db:
        assert db.get("k") == b"v"


def test_the_order_in_which_a_handler_takes_its_keys_may_differ(tmp_path):
    code = "for k in world['order']: db.put(k, STRING, b'')\ndb.expire(b'a', db.now + 9999)"
    slips.world["order"] = b"a", b"b"
    with opened(tmp_path, table=slips.table()) as db:
        db.execute_command("SLIP", "k", "s", code)
    slips.world["order"] = b"b", b"a"
    with opened(tmp_path, table=slips.table()) as db:
        assert db.exists("a", "b") == 2
