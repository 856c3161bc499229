from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds import TopK, topk
from tests.models import Clock
from tests.structures.test_memory import failures_of_a_step

streams = st.lists(st.integers(0, 3) | st.integers(0, 60), max_size=300)


def assert_bounds_hold(sketch, truth):
    assert sketch.total == truth.total()
    assert sketch.max_error <= 2 * sketch.total / sketch.counters
    for item in range(61):
        low, high = sketch.bounds(item)
        assert low <= truth[item] <= high <= low + sketch.max_error


@given(streams, streams, st.integers(4, 12))
def test_true_counts_lie_within_the_bounds_also_after_a_merge(one, other, counters):
    left, right, single = (TopK(2, counters=counters) for _ in range(3))
    left.update(one)
    right.update(iter(other))
    for item in one:
        assert single.add(item) == single.bounds(item)[0]
    assert single.to_bytes() == left.to_bytes()
    assert_bounds_hold(left, Counter(one))
    left.merge(right)
    assert_bounds_hold(left, Counter(one + other))


@pytest.mark.parametrize("streams", [["ddef"], ["d", "a"]], ids=["with a purge", "of several"])
def test_a_merge_that_runs_out_of_memory_changes_nothing(streams):
    sketch, *others = (TopK(2, counters=4) for _ in range(1 + len(streams)))
    for each, stream in zip([sketch, *others], ["aabc", *streams], strict=True):
        each.update(list(stream))
    assert failures_of_a_step(lambda merged: merged.merge(*others), sketch) > 0
    assert sketch.total == len("aabc" + "".join(streams))


def test_few_items_are_counted_exactly_and_keep_their_type():
    sketch = TopK(2)
    sketch.update(["a"] * 100 + ["b"] * 50 + ["c"])
    assert (sketch.top(), sketch.max_error) == ([("a", 100), ("b", 50)], 0)
    sketch.add(7, count=49)
    sketch.add("7")
    assert sketch.top(9) == [("a", 100), (7, 50), ("b", 50), ("c", 1)]


def test_the_true_top_of_a_zipf_stream_is_found_in_fixed_memory():
    stream, sketch = np.random.default_rng(0).zipf(1.1, 2_000_000), TopK(100)
    sketch.update(stream)
    assert dict(sketch.top()).keys() == dict(Counter(stream.tolist()).most_common(100)).keys()
    assert sketch.nbytes < 300_000


def test_with_a_half_life_hot_means_lately():
    sketch = TopK(2, half_life=10, clock=(clock := Clock()))
    sketch.add("earlier", 800)
    clock.sleep(30)
    sketch.add("lately", 150)
    assert sketch.top() == sketch.copy().top() == [("lately", 150), ("earlier", 100)]
    sketch.decay(0.1)
    assert (sketch.top(), sketch.total) == ([("lately", 15), ("earlier", 10)], 25)
    clock.sleep(1000)
    assert sketch.top() == []


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: TopK(0), ValueError, "k must be from 1 to"),
        (lambda: TopK(10, counters=10), ValueError, "counters must be from 20"),
        (lambda: TopK(1, half_life=0), ValueError, "half_life must be above 0"),
        (lambda: TopK(1).add("a", 0), ValueError, "count must be from 1"),
        (lambda: TopK(1).decay(2), ValueError, "factor must be from 0 to 1"),
        (lambda: TopK(1).merge(Counter()), TypeError, "only merge a TopK"),
    ],
)
def test_bad_arguments_name_the_rule(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_faded_bounds_survive_a_copy_to_the_last_bit():
    sketch = TopK(2, counters=8)
    for turn in range(200):
        sketch.update([turn % 3, *range(turn, turn + 5)])
        sketch.decay(0.9)
        assert sketch.copy() == sketch
        assert TopK.from_bytes(sketch.to_bytes()).to_bytes() == sketch.to_bytes()


weighted = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 9)), max_size=300)


@given(weighted, st.sampled_from([list, iter, np.array, pl.Series, pa.array, pd.Series]))
def test_a_column_of_counts_is_so_many_adds(rows, column):
    together, single = TopK(2, counters=8), TopK(2, counters=8)
    rows = [*rows, (1, 1)]
    items, counts = zip(*rows, strict=True)
    together.update(column(items), counts=column(counts))
    for item, count in rows:
        if count:
            single.add(item, count)
    assert together.to_bytes() == single.to_bytes()


def test_a_counter_is_weighted_and_any_other_mapping_is_its_keys():
    sketch = TopK(9)
    sketch.update(Counter(a=100, b=5, never=0))
    sketch.update({"b": 1000})
    sketch.update(pa.chunked_array([["c", None], ["c"]]), counts=np.array([2, 50, 1], np.uint8))
    assert (sketch.top(), sketch.total) == ([("a", 100), ("b", 6), ("c", 3)], 109)


@pytest.mark.parametrize(
    ("batch", "counts", "error", "message"),
    [
        (Counter(a=1, b=-1), None, ValueError, "a count must be from 0"),
        (Counter(a=1, b=0.5), None, TypeError, "a count must be an int"),
        (Counter({"a": 1, 0.5: 1}), None, TypeError, "not float"),
        (Counter(a=1), [1], TypeError, "has its own counts"),
        (["a", "b"], {5: 1, 6: 2}, TypeError, "not a mapping"),
        (range(999), [1] * 998, ValueError, "one item for each of the 998 counts"),
        (iter(range(999)), [1] * 998, ValueError, "one item for each"),
        (iter(range(999)), [1] * 1000, ValueError, "one item for each"),
        (["a", "b"], np.array([1, 2**63], np.uint64), ValueError, "a count must be from 0"),
        (["a", "b"], np.array([1.0, 2.5]), TypeError, "a count must be an int"),
        (["a", "b"], np.ma.masked_equal([1, 2], 2), ValueError, "null"),
        (["a", "b"], pl.Series([1, None]), ValueError, "null"),
    ],
)
def test_bad_counts_change_nothing(batch, counts, error, message):
    sketch = TopK(2)
    with pytest.raises(error, match=message):
        sketch.update(batch, counts=counts)
    assert sketch == TopK(2)


def merged_into_a_new_one(sketch):
    fresh = TopK(2, half_life=10, clock=sketch._clock)
    fresh.merge(sketch)
    return fresh


@pytest.mark.parametrize("step", [0.1, 1.1, 3])
@pytest.mark.parametrize("way", ["saved", "copied", "merged"])
def test_counts_fade_the_same_however_often_they_are_passed_on(monkeypatch, way, step):
    clock = Clock()
    monkeypatch.setattr(topk, "time", SimpleNamespace(time=clock, monotonic=clock))
    pass_on = {
        "saved": lambda sketch: TopK.from_bytes(sketch.to_bytes()),
        "copied": TopK.copy,
        "merged": merged_into_a_new_one,
    }[way]
    sketch = TopK(2, half_life=10, clock=clock)
    sketch.add("a", 10**6)
    for _ in range(round(33 / step)):
        clock.sleep(step)
        sketch = pass_on(sketch)
    assert sketch.top() == [("a", round(10**6 * 0.5**3.3))]


def test_saved_data_that_claims_many_counters_takes_no_memory_for_them():
    sketch = TopK(1, counters=2)
    sketch.update(range(100))
    settings, *rest = sketch._dump()
    k, _, *others = topk._SETTINGS.unpack(settings)
    loaded = TopK._restore([topk._SETTINGS.pack(k, 1 << 24, *others), *rest])
    loaded.merge(loaded.copy())
    assert loaded.max_error > 0
    assert loaded.nbytes < 10_000
