import pickle
import random
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds import FormatError, HyperLogLog
from tests import models

items = st.binary(max_size=40) | st.text(max_size=20) | st.integers()
precisions = st.integers(4, 18)


def sketch_of(batch, precision=14):
    sketch = HyperLogLog(precision)
    sketch.update(batch)
    return sketch


@given(st.lists(items), precisions)
def test_registers_match_the_model_one_by_one_and_in_a_batch(batch, precision):
    sketch = HyperLogLog(precision)
    for item in batch:
        before = sketch.registers
        assert sketch.add(item) == (sketch.registers != before)
    assert sketch.registers == models.registers(batch, precision)
    assert sketch.to_bytes() == sketch_of(batch, precision).to_bytes()


@pytest.mark.parametrize(
    ("size", "count"),
    [(0, 0), (1000, 1001), (20000, 19891), (40000, 40380), (41000, 41425), (50000, 50354)],
)
def test_counts_equal_those_recorded_from_redis(size, count, vector_path):
    assert sketch_of([str(i) for i in range(size)]).count() == count


@pytest.mark.parametrize("size", [1, 60, 70, 700, 1600, 1700, 1800, 100_000])
def test_bytes_go_both_ways_through_a_real_server(real, size):
    batch = [f"visitor:{size}:{i}" for i in range(size)]
    real.pfadd("theirs", *batch)
    ours = sketch_of(batch)
    assert ours.to_redis() == real.get("theirs")
    assert ours.is_sparse == (len(real.get("theirs")) < 12304)
    assert HyperLogLog.from_redis(real.get("theirs")) == ours
    real.set("ours", ours.to_redis())
    assert real.pfcount("ours") == real.pfcount("theirs") == ours.count()
    assert real.pfadd("ours", "one more", *batch[:9]) == ours.add("one more")
    assert real.get("ours") == ours.to_redis()


def test_crowded_sparse_runs_split_and_join_as_on_a_real_server(real):
    crowd = [i for i in range(60_000) if models.murmur64a(b"%d" % i, 0xADC83B19) % 16384 < 40]
    for seed in range(20):
        random.Random(seed).shuffle(crowd)
        real.delete("key")
        real.pfadd("key", *crowd[:70])
        assert sketch_of(crowd[:70]).to_redis() == real.get("key")


@pytest.mark.parametrize("sizes", [(3, 5, 2), (900, 500, 100), (900, 900, 900), (10, 5000, 10)])
def test_merge_gives_the_bytes_of_pfmerge(real, sizes):
    batches = {
        key: [f"{key}{i}" for i in range(size)] for key, size in zip("abc", sizes, strict=True)
    }
    for key, batch in batches.items():
        real.pfadd(key, *batch)
    real.pfmerge("a", "b", "c")
    merged, *others = map(sketch_of, batches.values())
    merged.merge(*others)
    assert merged.to_redis() == real.get("a")


@given(precisions, precisions, st.sampled_from([0, 5, 300, 20_000]), st.sampled_from([7, 20_000]))
def test_mixed_precisions_fold_to_the_lower(one, other, one_size, other_size):
    left, right = np.arange(one_size), np.arange(3, other_size + 3) * 7
    union = sketch_of(left, one) | sketch_of(right, other)
    assert union.precision == min(one, other)
    assert union == sketch_of(np.concatenate([left, right]), min(one, other))


def test_a_merge_renews_the_cached_count_and_stays_sparse():
    sketch = sketch_of(["a", "b", "c"])
    assert sketch.count() == 3
    same = sketch
    sketch |= sketch_of(["c", "d"])
    assert (same.count(), same.is_sparse, len(same.to_redis())) == (4, True, 30)


def test_a_hundred_pickled_parts_merge_into_the_whole(vector_path):
    parts = [sketch_of(range(start, 1000, 100)) for start in range(100)]
    total = HyperLogLog()
    total.merge(*pickle.loads(pickle.dumps(parts)), total)
    assert total.registers == models.registers(range(1000))
    assert total.count() == 1001


def test_a_count_from_outside_is_not_believed():
    value = bytearray(sketch_of(["a", "b"]).to_redis())
    value[8:16] = (999).to_bytes(8, "little")
    assert HyperLogLog.from_redis(value).to_redis() == value
    assert HyperLogLog.from_redis(value).count() == 2


@pytest.mark.parametrize("precision", [4, 8, 14])
@pytest.mark.parametrize("size", [1, 30, 3000, 100_000])
def test_bounds_hold_as_often_as_they_claim(precision, size):
    trials = (np.arange(size) + trial * 10**9 for trial in range(300))
    bounds = [sketch_of(trial, precision).bounds(0.9) for trial in trials]
    assert sum(low <= size <= high for low, high in bounds) >= 255  # 270 less three deviations
    if precision == 14:
        assert all(high - low <= 0.03 * size + 2 for low, high in bounds)


def test_small_sketches_are_small():
    assert sys.getsizeof(sketch_of(range(10))) <= 200
    assert sys.getsizeof(sketch_of(range(10**5))) <= 17 * 1024


@pytest.mark.parametrize(
    "value",
    [
        b"",
        b"HYLX\x01" + bytes(11) + b"\x7f\xff",
        b"HYLL\x02" + bytes(11) + b"\x7f\xff",
        b"HYLL\x01" + bytes(11),
        b"HYLL\x01" + bytes(11) + b"\x7f",
        b"HYLL\x01" + bytes(11) + b"\x7f\xfe",
        b"HYLL\x01" + bytes(11) + b"\x7f\xff\x80",
        b"HYLL\x01" + bytes(11) + b"\x7f\xfe\x83",
        b"HYLL\x00" + bytes(11 + 12287),
    ],
    ids=len,
)
def test_a_bad_redis_value_is_refused(value):
    with pytest.raises(FormatError):
        HyperLogLog.from_redis(value)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: HyperLogLog(3), ValueError, "precision must be from 4 to 18, not 3"),
        (lambda: HyperLogLog(19), ValueError, "precision must be from 4 to 18"),
        (lambda: HyperLogLog(14.0), TypeError, "precision must be an int"),
        (lambda: HyperLogLog(12).to_redis(), ValueError, "only precision 14"),
        (lambda: HyperLogLog().bounds(1), ValueError, "confidence must be above 0 and below 1"),
        (lambda: HyperLogLog().merge({"a"}), TypeError, "only merge a HyperLogLog"),
        (lambda: HyperLogLog.from_redis(None), TypeError, "existing key"),
    ],
)
def test_bad_arguments_name_the_rule(call, error, message):
    with pytest.raises(error, match=message):
        call()
