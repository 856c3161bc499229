"""The memory of the whole process: under `--max-memory`, and across a restart."""

import sys
from contextlib import suppress

import pytest
import redis

from probds.hosts.server import Limits, memory
from tests.platforms import resource
from tests.server.harness import ServerProcess, client, connect, figures, run, until

MIB = 2**20
LIMIT = 48 * MIB

process_memory = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]


def measured(test):
    for mark in process_memory:
        test = mark(test)
    return test


def fill(server, template, batch=1000):
    """Send requests, each with its own number for every %d, until one is refused."""
    with connect(server) as connection, connection.makefile("rb") as replies:
        for start in range(0, 10**7, batch):
            numbers = range(start, start + batch)
            connection.sendall(b"".join(template.replace(b"%d", b"%d" % n) for n in numbers))
            connection.sendall(b"ECHO end\r\n")
            if any(line.startswith(b"-OOM") for line in list(iter(replies.readline, b"end\r\n"))):
                return
    raise AssertionError("it never filled up")


@measured
@pytest.mark.parametrize(
    "template",
    [
        b"SET %d v",
        b"SET " + b"k" * 100 + b"%d v EX 9999",
        b"BF.ADD %d item",
        b"RL.HIT %d 5 9999999",
        b"TOP.ADD %d item",
        b"ZADD one " + b" ".join(b"1 %%d.%d" % n for n in range(20)),
        b"APPEND one " + b"v" * 1000,
    ],
    ids=lambda template: template[:12].decode(),
)
def test_the_limit_holds_for_the_process_and_a_restart_needs_no_more(tmp_path, template):
    options = "--dir", tmp_path, "--max-memory", LIMIT
    with ServerProcess(*options) as server, client(server) as db:
        idle = server.memory()
        fill(server, template + b"\r\n")
        growth, keys = server.memory() - idle, db.dbsize()
        assert 0.55 * LIMIT < growth < 1.25 * LIMIT
    with ServerProcess(*options) as server, client(server) as db:
        assert db.dbsize() == keys
        assert server.memory() - idle < 1.5 * growth


@measured
def test_room_left_between_small_keys_counts_against_large_ones():
    with ServerProcess("--max-memory", LIMIT) as server, client(server) as db:
        idle = server.memory()
        fill(server, b"SET %d v\r\n")
        keys = db.dbsize()
        for start in range(0, keys, 1000):
            db.delete(*(key for key in range(start, start + 1000) if key % 20))
        fill(server, b"SET large%d " + b"v" * 20_000 + b"\r\n", batch=5)
        assert figures(db)["used_memory"] > 0.4 * LIMIT
        assert server.memory() - idle < 1.25 * LIMIT


def make_filter(db):
    db.execute_command("BF.RESERVE", "big", 0.001, 30_000_000)
    db.execute_command("BF.MADD", "big", *range(20_000))


def make_sparse_filter(db):
    db.execute_command("BF.RESERVE", "big", 0.001, 30_000_000)


def make_sorted_set(db):
    for start in range(0, 100_000, 1000):
        db.zadd("big", {f"{number:0400}": number for number in range(start, start + 1000)})


def make_top_list(db):
    db.execute_command("TOP.RESERVE", "big", 1, "COUNTERS", 2**20)
    for start in range(0, 200_000, 2000):
        db.execute_command("TOP.ADD", "big", *(f"{n:0100}" for n in range(start, start + 2000)))


@measured
@pytest.mark.parametrize("make", [make_filter, make_sparse_filter, make_sorted_set, make_top_list])
def test_a_large_value_is_saved_and_loaded_with_no_copy(tmp_path, make):
    with ServerProcess("--dir", tmp_path) as server, client(server) as db:
        idle = server.memory()
        make(db)
        growth, size = server.memory() - idle, db.memory_usage("big")
        db.save()
        assert server.memory() - idle < growth + size / 8
        most = server.memory("VmPeak")

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (most, most))

    with ServerProcess("--dir", tmp_path, preexec_fn=cap) as server, client(server) as db:
        assert db.exists("big") == 1
        assert server.memory() - idle < growth + size / 4


@measured
def test_too_little_memory_stops_the_start_with_a_message(tmp_path):
    with ServerProcess("--dir", tmp_path) as server, client(server) as db:
        most = server.memory("VmPeak") + 100 * MIB
        db.execute_command("BF.RESERVE", "big", 0.001, 300_000_000)
        with suppress(redis.ConnectionError):
            db.shutdown(nosave=True)
        server.process.wait()

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (most, most))

    with ServerProcess("--dir", tmp_path, preexec_fn=cap) as server:
        assert server.port is None
        assert "not enough memory to replay BF.RESERVE" in server.log


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "1000"}, 1000),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/pod/app", {"pod/memory.max": "1000", "pod/app/memory.max": "max"}, 1000),
        ("0::/seen/from/outside", {"memory.max": "2000", "memory.high": "1000"}, 1000),
        ("4:memory:/docker/id\n3:cpu:/", {"memory/memory.limit_in_bytes": "1000"}, 1000),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": "1000", "memory.max": "5"}, 1000),
        (None, {}, None),
    ],
)
def test_a_containers_limit_is_found(tmp_path, groups, files, expected):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert min(memory.container_limits(tmp_path), default=None) == expected


def test_the_default_is_half_of_the_least_limit(monkeypatch):
    monkeypatch.setattr(memory, "container_limits", lambda: [2**63, 64 * MIB])
    assert Limits().memory == 32 * MIB


@measured
@pytest.mark.parametrize("room", [1.5, 2.5, 3.5, 4.5])
def test_a_write_that_the_system_has_no_memory_to_journal_damages_nothing(tmp_path, room):
    value, kept = b"v" * 20 * MIB, {}
    with ServerProcess("--dir", tmp_path, "--compact-after", "1gb") as server:
        cap = server.memory("VmSize") + int(room * len(value))
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
        with client(server) as db, suppress(redis.RedisError):
            kept["large"] = db.set("large", value) and len(value)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        with client(server) as db:
            until(lambda: figures(db)["aof_last_write_status"] == "ok")
            kept["later"] = db.append("later", "v")
            db.set("brief", "v", px=1)
            until(lambda: figures(db)["expired_keys"])
    with ServerProcess("--dir", tmp_path) as server, client(server) as db:
        assert {key: db.strlen(key) for key in kept} == kept


@measured
def test_listing_and_merging_a_large_top_list_stay_within_the_limit():
    with ServerProcess("--max-memory", LIMIT) as server, client(server) as db:
        idle = server.memory()
        run(db, "TOP.RESERVE t 10 COUNTERS 4000000\nTOP.RESERVE sum 10 COUNTERS 4000000")
        for start in range(0, 250_000, 5000):
            db.execute_command("TOP.ADD", "t", *range(start, start + 5000))
        assert run(db, "TOP.MERGE sum t\nTOP.LIST sum COUNT 1") == [b"OK", [b"0", 1]]
        assert server.memory() - idle < 1.25 * LIMIT
