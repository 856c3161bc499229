import asyncio
import contextlib
import functools
import math
import subprocess
import sys
import time

import pytest
import redis

from probds import RateLimitExceeded
from probds.remote import RedisLimiter
from probds.remote._client import link
from tests.cluster import RealCluster
from tests.remote.sites import Site, Style, eventually, paused, stopped

algorithms = pytest.mark.parametrize("algorithm", ["sliding", "weighted", "gcra"])


@algorithms
def test_a_refused_hit_uses_nothing(site, algorithm):
    limiter = site.make(RedisLimiter, 10, 6000, algorithm=algorithm)
    assert limiter.peek("ann").remaining == 10
    assert site.stored() == []
    assert limiter.hit("ann", cost=5).remaining == 5
    assert limiter.hit("ann", cost=100).retry_after == math.inf
    assert limiter.peek("ann", cost=100).retry_after == math.inf
    assert limiter.peek("ann", cost=5).allowed
    assert limiter.allow("ann", cost=5) is True
    wait = 1200 if algorithm == "gcra" else 6000
    for refusal in (limiter.hit("ann", cost=2), limiter.peek("ann", cost=2)):
        assert (refusal.allowed, refusal.remaining) == (False, 0)
        assert wait - 60 < refusal.retry_after <= wait
        assert 5940 < refusal.reset_after <= 6000
    key = (
        b"limit:%b10/6000000:{:ann}" % {"sliding": b"w", "weighted": b"c", "gcra": b"g"}[algorithm]
    )
    assert site.stored() == [key]
    assert 5940 < site.plain.ttl(key) <= 6000
    assert limiter.allow("bo")
    limiter.reset("ann")
    assert limiter.allow("ann", cost=10)


@algorithms
@pytest.mark.parametrize("key", ["", "}{", b"\xff"])
def test_several_rates_are_charged_together_or_not_at_all(site, algorithm, key):
    both = site.make(RedisLimiter, "3/week; 2/day", algorithm=algorithm)
    assert sum(site.together([lambda: both.target.allow(key)] * 5)) == 2
    assert site.make(RedisLimiter, "3/week", algorithm=algorithm).peek(key).remaining == 1
    both.reset(key)
    assert site.stored() == []


def test_clear_forgets_every_key_of_one_limiter(site, monkeypatch):
    monkeypatch.setattr(link, "_SCAN_PAGE", 7)
    limiter, neighbour = (site.make(RedisLimiter, "1/day; 2/week", name=n) for n in ("[a]*", "ab"))
    assert neighbour.allow("ann")
    others = site.stored()
    assert all(limiter.allow(key) for key in (b"\xff", *range(12)))
    for _ in range(2):
        limiter.clear()
        assert site.stored() == others


def test_a_thousand_callers_get_exactly_the_limit_through_a_smaller_pool(site):
    limiter = RedisLimiter(site.client, "4/day", on_outage="allow")
    answers = site.together([functools.partial(limiter.allow, n % 10) for n in range(1000)])
    assert (answers.count(True), answers.count(False)) == (40, 960)


RACER = """
import sys, redis
from probds.remote import RedisLimiter
client = getattr(redis, sys.argv[1])("127.0.0.1", int(sys.argv[2]))
limiters = [RedisLimiter(client, 5, 6000, algorithm=name) for name in ("sliding", "gcra")]
print(flush=True)
input()
print(sum(each.allow(key) for key in range(20) for each in limiters for _ in range(10)))
"""


@pytest.mark.parametrize("name", ["redis", "valkey-cluster"])
def test_four_processes_admit_exactly_the_limit(server_named, name):
    with server_named(name).client() as client:
        client.flushall()
    command = [sys.executable, "-c", RACER, type(client).__name__, str(server_named(name).port)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    racers = [subprocess.Popen(command, **pipes) for _ in range(4)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write(b"\n")
    assert sum(int(racer.communicate()[0]) for racer in racers) == 5 * 20 * 2


@algorithms
def test_a_server_clock_that_steps_back_admits_nothing_extra(site, algorithm):
    ahead = int(time.time() + 3600) * 1000
    site.plain.zadd("limit:w2/1000:{:ann}", {f"{ahead}-0": ahead})
    site.plain.zadd("limit:c2/1000:{:ann}", {f"{1:016}:1": ahead})
    site.plain.set("limit:g2/1000:{:ann}", f"{ahead} 1")
    limiter = site.make(RedisLimiter, 2, 1, algorithm=algorithm)
    assert [limiter.allow("ann") for _ in range(2)] == [True, False]
    if algorithm == "sliding":
        assert site.plain.zscore("limit:w2/1000:{:ann}", f"{ahead}-1") == ahead
    elif algorithm == "weighted":
        assert site.plain.zscore("limit:c2/1000:{:ann}", f"{2:016}:1") == ahead
    else:
        assert site.plain.get("limit:g2/1000:{:ann}") == b"%d 2" % ahead


def test_waiting_and_the_decorator(site):
    limiter = site.make(RedisLimiter, 1, 0.05)
    assert limiter.wait("a")
    assert limiter.wait("a")
    assert limiter.wait_async("a", timeout=20)
    daily = site.make(RedisLimiter, "1/day")
    naps = []
    assert daily.wait("a", sleep=naps.append)
    assert not daily.wait("a", timeout=60, sleep=naps.append)
    assert naps == []

    @daily.target.throttle(key=lambda user: user)
    async def greet(user):
        return f"hello {user}"

    assert site.run(greet("ann")) == "hello ann"
    with pytest.raises(RateLimitExceeded):
        site.run(greet("ann"))
    plain = daily.target.throttle()(str)
    with pytest.raises(TypeError if site.style.is_async else RateLimitExceeded):
        plain(plain())


def test_a_flushed_script_cache_goes_unnoticed(own_site):
    limiter = own_site.make(RedisLimiter, 2, 6000)
    answers = []
    for _ in range(3):
        answers.append(limiter.allow("ann"))
        own_site.plain.script_flush()
    assert answers == [True, True, False]


def test_a_traced_client_sees_every_hit(real, monkeypatch):
    seen, execute = [], redis.Redis.execute_command

    @functools.wraps(execute)
    def traced(self, *command, **options):
        seen.append(command[0])
        return execute(self, *command, **options)

    monkeypatch.setattr(redis.Redis, "execute_command", traced)
    limiter = RedisLimiter(real, 9, 60)
    assert all(limiter.allow("ann") for _ in range(3))
    assert seen.count("EVALSHA") == 3


def test_a_limiter_follows_a_change_in_what_the_server_allows(own_site):
    limiter = own_site.make(RedisLimiter, 1, 6000, on_outage="allow")
    assert limiter.allow("ann")
    own_site.plain.execute_command("ACL SETUSER default -@scripting")
    with pytest.raises(redis.ResponseError, match=r"must allow RL\.HIT or EVALSHA"):
        limiter.allow("ann")
    own_site.plain.execute_command("ACL SETUSER default +@scripting")
    assert not limiter.allow("ann")


def test_a_hit_is_one_command(own_site):
    limiter = own_site.make(RedisLimiter, "5/minute; 9/hour")
    limiter.hit("ann")
    reads = own_site.plain.info()["total_reads_processed"]
    for _ in range(10):
        limiter.hit("ann")
    assert own_site.plain.info()["total_reads_processed"] == reads + 10 + 1  # and the INFO


@pytest.mark.parametrize("failing", [stopped, paused])
def test_an_outage_means_what_the_user_chose_and_ends_by_itself(own_site, failing, caplog):
    client = own_site.to(own_site.server, socket_timeout=None)  # left to itself, it would hang
    allowing, refusing, raising = (
        own_site.blocking(RedisLimiter(client, 2, 6000, timeout=1, on_outage=choice))
        for choice in ("allow", "refuse", "raise")
    )
    with failing(own_site.server):
        assert all(allowing.allow("ann") for _ in range(200))
        assert not allowing.allow("ann", cost=3)
        assert refusing.hit("ann").retry_after == 1
        with pytest.raises((redis.TimeoutError, redis.ConnectionError)):
            raising.hit("ann")
        assert allowing.degraded
    eventually(lambda: allowing.peek("bo") and not allowing.degraded)
    assert [allowing.allow("bo") for _ in range(3)] == [True, True, False]
    assert [record.message[:27] for record in caplog.records if record.name == "probds"] == [
        "the rate limiter will allow",
        "the rate limiter will refus",
        "the rate limiter's server i",
    ]


def test_keys_on_the_other_nodes_stay_limited_while_one_is_down(tmp_path):
    with (
        RealCluster("redis", tmp_path) as cluster,
        contextlib.closing(Site("redis-cluster", cluster, Style(is_async=True))) as site,
    ):
        limiter = site.make(RedisLimiter, 1, 6000, timeout=1, on_outage="allow")
        nodes = {cluster.owner(f"{{:{key}}}"): key for key in range(12)}
        down, up = cluster.servers[1:]
        assert all(eventually(lambda k=k: limiter.peek(k).remaining) for k in nodes.values())
        with stopped(down):
            assert limiter.allow(nodes[down])
            assert limiter.allow(nodes[down])
            assert [limiter.allow(nodes[up]) for _ in range(3)] == [True, False, False]
        eventually(lambda: not limiter.allow(nodes[down]))


def test_a_wrong_password_or_key_type_is_no_outage(own_site):
    stranger = own_site.to(own_site.server, username="nobody", password="wrong", retry=None)
    with pytest.raises(redis.AuthenticationError):
        own_site.run(RedisLimiter(stranger, 1, 1, on_outage="allow").hit("ann"))
    own_site.plain.mset({f"limit:{letter}1/1000:{{:ann}}": "text" for letter in "wcg"})
    for algorithm in ("sliding", "weighted", "gcra"):
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            own_site.make(RedisLimiter, 1, 1, algorithm=algorithm, on_outage="allow").hit("ann")


def test_a_blocking_client_does_not_block_the_event_loop(own_site):
    limiter = RedisLimiter(own_site.plain, 1, 60)

    async def scenario():
        with paused(own_site.server):
            hit = asyncio.ensure_future(limiter.wait_async("ann"))
            await asyncio.sleep(0.05)
            assert not hit.done()
        return await hit

    assert asyncio.run(scenario())


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda c: RedisLimiter(c, 0, 1), ValueError, "limit"),
        (lambda c: RedisLimiter(c, 1, 1e-4), ValueError, "window must be from 0.001"),
        (lambda c: RedisLimiter(c, 1, 1, burst=2), ValueError, "gcra"),
        (lambda c: RedisLimiter(c, 1, 1, algorithm="fixed"), ValueError, "'sliding' or 'gcra'"),
        (lambda c: RedisLimiter(c, 1, 1, on_outage=True), ValueError, "on_outage must be"),
        (lambda c: RedisLimiter(c, 1, 1, name="{a}"), ValueError, "braces"),
        (lambda c: RedisLimiter(c, 1, 1).hit("a", cost=0), ValueError, "cost"),
        (lambda c: RedisLimiter(c, 10**9, 1).hit("a", cost=10**8), ValueError, "gcra"),
        (lambda c: RedisLimiter(c, 1, 1).hit(None), TypeError, "not NoneType"),
    ],
)
def test_bad_arguments_are_named(server_named, use, error, message):
    with server_named("redis").client() as client, pytest.raises(error, match=message):
        use(client)
