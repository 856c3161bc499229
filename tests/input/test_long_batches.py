"""Nulls, memory and interrupts in batches of any length."""

import collections
import contextlib
import gc
import itertools
import os
import signal
import sys
import types
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from probds import BloomFilter, GeoIndex, HyperLogLog, ScalableBloomFilter, SortedSet, TopK, geohash
from probds._native import memory
from probds._native.pieces import pieces
from tests import interrupts
from tests.interrupts import at_each_yield
from tests.structures.samples import SKETCHES

pytestmark = pytest.mark.usefixtures("quick_collections")

ROWS = np.arange(9000)
HIDDEN = ROWS % 7 % 3 == 1
DTYPES = ["i8", ">u2", "S9", "U9", ">U9", "O", *["T"] * (np.__version__ >= "2")]


@pytest.mark.parametrize("view", [slice(None), slice(None, 5, -3)], ids=["whole", "strided"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_masked_items_are_nulls(dtype, view):
    data = ROWS.astype(dtype)
    if dtype == "O":
        data[HIDDEN] = 0.5  # no item at all
    masked, shown = np.ma.array(data, mask=HIDDEN)[view], ROWS[view][~HIDDEN[view]]
    for make in (HyperLogLog, lambda: BloomFilter(9000), lambda: TopK(9, counters=9000)):
        (one := make()).update(masked)
        (other := make()).update(shown)
        assert one == other
    assert (BloomFilter(9000, 1e-9).add_many(masked) == ~masked.mask).all()
    (full := ScalableBloomFilter()).update([*ROWS, ""])
    assert (full.contains_many(masked) == ~masked.mask).all()
    full.rebuild(masked, error_rate=1e-9)
    assert full.count() == len(shown)
    (zset := SortedSet()).add_many(masked, ROWS[view])
    assert zset == SortedSet(zip(shown, shown, strict=True))
    sent = itertools.chain.from_iterable(pieces(masked, 100))
    assert [item is None for item in sent] == masked.mask.tolist()


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "O"])
@pytest.mark.parametrize(
    "use",
    [
        lambda index, bad: index.sorted_set.add_many(range(len(bad)), bad),
        lambda index, bad: index.add_many(range(len(bad)), lon=bad, lat=bad.data),
        lambda index, bad: index.add_many(range(len(bad)), lon=bad.data, lat=bad),
        lambda index, bad: index.search_many(lon=bad, lat=bad.data, radius=1),
        lambda _, bad: geohash.encode_many(lon=bad, lat=bad.data),
        lambda _, bad: geohash.decode_many(bad),
    ],
)
def test_a_masked_number_is_refused_as_a_null_one_is(use, dtype):
    numbers, index = np.ma.array(np.ones(70_000, dtype), mask=False), GeoIndex()
    use(GeoIndex(), numbers)
    numbers[-1] = np.ma.masked
    with pytest.raises(ValueError, match=r"NaN or null|not nan"):
        use(index, numbers)
    assert len(index) == 0


def test_a_bad_position_is_named_by_its_index_in_the_whole_batch():
    lon = [0.0] * 69_999 + [200]
    with pytest.raises(ValueError, match="at index 69999"):
        GeoIndex().add_many(range(70_000), lon=lon, lat=np.zeros(70_000))


def test_a_long_series_of_objects_keeps_its_order_and_its_nulls():
    items = [None] * 140_000 + [f"{n}" for n in range(140_000)] + [None, "last"]
    sent = itertools.chain.from_iterable(pieces(pd.Series(items, dtype=object), 999))
    assert list(sent) == [item and item.encode() for item in items]


@pytest.mark.parametrize("package", ["pandas", "numpy", "numpy.ma"])
def test_a_batch_works_while_a_package_is_half_imported(monkeypatch, package):
    batches = [pa.array([1]), np.array([2]), range(3, 4), {4}]
    monkeypatch.setitem(sys.modules, package, types.ModuleType(package))
    sketch = HyperLogLog()
    for batch in batches:
        sketch.update(batch)
    assert sketch.count() == 4


@pytest.mark.parametrize("start", [0, 1, 200_000])
@pytest.mark.parametrize("shape", ["few", "distinct at first", "already there"])
def test_memory_follows_the_distinct_members(start, shape):
    rows = np.arange(3_000_000)
    members = {
        "few": rows % 100,
        "distinct at first": rows % 50_000,
        "already there": rows % max(start, 1),
    }[shape]
    (zset := SortedSet()).add_many(rows[:start], rows[:start])
    gc.collect()
    before, peaks = memory.allocated() - zset.nbytes, []
    with at_each_yield(lambda: peaks.append(memory.allocated() - before)):
        zset.add_many(members, rows)
    needed = zset.copy().nbytes
    assert zset.nbytes < 2 * needed + 1000
    assert max(peaks) < 5 * needed + (4 << 20)


@pytest.mark.parametrize("scores", ["spread", "equal", "clustered"])
@pytest.mark.parametrize("start", [0, 1000])
def test_a_long_batch_is_sorted_in_steps_as_a_short_one_is(scores, start):
    rng, members = np.random.default_rng(0), np.arange(600_000)
    values = {
        "spread": rng.normal(size=len(members)),
        "equal": np.zeros(len(members)),
        "clustered": rng.zipf(1.3, len(members)) + (members % 3 == 0) * rng.random(len(members)),
    }[scores]
    zset = SortedSet(dict.fromkeys(range(start), -1))
    assert zset.add_many(members, values) == len(members) - start
    zset._check()
    order = np.lexsort((members.astype("S"), values))
    assert zset.range() == list(zip(members[order].tolist(), values[order].tolist(), strict=True))


@pytest.mark.parametrize("start", [0, 30_000])
def test_a_sorted_set_is_valid_wherever_a_batch_is_interrupted(start):
    members, sizes = np.arange(20_000, 90_000), set()
    for n in itertools.count():
        (zset := SortedSet()).add_many(np.arange(start), np.zeros(start))
        yields = itertools.count()

        def press(n=n, yields=yields):
            if next(yields) == n:
                raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt), at_each_yield(press):
            zset.add_many(members, members % 9)
            break
        zset._check()
        sizes.add(len(zset))
    assert n > 10
    assert sizes == {0} if not start else len(sizes) > 3


def test_a_sorted_set_may_change_between_the_steps_of_a_batch():
    (zset := SortedSet()).add_many(np.arange(400_000), np.zeros(400_000))
    others = []

    def add_another():
        others.append(f"other {len(others)}")
        zset[others[-1]] = 2

    with at_each_yield(add_another):
        assert zset.add_many(np.arange(-300_000, 0), np.ones(300_000)) == 300_000
    zset._check()
    assert len(zset) == 700_000 + len(others)


HUGE = "x" * (1 << 16)
MANY = np.arange(2_000_000)


@pytest.mark.parametrize(
    ("call", "yields"),
    [
        (lambda: HyperLogLog().update([HUGE] * 20_000), 15),
        (lambda: HyperLogLog().update([HUGE * 512] * 30), 10),
        (lambda: HyperLogLog().update(["é" * (1 << 15)] * 5000), 15),
        (lambda: HyperLogLog().update(list(MANY[:300_000])), 15),
        (lambda: HyperLogLog().update(np.broadcast_to(np.array(HUGE, "S"), 20_000)), 5),
        (lambda: BloomFilter(9).update(pa.DictionaryArray.from_arrays([0] * 9000, [HUGE])), 8),
        (lambda: BloomFilter(10**8).update(MANY[:100]), 4),
        (lambda: ScalableBloomFilter(1000, growth=1).update(MANY[:50_000]), 40),
        (lambda: TopK(1).update([HUGE] * 2000), 8),
        (lambda: TopK(1).update(collections.Counter(range(100_000))), 10),
        (lambda: GeoIndex().search_many(lon=[0] * 50, lat=[0] * 50, radius=1), 50),
    ],
)
def test_slow_rows_make_short_chunks(call, yields):
    taken = []
    with at_each_yield(lambda: taken.append(None)):
        call()
    assert len(taken) >= yields


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_a_signal_stops_a_batch_that_is_moving_into_a_sorted_set():
    zset = SortedSet(x=0)

    def press(*_):
        if len(zset) > 1:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, press)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            try:
                zset.add_many(MANY, MANY)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert 1 < len(zset) < len(MANY)
    zset._check()


def keeps_no_journal(bloom):
    before = memory.allocated()
    bloom.update(np.zeros(100_000, int))
    bloom.merge(bloom.copy())
    return memory.allocated() <= before


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # the spool
@pytest.mark.parametrize("capacity", [None, 50])
def test_an_interrupted_rebuild_changes_all_or_nothing(capacity):
    for n in itertools.count(1):
        (bloom := BloomFilter(50, 1e-9)).add("old")
        if not interrupts.control_c(n, lambda b=bloom: b.rebuild(["new"], capacity=capacity)):
            break
        assert bloom.contains_many(["old", "new"]).sum() == 1
        assert keeps_no_journal(bloom)
    gc.collect()
    assert n > 10


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("capacity", [None, 50])
def test_a_child_forked_during_a_rebuild_holds_nothing_of_it(capacity):
    bloom, parent, statuses = BloomFilter(50, 1e-9), os.getpid(), []

    def history():
        bloom.add("during")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child:
            statuses.append(os.waitpid(child, 0)[1])
        else:
            statuses.append(keeps_no_journal(bloom))
        yield "new"

    try:
        bloom.rebuild(history(), capacity=capacity)
    except RuntimeError as error:
        statuses.append("child of a fork" in str(error) and "new" not in bloom)
    finally:
        if os.getpid() != parent:
            os._exit(statuses != [True, True])
    assert statuses == [0]
    assert bloom.contains_many(["during", "new"]).all()


@pytest.mark.parametrize("subject", SKETCHES, ids=lambda subject: subject.cls.__name__)
def test_every_sketch_yields_in_the_middle_of_a_long_batch(subject):
    sketch, taken = subject.new(), []
    with at_each_yield(lambda: taken.append(None)):
        sketch.update(np.broadcast_to(np.int64(7), 9_000_000))
    assert len(taken) >= 3  # the longest chunk is a HyperLogLog's, of four million rows
