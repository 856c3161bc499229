"""Many threads on one structure. This file needs only numpy, to run on a free-threaded Python."""

import os
import subprocess
import sys
import sysconfig
import threading
import warnings

import numpy as np
import pytest

import probds
from probds import GeoIndex, HyperLogLog, ScalableBloomFilter, SlidingWindowLimiter, SortedSet, TopK
from tests.core.racing import race, saving

LONG = np.arange(300_000)


def test_sketches_merged_both_ways_during_batches_lose_nothing(tmp_path):
    left, right, expected = HyperLogLog(), HyperLogLog(), HyperLogLog(12)
    race(
        [
            lambda: [left.update(LONG + i * len(LONG)) for i in range(12)],
            lambda: [right.update(-LONG[i::12]) for i in range(12)],
            lambda: [left.add(f"one {i}") for i in range(20_000)],
            lambda: right.merge(HyperLogLog(12)),
        ],
        lambda: left.merge(right),
        lambda: right.merge(left, left),
        left.count,
        saving(right, tmp_path / "saved"),
    )
    for batch in (np.arange(-len(LONG) + 1, 12 * len(LONG)), [f"one {i}" for i in range(20_000)]):
        expected.update(batch)
    assert left | right == expected


def test_a_filter_misses_nothing_through_growth_rebuilds_and_saves(tmp_path):
    bloom, history = ScalableBloomFilter(100), [np.arange(-500, 0)]
    bloom.update(history[0])

    def add(part):
        with recorded:  # as an application would: write to its database, then to the filter
            history.append(part)
        if len(part) > 1000:
            bloom.update(part)
        else:
            for item in part:
                bloom.add(item)

    def past():
        with recorded:
            parts = history[:]
        for part in parts:
            yield from part.tolist()

    def look():
        assert bloom.contains_many(history[0]).all()
        assert -1 in bloom

    recorded = threading.Lock()
    race(
        [
            lambda: [add(part) for part in np.split(LONG, 15)],
            lambda: [add(part) for part in np.split(LONG[:10_000] + 10**9, 100)],
        ],
        lambda: bloom.rebuild(past()),
        lambda: bloom.rebuild(past(), capacity=1000),
        look,
        saving(bloom, tmp_path / "saved"),
    )
    assert bloom.contains_many(np.concatenate(history)).all()


def test_fixed_filters_merged_both_ways_during_batches_lose_nothing():
    left, right, expected = (probds.BloomFilter(10**6) for _ in range(3))
    race(
        [lambda: [left.update(LONG[i::9]) for i in range(9)], lambda: right.update(-LONG)],
        lambda: left.merge(right),
        lambda: right.merge(left),
    )
    expected.update(np.concatenate([LONG, -LONG]))
    assert left | right == expected


def test_a_sorted_set_and_its_geo_index_stay_whole(tmp_path):
    index = GeoIndex(zset := SortedSet())

    def churn():
        index.add_many(LONG[:9000], lon=LONG[:9000] % 90, lat=LONG[:9000] % 80)
        zset.remove_by_score(1e9)

    def search():
        distances = index.search(lon=9, lat=9, radius=900, unit="km").distances
        assert (np.diff(distances) >= 0).all()
        assert (distances <= 900).all()

    def join():
        pairs = index.join(lon=LONG[:3000] % 90, lat=LONG[:3000] % 80, radius=1)
        members = pairs["member"].cast("string").cast("int64").to_numpy()
        assert (members % 720 == pairs["query"].to_numpy() % 720).all()

    race(
        [lambda: [zset.incr(f"player {i % 50}") for i in range(20_000)]] * 3,
        churn,
        search,
        join,
        lambda: zset.range(0, 300),
        saving(index, tmp_path / "saved"),
    )
    zset._check()
    assert dict(zset) == {f"player {i}": 1200 for i in range(50)}


def test_limiters_and_topk_count_exactly(tmp_path):
    limiter, hot = SlidingWindowLimiter(500, 3600), TopK(5)

    def work():
        hot.update(LONG[:50_000] % 7)
        return sum(limiter.allow(i % 20) * bool(hot.add(0)) for i in range(8000))

    passed = race([work] * 4, hot.top, saving(limiter, tmp_path / "a"), saving(hot, tmp_path / "b"))
    assert (sum(passed), hot.total, hot.max_error) == (10_000, 232_000, 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_batches_can_use_the_structures():
    sketch, bloom = HyperLogLog(), ScalableBloomFilter()

    def fork():
        if not (child := os.fork()):
            sketch.update(LONG)
            bloom.update(LONG)
            os._exit(0 if sketch.count() > 290_000 and bloom.contains_many(LONG).all() else 1)
        return os.waitpid(child, 0)[1]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # forking with threads is the point
        statuses = race(
            [lambda: [fork() for _ in range(15)]],
            lambda: sketch.update(LONG),
            lambda: bloom.update(LONG),
        )
    assert statuses == [[0] * 15]


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_importing_leaves_the_gil_off():
    program = (
        "import sys, probds.commands, probds.cli.streams; from probds import *\n"
        "print(sys._is_gil_enabled())"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"False"
