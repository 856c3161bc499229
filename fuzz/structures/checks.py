"""What must hold of any structure that loads, however strange its bytes were."""

import math
import warnings
from contextlib import suppress
from functools import singledispatch

from probds import (
    BloomFilter,
    GCRALimiter,
    GeoIndex,
    HyperLogLog,
    ScalableBloomFilter,
    SlidingWindowLimiter,
    SortedSet,
    TopK,
)
from probds.storage import Stored

ITEMS = [b"\x00\xff", "é", 7, *range(100, 120)]
MOST_GROWTH = 2**20


def check(structure: Stored) -> None:
    """Use a structure, which changes it. It must round-trip both before and after."""
    assert type(structure).__name__ in repr(structure)
    round_trip(structure)
    use(structure)
    round_trip(structure)


def round_trip(structure: Stored) -> None:
    twins = type(structure).from_bytes(structure.to_bytes()), structure.copy()
    ages = isinstance(structure, TopK) and structure._half_life
    assert ages or twins == (structure, structure)


@singledispatch
def use(structure: object) -> None:
    raise NotImplementedError(f"nothing says how to use a {type(structure).__name__}")


@use.register
def use_sketch(sketch: HyperLogLog) -> None:
    before = sketch.registers
    low, high = sketch.bounds()
    assert 0 <= low <= sketch.count() <= high
    assert (HyperLogLog(sketch.precision) | sketch).registers == before
    assert (HyperLogLog(4) | sketch).precision == 4
    sketch.update(ITEMS)
    assert not any(sketch.add(item) for item in ITEMS)
    assert (sketch | sketch.copy()) == sketch


@use.register(BloomFilter)
@use.register(ScalableBloomFilter)
def use_filter(bloom: BloomFilter | ScalableBloomFilter) -> None:
    assert 0 <= bloom.estimated_error_rate <= 1
    assert bloom.contains_many(ITEMS).tolist() == [item in bloom for item in ITEMS]
    if bloom.layout == "redis":
        assert bloom.from_redis(bloom.to_redis())._has_bits_of(bloom)
    if isinstance(bloom, BloomFilter):
        assert (bloom & bloom).bits == bloom.bits
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a full filter
        for item in ITEMS:
            try:
                if bloom._grows and bloom._growth_size() > MOST_GROWTH:
                    return
            except (OverflowError, MemoryError):  # there can be no further layer
                return
            count = bloom.count()
            assert bloom.add(item) == (bloom.count() > count)
            assert item in bloom
    bloom.rebuild(ITEMS, capacity=50)
    assert bloom.contains_many(ITEMS).all()


@use.register
def use_sorted_set(zset: SortedSet) -> None:
    zset._check()
    for rank, (member, score) in enumerate(zset.range()):
        assert (zset.rank(member), zset[member]) == (rank, score)
    assert zset.count_by_score(-math.inf, math.inf) == len(zset)
    for score, item in enumerate(ITEMS):
        zset[item] = score % 3
    zset.pop_min(2)
    zset.remove_range(1, 4)
    zset._check()


@use.register
def use_index(index: GeoIndex) -> None:
    index.add("here", lon=2, lat=48)
    assert "here" in index.search(lon=2, lat=48, radius=1).members
    distances = [hit.distance for hit in index.nearest(len(index), lon=-179, lat=-80)]
    assert distances == sorted(distances)
    for member in index:
        with suppress(ValueError):  # the sorted set is the caller's, and may hold any score
            assert index.distance(member, member) == 0
    use_sorted_set(index.sorted_set)


@use.register(SlidingWindowLimiter)
@use.register(GCRALimiter)
def use_limiter(limiter: SlidingWindowLimiter | GCRALimiter) -> None:
    keys = [*list(limiter._export()[1])[:8], b"new"]
    most = min(burst if limiter._is_gcra else limit for limit, _, burst in limiter._rates)
    now = 0.0
    stepped = limiter.copy(clock=lambda: now)
    for step in (0, 0.5, 1e3, 1e12):
        now += step
        for key in keys:
            foreseen, decision = stepped.peek(key), stepped.hit(key)
            assert foreseen.allowed == decision.allowed
            assert 0 <= decision.remaining <= most
            assert decision.retry_after >= 0
            assert decision.reset_after >= 0
        type(limiter).from_bytes(stepped.to_bytes())


@use.register
def use_top(sketch: TopK) -> None:
    assert len(sketch.top(sketch.counters + 1)) <= sketch.counters
    for item, count in sketch.top()[:8]:
        low, high = sketch.bounds(item)
        assert 0 <= low <= high
        assert low <= count
    sketch.update(ITEMS)
    with suppress(OverflowError):
        sketch.merge(sketch)
    sketch.decay()
    assert sketch.total >= 0
    assert sketch.max_error >= 0
