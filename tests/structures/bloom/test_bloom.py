import gc
import math
import threading

import mmh3
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds import BloomFilter, FormatError, ScalableBloomFilter
from probds._native.bloom import planned_size
from tests import conformance, models
from tests.conformance.replay import unpack

layouts = pytest.mark.parametrize("layout", ["blocked", "redis"])
kinds = pytest.mark.parametrize("kind", [BloomFilter, ScalableBloomFilter])


def assert_rate_at_most(bloom, rate, probes):
    hits = sum(
        int(bloom.contains_many(np.arange(-start - 2_000_000, -start)).sum())
        for start in range(0, probes, 2_000_000)
    )
    assert hits <= rate * probes + 3 * math.sqrt(rate * probes)


@kinds
@layouts
@given(batch=st.lists(st.binary(max_size=70) | st.integers(0, 50), max_size=100))
def test_a_batch_equals_single_adds_and_nothing_is_missed(kind, layout, batch):
    capacity = 100 if kind is BloomFilter else 3
    single, together = (kind(capacity, 0.05, layout=layout) for _ in range(2))
    answers = [(item not in single, single.add(item)) for item in batch]
    assert all(was_absent == is_new for was_absent, is_new in answers)
    assert together.add_many(batch).tolist() == [is_new for _, is_new in answers]
    assert together.to_bytes() == single.to_bytes()
    assert single.count() == sum(is_new for _, is_new in answers)
    assert together.contains_many(batch).all()


@pytest.mark.parametrize("rate", [0.01, 1e-6])
def test_blocked_bits_follow_from_mmh3(rate, vector_path):
    bloom, expected = BloomFilter(100_000, rate), set()
    items = [bytes(range(size)) for size in range(200)]
    bloom.update(items)
    for item in items:
        a, b = mmh3.hash64(item, signed=False)
        for _ in range({0.01: 1, 1e-6: 3}[rate]):
            line = a * (bloom.nbytes // 64) >> 64
            expected |= {512 * line + 64 * word + (b >> 6 * word & 63) for word in range(8)}
            a = (a + b) * 0xFF51AFD7ED558CCD & models.M64
            a ^= a >> 32
            b = (b + a) * 0xC4CEB9FE1A85EC53 & models.M64
            b ^= b >> 32
    assert set(bloom.bits.search(1)) == expected


@pytest.mark.parametrize("words", [1, 2, 3, 7, 8, 9, 1000, 2**16 - 1, 2**16, 2**16 + 1, 2**19 + 1])
def test_a_redis_probe_is_the_exact_remainder_of_its_hash(words, vector_path):
    """The kernel divides by multiplying, which would first go wrong beside the top multiples."""
    size = 64 * words
    for multiple in (size, models.M64 // size * size):
        for value in (multiple + step & models.M64 for step in (-65, -1, 0, 67)):
            bloom = BloomFilter.__new__(BloomFilter)
            bloom._set_up(False, False, 0, 9, 0.5, [(bytes(8 * words), 9, 0, 1, 0.5, 1.0)])
            bloom._add_digests(value.to_bytes(8, "little"), bytes(8))
            assert list(bloom.bits.search(1)) == [value % size]


@layouts
def test_single_adds_equal_a_batch_in_layers_large_enough_to_prefetch(layout, vector_path):
    single, together = (ScalableBloomFilter(1000, 0.01, layout=layout) for _ in range(2))
    items = [n * n % 99_991 for n in range(70_000)]
    assert [single.add(item) for item in items] == together.add_many(items).tolist()
    assert single.to_bytes() == together.to_bytes()


@pytest.mark.parametrize("capacity", [1, 30, 1000, 200_000])
@pytest.mark.parametrize("rate", [0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6])
def test_a_full_blocked_filter_keeps_its_rate(capacity, rate):
    bloom = BloomFilter(capacity, rate)
    bloom.update(np.arange(capacity))
    assert bloom.estimated_error_rate <= rate
    assert_rate_at_most(bloom, rate, 20_000_000 if rate < 1e-4 else 2_000_000)


@layouts
@pytest.mark.parametrize("rate", [0.1, 0.01, 1e-4, 1e-6])
def test_a_scalable_filter_keeps_its_rate_as_it_grows(layout, rate):
    # RedisBloom's probes repeat within a small layer, which its bytes leave no way to avoid.
    documented_excess = 0.025 / 1000 if layout == "redis" else 0
    bloom = ScalableBloomFilter(1000, rate, layout=layout)
    for size in (1000, 7000, 127_000):
        bloom.update(np.arange(size))
        assert bloom.contains_many(np.arange(size)).all()
        assert_rate_at_most(bloom, rate + documented_excess, 2_000_000)


@layouts
def test_growing_fifty_fold_stays_near_one_percent(layout):
    bloom = ScalableBloomFilter(100, 0.01, layout=layout)
    bloom.update(keys := [f"key{i}" for i in range(5000)])
    assert all(key in bloom for key in keys)
    measured = bloom.contains_many(f"other{i}" for i in range(200_000)).mean()
    assert measured <= 0.011
    if layout == "blocked":
        assert bloom.estimated_error_rate == pytest.approx(measured, rel=0.1)


@pytest.mark.parametrize("exponent", np.arange(2, 9.1, 0.25))
def test_blocked_filters_take_little_more_than_the_classical_size(exponent):
    bits = 8 * planned_size(True, False, 10**6, 10.0**-exponent) / 10**6
    assert 1 < bits / (math.log2(10**exponent) / math.log(2)) < 1.12


@layouts
def test_bits_past_two_to_the_32_are_used(layout):
    bloom = BloomFilter(500_000_000, 0.01, layout=layout)
    bloom.update(range(60))
    assert len(bloom.bits) > 2**32
    assert bloom.bits[2**32 :].any()
    assert bloom.contains_many(range(120)).tolist() == [True] * 60 + [False] * 60


def recorded_dumps():
    """Yield the filters that transcripts make with plain commands, and their recorded chunks."""
    for case in conformance.cases("bloom"):
        filters = {}
        for step in case["steps"]:
            name, *args = map(unpack, step["cmd"])
            name, key = name.upper(), args[0] if args else None
            if isinstance(step["reply"], dict) and "error" in step["reply"]:
                continue
            if name == b"BF.RESERVE" and [word.upper() for word in args[3:]] == [b"NONSCALING"]:
                filters[key] = BloomFilter(int(args[2]), float(args[1]), layout="redis")
            elif name == b"BF.RESERVE" and len(args) in (3, 5) and args[-1] != b"0":
                growth = int(args[4]) if args[3:] and args[3].upper() == b"EXPANSION" else 2
                filters[key] = ScalableBloomFilter(
                    int(args[2]), float(args[1]), growth=growth, layout="redis"
                )
            elif name in (b"BF.ADD", b"BF.MADD") and key in filters:
                replies = step["reply"] if name == b"BF.MADD" else [step["reply"]]
                if any(isinstance(reply, dict) for reply in replies):
                    del filters[key]
                else:
                    assert filters[key].add_many(args[1:]).tolist() == replies
            elif name == b"BF.SCANDUMP" and key in filters:
                yield filters[key], int(args[1]), (step["reply"][0], unpack(step["reply"][1]))
            elif name not in (b"BF.EXISTS", b"BF.MEXISTS", b"BF.INFO", b"BF.CARD"):
                filters.pop(key, None)


def test_the_redis_layout_gives_the_recorded_scandump_bytes(vector_path):
    compared = 0
    for bloom, cursor, reply in recorded_dumps():
        chunks = list(bloom.to_redis())
        following = dict(zip([0] + [end for end, _ in chunks], [*chunks, (0, b"")], strict=True))
        if cursor in following:
            assert following[cursor] == reply
            assert type(bloom).from_redis([*chunks, (0, b"")]) == bloom
            compared += 1
    assert compared == 40


@pytest.mark.parametrize(
    "damage",
    [
        lambda chunks: [],
        lambda chunks: chunks[1:],
        lambda chunks: chunks[:-1],
        lambda chunks: [chunks[0], chunks[2], chunks[1]],
        lambda chunks: [(1, chunks[0][1][:-1]), *chunks[1:]],
        lambda chunks: [(1, b"\xff" + chunks[0][1][1:]), *chunks[1:]],
        lambda chunks: [*chunks, (chunks[-1][0] + 1, b"x")],
    ],
)
def test_damaged_chunks_are_refused(damage):
    bloom = ScalableBloomFilter(10, layout="redis")
    bloom.update(range(25))
    with pytest.raises(FormatError):
        ScalableBloomFilter.from_redis(damage(list(bloom.to_redis())))


def test_a_fixed_filter_past_its_capacity_warns_once_and_misses_nothing():
    bloom = BloomFilter(100)
    bloom.update(range(100))
    assert not bloom.needs_rebuild
    with pytest.warns(RuntimeWarning, match="capacity of 100") as caught:
        bloom.update(range(200))
    bloom.add("more")
    assert (len(caught), bloom.needs_rebuild) == (1, True)
    assert bloom.contains_many(range(200)).all()


@layouts
def test_union_and_intersection(layout):
    left, right, both = (BloomFilter(3000, 1e-4, layout=layout) for _ in range(3))
    left.update(range(2000))
    right.update(range(1000, 3000))
    both.update(range(3000))
    assert left | right == both != left
    assert (left | right).count() == pytest.approx(3000, rel=0.03)
    common = (left & right).contains_many(range(3000))
    assert common[1000:2000].all()
    assert common.sum() < 1010
    with pytest.raises(ValueError, match="same capacity"):
        left.merge(right, BloomFilter(10, layout=layout))
    assert left.count() == 2000


def test_the_view_of_the_bits_is_live_read_only_and_outlives_a_rebuild():
    bloom = BloomFilter(100)
    bits = bloom.bits
    bloom.add("a")
    with pytest.raises(TypeError):
        bits[0] = 1
    bloom.rebuild([])
    assert (bits.count(), bloom.bits.count()) == (8, 0)


@kinds
@layouts
@pytest.mark.parametrize("capacity", [None, 50])
def test_readers_see_the_kept_items_throughout_a_rebuild(kind, layout, capacity):
    bloom = kind(100, 1e-6, layout=layout)
    bloom.update(["a", "b", "c", "again"])

    def meanwhile():
        bloom.add("again")
        bloom.update(["new"])

    def history():
        for item in ("a", "c"):
            yield item
            assert bloom.contains_many(["a", "b", "c"]).all()
            (thread := threading.Thread(target=meanwhile)).start()
            thread.join()

    bloom.rebuild(history(), capacity=capacity)
    assert [item for item in ("a", "b", "c", "again", "new") if item in bloom] == [
        *("a", "c", "again", "new")
    ]
    assert (bloom.count(), bloom.capacity) == (4, capacity or 100)


def test_a_rebuild_fits_one_layer_to_the_distinct_items():
    bloom = ScalableBloomFilter(100)
    bloom.update(range(60_000))
    grown = bloom.nbytes
    assert bloom.needs_rebuild
    bloom.rebuild(i % 60_000 for i in range(150_000))
    assert (bloom.layers, bloom.needs_rebuild) == (1, False)
    assert 60_000 < bloom.capacity < 70_000
    assert bloom.nbytes < grown
    assert bloom.contains_many(range(60_000)).all()
    bloom.rebuild(["a"], error_rate=0.001)
    assert (bloom.capacity, bloom.error_rate) == (100, 0.001)


@pytest.mark.parametrize("capacity", [None, 50])
def test_a_history_that_raises_leaves_the_old_filter(capacity):
    def history():
        yield "x"
        raise OSError("the database went away")

    bloom = ScalableBloomFilter()
    bloom.add("a")
    before = bloom.to_bytes()
    with pytest.raises(OSError, match="went away"):
        bloom.rebuild(history(), capacity=capacity)
    assert bloom.to_bytes() == before


@kinds
@layouts
def test_bad_settings_name_the_argument(kind, layout):
    for rate in (0, 1, 2, -0.1, math.nan):
        with pytest.raises(ValueError, match="error_rate must be above 0 and below 1"):
            kind(100, rate, layout=layout)
    with pytest.raises(ValueError, match="capacity must be at least 1, not 0"):
        kind(0, layout=layout)
    with pytest.raises(TypeError, match="capacity must be an int"):
        kind(1e6, layout=layout)
    with pytest.raises(ValueError, match="layout must be"):
        kind(10, layout=layout.upper())
    for capacity in (10**14, 10**18):
        with pytest.raises(MemoryError):
            kind(capacity, 0.001, layout=layout)


def test_the_blocked_layout_says_why_redis_cannot_have_it():
    with pytest.raises(ValueError, match='layout="redis"'):
        BloomFilter(10).to_redis()


@kinds
def test_the_collector_has_no_way_to_free_the_bits_of_a_filter_in_use(kind):
    """It empties whatever containers a filter in a cycle shows it, while callbacks can run."""
    assert gc.get_referents(kind(1000)) == [kind]
