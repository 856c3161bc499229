"""Expiry and compaction keep up with clients, and a large value holds up only its own writers."""

import io
import itertools
import random
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from fuzz.keys import dump
from probds.commands import (
    GROWS,
    OK,
    STRING,
    CommandError,
    CommandTable,
    Engine,
    Key,
    Module,
    ValueType,
)
from probds.hosts.server import Server, snapshot
from probds.hosts.server.capture import Capture
from probds.hosts.server.directory import Directory
from tests.server.harness import client, connect, figures, opened, until


def flood(server, clients, requests_of):
    """Send every client's requests before any reply is read, and return all the replies."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(connect(server)) for _ in range(clients)]
        for number, one in enumerate(sockets):
            one.sendall(b"".join(requests_of(number)) + b"QUIT\r\n")
        return b"".join(stack.enter_context(one.makefile("rb")).read() for one in sockets)


loads = pytest.mark.parametrize("clients", [1, 200])


@loads
@pytest.mark.parametrize("has_time_to_spare", [True, False])
def test_expired_keys_go_as_fast_as_they_come(monkeypatch, clients, has_time_to_spare):
    if not has_time_to_spare:
        monkeypatch.setattr("probds.hosts.server.housekeeping.MOST_SHARE", 0)
    ticks, total = itertools.count(), 60_000
    with Server(clock=lambda: next(ticks) / 1000) as server, client(server) as db:

        def requests_of(number):
            return (b"SET %d.%d v PX 100\r\n" % (number, n) for n in range(total // clients))

        assert flood(server, clients, requests_of) == b"+OK\r\n" * (total + clients)
        assert figures(db)["used_memory_peak"] < 400 * total // 4


def test_flushed_keys_are_freed_between_requests():
    with Server() as server, client(server) as db:
        keyspace = server._state.engine.keyspace
        db.mset(dict.fromkeys(range(5000), "v"))
        held = keyspace._table
        assert db.pipeline().flushall().dbsize().execute() == [b"OK", 0]
        until(lambda: not held and not keyspace.flushed_memory)


@loads
def test_the_journal_stays_within_three_times_its_threshold(tmp_path, monkeypatch, clients):
    sizes, turns = [], itertools.count()

    class OnSlowDisk(Directory):
        def step(self, *, waits=False):
            sizes.append(self.journal_size)
            return (waits or next(turns) % 5 == 0) and super().step(waits=waits)

    monkeypatch.setattr("probds.hosts.server.directory.Directory", OnSlowDisk)
    threshold, total = 2**20, 20_000
    with Server(directory=tmp_path, compact_after=threshold) as server:

        def requests_of(number):
            return (b"SET %d %b\r\n" % (n % 500, b"v" * 1000) for n in range(total // clients))

        assert flood(server, clients, requests_of) == b"+OK\r\n" * (total + clients)
    assert 3 * threshold < max(sizes) < 3 * threshold + 2 * 2**20


def test_a_short_journal_is_compacted_once_it_would_be_slow_to_replay(tmp_path, monkeypatch):
    monkeypatch.setattr("probds.hosts.server.directory.LEAST_REPLAY_SECONDS", 0.02)
    with opened(tmp_path) as db:
        db.zadd("z", dict.fromkeys(range(5000), 1))
        saves = figures(db)["aof_rewrites"]
        until(lambda: db.zunionstore("out", ["z", "z"]) and figures(db)["aof_rewrites"] > saves + 1)
        assert figures(db)["aof_current_size"] < 10_000


@pytest.mark.parametrize("restarts", [False, True])
def test_a_snapshot_whose_keys_have_expired_is_replaced(tmp_path, clock, restarts):
    with ExitStack() as running:
        db = running.enter_context(opened(tmp_path, clock=clock))
        db.set("k", "v" * 5_000_000, px=10)
        db.save()
        if restarts:
            running.close()
        clock.ms += 11
        if restarts:
            running.enter_context(opened(tmp_path, clock=clock))
        until(lambda: (tmp_path / "snapshot").stat().st_size < 1000)


@pytest.fixture
def endless():
    """A table with a type of large values whose pieces go on until the event is set."""
    begun, may_end = threading.Event(), threading.Event()

    def pieces(value):
        begun.set()
        while not may_end.wait(0.001):
            yield bytes(2**16)
        yield b"%d" % value[0]

    def load(stream):
        return [int(stream.read().strip(b"\0"))]

    kind = ValueType(
        "endless",
        lambda value: b"%d" % value[0],
        lambda data: [int(data)],
        lambda _: 2**20,
        dump_pieces=pieces,
        load_stream=load,
    )
    module = Module("endless", types=[kind])
    module.command("BIG.GET", args=[Key("key")])(lambda db, key: db.get(key, kind)[0])

    @module.command("BIG.INCR", flags=GROWS, args=[Key("key")])
    def increment(db, key):
        value = db.get(key, kind) or [0]
        value[0] += 1
        db.put(key, kind, value)
        return OK

    table = CommandTable()
    table.load(module)
    yield table, begun, may_end
    may_end.set()


@pytest.mark.parametrize(
    ("requests", "replies", "total"),
    [
        (b"PING\r\nBIG.INCR big\r\nBIG.GET big\r\n", b"+PONG\r\n+OK\r\n:2\r\n", 2),
        (b"MULTI\r\nBIG.INCR big\r\nEXEC\r\n", b"+OK\r\n+QUEUED\r\n*1\r\n+OK\r\n", 2),
        (b"FLUSHALL\r\nBIG.INCR big\r\n", b"+OK\r\n+OK\r\n", 1),
    ],
)
def test_only_its_writers_wait_for_a_large_value(tmp_path, endless, requests, replies, total):
    table, begun, may_end = endless
    with Server(directory=tmp_path, table=table) as server, client(server) as db:
        db.execute_command("BIG.INCR", "big")
        db.bgsave()
        assert begun.wait(60)
        with connect(server) as writer, writer.makefile("rb") as answers:
            writer.sendall(requests + b"QUIT\r\n")
            until(lambda: figures(db)["blocked_clients"] == 1)
            assert (db.incr("other"), db.execute_command("BIG.GET", "big")) == (1, 1)
            may_end.set()
            assert answers.read() == replies + b"+OK\r\n"
        until(lambda: figures(db)["aof_rewrites"])
        db.shutdown(nosave=True)
    with opened(tmp_path, table=table) as db:
        assert db.execute_command("BIG.GET", "big") == total


CHANGES = """
    APPEND {} x; SET {} v; SET {} v PX 3; DEL {}; RENAME {} {}; COPY {} {} REPLACE; PERSIST {}
    ZADD {} 1 {}; ZPOPMIN {} 300; BF.ADD {} {}; TOP.ADD {} {}; PFADD {} {}; PFCOUNT {}; GET {}
""".replace("\n", ";").split(";")


@pytest.mark.parametrize("seed", range(8))
def test_a_capture_shows_one_instant_whatever_runs_between_its_steps(tmp_path, clock, seed):
    chance, engine = random.Random(seed), Engine(clock=clock)
    large = [f"{n:0400}" for n in range(800)]
    engine.execute("SETRANGE", 0, 400_000, "x")
    engine.execute("ZADD", 1, *(word for member in large for word in (1, member)))
    engine.execute("BF.RESERVE", 2, 0.001, 300_000)
    engine.execute("TOP.ADD", 3, *large)
    for key in range(4, 1000):
        engine.execute("PFADD", key, key)
    assert len(engine.keyspace.large) == 4
    expected = dump(engine)
    with closing(Capture(engine, stream := io.BytesIO(), 1)) as capture:
        while capture.step():
            for template in chance.choices([line for line in CHANGES if line.strip()], k=5):
                keys = [chance.randrange(chance.choice([6, 1100])) for _ in range(2)]
                with suppress(CommandError):
                    engine.execute(*template.format(*keys).split())
            clock.ms += 1
            if seed == 0 and capture.saved > 300:
                engine.execute("FLUSHALL")
    (tmp_path / "snapshot").write_bytes(stream.getvalue())
    snapshot.Loader(tmp_path / "snapshot", loaded := Engine()).load()
    assert dump(loaded) == expected
    assert type(loaded.keyspace.get(b"0", STRING)) is bytearray
