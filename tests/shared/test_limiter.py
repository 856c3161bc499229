import asyncio
import errno
import pickle
import random
import struct
import sys
import threading
import time
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import probds
from probds import GCRALimiter, RateLimitExceeded, SlidingWindowLimiter
from probds.shared import SharedLimiter
from tests.models import Clock
from tests.platforms import IS_WINDOWS
from tests.shared import layout
from tests.shared.processes import running, together

TWINS = {"sliding": SlidingWindowLimiter, "gcra": GCRALimiter}
algorithms = pytest.mark.parametrize("algorithm", TWINS)
rates = st.lists(
    st.tuples(st.integers(1, 30), st.sampled_from([1, 2, 8, 64])), min_size=1, max_size=3
)
steps = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 0, 0.25, 0.25, 1, 7, 200]),
        st.sampled_from(["hit"] * 6 + ["allow", "peek", "reset", "clear", "reopen"]),
        st.sampled_from(["a", "a", "", 7, ("a", None), "long" * 300]),
        st.sampled_from([1, 1, 1, 2, 9]),
    ),
    max_size=120,
)


@algorithms
@given(rates, steps)
def test_two_objects_on_one_file_answer_as_one_plain_limiter(new_path, algorithm, limits, calls):
    path, clock = new_path(), Clock(-50)
    plain, handles = TWINS[algorithm](limits, clock=clock), []
    for turn, (pause, method, key, cost) in enumerate(calls):
        if method == "reopen" or not handles:
            handles.clear()
            handles += [SharedLimiter(path, limits, algorithm=algorithm, clock=clock) for _ in "ab"]
        clock.sleep(pause)
        if method != "reopen":
            arguments = {"clear": (), "reset": (key,)}.get(method, (key, cost))
            answer = getattr(handles[turn % 2], method)(*arguments)
            assert answer == getattr(plain, method)(*arguments)
        handles[0]._check()


@algorithms
def test_a_long_run_over_many_keys_equals_a_plain_limiters(path, algorithm):
    rng, clock, rate = random.Random(1), Clock(1.7e9), "40/second; 900/minute"
    plain = TWINS[algorithm](rate, clock=clock)
    handles = [SharedLimiter(path, rate, algorithm=algorithm, clock=clock) for _ in "ab"]
    answers = Counter()
    for step in range(120_000):
        clock.sleep(rng.choice([0, 0, 0.001, 0.01]) if step % 30_000 else 45)
        number = int(rng.paretovariate(0.3)) + step // 40_000
        key, cost = f"{number}".ljust(number % 97), rng.choice([1, 1, 1, 30])
        decision = handles[step % 2].hit(key, cost)
        assert decision == plain.hit(key, cost)
        answers[decision.allowed] += 1
        if not step % 5000:
            handles[0]._check()
    assert min(answers.values()) > 5000
    twin = handles[0].copy()
    assert type(twin) is type(plain)
    assert all(twin.peek(key, 20) == plain.peek(key, 20) for key in plain._export()[1])


@algorithms
@pytest.mark.parametrize("rate", ["300/week", "400/week; 300/day; 500/hour"])
def test_racing_processes_and_threads_get_exactly_the_limit(path, algorithm, rate):
    keys = [f"user:{n}" for n in range(150)]
    limiter = SharedLimiter(path, rate, algorithm=algorithm)

    def admitted(number):
        own = limiter if number % 2 else SharedLimiter(path, rate, algorithm=algorithm)
        return Counter(key for _ in range(100) for key in keys if own.allow(key))

    assert sum(together(admitted, threads=3), Counter()) == dict.fromkeys(keys, 300)
    limiter._check()


@algorithms
def test_idle_keys_room_is_used_again(path, algorithm):
    limiter = SharedLimiter(path, "3/minute", algorithm=algorithm, clock=(clock := Clock()))
    sizes = []
    for wave in range(5):
        assert all(map(limiter.allow, range(wave * 10**6, wave * 10**6 + 100_000)))
        assert limiter.key_count == 100_000
        sizes.append(path.stat().st_size)
        clock.sleep(60)
    assert sizes == [limiter.nbytes] * 5
    assert limiter.nbytes < 90 * 100_000


def test_the_room_of_small_keys_serves_a_long_log_and_the_reverse(path):
    limiter = SharedLimiter(path, 10**6, 60, max_size=1 << 20, clock=(clock := Clock()))
    for _ in range(2):
        assert all(map(limiter.allow, range(14_000)))
        clock.sleep(60)
        assert all(limiter.allow("busy") for _ in range(20_000))
        clock.sleep(30)
        assert limiter.allow("busy")
        clock.sleep(30)
        assert limiter.allow("busy")  # which shrinks its log, though it was never idle
    assert limiter.peek("busy").remaining == 10**6 - 2


@algorithms
def test_at_the_ceiling_a_hit_without_room_raises_and_charges_nothing(path, algorithm):
    clock = Clock()
    limiter = SharedLimiter(path, "2/minute", algorithm=algorithm, max_size=100_000, clock=clock)
    keys = iter(range(10**6, 10**7))
    with pytest.raises(OSError, match="max_size") as caught:
        all(limiter.allow(key, 2) for key in keys)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    refused = next(keys) - 1
    assert limiter.key_count == refused - 10**6 > 1200
    assert 90_000 < path.stat().st_size <= 100_000
    assert limiter.peek(refused).remaining == 2
    assert not any(map(limiter.allow, range(10**6, refused)))

    clock.sleep(60)
    assert all(limiter.allow(-key) for key in range(1200))
    larger = SharedLimiter(path, "2/minute", algorithm=algorithm, clock=clock)
    assert all(larger.allow(key) for key in range(1, 5000))
    assert limiter.peek(4999).remaining == 1
    limiter._check()


def test_at_the_ceiling_an_idle_key_anywhere_makes_room(path):
    limiter = SharedLimiter(path, 9, 64, algorithm="gcra", max_size=1 << 19, clock=(now := Clock()))
    with pytest.raises(OSError, match="max_size"):
        all(map(limiter.allow, range(10**6)))
    count = limiter.key_count
    now.sleep(50)
    assert all(limiter.allow(key) for key in range(count) if key != count - 9)
    now.sleep(15)
    assert limiter.allow("new")
    assert limiter.key_count == count


def test_a_heap_in_small_pieces_still_takes_more_keys_than_the_index_has_room_for(path):
    limiter = SharedLimiter(path, "9/minute", max_size=1 << 20, clock=Clock())
    with pytest.raises(OSError, match="max_size"):
        all(limiter.allow(f"{key:900}") for key in range(10**6))
    for key in range(limiter.key_count):
        if key % 4:
            limiter.reset(f"{key:900}")
    with pytest.raises(OSError, match="max_size"):
        all(map(limiter.allow, range(10**6)))
    assert limiter.key_count > 8000
    limiter._check()


@algorithms
def test_keys_are_kept_whole_up_to_their_limit(path, algorithm):
    limiter = SharedLimiter(path, "1/day", algorithm=algorithm)
    keys = [bytes(size) for size in range(200)] + [bytes(65_534) + end for end in (b"a", b"b")]
    assert all(map(limiter.allow, keys))
    assert not any(map(limiter.allow, keys))
    assert set(limiter.copy()._export()[1]) == set(keys)
    for method in (limiter.allow, limiter.hit, limiter.peek, limiter.reset):
        with pytest.raises(ValueError, match="at most 65,535 bytes, not 65,536"):
            method(bytes(65_536))


def test_each_file_hashes_keys_with_a_secret_of_its_own(tmp_path):
    hashes = set()
    for name in "abc":
        SharedLimiter(tmp_path / name, "1/day").allow("known")
        data = (tmp_path / name).read_bytes()
        hashes.add(data[data.index(b"known") - 4 :][:4])
    assert len(hashes) == 3


@algorithms
@pytest.mark.parametrize("step", [-3000, -1e9])
def test_while_an_own_clock_is_behind_the_systems_takes_over(path, monkeypatch, algorithm, step):
    def one_call():
        return SharedLimiter(path, "1/hour", algorithm=algorithm, clock=clock).hit("ann")

    clock = Clock(2e9)
    monkeypatch.setattr(time, "time", wall := Clock(time.time()))
    assert one_call()
    clock.sleep(step)
    waits = []
    for away in (0, 1000, -1e6, 1000, 2000):
        layout.reboot(path)  # so that the wall clock is believed
        wall.sleep(away)
        waits.append(one_call().retry_after)
    assert waits == pytest.approx([3600, 2600, 2600, 1600, 0], abs=30)
    clock.now = 2e9 + 7000
    assert one_call().retry_after == pytest.approx(600, abs=30)


def test_processes_whose_clocks_disagree_do_not_hurry_each_other(path):
    clock = Clock()
    limiters = [
        SharedLimiter(path, "1/hour", clock=lambda lead=lead: clock() + lead)
        for lead in (9000, 0, 5000)
    ]
    admitted = []
    for clock.now in range(0, 9000, 60):
        admitted += [clock.now for one in limiters if one.allow("ann")]
    assert admitted == [0, 3600, 7200]


def test_opening_a_busy_limiter_does_not_hurry_its_time(path):
    limiter = SharedLimiter(path, "1/hour")
    offset = layout.read(path, layout.OFFSET, "<d")

    def busy():
        while True:
            limiter.allow("ann")

    with running(busy):
        for _ in range(1000):
            SharedLimiter(path, "1/hour")
    assert layout.read(path, layout.OFFSET, "<d") == offset
    assert layout.read(path, layout.LATEST, "<d") <= time.monotonic() + offset


def test_a_reading_that_waited_for_the_lock_is_no_step_back(path):
    clock, other_goes_first = Clock(), []

    def overtaken():
        reading = clock()
        if other_goes_first:
            clock.sleep(other_goes_first.pop())
            other.allow("bo")
        return reading

    limiter, other = (SharedLimiter(path, "1/minute", clock=one) for one in (overtaken, clock))
    other_goes_first.append(30)
    assert limiter.allow("ann")
    clock.sleep(59)
    assert not limiter.allow("ann")


@pytest.mark.parametrize("shift", [-1e8, 1e8])
def test_a_changed_wall_clock_moves_nothing_within_one_boot(path, monkeypatch, shift):
    assert (first := SharedLimiter(path, "1/hour")).allow("ann")
    if sys.platform == "linux":  # elsewhere only an open file shows that it is the same boot
        first.close()
    monkeypatch.setattr(time, "time", Clock(time.time() + shift))
    assert 3500 < SharedLimiter(path, "1/hour").hit("ann").retry_after <= 3600.001


@pytest.mark.parametrize(("away", "wait"), [(600, 3000), (4000, 0), (-1e8, 3600)])
def test_after_a_reboot_the_wall_clock_says_how_long_it_took(path, monkeypatch, away, wait):
    assert SharedLimiter(path, "1/hour").allow("ann")
    layout.reboot(path)
    layout.write(path, layout.OFFSET, struct.pack("<d", 12345))  # the old boot's offset
    monkeypatch.setattr(time, "time", Clock(time.time() + away))
    limiter = SharedLimiter(path, "1/hour")
    assert limiter.peek("ann").retry_after == pytest.approx(wait, abs=60)
    before = limiter._export()[0]
    if IS_WINDOWS:
        time.sleep(0.05)  # for its clock's next step
    assert before < limiter._export()[0]


def test_waiting_and_throttling_need_no_thread(path):
    limiter = SharedLimiter(path, 1, 0.01)
    threads = set(threading.enumerate())

    async def wait_thrice():
        decisions = [await limiter.wait_async("ann") for _ in range(3)]
        assert set(threading.enumerate()) <= threads
        return decisions

    assert all(asyncio.run(wait_thrice()))
    slow = SharedLimiter(path.with_name("slow"), "1/minute", clock=(clock := Clock()))
    greet = slow.throttle(key="ann")(lambda: "hello")
    assert greet() == "hello"
    with pytest.raises(RateLimitExceeded):
        greet()
    assert slow.wait("ann", sleep=clock.sleep)
    assert clock.now == 60


def test_a_copy_is_a_plain_limiter_that_saves(path):
    limiter = SharedLimiter(path, "5/hour", algorithm="gcra", burst=2)
    assert [limiter.allow("ann") for _ in range(3)] == [True, True, False]
    limiter.save(saved := path.with_name("saved"))
    assert probds.load(saved) == limiter == pickle.loads(pickle.dumps(limiter))
    limiter.copy().reset("ann")
    assert not limiter.allow("ann")
    assert not probds.load(saved).allow("ann")


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (["often"], {}, ValueError, "a rate looks like"),
        ([2**31 + 1, 1], {}, ValueError, "limit must be"),
        ([["1/s"] * 17], {}, ValueError, "from 1 to 16 rates"),
        (["1/s"], {"algorithm": "fixed"}, ValueError, "algorithm must be"),
        (["1/s"], {"burst": 2}, ValueError, "burst needs"),
        (["1/s"], {"algorithm": "gcra", "burst": 0}, ValueError, "burst must be"),
        (["1/s"], {"max_size": 100}, ValueError, "max_size must be"),
        (["1/s"], {"max_size": "1gb"}, TypeError, "max_size must be"),
        (["1/s"], {"mode": 660}, ValueError, "mode must"),
        (["1/s"], {"mode": 0o400}, ValueError, "mode must"),
        (["1/s"], {"clock": 5}, TypeError, "clock must be"),
    ],
)
def test_a_bad_argument_makes_no_file(path, arguments, options, error, message):
    with pytest.raises(error, match=message):
        SharedLimiter(path, *arguments, **options)
    assert not path.exists()


def test_a_bad_call_charges_nothing(path):
    limiter = SharedLimiter(path, "1/minute", clock=(clock := Clock()))
    for key, cost, error in [(1.5, 1, TypeError), ("a", 0, ValueError), ("a", 1.0, TypeError)]:
        with pytest.raises(error):
            limiter.allow(key, cost)
    for clock.now in (float("nan"), float("inf"), time.time_ns()):
        with pytest.raises(ValueError, match="clock's reading"):
            limiter.allow("a")
    clock.now = 0
    assert limiter.hit("a", 2).retry_after == float("inf")
    assert limiter.key_count == 0
