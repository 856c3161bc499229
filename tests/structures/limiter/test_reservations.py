import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings

from probds import Decision, GCRALimiter, RateLimitExceeded, SlidingWindowLimiter
from tests.models import Clock
from tests.structures.limiter.ledgers import Driver, Hit, Window, ideal_room, rates, steps

kinds = pytest.mark.parametrize("kind", [SlidingWindowLimiter, GCRALimiter])


def reserved(limiter, cost, key="key"):
    with limiter.reserve(key, cost) as held:
        return held


@given(rates, steps)
def test_a_window_matches_a_list_of_hits_that_change(limits, calls):
    model = Window(limits, clock := Clock())
    driver = Driver(SlidingWindowLimiter(limits, clock=clock))
    for pause, *call in calls:
        clock.sleep(pause)
        assert driver.step(*call) == model.step(*call)


@settings(max_examples=200)
@given(rates, steps)
def test_gcra_never_refunds_more_than_was_left_of_a_hit(limits, calls):
    """While no time passes, it refunds just that."""
    driver, hits, held = Driver(GCRALimiter(limits, clock=(clock := Clock()))), [], []
    for pause, call, cost, actual, which in calls:
        clock.sleep(pause)
        decision = driver.step(call, cost, actual, which)
        if call == "settle" and held:
            hit = held.pop(which % len(held))
            hits += [Hit(clock.now, actual - hit.cost)] * (actual > hit.cost)
            hit.cost = min(actual, hit.cost)
        elif call in ("hit", "reserve") and decision:
            hits.append(Hit(clock.now, cost))
            held += hits[-1:] * (call == "reserve")
        elif call == "reset":
            hits = []
        ideal = ideal_room(hits, limits, clock.now)
        assert decision.remaining <= ideal if clock.now else decision.remaining == ideal


def test_gcra_refunds_a_hit_that_waits_behind_others_in_full():
    limiter = GCRALimiter(600, 60, clock=(clock := Clock()))
    assert limiter.allow("key", 500)
    held = reserved(limiter, 100)
    clock.sleep(20)
    held.settle(10)
    assert limiter.peek("key").remaining == 200 + 90


def test_gcra_knows_that_an_older_hits_refund_brings_a_later_one_forward():
    limiter = GCRALimiter(100, 60, clock=(clock := Clock()))
    older, later = reserved(limiter, 50), reserved(limiter, 50)
    older.settle(0)
    clock.sleep(30)
    assert limiter.allow("key", 100)
    later.settle(0)
    assert not limiter.allow("key")


@pytest.mark.parametrize(("kind", "wait"), [(SlidingWindowLimiter, 60), (GCRALimiter, 546)])
def test_a_debt_is_waited_out_and_neither_swept_away_nor_lost_in_saving(kind, wait):
    limiter = kind(100, 60, clock=(clock := Clock()))
    reserved(limiter, 10).settle(1000)
    assert limiter.hit("key", 10).retry_after == pytest.approx(wait)
    assert kind.from_bytes(limiter.to_bytes()) == limiter
    for clock.now in range(1, wait):
        assert not limiter.allow("key", 10)
    clock.now = wait + 1e-6
    assert limiter.allow("key", 10)


@kinds
def test_a_call_that_outlasts_its_window_gets_no_refund_but_pays_its_excess(kind):
    limiter = kind(100, 60, clock=(clock := Clock()))
    cheap, dear = reserved(limiter, 50), reserved(limiter, 50)
    clock.sleep(60)
    assert limiter.allow("key", 30)
    cheap.settle(0)
    dear.settle(70)
    assert limiter.peek("key").remaining == 50


def test_debts_beyond_32_bits_block_until_the_last_that_matters_leaves():
    limiter = SlidingWindowLimiter(2**31, 100, clock=(clock := Clock()))
    holds = [reserved(limiter, 1) for clock.now in range(9)]
    for held in holds[:8]:
        held.settle(2**63 - 1)
    assert limiter.peek("key") == Decision(False, 0, 99, 100)
    clock.now = 107
    assert limiter.peek("key").remaining == 2**31 - 1


@kinds
def test_reservations_leave_nothing_behind(kind):
    limiter = kind(5, 1, clock=(clock := Clock()))
    for key in range(30_000):
        clock.now = key / 100
        reserved(limiter, 2, key).settle(key % 4)
        with pytest.raises(RateLimitExceeded):
            reserved(limiter, 6, ("refused", key))
    assert limiter.nbytes < 100_000


@kinds
def test_without_a_settle_the_cost_stands_even_if_the_block_raises(kind):
    limiter = kind(10, 60, clock=Clock())
    with pytest.raises(KeyError), limiter.reserve("key", 4):
        raise KeyError
    with pytest.raises(RateLimitExceeded) as refusal, limiter.reserve("key", 7):
        pytest.fail("it was refused")
    assert refusal.value.decision == limiter.peek("key", 7)
    assert refusal.value.decision.remaining == 6


@kinds
def test_async_with_settles_whether_or_not_that_is_awaited(kind):
    limiter = kind(10, 60, clock=Clock())

    async def calls():
        async with limiter.reserve("key", 9) as held:
            held.settle(1)
        async with limiter.reserve("key", 9) as held:
            await held.settle(2)

    asyncio.run(calls())
    assert limiter.peek("key").remaining == 7


@kinds
def test_mistakes_charge_nothing(kind):
    limiter = kind(10, 60, clock=Clock())
    for cost, error in [(0, ValueError), (-1, ValueError), (1.5, TypeError), (True, TypeError)]:
        with pytest.raises(error, match="cost must be"):
            limiter.reserve("key", cost)
    with pytest.raises(ValueError, match="timeout must be"):
        limiter.reserve("key", timeout=math.nan)
    with pytest.raises(RuntimeError, match="nothing is reserved"):
        limiter.reserve("key").settle(5)
    assert limiter.key_count == 0
    held = reserved(limiter, 4)
    for cost, error in [(-1, ValueError), (2**63, ValueError), ("1", TypeError), (None, TypeError)]:
        with pytest.raises(error, match="cost must be"):
            held.settle(cost)
    with pytest.raises(RuntimeError, match="entered once"), held:
        pass
    with ThreadPoolExecutor(4) as pool:
        errors = [future.exception() for future in [pool.submit(held.settle, 3) for _ in "abcd"]]
    assert sorted(map(str, errors)) == ["None"] + ["this reservation is already settled"] * 3
    assert limiter.peek("key").remaining == 7
