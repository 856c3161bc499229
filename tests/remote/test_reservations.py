"""Reserving and waiting in Redis. test_limit_scripts.py has the random runs."""

import asyncio
import contextlib
import functools
import itertools
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from probds import RateLimitExceeded
from probds.commands.context import SortedSetAccess
from probds.remote import RedisLimiter
from tests.remote.sites import Site, Style, eventually, paused, stopped
from tests.structures.limiter.test_waiting import in_line

algorithms = pytest.mark.parametrize("algorithm", ["sliding", "weighted", "gcra"])


@algorithms
@pytest.mark.parametrize("rate", ["100/year", "100/year; 300/2 years"])
def test_a_cost_is_settled_down_and_up_on_every_server(site, algorithm, rate):
    limiter = site.make(RedisLimiter, rate, algorithm=algorithm)

    def reserve(cost):
        return site.blocking(limiter.target.reserve("ann", cost))

    def settle(held, actual):
        async def awaited():
            await held.target.settle(actual)

        site.run(awaited()) if site.style.is_async else held.settle(actual)

    with reserve(60) as first, reserve(30) as second:
        with pytest.raises(RateLimitExceeded), reserve(11):
            pass
        assert limiter.allow("ann", 5)
        settle(first, 0)
        with pytest.raises(RuntimeError, match="already settled"):
            settle(first, 0)
        assert limiter.peek("ann").remaining == 65
        settle(second, 200)
    assert limiter.hit("ann").retry_after > 300 * 86400
    assert site.stored() == sorted(limiter.target._keys("ann"))
    limiter.reset("ann")
    with reserve(60) as stale:
        limiter.reset("ann")
        assert site.stored() == []
        assert limiter.allow("ann", 60)
        settle(stale, 0)
    assert limiter.peek("ann").remaining == 40


def test_racing_callers_are_charged_just_what_they_settle(site):
    limiter = RedisLimiter(site.client, 10**12, 3600, algorithm="weighted")

    async def call(number):
        async with limiter.reserve("ann", 500_000) as held:
            await asyncio.sleep(0)
            held.settle(number * 20_000)  # the end of the block waits for it

    async def crowd():
        await asyncio.gather(*map(call, range(1, 61)))

    site.run(crowd())
    assert site.run(limiter.peek("ann")).remaining == 10**12 - sum(range(61)) * 20_000
    assert [site.plain.zcard(key) for key in site.stored()] == [60]


def test_a_weighted_calls_work_grows_with_the_log_of_the_hits_alone(own_site):
    def commands():
        return own_site.plain.info()["total_commands_processed"]

    limiter = RedisLimiter(own_site.plain, 10**6, 3600, algorithm="weighted")
    with limiter.reserve("ann", 500_000) as oldest:
        assert all(limiter.allow("ann") for _ in range(1500))
    before = commands()
    assert 0 < limiter.hit("ann", 999_000).retry_after <= 3600
    oldest.settle(7)
    assert limiter.hit("ann", 500_000).remaining == 500_000 - 1507
    assert commands() - before < 100


def test_a_sliding_window_warns_once_of_a_large_cost_and_refuses_a_huge_one(redis_site):
    limiter = RedisLimiter(redis_site.plain, 10**7, 60)
    assert limiter.allow("ann", 1000)
    assert limiter.peek("ann", 5000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert limiter.allow("ann", 1001)
        with limiter.reserve("ann", 2000) as held:
            with pytest.raises(ValueError, match='algorithm="weighted"'):
                held.settle(2_000_000)
            held.settle(1)
    assert ['algorithm="weighted"' in str(each.message) for each in caught] == [True]
    assert limiter.peek("ann").remaining == 10**7 - 2002


def test_with_needs_a_blocking_client(server_named):
    with contextlib.closing(Site("redis", server_named("redis"), Style(is_async=True))) as site:
        reservation = RedisLimiter(site.client, "1/day").reserve("ann")
        with pytest.raises(TypeError, match="use `async with`"), reservation:
            pass
        assert site.stored() == []


def test_waiters_pass_in_order_and_a_refund_wakes_the_first(redis_site):
    limiter, passed = RedisLimiter(redis_site.client, "100/day", algorithm="weighted"), []

    async def wait(number):
        assert await limiter.wait_async("ann", 1 if number else 50)
        passed.append(number)

    async def crowd():
        async with limiter.reserve("ann", 90) as held:
            waiting = asyncio.gather(*map(wait, range(40)))
            await asyncio.sleep(0.05)
            while True:  # it would queue for the hour, if the first had not yet been refused
                with contextlib.suppress(asyncio.TimeoutError):
                    assert not await asyncio.wait_for(limiter.wait_async("ann", timeout=3600), 1)
                    break
            assert not passed
            held.settle(0)
        await asyncio.wait_for(waiting, 60)

    redis_site.run(crowd())
    assert passed == list(range(40))


def test_a_waiting_reservation_notices_another_clients_refund(redis_site):
    limiter, other = (RedisLimiter(redis_site.to(redis_site.server), "9/day") for _ in "ab")

    async def reserve(one, timeout):
        async with one.reserve("ann", 9, timeout=timeout) as held:
            return held

    async def scenario():
        held = await reserve(other, 0)
        waiting = asyncio.ensure_future(reserve(limiter, None))
        await asyncio.sleep(0.05)
        await held.settle(0)
        return await asyncio.wait_for(waiting, 60)

    assert redis_site.run(scenario()).decision.remaining == 0


@algorithms
def test_a_waiter_that_is_cancelled_while_its_hit_is_on_its_way_is_charged_nothing(
    own_site, algorithm
):
    limiter = own_site.make(RedisLimiter, "9/year", algorithm=algorithm)
    assert limiter.wait_async("ann", 2)

    async def scenario():
        with paused(own_site.server):
            waiting = asyncio.ensure_future(limiter.target.wait_async("ann", 5))
            await asyncio.sleep(0.05)
            waiting.cancel()
            await asyncio.sleep(0)
        return await asyncio.gather(
            waiting, limiter.target.wait_async("bo"), return_exceptions=True
        )

    assert isinstance(own_site.run(scenario())[0], asyncio.CancelledError)
    eventually(lambda: limiter.peek("ann").remaining == 7)


def test_waiting_works_on_a_host_that_cannot_reserve(server_named, monkeypatch):
    monkeypatch.delattr(SortedSetAccess, "member_at")
    with contextlib.closing(Site("serve", server_named("serve"), Style())) as site:
        limiter = RedisLimiter(site.client, "2/day")
        assert site.run(limiter.wait_async("ann")).remaining == 1
        with pytest.raises(redis.ResponseError, match=r"must allow .*RL\.RESERVE"):
            limiter.reserve("ann").__enter__()


def test_in_an_outage_a_reservation_follows_on_outage_and_a_failed_settle_may_be_repeated(own_site):
    client = own_site.to(own_site.server, is_async=False, retry=None)
    make = functools.partial(RedisLimiter, client, "9/day", timeout=1)
    raising, allowing = make(), make(on_outage="allow")
    with raising.reserve("ann", 4) as held, allowing.reserve("bo", 4) as lost:
        own_site.plain.save()
    with stopped(own_site.server):
        with pytest.raises((redis.ConnectionError, redis.TimeoutError)):
            held.settle(1)
        lost.settle(1)
        with pytest.raises(RateLimitExceeded), make(on_outage="refuse").reserve("cy"):
            pass
        uncounted = allowing.reserve("cy", 4).__enter__()
    eventually(lambda: allowing.peek("bo") and not allowing.degraded)
    held.settle(1)
    uncounted.settle(0)
    assert [allowing.peek(key).remaining for key in ("ann", "bo", "cy")] == [8, 5, 9]


def test_a_thread_may_settle_for_an_async_block(redis_site):
    limiter = RedisLimiter(redis_site.client, "9/day", algorithm="weighted")

    async def call():
        async with limiter.reserve("ann", 5) as held:
            await asyncio.to_thread(held.settle, 0)

    redis_site.run(call())
    assert redis_site.stored() == []


def test_when_the_first_in_line_fails_the_others_find_out_together(own_site, monkeypatch):
    """Each call fails only once all those that should be on their way with it are."""
    limiter, calls = RedisLimiter(own_site.plain, "9/day"), itertools.count()
    others = threading.Barrier(7, timeout=60)

    def fail(*_, **__):
        if next(calls):
            others.wait()
        else:
            eventually(lambda: in_line() == 8)
        raise redis.ConnectionError

    monkeypatch.setattr(own_site.plain, "execute_command", fail)
    with ThreadPoolExecutor(8) as pool:
        waits = [pool.submit(limiter.wait, "ann") for _ in range(8)]
    assert {type(wait.exception()) for wait in waits} == {redis.ConnectionError}


GEVENT = """
import sys, redis
from probds.remote import RedisLimiter
limiter = RedisLimiter(redis.Redis(port=int(sys.argv[1])), 5, 0.01, timeout=400)
assert limiter.wait("ann")
from gevent import joinall, monkey, spawn
monkey.patch_all()
passed = []
joinall([spawn(lambda n=n: passed.append(limiter.wait("ann") and n)) for n in range(20)])
assert passed == list(range(20))
"""


def test_gevent_may_patch_after_a_limiter_with_a_timeout_was_used(server_named):
    port = str(server_named("redis").port)
    assert subprocess.run([sys.executable, "-c", GEVENT, port], timeout=60).returncode == 0
