import gc
import math
import pickle
import time
import weakref
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probds
from probds import ExpiringFilter, SlidingWindowLimiter
from probds._native import processor
from tests.models import Clock
from tests.structures.cuckoo.lookalikes import sharing_two_buckets
from tests.structures.cuckoo.reader import found_in_tables
from tests.structures.expiring.model import SHAPES, WAITS, check_history

BYTE = st.integers(0, 255)
STEP = st.tuples(st.integers(0, 5) | st.integers(0, len(WAITS) - 1), BYTE, BYTE, BYTE)


@pytest.fixture
def clock():
    return Clock(1000.0)


@settings(max_examples=80)
@given(st.integers(0, 2 * len(SHAPES) - 1), st.lists(STEP, min_size=10, max_size=30))
def test_it_holds_what_a_dict_of_times_holds(shape, steps):
    check_history(shape, steps)


@pytest.mark.parametrize("rate", [1e-6, 1e-9])
def test_at_any_phase_an_item_stays_for_a_ttl_and_is_gone_a_quarter_later(rate, clock, vector_path):
    recent = ExpiringFilter(4000, rate, ttl=100, clock=clock)
    for second in range(400):
        clock.sleep(1)
        assert recent.add(second)
        found = recent.contains_many(range(second + 1))[::-1]  # by age
        assert found[:101].all()
        assert not found[125:].any()
        assert recent.count() == found.sum()


@pytest.mark.parametrize("refresh", [False, True])
def test_an_add_that_finds_the_item_starts_its_time_again_only_with_refresh(refresh, clock):
    recent = ExpiringFilter(100, ttl=timedelta(minutes=1), refresh=refresh, clock=clock)
    answers = []
    for _ in range(4):
        answers.append(recent.add("again"))
        clock.sleep(40)
    assert answers == [True, False, not refresh, False]
    clock.sleep(20)
    assert ("again" in recent) == refresh


def test_no_page_brings_an_item_back_however_long_it_is_left_alone(clock):
    recent = ExpiringFilter(20_000, 1e-9, ttl=10, clock=clock)
    recent.update(old := np.arange(20_000))
    clock.sleep(12.5)
    for step in range(100):  # so few adds that most pages are never swept
        assert not recent.contains_many(old[step::50]).any()
        recent.add(f"keeping busy {step % 2}")
        clock.sleep(1.45 * 2 ** (step % 40 if step > 60 else 0))
    assert recent.add_many(old).all()


@pytest.mark.parametrize("rate", [0.01, 1e-6])
@pytest.mark.parametrize("refresh", [False, True])
def test_every_path_gives_the_same_bytes_whenever_pages_are_swept(
    rate, refresh, vector_path, clock
):
    batched, single = (
        ExpiringFilter(3000, rate, ttl=10, refresh=refresh, clock=clock) for _ in range(2)
    )
    rng = np.random.default_rng(0)
    for size in [3, 900, 2, 2500, 1, 4000, 5, 900, 3, 0, 40, 900]:
        clock.sleep(2)
        items = rng.integers(0, 12_000, size)
        processor.use_vector_path(vector_path)
        answers = [*batched.contains_many(items), *batched.add_many(items)]
        processor.use_vector_path(processor.VECTOR_PATHS[0])
        single._tables()  # sweeps every page
        assert answers == [*(n in single for n in items.tolist()), *map(single.add, items.tolist())]
    tables = batched._dump()[1:]
    assert list(map(bytes, tables)) == list(map(bytes, single._dump()[1:]))
    assert [found_in_tables(tables, n, ages=True) for n in range(300)] == [
        n in batched for n in range(300)
    ]


def test_an_eviction_sweeps_the_page_that_it_moves_an_item_to(clock):
    lazy = ExpiringFilter(150_000, ttl=10, clock=clock)
    for start, stop in [(0, 4000), (4000, 199_000)]:
        lazy.update(np.arange(start, stop))
        clock.sleep(6)
    (swept := lazy.copy())._tables()
    for recent in (lazy, swept):
        recent.update(range(-300, 0))
    assert lazy == swept


@pytest.mark.parametrize("bursts", [3, 4, 50])
@pytest.mark.parametrize(("rate", "bits"), [(0.01, 24), (1e-6, 46)])
def test_its_capacity_fits_in_few_bits_for_good(rate, bits, bursts, clock):
    recent, size = ExpiringFilter(6000, rate, ttl=bursts, clock=clock), 6000 // bursts
    for start in range(0, 20 * 6000, size):
        recent.update(np.arange(start, start + size))
        assert 8 * recent.nbytes <= bits * 6000
        clock.sleep(1)


@pytest.mark.parametrize("refresh", [False, True])
def test_it_keeps_its_rate_through_a_flood_and_then_shrinks(refresh, clock):
    recent = ExpiringFilter(2000, 0.0042, ttl=10, refresh=refresh, clock=clock)  # barely 16 bits
    first_size, added, absent = recent.nbytes, 0, np.arange(-200_000, 0)
    for second, size in enumerate([200] * 15 + [20_000] * 15 + [150] * 30):
        clock.sleep(1)
        recent.update(np.arange(added, added := added + size))
        if second >= 25:
            recent.update(range(10**9, 10**9 + 100))  # these came in the flood, and keep coming
        if second % 3 == 0:
            assert recent.contains_many(absent).mean() <= 0.0042
        assert recent.nbytes < 3 * 100 * first_size
    assert recent.nbytes == first_size


def test_items_made_to_collide_are_refused_before_they_take_much_memory(clock):
    recent, items = ExpiringFilter(100, 1e-6, ttl=10, clock=clock), sharing_two_buckets(2000)
    with pytest.raises(OverflowError, match="made to collide"):
        recent.update(items)
    assert recent.nbytes < 200_000
    assert recent.contains_many(items).sum() == recent.count() > 32
    assert recent.add("honest")


@pytest.mark.parametrize(
    ("elapsed", "left"), [(0, 70), (65, 5), (95, None), (10**12, None), (-5000, 70)]
)
def test_a_saved_filter_ages_by_the_wall_clock(elapsed, left, clock, monkeypatch, tmp_path):
    monkeypatch.setattr(time, "time", wall := Clock(1.8e9))
    recent = ExpiringFilter(100, ttl=100, clock=clock)
    clock.sleep(14)
    recent.add("a")
    clock.sleep(30)
    recent.save(tmp_path / "saved")
    pickled = pickle.dumps(recent)
    wall.sleep(elapsed)
    for loaded in (probds.load(tmp_path / "saved"), pickle.loads(pickled)):
        resumed = loaded.copy(clock=(later := Clock(-7)))
        later.sleep(left or 0)
        assert ("a" in resumed) == bool(left)
        later.sleep(25)
        assert "a" not in resumed


def test_odd_readings_from_long_ago_take_nothing_away(clock):
    (recent := ExpiringFilter(100, ttl=1, clock=clock)).add("a")
    for clock.now in (0, 1000, 500, 1000.5, 800, 100, 101, 990, 995, 1001):
        assert "a" in recent
    clock.now = 1001.25
    assert "a" not in recent


def test_expiry_goes_on_after_one_wild_reading_from_the_future(clock):
    recent, right_time = ExpiringFilter(100, 1e-9, ttl=10, clock=clock), clock.now
    clock.now = 4e9
    recent.add("wild")
    for second in range(100):
        clock.now = right_time + second
        recent.add(second)
        found = recent.contains_many(range(second + 1))[::-1]
        assert found[:11].all()
        assert not found[13 if second > 25 else 25 :].any()


def test_numpy_times_count_in_seconds_whatever_their_unit():
    clock = Clock(np.datetime64("2024-05-17T10:00", "ns"))
    recent = ExpiringFilter(9, ttl=np.timedelta64(60 * 10**9, "ns"), clock=clock)
    limiter = SlidingWindowLimiter(1, np.timedelta64(70, "s"), clock=clock)
    for wait, is_new in [(0, True), (60, False), (15, True)]:
        clock.sleep(np.timedelta64(wait, "s"))
        assert recent.add("a") == limiter.allow("a") == is_new


def test_on_the_systems_clock_an_item_stays_and_goes_in_time():
    """A generation is long enough here for the kernel's coarse clock to be used."""
    recent = ExpiringFilter(100, ttl=0.5)
    time.sleep(0.07)  # to the end of the first generation
    before_add = time.monotonic()
    recent.add("a")
    after_add = before_look = time.monotonic()
    while "a" in recent:
        assert before_look - after_add < 0.625
        time.sleep(0.005)
        before_look = time.monotonic()
    assert time.monotonic() - before_add >= 0.5


@pytest.mark.parametrize(
    ("named", "error", "cause"),
    [
        ({}, TypeError, "ttl"),
        *[({"ttl": ttl}, ValueError, "ttl must be") for ttl in (0, -1, math.inf, math.nan)],
        ({"ttl": "7d"}, TypeError, "ttl must be a number"),
        ({"ttl": 1, "error_rate": 1}, ValueError, "error_rate"),
        ({"ttl": 1, "clock": 5.0}, TypeError, "clock must be a function"),
        ({"ttl": 1, "clock": lambda: None}, TypeError, "the clock's reading must be a number"),
    ],
)
def test_bad_settings_are_refused(named, error, cause):
    with pytest.raises(error, match=cause):
        ExpiringFilter(9, **named)


@pytest.mark.parametrize("reading", [math.nan, math.inf])
def test_a_reading_that_is_no_time_is_refused_and_harmless(reading, clock):
    (recent := ExpiringFilter(9, ttl=1, clock=clock)).add("a")
    clock.now, then = reading, clock.now
    for call in (lambda: recent.add("b"), lambda: recent.update(["b"]), recent.count):
        with pytest.raises(ValueError, match="must be finite"):
            call()
    clock.now = then
    assert recent.contains_many(["a", "b"]).tolist() == [True, False]


def test_a_filter_that_its_clock_refers_to_is_collected():
    clock = Clock()
    clock.owner = ExpiringFilter(9, ttl=1, clock=clock)
    gone = weakref.ref(clock.owner)
    del clock
    gc.collect()
    assert gone() is None
