import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds import HyperLogLog


def pair(only_one, only_other, both, trial=0, precision=14):
    ids = np.arange(only_one + both + only_other) + trial * 10**7
    one, other = HyperLogLog(precision), HyperLogLog(precision)
    one.update(ids[: only_one + both])
    other.update(ids[only_one:])
    return one, other


def log_likelihood(one, other, only_one, only_other, both):
    """From the joint distribution function: no value of any of the three streams is above."""
    first, second = (np.frombuffer(sketch.registers, np.uint8) * 1.0 for sketch in (one, other))

    def at_most(k1, k2):
        rate = only_one / 2**k1 + only_other / 2**k2 + both / 2 ** np.minimum(k1, k2)
        return np.exp(-rate / len(first)) * (k1 >= 0) * (k2 >= 0)

    chances = at_most(first, second) - at_most(first - 1, second)
    return np.log(chances - at_most(first, second - 1) + at_most(first - 1, second - 1)).sum()


@pytest.mark.parametrize("sizes", [(9000, 20_000, 4000), (700, 300, 500), (60_000, 3000, 3000)])
def test_the_count_is_the_likeliest(sizes):
    one, other = pair(*sizes, precision=10)
    best = np.array(sizes, float)
    for step in 0.2 * 0.7 ** np.arange(22):
        for _ in range(2):
            near = [
                best * (1 + step * np.array(way)) for way in itertools.product([0, -1, 1], repeat=3)
            ]
            best = max(near, key=lambda rates: log_likelihood(one, other, *rates))
    assert one.overlap(other).count == pytest.approx(best[2], rel=0.002)


def test_it_errs_far_less_than_subtracting_counts():
    pairs = [pair(140_000, 250_000, 10_000, trial) for trial in range(60)]
    ours = np.array([one.overlap(other).count for one, other in pairs])
    subtracted = np.array([a.count() + b.count() - (a | b).count() for a, b in pairs])
    assert np.linalg.norm(ours - 10_000) < 0.65 * np.linalg.norm(subtracted - 10_000)


@pytest.mark.parametrize(
    "sizes",
    [(5000, 9000, 2000), (0, 0, 9000), (0, 9000, 3000), (500, 500, 200), (40_000, 900, 900)],
)
def test_its_bounds_hold_about_as_often_as_they_say(sizes):
    found = [HyperLogLog.overlap(*pair(*sizes, trial, 11), 0.8) for trial in range(300)]
    assert 0.73 < np.mean([low <= sizes[2] <= high for _, low, high in found]) < 0.88


def test_a_few_items_are_counted_exactly():
    assert HyperLogLog.overlap(*pair(5, 5, 3)) == (3, 3, 3)
    assert HyperLogLog.overlap(*pair(5, 5, 0)) == (0, 0, 0)
    assert HyperLogLog.overlap(*pair(0, 9000, 0)) == (0, 0, 0)
    assert HyperLogLog.overlap(*pair(0, 0, 1)) == (1, 1, 1)


def test_a_sketch_that_another_covers_may_share_none_or_all():
    assert HyperLogLog.overlap(*pair(10, 3_000_000, 0)) == (5, 0, 10)


SIZES = st.sampled_from([0, 1, 2, 30, 1000, 30_000])


@given(SIZES, SIZES, SIZES, st.sampled_from([4, 8, 14, 18]))
def test_it_is_symmetric_ordered_and_within_both_counts(only_one, only_other, both, precision):
    one, other = pair(only_one, only_other, both, precision=precision)
    count, low, high = one.overlap(other)
    assert other.overlap(one) == pytest.approx((count, low, high), rel=1e-4, abs=1)
    wide = one.overlap(other, 0.999999)
    assert 0 <= wide.low <= low <= count <= high <= wide.high
    assert count <= min(one.count(), other.count())
    assert wide.low <= both <= wide.high
    assert one.overlap(one).count == one.count()


@given(st.lists(st.sampled_from([0, 1, 30, 60, 61, 63]), min_size=8, max_size=8))
def test_registers_that_no_items_gave_have_an_answer_too(values):
    def forged(a, b, c, d):
        body = (a | b << 6 | c << 12 | d << 18).to_bytes(3, "little") * 4
        return HyperLogLog._import(4, False, b"", 0, body)

    count, low, high = forged(*values[:4]).overlap(forged(*values[4:]))
    assert 0 <= low <= count <= high


def test_mixed_precisions_fold_and_neither_sketch_changes():
    (one, _), (folded, other) = pair(900, 900, 500), pair(900, 900, 500, precision=9)
    result = one.overlap(other)
    assert result == folded.overlap(other) == pickle.loads(pickle.dumps(result))
    assert (one, other) == (pair(900, 900, 500)[0], pair(900, 900, 500, precision=9)[1])


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="must be a HyperLogLog, not set"):
        HyperLogLog().overlap({1})
    for confidence in (0, 1, 95, float("nan")):
        with pytest.raises(ValueError, match="confidence must be above 0 and below 1"):
            HyperLogLog().overlap(HyperLogLog(), confidence)
