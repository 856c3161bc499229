"""Time passes only when the first in line sleeps, or not at all."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from probds import GCRALimiter, RateLimitExceeded, SlidingWindowLimiter
from probds._coroutines import finished
from probds._limiting import line
from tests.models import Clock
from tests.remote.sites import eventually

kinds = pytest.mark.parametrize("kind", [SlidingWindowLimiter, GCRALimiter])


@pytest.fixture(autouse=True)
def _no_line_is_left():
    yield
    assert not line.LINES


class Time(Clock):
    naps = 0

    async def nap(self, seconds):
        self.naps += 1
        await asyncio.sleep(0)
        self.now += seconds


def in_line():
    return sum(len(each._waiters) for each in list(line.LINES.values()))


def used_up(limit=5, **options):
    limiter = SlidingWindowLimiter(limit, 3600, **options)
    with limiter.reserve("key", limit) as held:
        return limiter, held


async def started(*waits):
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    await asyncio.sleep(0)
    return tasks


@kinds
def test_tasks_pass_in_order_and_each_costs_a_few_hits(kind):
    class Counting(kind):
        hits = 0

        def hit(self, *arguments):
            self.hits += 1
            return super().hit(*arguments)

    limiter, passed = Counting(10, 1, clock=(clock := Time())), []

    async def wait(number):
        assert await limiter.wait_async("key", 10 if number % 50 == 3 else 1, sleep=clock.nap)
        passed.append(number)

    async def crowd():
        await asyncio.gather(*map(wait, range(2000)))

    asyncio.run(crowd())
    assert passed == list(range(2000))
    assert clock.naps < 2000 < limiter.hits < 4001


def test_threads_and_tasks_share_one_line_that_allow_does_not_join():
    limiter, may_sleep, passed = SlidingWindowLimiter(3, 1, clock=(clock := Clock())), [], []

    def sleep(seconds):
        eventually(lambda: may_sleep.pop() if may_sleep else False)
        clock.sleep(seconds)

    def wait(number):
        if number % 2:
            nap = lambda seconds: asyncio.to_thread(sleep, seconds)  # noqa: E731
            assert asyncio.run(limiter.wait_async("key", 2, sleep=nap))
        else:
            assert limiter.wait("key", 3, sleep=sleep)
        passed.append(number)

    assert limiter.allow("key")
    with ThreadPoolExecutor(8) as pool:
        for number in range(8):
            pool.submit(wait, number)
            eventually(lambda number=number: in_line() == number + 1)
        assert limiter.allow("key")
        assert limiter.wait("key", timeout=0)
        assert limiter.wait("other key")
        for number in range(8):
            may_sleep.append(True)
            eventually(lambda number=number: len(passed) > number)
    assert passed == list(range(8))


@pytest.mark.parametrize("cancelled", [0, 1])
def test_a_cancelled_waiter_is_charged_nothing_and_holds_up_nobody(cancelled):
    limiter, held = used_up()

    async def scenario():
        tasks = await started(*(limiter.wait_async("key", 2) for _ in range(3)))
        held.settle(0)  # which wakes the first, though it has yet to run
        tasks.pop(cancelled).cancel()
        return await asyncio.wait_for(asyncio.gather(*tasks), 60)

    assert [decision.remaining for decision in asyncio.run(scenario())] == [3, 1]


def test_a_small_cost_does_not_overtake_and_follows_when_the_large_one_gives_up():
    limiter, held = used_up()
    held.settle(1)

    async def scenario():
        large, small = await started(limiter.wait_async("key", 5), limiter.wait_async("key"))
        await asyncio.sleep(0.01)
        assert not small.done()
        large.cancel()
        return await asyncio.wait_for(small, 60)

    assert asyncio.run(scenario()).remaining == 3


def test_a_refund_wakes_a_thread():
    limiter, held = used_up()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(limiter.wait, "key", 3)
        eventually(lambda: in_line() and next(iter(line.LINES.values())).was_held_up)
        held.settle(2)
        assert waiting.result(60).remaining == 0


def test_one_who_cannot_pass_in_time_is_refused_at_once():
    limiter, held = used_up(clock=Clock())
    held.settle(1)

    async def scenario():
        (first,) = await started(limiter.wait_async("key", 5))
        behind = await asyncio.wait_for(limiter.wait_async("key", timeout=3000), 60)
        never = await asyncio.wait_for(limiter.wait_async("key", 6), 60)
        with pytest.raises(ValueError, match="cost must be"):
            await limiter.wait_async("key", 0)
        with pytest.raises(RateLimitExceeded):
            async with limiter.reserve("key", timeout=5):
                pass
        first.cancel()
        return behind, never

    behind, never = asyncio.run(scenario())
    assert (behind.allowed, behind.retry_after, never.retry_after) == (False, 3600, float("inf"))
    assert limiter.peek("key").remaining == 4


def test_one_who_arrives_after_a_reset_or_a_cancellation_is_not_refused_for_the_old_wait():
    limiter, held = used_up()
    held.settle(1)

    async def scenario():
        large, *_ = await started(*(limiter.wait_async("key", cost) for cost in (5, 1, 1)))
        large.cancel()
        await asyncio.sleep(0)
        assert await limiter.wait_async("key", timeout=60)
        (asleep,) = await started(limiter.wait_async("key", 3))
        limiter.reset("key")
        return await asyncio.gather(limiter.wait_async("key", timeout=60), asleep)

    assert [decision.remaining for decision in asyncio.run(scenario())] == [1, 2]


@pytest.mark.parametrize("in_tasks", [False, True])
def test_a_reservation_waits_for_the_refunds_of_those_that_are_open(in_tasks):
    limiter = SlidingWindowLimiter("1000/day")

    def call(_):
        with limiter.reserve("key", 400, timeout=60) as held:
            time.sleep(0.005)
            held.settle(5)

    async def call_async():
        async with limiter.reserve("key", 400, timeout=60) as held:
            await asyncio.sleep(0)
            held.settle(5)

    async def crowd():
        await asyncio.gather(*(call_async() for _ in range(20)))

    with ThreadPoolExecutor(20) as pool:
        asyncio.run(crowd()) if in_tasks else list(pool.map(call, range(20)))
    assert limiter.peek("key").remaining == 900


def test_a_reservation_gives_up_when_no_refund_can_come_or_its_time_is_up():
    limiter = SlidingWindowLimiter("10/day", clock=Clock())

    def refusal(timeout):
        with pytest.raises(RateLimitExceeded) as caught, limiter.reserve("key", timeout=timeout):
            pass
        return caught.value.decision.retry_after

    with ThreadPoolExecutor(1) as pool:
        with limiter.reserve("key", 10):
            assert refusal(3600) == pool.submit(refusal, 0.01).result(60) == 86400
            waiting = pool.submit(refusal, 3600)
            eventually(in_line)
        assert waiting.result(60) == 86400


def test_a_loop_that_blocks_on_a_waiting_thread_is_overtaken(monkeypatch):
    monkeypatch.setattr(line, "_LOOP_CHECK", 0.01)
    limiter, held = used_up()
    held.settle(1)

    async def scenario():
        (task,) = await started(limiter.wait_async("key", 5))
        try:
            return pool.submit(limiter.wait, "key").result(60)
        finally:
            task.cancel()

    with ThreadPoolExecutor(1) as pool:
        assert asyncio.run(scenario())


def test_a_replaced_asyncio_sleep_is_used(monkeypatch):
    limiter, _ = used_up(clock=(clock := Clock()))

    async def sleep(seconds):
        clock.sleep(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    assert asyncio.run(asyncio.wait_for(limiter.wait_async("key"), 60))
    assert clock.now == 3600


def test_a_timeout_runs_out_in_the_line():
    limiter = SlidingWindowLimiter(1, 10, clock=(clock := Time()))

    async def crowd():
        costs = [
            limiter.wait_async("key", timeout=None if n == 5 else 25, sleep=clock.nap)
            for n in range(7)
        ]
        return await asyncio.gather(*costs)

    assert list(map(bool, asyncio.run(crowd()))) == [True] * 3 + [False] * 2 + [True, False]


def test_a_timeout_ends_the_wait_behind_one_who_oversleeps():
    limiter = SlidingWindowLimiter(1, 0.001, clock=(clock := Clock()))

    async def scenario():
        assert limiter.allow("key")
        (first,) = await started(limiter.wait_async("key", sleep=lambda _: asyncio.Future()))
        (second,) = await started(limiter.wait_async("key", timeout=0.01))
        clock.sleep(1)
        refusal = await asyncio.wait_for(second, 60)
        first.cancel()
        return refusal

    assert (refusal := asyncio.run(scenario())).retry_after > 0
    assert not refusal


def test_a_blocking_wait_on_the_loops_thread_does_not_wait_for_its_tasks():
    limiter, _ = used_up(clock=(clock := Clock()))

    async def scenario():
        (task,) = await started(limiter.wait_async("key"))
        assert limiter.wait("key", sleep=clock.sleep)
        task.cancel()

    asyncio.run(scenario())


def test_a_task_whose_loop_stops_holds_up_nobody(monkeypatch):
    monkeypatch.setattr(line, "_LOOP_CHECK", 0.01)
    limiter, held = used_up()
    held.settle(1)
    loop = asyncio.new_event_loop()

    async def scenario():
        (task,) = await started(limiter.wait_async("key", 5))
        behind = pool.submit(limiter.wait, "key")
        eventually(lambda: in_line() == 2)
        return task, behind

    with ThreadPoolExecutor(1) as pool:
        task, behind = loop.run_until_complete(scenario())
        assert behind.result(60)
    task.cancel()
    loop.run_until_complete(asyncio.wait([task]))
    loop.close()


def test_another_kind_of_event_loop_needs_only_its_sleep():
    limiter = SlidingWindowLimiter(1, 10, clock=(clock := Clock()))

    async def sleep(seconds):
        clock.sleep(seconds)

    assert all(finished(limiter.wait_async("key", sleep=sleep)) for _ in range(3))
    assert clock.now == 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_behind_its_parents_threads():
    limiter, held = used_up()
    thread = threading.Thread(target=limiter.wait, args=["key", 5])
    thread.start()
    eventually(in_line)
    if not (child := os.fork()):
        limiter.reset("key")
        os._exit(0 if limiter.wait("key", timeout=5) else 1)
    held.settle(0)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_an_interrupted_thread_leaves_the_line(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(time, "sleep", interrupt)
    with pytest.raises(KeyboardInterrupt):
        used_up()[0].wait("key")


GEVENT = """
import sys
from gevent import monkey
when, threads = sys.argv[1], sys.argv[1] != "late, less threads"
if when == "early":
    monkey.patch_all()
from probds import SlidingWindowLimiter
limiter = SlidingWindowLimiter(1, 0.001)
assert limiter.wait("key") and limiter.wait("key")
if when != "early":
    monkey.patch_all(thread=threads)
import gevent

now, passed = 0, []
limiter = SlidingWindowLimiter(1, 0.01, clock=lambda: now)
waiters = [gevent.spawn(lambda n=n: passed.append(limiter.wait("key") and n)) for n in range(9)]
gevent.sleep(0)
waiters.pop(1).kill()
while len(passed) < 8:  # time passes only if this greenlet runs
    gevent.sleep(0.005)
    now += 0.01
print(passed if threads else sorted(passed))
"""


@pytest.mark.unsanitized
@pytest.mark.parametrize("when", ["early", "late", "late, less threads"])
def test_gevent_may_patch_at_any_time(when):
    printed = subprocess.check_output([sys.executable, "-c", GEVENT, when], text=True, timeout=60)
    assert printed == "[0, 2, 3, 4, 5, 6, 7, 8]\n"
