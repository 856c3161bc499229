"""Unchanged clients: redis-py, redis-cli, redis-benchmark. And the `probds serve` command."""

import asyncio
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import redis
import redis.asyncio

from probds.hosts.server import Server
from tests import wine
from tests.cli.conftest import interruptible
from tests.platforms import sends_signals
from tests.server.harness import ServerProcess, client, exchange, figures, run
from tests.servers import executable

both_protocols = pytest.mark.parametrize("protocol", [2, 3])


def redis_tool(name, server, *arguments, **options):
    if wine.IS_RUNNING:
        pytest.skip(f"{name} is a Linux program")
    program = shutil.which(name, path=Path(executable("redis")).parent) or pytest.skip(name)
    command = [program, "-h", "127.0.0.1", "-p", str(server.port), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


@both_protocols
def test_redis_py(server, protocol):
    with redis.Redis(port=server.port, protocol=protocol, client_name="app") as db:
        assert db.pfadd("visitors", "ann", "bo") == 1
        assert db.bf().reserve("seen", 0.01, 1000)
        assert db.bf().madd("seen", "a", "a") == [1, 0]
        assert db.bf().exists("seen", "a")
        db.zadd("board", {"ann": 1.5, "bo": 3})
        assert [tuple(pair) for pair in db.zpopmax("board", 1)] == [(b"bo", 3.0)]
        assert db.pipeline().incr("n").expire("n", 10).ttl("n").execute() == [1, True, 10]
        assert set(db.scan_iter(count=1)) == {b"visitors", b"seen", b"board", b"n"}
        assert db.client_info()["name"] == db.client_list()[0]["name"] == "app"
        assert db.info()["db0"] == {"keys": 4, "expires": 1, "avg_ttl": 10_000}
        assert db.info("clients").keys() == {"connected_clients", "maxclients", "blocked_clients"}
        assert db.command()["zadd"]["arity"] == -4
        assert db.command_count() == len(db.command())
        assert db.config_get("appendo*") == {"appendonly": "no"}
        assert db.memory_usage("seen") > 1000
        assert b"bloom" in [module[b"name"] for module in db.module_list()]


@both_protocols
def test_redis_py_asyncio(server, protocol):
    async def count_together():
        async with redis.asyncio.Redis(port=server.port, protocol=protocol) as db:
            assert await db.bf().add("seen", "a")
            return await asyncio.gather(*(db.incr("n") for _ in range(20)))

    assert sorted(asyncio.run(count_together())) == list(range(1, 21))


def test_optimistic_locking_with_redis_py(server, db):
    with redis.Redis(port=server.port) as mine, mine.pipeline() as transaction:
        transaction.watch("n")
        db.set("n", 5)
        transaction.multi()
        with pytest.raises(redis.WatchError):
            transaction.incr("n").execute()


def test_it_serves_without_uvloop(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvloop", None)
    with Server() as server:
        assert exchange(server, b"INCR n\r\nINCR n\r\n") == b":1\r\n:2\r\n"


def test_redis_cli(server):
    assert redis_tool("redis-cli", server, "-3", "PFADD", "h", "a").stdout == "1\n"
    assert "errors: 0, replies: 2" in (
        redis_tool("redis-cli", server, "--pipe", input="SET a 1\r\nZADD z 1 m\r\n").stdout
    )
    assert sorted(redis_tool("redis-cli", server, "--scan").stdout.split()) == ["a", "h", "z"]
    shown = redis_tool("redis-cli", server, "help", "RL.HIT").stdout
    assert "key limit window-ms [COST" in shown


def test_redis_benchmark(server, db):
    tests = "ping_inline,ping_mbulk,set,get,incr,zadd,zpopmin,mset"
    run = redis_tool("redis-benchmark", server, "-n", "400", "-P", "4", "-q", "-t", tests)
    assert run.stderr == ""
    assert int(db.get("counter:__rand_int__")) >= 400


def test_serve_says_that_it_is_memory_only_and_stops_on_shutdown():
    options = ["--rename", "GET", "FETCH", "--disable", "FLUSHALL", "--max-memory", "1mb"]
    with ServerProcess(*options) as server, client(server) as db:
        assert "memory only" in server.log
        assert db.execute_command("FETCH", "k") is None
        for refused in (db.flushall, lambda: db.get("k"), db.save):
            with pytest.raises(redis.ResponseError, match=r"unknown command|memory only"):
                refused()
        assert db.config_get("maxmemory") == [b"maxmemory", b"1048576"]
        assert exchange(server, b"PING\r\nSHUTDOWN\r\n") == b"+PONG\r\n"
        assert server.process.wait(30) == 0


def test_a_loaded_module_can_take_a_disabled_name(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from probds.commands import Module\n"
        "module = Module('mine')\n"
        "module.command('TIME')(lambda db: 'late')\n"
    )
    with ServerProcess("--load", "mine", "--disable", "TIME", cwd=tmp_path) as server:
        assert exchange(server, b"TIME\r\n") == b"$4\r\nlate\r\n"


def test_serve_stops_cleanly_on_a_consoles_interrupt(tmp_path):
    with interruptible("SIGINT", "serve", "--port", 0, "--dir", tmp_path) as (process, interrupt):
        port = int(re.search(rb"connections on \S+:(\d+)", process.stderr.readline())[1])
        with redis.Redis("127.0.0.1", port) as db:
            db.set("k", "v")
        interrupt()
        assert (process.wait(30), process.stderr.read()) == (0, b"")
    assert (tmp_path / "snapshot").exists()


@sends_signals
def test_serve_stops_cleanly_on_a_signal(tmp_path):
    with ServerProcess("--dir", tmp_path) as server, client(server) as db:
        db.set("k", "v")
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0
        assert server.process.stderr.read() == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--host", "0.0.0.0"], "needs a password"),
        (["--load", "no.such.module"], "No module named"),
        (["--load", "json"], "has no probds.commands.Module"),
        (["--max-memory", "lots"], "is not a size"),
    ],
)
def test_serve_explains_why_it_cannot_start(options, message):
    with ServerProcess(*options) as server:
        assert server.port is None
        assert server.process.wait(30) != 0
        assert message in server.log
        assert "Traceback" not in server.log


def test_info_counts_what_happened(server, db, clock):
    before = figures(db)
    run(db, "SET k v PX 4000\nSET other v PX 2000\nGET k\nMGET k none\nPFCOUNT none")
    sent = b"NOSUCH\r\nINCR k\r\n"
    received = exchange(server, sent)
    db.delete("other")
    clock.ms += 1000
    after = figures(db)
    rise = {name: after[name] - was for name, was in before.items() if isinstance(was, int)}
    assert (rise["keyspace_hits"], rise["keyspace_misses"]) == (2, 2)
    assert (rise["total_error_replies"], rise["total_commands_processed"]) == (2, 9)
    assert rise["total_net_input_bytes"] > len(sent)
    assert rise["total_net_output_bytes"] > len(received)
    assert after["used_memory_peak"] > after["used_memory"] == db.memory_usage("k")
    assert after["used_memory_human"] == f"{after['used_memory']}B"
    assert (after["arch_bits"], after["db0"]) == (64, "keys=1,expires=1,avg_ttl=3000")
