import asyncio
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from limits import parse_many

from probds import Decision, GCRALimiter, RateLimitExceeded, SlidingWindowLimiter
from tests.models import Clock

kinds = pytest.mark.parametrize("kind", [SlidingWindowLimiter, GCRALimiter])
rates = st.lists(
    st.tuples(st.integers(1, 30), st.sampled_from([1, 2, 8, 64])), min_size=1, max_size=3
)
steps = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 0, 0.25, 0.25, 1, 7, 200]),
        st.sampled_from("aab"),
        st.sampled_from([1, 1, 1, 2, 9]),
    ),
    max_size=120,
)


def room(log, limits, now):
    return min(
        limit - sum(cost for stamp, cost in log if stamp > now - window) for limit, window in limits
    )


@given(rates, steps)
def test_the_sliding_window_matches_a_list_of_hits(small_leaves, limits, hits):
    clock, logs = Clock(), {"a": [], "b": []}
    limiter = SlidingWindowLimiter(limits, clock=clock)
    longest = max(window for _, window in limits)
    for pause, key, cost in hits:
        clock.sleep(pause)
        log, now = logs[key], clock.now
        moments = [now] + [stamp + window for stamp, _ in log for _, window in limits]
        fits = [then - now for then in moments if then >= now and room(log, limits, then) >= cost]
        retry = min(fits, default=math.inf)

        def expected(log=log, now=now, retry=retry):
            reset = max(0, log[-1][0] + longest - now) if log else 0
            return Decision(retry == 0, room(log, limits, now), retry, reset)

        assert limiter.peek(key, cost) == expected()
        log += [(now, cost)] * (retry == 0)
        assert limiter.hit(key, cost) == expected()


@given(rates, steps)
def test_gcra_matches_exact_token_buckets(limits, hits):
    clock = Clock(1.7e9)
    limiter = GCRALimiter(limits, clock=clock)
    buckets = {key: [Fraction(limit) for limit, _ in limits] for key in "ab"}
    for pause, key, cost in hits:
        clock.sleep(pause)
        for tokens in buckets.values():
            for i, (limit, window) in enumerate(limits):
                tokens[i] = min(limit, tokens[i] + Fraction(pause) * limit / window)
        tokens = buckets[key]
        retry = max(
            math.inf if cost > limit else max(0, cost - left) * window / limit
            for left, (limit, window) in zip(tokens, limits, strict=True)
        )
        tokens[:] = [left - cost * (retry == 0) for left in tokens]
        decision = limiter.hit(key, cost)
        assert (decision.allowed, decision.remaining) == (retry == 0, math.floor(min(tokens)))
        assert decision.retry_after == pytest.approx(retry, abs=1e-6)


@kinds
@given(st.floats(0, 2e9), st.floats(1e-3, 1e5), st.floats(0, 0.99), st.integers(1, 50))
def test_a_retry_after_the_stated_wait_passes(kind, start, window, fraction, limit):
    limiter = kind(limit, window, clock=(clock := Clock(start)))
    assert all(limiter.allow("key") for _ in range(limit))
    clock.sleep(window * fraction)
    assert not (refusal := limiter.hit("key", limit))
    clock.sleep(refusal.retry_after)
    assert limiter.allow("key", limit)


@kinds
def test_a_refused_cost_uses_nothing(kind):
    limiter = kind(10, 60, clock=Clock())
    assert [limiter.allow("key", cost) for cost in (5, 100, 5, 1)] == [True, False, True, False]


def test_retry_after_is_when_the_oldest_hit_leaves():
    limiter = SlidingWindowLimiter(2, timedelta(minutes=1), clock=(clock := Clock()))
    decisions = [limiter.hit("key") for clock.now in (0, 10, 20, 60)]
    assert [(d.allowed, d.retry_after) for d in decisions] == [
        *((True, 0), (True, 0), (False, 40), (True, 0))
    ]
    limiter = SlidingWindowLimiter(1, 2, clock=clock)
    assert [limiter.hit("key").retry_after for clock.now in (0, 0.5, 2)] == [0, 1.5, 0]


def test_a_hit_that_one_limit_refuses_charges_neither():
    limiter = SlidingWindowLimiter("2/second; 3/minute", clock=(clock := Clock()))
    assert [sum(limiter.allow("key") for _ in range(5)) for clock.now in (0, 1)] == [2, 1]


def test_running_costs_may_wrap_around():
    limiter = SlidingWindowLimiter(2**31, 2, clock=(clock := Clock()))
    for clock.now in range(1, 12):
        assert limiter.hit("key", 2**30 - 1).remaining == (2 if clock.now > 1 else 2**30 + 1)


@kinds
def test_a_clock_that_steps_back_admits_nothing_extra(kind):
    limiter = kind(1, 10, clock=(clock := Clock(100)))
    assert limiter.allow("key")
    clock.now = 50
    assert limiter.hit("key") == Decision(False, 0, 60, 60)
    assert [limiter.allow("key") for clock.now in (109, 110)] == [False, True]


@kinds
def test_racing_threads_and_tasks_get_exactly_the_limit(kind):
    limiter = kind("4/day")
    with ThreadPoolExecutor(50) as pool:
        assert sum(pool.map(lambda i: limiter.allow(i % 10), range(1000))) == 40

    async def race():
        return await asyncio.gather(*(limiter.wait_async(i % 10, timeout=0) for i in range(1000)))

    limiter.clear()
    assert sum(map(bool, asyncio.run(race()))) == 40


@kinds
def test_idle_keys_go_without_a_thread(kind):
    limiter, threads = kind(1, 1, clock=(clock := Clock())), threading.active_count()
    for key in range(1_000_000):
        clock.now = key / 1000
        assert limiter.allow(key)
    assert limiter.key_count < 3000
    assert limiter.nbytes < 1_000_000
    assert threading.active_count() <= threads
    for _ in range(1000):
        clock.sleep(1)
        limiter.allow("the only one left")
    assert limiter.key_count == 1


def test_a_gcra_burst_is_settable_and_its_memory_constant():
    limiter = GCRALimiter(1_000_000, 60, burst=1000, clock=(clock := Clock()))
    assert sum(limiter.allow("key") for _ in range(2000)) == 1000
    size = limiter.nbytes
    clock.sleep(0.03)
    assert sum(limiter.allow("key") for _ in range(2000)) == 500
    assert limiter.nbytes == size


@kinds
def test_reset_forgets_one_key(kind):
    limiter = kind(1, 60)
    assert [limiter.allow(key) for key in (7, "7", "other")] == [True, False, True]
    limiter.reset(b"7")
    assert [limiter.allow(key) for key in (7, "other")] == [True, False]


@kinds
def test_waiting_sleeps_just_long_enough_or_not_at_all(kind):
    limiter = kind(1, 10, clock=(clock := Clock()))

    async def sleep(seconds):
        clock.sleep(seconds)

    assert all(limiter.wait("key", sleep=clock.sleep) for _ in range(3))
    assert asyncio.run(limiter.wait_async("key", timeout=10, sleep=sleep))
    assert not limiter.wait("key", timeout=9, sleep=clock.sleep)
    assert not limiter.wait("key", cost=2, sleep=clock.sleep)
    assert clock.now == 30


def test_the_decorator_limits_plain_and_async_functions():
    limiter = SlidingWindowLimiter(1, 60, clock=Clock())

    @limiter.throttle(key=lambda user: user)
    def greet(user):
        return f"hello {user}"

    @limiter.throttle()
    async def fetch():
        return "page"

    assert (greet("ann"), greet(user="bo"), asyncio.run(fetch())) == (
        "hello ann",
        "hello bo",
        "page",
    )
    with pytest.raises(RateLimitExceeded, match="retry after 60 s"):
        greet("ann")
    with pytest.raises(RateLimitExceeded):
        asyncio.run(fetch())


@kinds
def test_a_loaded_limiter_counts_the_time_that_it_was_away(kind, monkeypatch):
    limiter = kind(1, 1000, clock=Clock(5e6))
    limiter.allow("key")
    saved, later = limiter.to_bytes(), time.time() + 400
    monkeypatch.setattr(time, "time", lambda: later)
    loaded = kind.from_bytes(saved).copy(clock=(clock := Clock()))
    assert loaded == limiter
    assert 590 < loaded.hit("key").retry_after <= 600
    clock.sleep(600)
    assert loaded.allow("key")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10/minute", [(10, 60)]),
        ("10/60s", [(10, 60)]),
        (" 5 per 2 Hours ", [(5, 7200)]),
        ("3/500ms;100/86400", [(3, 0.5), (100, 86400)]),
        ("500/month, 5/second", [(500, 30 * 86400), (5, 1)]),
        (["1/s", (9, timedelta(days=1))], [(1, 1), (9, 86400)]),
    ],
)
def test_rates_as_people_write_them(text, expected):
    assert list(SlidingWindowLimiter(text).rates) == expected


spaces = st.sampled_from(["", " ", " \t", "\n"])
units = st.sampled_from(["second", "Minute", "HOUR", "day", "month", "year"])
amounts = st.integers(1, 10**9).map(str)
words = amounts, st.sampled_from(["/", "per", "PER"]), st.sampled_from(["", "1", "02", "90"]), units
written_rates = st.tuples(
    *(part for word in words for part in (spaces, word)), st.sampled_from(["", "s"]), spaces
).map("".join)


@given(st.lists(written_rates, min_size=1, max_size=4), st.sampled_from(",;|"))
def test_rates_mean_what_they_do_in_the_limits_package(parts, separator):
    expected = [(item.amount, item.get_expiry()) for item in parse_many(separator.join(parts))]
    assert list(SlidingWindowLimiter(separator.join(parts)).rates) == expected


@kinds
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda kind: kind(0, 1), ValueError, "limit must be"),
        (lambda kind: kind(1.5, 1), TypeError, "limit must be an int"),
        (lambda kind: kind(1, 0), ValueError, "window must be above 0"),
        (lambda kind: kind(1, math.nan), ValueError, "window must be above 0"),
        (lambda kind: kind(1), TypeError, "window is missing"),
        (lambda kind: kind("10/fortnight"), ValueError, "a rate looks like"),
        (lambda kind: kind("1,000/hour"), ValueError, "a comma or a semicolon starts another"),
        (lambda kind: kind([]), ValueError, "at least one rate"),
        (lambda kind: kind(1, 1, clock=5), TypeError, "clock must be a function"),
        (lambda kind: kind(1, 1, clock=lambda: math.nan).allow("a"), ValueError, "finite"),
        (lambda kind: kind(1, 1).allow("a", 0), ValueError, "cost must be at least 1"),
        (lambda kind: kind(1, 1).allow(["a", 1]), TypeError, "not list"),
    ],
)
def test_bad_arguments_name_the_rule(kind, call, error, message):
    with pytest.raises(error, match=message):
        call(kind)


def test_a_log_that_wraps_grows_and_shrinks_keeps_its_hits_and_gives_its_memory_back():
    limiter, log = SlidingWindowLimiter(5000, 64, clock=(clock := Clock())), []
    sizes = []
    for per_second in [1, 7, 2, 70, 90, 3, 0.25]:
        for _ in range(int(100 * per_second)):
            clock.sleep(1 / per_second)
            while log and log[0] <= clock.now - 64:
                log.pop(0)
            fits = len(log) < 5000
            log += [clock.now] * fits
            decision = limiter.hit("key")
            assert (decision.allowed, decision.remaining) == (fits, 5000 - len(log))
        refusal = limiter.peek("key", 5000 - len(log) // 2)
        assert refusal.retry_after == pytest.approx(log[(len(log) - 1) // 2] + 64 - clock.now)
        sizes.append(limiter.nbytes)
    assert 12 * 5000 < max(sizes) < 12 * 5000 + 200
    assert sizes[-1] < 12 * 4 * (len(log) + 3) + 200
