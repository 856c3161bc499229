"""The scripts, the RL.* commands and the local limiters are one algorithm in three languages."""

import contextlib
import math
import random
import time

import pytest
import redis

from probds import GCRALimiter, SlidingWindowLimiter
from probds.hosts.server import Server
from probds.remote import RedisLimiter, _limit_calls
from probds.remote._client.script import Script
from tests.redis.harness import HOSTS
from tests.remote.sites import Site, Style
from tests.structures.limiter.ledgers import Driver, random_steps

flavours = pytest.mark.parametrize("flavour", ["redis", "redis7", "valkey"])


PAUSES = [0, 0, 0, 1, 100, 333, 999, 1000, 2500]


def stored(client):
    """The value and the expiry of each of a limiter's keys."""
    return {
        key: (
            client.get(key) if is_level else client.zrange(key, 0, -1, withscores=True),
            client.pexpiretime(key),
        )
        for key in client.keys("limit:*")
        for is_level in [key.startswith(b"limit:g") and key.endswith(b"}")]
    }


@flavours
@pytest.mark.parametrize(
    ("kind", "rates", "options"),
    [
        (SlidingWindowLimiter, [(5, 1000)], {}),
        (SlidingWindowLimiter, [(2, 1000), (3, 7000), (40, 60_000)], {}),
        (SlidingWindowLimiter, [(60, 30_000)], {"algorithm": "weighted"}),
        (SlidingWindowLimiter, [(9, 1000), (150, 60_000)], {"algorithm": "weighted"}),
        (GCRALimiter, [(3, 1000)], {}),
        (GCRALimiter, [(7, 3000)], {"burst": 4}),
        (GCRALimiter, [(2, 1000), (7, 9000)], {}),
    ],
)
def test_the_scripts_decide_as_the_local_limiters_do(server_named, flavour, kind, rates, options):
    """The local clock counts milliseconds. The script's is a key, set a year ahead."""
    now = int(time.time() + 3e7) * 1000
    options = dict(options)
    algorithm = options.pop("algorithm", "gcra" if kind is GCRALimiter else "sliding")
    local = kind(rates, clock=lambda: now % 10**9, **options)
    rng = random.Random(1)
    with server_named(flavour).client() as client:
        client.flushall()
        in_seconds = [(limit, window / 1000) for limit, window in rates]
        shared = on_a_set_clock(RedisLimiter(client, in_seconds, algorithm=algorithm, **options))
        drivers = Driver(local), Driver(shared)
        for pause, *call in steps(rng, 500):
            set_clock(client, now := now + pause)
            want, got = (driver.step(*call) for driver in drivers)
            assert (got.allowed, got.remaining) == (want.allowed, want.remaining)
            assert got._binding_limit == want._binding_limit
            for name in ("retry_after", "reset_after", "_binding_reset"):
                exact = round(getattr(want, name), 4)
                assert getattr(got, name) == (
                    exact if exact == math.inf else math.ceil(exact) / 1000
                )


def steps(rng, count):
    """Few resets and few debts, so that a log grows long."""
    for pause, call, cost, actual, which in random_steps(rng, count, PAUSES):
        is_rare = (call == "reset" or actual == 70) and rng.random() < 0.9
        yield pause, "hit" if is_rare else call, cost, actual, which


def on_a_set_clock(limiter):
    for name in ("_script", "_reserve_script", "_settle_script"):
        source = getattr(limiter, name).source
        setattr(limiter, name, Script(source.replace("call('TIME')", "call('MGET', 's', 'us')")))
    return limiter


def set_clock(client, milliseconds):
    client.mset({"s": milliseconds // 1000, "us": milliseconds % 1000 * 1000})


@pytest.mark.parametrize(
    ("rates", "options"),
    [
        ("5/1s", {}),
        ("2/1s; 3/7s", {}),
        ("60/30s", {"algorithm": "weighted"}),
        ("9/1s; 70/20s", {"algorithm": "weighted"}),
        ("3/1s", {"algorithm": "gcra"}),
        ("7/3s", {"algorithm": "gcra", "burst": 4}),
        ("2/1s; 7/9s", {"algorithm": "gcra"}),
    ],
)
def test_the_scripts_reply_and_store_as_the_commands_do(server_named, monkeypatch, rates, options):
    monkeypatch.setattr(_limit_calls, "token_hex", lambda _: str(step))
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
        drivers = Driver(by_command), Driver(by_script)
        for step, (pause, *call) in enumerate(steps(rng, 250)):  # noqa: B007
            set_clock(lua, now := now + pause)
            for key in lua.keys("limit:*"):  # the server's own clock is far behind
                if lua.pexpiretime(key) < now:
                    lua.delete(key)
            want, got = (driver.step(*call) for driver in drivers)
            assert got == want
            assert stored(lua) == stored(native)


@pytest.mark.parametrize(("older_cost", "remaining"), [(0, 0), (50, 50)])
def test_an_older_hits_refund_brings_a_later_one_forward(server_named, older_cost, remaining):
    """If the older is refunded, the later has drained by the time that it is settled."""
    now = int(time.time() + 3e7) * 1000
    with (
        server_named("redis").client() as lua,
        Server(clock=lambda: now / 1000) as embedded,
        redis.Redis("127.0.0.1", embedded.port) as native,
    ):
        lua.flushall()
        for client in (lua, native):
            set_clock(lua, now)
            limiter = on_a_set_clock(RedisLimiter(client, 100, 60, algorithm="gcra"))
            with limiter.reserve("key", 50) as older, limiter.reserve("key", 50) as later:
                older.settle(older_cost)
                set_clock(lua, now := now + 30_000)
                assert limiter.allow("key", 100 - older_cost)
                later.settle(0)
            assert limiter.peek("key").remaining == remaining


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


@pytest.mark.parametrize("flavour", HOSTS)
@pytest.mark.parametrize("algorithm", ["sliding", "weighted", "gcra"])
def test_scripts_and_the_module_settle_each_others_tickets(server_named, flavour, algorithm):
    name = f"{flavour}-module"
    with contextlib.closing(Site(name, server_named(name), Style())) as site:
        limiters, own = [], "-RL.HIT -RL.GCRA -RL.WEIGH -RL.RESERVE -RL.SETTLE"
        for user, forbidden in [("native", "-@scripting"), ("lua", own)]:
            site.plain.execute_command(f"ACL SETUSER {user} reset on >pw ~* +@all {forbidden}")
            client = site.to(site.server, username=user, password="pw")
            limiters.append(RedisLimiter(client, "900/year", algorithm=algorithm))
        holds = [limiters[n % 2].reserve("key", 10).__enter__() for n in range(40)]
        for n, held in enumerate(holds):
            held._limiter = limiters[n // 2 % 2]
            held.settle(n % 5 * 6)
        assert [each.peek("key").remaining for each in limiters] == [900 - 8 * 60] * 2
        assert site.stored() == limiters[0]._keys("key")
