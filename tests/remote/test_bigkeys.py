import contextlib
import json
import os
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

from probds.cli.bigkeys import bigkeys
from tests.platforms import opens_terminal
from tests.servers import free_port


def run(server, *options, user=""):
    return CliRunner().invoke(bigkeys, [f"redis://{user}127.0.0.1:{server.port}", *options])


def listed(server, *options, **where):
    result = run(server, "--json", *options, **where)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def server(server_named):
    server = server_named("redis")
    with server.client() as client:
        client.flushall()
        server.plain = client
        yield server


def test_keys_over_a_limit_are_listed_largest_first(site):
    with site.plain.pipeline(transaction=False) as pipeline:
        for n in range(600):
            pipeline.set(f"small:{n}", n)
        pipeline.set("at the limit", bytes(10240)).set("string", bytes(10241))
        pipeline.zadd("full", dict.fromkeys(range(5000), 0))
        pipeline.zadd("crowded", dict.fromkeys(range(5001), 0))
        pipeline.zadd("heavy", {**dict.fromkeys(range(100), 0), bytes(11 << 20): 1})
        pipeline.execute()
    found = listed(site.server)
    assert [(key["key"], key["type"], key["members"]) for key in found] == [
        ("heavy", "zset", 101),
        ("crowded", "zset", 5001),
        ("string", "string", None),
    ]
    assert found[0]["bytes"] > 11 << 20
    assert found[2]["bytes"] == 10241
    options = "--string-size", "9KB", "--members", "6000", "--size", "1gb"
    assert [key["key"] for key in listed(site.server, *options)] == ["string", "at the limit"]
    assert [key["key"] for key in listed(site.server, "--match", "cr*")] == ["crowded"]


def test_every_collection_type_is_counted_and_no_value_is_read(server):
    server.plain.rpush("list", *"abc")
    server.plain.sadd("set", *"abc")
    server.plain.hset("hash", mapping=dict.fromkeys("abc", 1))
    for _ in range(3):
        server.plain.xadd("stream", {"a": 1})
    server.plain.config_resetstat()
    found = listed(server, "--members", "2")
    assert {(key["type"], key["members"]) for key in found} == {
        (kind, 3) for kind in ("list", "set", "hash", "stream")
    }
    used = {name.removeprefix("cmdstat_") for name in server.plain.info("commandstats")}
    assert {name for name in used if not name.startswith(("c", "hello"))} == {
        *("dbsize", "scan", "type", "memory|usage", "llen", "scard", "hlen", "xlen")
    }


def test_the_walk_keeps_to_its_rate(server, monkeypatch):
    server.plain.mset({f"key:{n}": n for n in range(100)})
    naps = []
    monkeypatch.setattr(time, "sleep", naps.append)
    assert run(server, "--rate", "2").stderr == "0 big among 100 keys\n"
    assert 40 < sum(naps) <= 50


@opens_terminal
def test_progress_is_shown_on_a_terminal(server):
    server.plain.mset({"big": bytes(20480), **{f"key:{n}": n for n in range(299)}})
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "probds", "bigkeys", f"redis://127.0.0.1:{server.port}"]
    shown = b""
    with (
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=terminal, env={**os.environ, "TERM": "xterm"}
        ) as walk,
        os.fdopen(screen, "rb", buffering=0) as reader,
    ):
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux ends a terminal
            while data := reader.read(4096):
                shown += data
        assert walk.stdout.read() == b"20.0 KB\t\tstring\tbig\n"
    assert b"300/300" in shown


def test_key_names_stay_text(server):
    name = b"[red]\x1b[2J\n\xff\xc3\xa9" + b"x" * 200
    server.plain.set(name, bytes(20480))
    (row,) = run(server).stdout.splitlines()
    assert row.split() == ["20.0", "KB", "string", r"[red]\x1b[2J\n\xffé" + "x" * 200]
    assert listed(server)[0]["key"].encode(errors="surrogateescape") == name


def test_a_forbidden_command_is_reported_and_the_rest_still_listed(server):
    server.plain.execute_command("ACL SETUSER auditor on >pw ~* +@all -memory")
    server.plain.sadd("set", *"abc")
    result = run(server, "--members", "2", user="auditor:pw@")
    assert result.stdout == "?\t3\tset\tset\n"
    assert "MEMORY failed, so keys may be missing" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["127.0.0.1"], "must specify one of the following schemes"),
        (["redis://:secret@127.0.0.1:{port}"], "Connection refused"),
        (["redis://127.0.0.1:{port}", "--size", "lots"], "is not a size"),
    ],
)
def test_a_mistake_gets_one_clear_line(arguments, message):
    port = free_port()
    result = CliRunner().invoke(bigkeys, [word.format(port=port) for word in arguments])
    assert isinstance(result.exception, SystemExit)
    assert result.exit_code != 0
    assert message in result.stderr.splitlines()[-1]
    assert "secret" not in result.output


@pytest.mark.parametrize(
    ("rules", "ports", "reason"),
    [
        ("+@read +@connection", slice(None), "CLUSTER SLOTS failed"),
        ("+@all -scan", slice(1, 2), "'scan' command"),
        ("+@all -type", slice(1, 2), "'type' command"),
    ],
)
def test_seeing_part_of_a_cluster_is_said_and_fails(server_named, rules, ports, reason):
    cluster = server_named("valkey-cluster")
    with cluster.client() as client:
        client.flushall()
        for n in range(20):
            client.set(n, bytes(20480))
    for node in cluster.servers:
        with node.client() as client:
            granted = rules if node in cluster.servers[ports] else "+@all"
            client.execute_command(f"ACL SETUSER auditor reset on >pw ~* {granted}")
    result = run(cluster, user="auditor:pw@")
    assert result.exit_code == 1
    assert 0 < len(result.stdout.splitlines()) < 20
    assert "only part of the cluster was seen" in result.stderr
    assert reason in result.stderr


def test_a_lone_server_needs_no_cluster_command(server):
    server.plain.execute_command("ACL SETUSER reader on >pw ~* +@read +@connection")
    server.plain.set("big", bytes(20480))
    assert [key["key"] for key in listed(server, user="reader:pw@")] == ["big"]
