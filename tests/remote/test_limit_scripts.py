"""The scripts, the RL.* commands and the local limiters are one algorithm in three languages."""

import contextlib
import math
import random
import time

import pytest
import redis

from probds import GCRALimiter, SlidingWindowLimiter
from probds.hosts.server import Server
from probds.remote import RedisLimiter
from probds.remote._client.script import Script
from tests.redis.harness import HOSTS
from tests.remote.sites import Site, Style

flavours = pytest.mark.parametrize("flavour", ["redis", "redis7", "valkey"])


def stored(client, limiter):
    """The value and the expiry of each of the limiter's keys for "key"."""
    is_gcra = limiter._rules[0].command == "RL.GCRA"
    return [
        (client.get(key) if is_gcra else client.zrange(key, 0, -1, withscores=True))
        for key in limiter._keys("key")
    ] + [client.pexpiretime(key) for key in limiter._keys("key")]


@flavours
@pytest.mark.parametrize(
    ("kind", "rates", "options"),
    [
        (SlidingWindowLimiter, [(5, 1000)], {}),
        (SlidingWindowLimiter, [(2, 1000), (3, 7000), (40, 60_000)], {}),
        (GCRALimiter, [(3, 1000)], {}),
        (GCRALimiter, [(7, 3000)], {"burst": 4}),
        (GCRALimiter, [(2, 1000), (7, 9000)], {}),
    ],
)
def test_the_scripts_decide_as_the_local_limiters_do(server_named, flavour, kind, rates, options):
    """The local clock counts milliseconds. The script's is a key, set a year ahead."""
    now = int(time.time() + 3e7) * 1000
    local = kind(rates, clock=lambda: now % 10**9, **options)
    algorithm = "gcra" if kind is GCRALimiter else "sliding"
    rng = random.Random(1)
    with server_named(flavour).client() as client:
        client.flushall()
        in_seconds = [(limit, window / 1000) for limit, window in rates]
        shared = on_a_set_clock(RedisLimiter(client, in_seconds, algorithm=algorithm, **options))
        for _ in range(400):
            now += rng.choice([0, 0, 0, 1, 100, 333, 999, 1000, 2500])
            set_clock(client, now)
            method, cost = rng.choice(["hit", "hit", "peek"]), rng.choice([1, 1, 1, 2, 3, 6])
            want, got = (getattr(limiter, method)("key", cost) for limiter in (local, shared))
            assert (got.allowed, got.remaining) == (want.allowed, want.remaining)
            for name in ("retry_after", "reset_after"):
                exact = round(getattr(want, name), 4)
                assert getattr(got, name) == (
                    exact if exact == math.inf else math.ceil(exact) / 1000
                )


def on_a_set_clock(limiter):
    source = limiter._script.source
    limiter._script = Script(source.replace("call('TIME')", "call('MGET', 's', 'us')"))
    return limiter


def set_clock(client, milliseconds):
    client.mset({"s": milliseconds // 1000, "us": milliseconds % 1000 * 1000})


@pytest.mark.parametrize(
    ("rates", "options"),
    [
        ("5/1s", {}),
        ("2/1s; 3/7s", {}),
        ("3/1s", {"algorithm": "gcra"}),
        ("7/3s", {"algorithm": "gcra", "burst": 4}),
        ("2/1s; 7/9s", {"algorithm": "gcra"}),
    ],
)
def test_the_scripts_reply_and_store_as_the_commands_do(server_named, rates, options):
    now = int(time.time() + 3e7) * 1000
    rng = random.Random(2)
    with (
        server_named("redis").client() as lua,
        Server(clock=lambda: now / 1000) as embedded,
        redis.Redis("127.0.0.1", embedded.port) as native,
    ):
        lua.flushall()
        by_script = on_a_set_clock(RedisLimiter(lua, rates, **options))
        by_command = RedisLimiter(native, rates, **options)
        for _ in range(200):
            now += rng.choice([0, 0, 0, 1, 100, 333, 999, 1000, 2500])
            set_clock(lua, now)
            method, cost = rng.choice(["hit", "hit", "peek"]), rng.choice([1, 1, 1, 2, 3, 6])
            want, got = (getattr(each, method)("key", cost) for each in (by_command, by_script))
            assert got == want
            if got and method == "hit":
                assert stored(lua, by_script) == stored(native, by_command)


@pytest.mark.parametrize("flavour", HOSTS)
@pytest.mark.parametrize(("algorithm", "command"), [("sliding", "RL.HIT"), ("gcra", "RL.GCRA")])
def test_a_script_and_the_module_share_one_key(server_named, flavour, algorithm, command):
    """One user may not run scripts and the other may not run the command."""
    name = f"{flavour}-module"
    with contextlib.closing(Site(name, server_named(name), Style())) as site:
        limiters = []
        for user, forbidden in [("native", "@scripting"), ("lua", command)]:
            site.plain.execute_command(f"ACL SETUSER {user} reset on >pw ~* +@all -{forbidden}")
            client = site.to(site.server, username=user, password="pw")
            limiters.append(RedisLimiter(client, "20/week", algorithm=algorithm))
        assert [each.hit("key", 2).remaining for each in limiters * 2] == [18, 16, 14, 12]
        racers = [lambda each=each: each.allow("key") for each in limiters * 20]
        answers = site.together(racers)
        assert (answers.count(True), answers.count(False)) == (12, 28)
        assert site.stored() == limiters[0]._keys("key")
        assert [each._strategy.__name__ for each in limiters] == ["_by_commands", "_by_script"]
