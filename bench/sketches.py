"""HyperLogLog, Bloom filters and TopK beside their peers."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import abloom
import datasketches
import HLL
import numpy as np
import polars as pl
import pybloom_live
import rbloom
import ultraloglog

from bench.harness import Row, Side, each
from bench.inputs import MILLION, integers, urls
from probds import BloomFilter, HyperLogLog, ScalableBloomFilter, TopK


def near(truth: int, count: Callable[[Any], float] = float) -> Callable[[Any], bool]:
    return lambda answer: abs(count(answer) / truth - 1) < 0.04


def counted(batch: Any) -> int:
    sketch = HyperLogLog()
    sketch.update(batch)
    return sketch.count()


def hyperloglog() -> Iterator[Row]:
    keys = urls()

    def adding(name: str, make: Callable[[], Any], add: str, count: str) -> Side:
        is_right = near(MILLION, lambda sketch: getattr(sketch, count)())
        return Side(name, lambda sketch: each(getattr(sketch, add), keys), is_right, make)

    def their_sketch() -> Any:
        return datasketches.hll_sketch(14, datasketches.HLL_8)

    yield Row(
        "HLL `add`, URL",
        MILLION,
        adding("probds", HyperLogLog, "add", "count"),
        [
            adding("ultraloglog", lambda: ultraloglog.PyUltraLogLog(14), "add_str", "count"),
            adding("HLL", lambda: HLL.HyperLogLog(14, sparse=False), "add", "cardinality"),
            adding("datasketches", their_sketch, "update", "get_estimate"),
        ],
        1.7,
        2.5,
    )
    yield Row(
        "HLL `update`, list of URLs",
        MILLION,
        Side("probds", lambda _: counted(keys), near(MILLION)),
        [Side("polars", lambda _: pl.Series(keys).approx_n_unique(), near(MILLION))],
        1.4,
        3,
    )
    for work, series, bar in [
        ("Arrow string column", pl.Series(keys), 0.6),
        ("10M int64", pl.Series(integers()), 0.5),
    ]:
        yield Row(
            f"HLL `update`, {work}",
            len(series),
            Side("probds", counted, near(len(series)), series.clone),
            [Side("polars", pl.Series.approx_n_unique, near(len(series)), series.clone)],
            bar,
            1.2,
            rounds=15,
        )

    ours, theirs = [HyperLogLog() for _ in range(10)], [their_sketch() for _ in range(10)]
    for i, key in enumerate(keys):
        ours[i % 10].add(key)
        theirs[i % 10].update(key)
    yield Row(
        "HLL dense `merge`",
        10_000,
        Side(
            "probds",
            lambda total: each(total.merge, ours * 1000),
            near(MILLION, HyperLogLog.count),
            HyperLogLog,
        ),
        [
            Side(
                "datasketches",
                lambda total: each(total.update, theirs * 1000),
                near(MILLION, lambda total: total.get_estimate()),
                lambda: datasketches.hll_union(14),
            )
        ],
        10,
        25,
    )


def found(bloom: Any, keys: list[str]) -> int:
    count = 0
    for key in keys:
        if key in bloom:
            count += 1
    return count


def bloom() -> Iterator[Row]:
    keys, absent, ids = urls(), urls(seed=1), integers()
    makers: dict[str, Callable[[int], Any]] = {
        "probds": lambda size: BloomFilter(size, 0.01),
        "abloom, serializable": lambda size: abloom.BloomFilter(size, 0.01, serializable=True),
        "abloom default *": lambda size: abloom.BloomFilter(size, 0.01),
        "rbloom default *": lambda size: rbloom.Bloom(size, 0.01),
    }

    def holds_keys(bloom: Any) -> bool:
        return found(bloom, keys[::100]) == 10_000 and found(bloom, absent[::100]) < 200

    def filled(name: str) -> Callable[[], Any]:
        (bloom := makers[name](MILLION)).update(keys)
        return lambda: bloom

    def empty(name: str, size: int = MILLION) -> Callable[[], Any]:
        return lambda: makers[name](size)

    jobs: list[tuple[str, Callable[[str], Side], float, float]] = [
        (
            "`add`, URL",
            lambda n: Side(n, lambda f: each(f.add, keys), holds_keys, empty(n)),
            1.1,
            1.8,
        ),
        (
            "`in`, URL present",
            lambda n: Side(n, lambda f: found(f, keys), MILLION.__eq__, filled(n)),
            1.1,
            1.8,
        ),
        (
            "`in`, URL absent",
            lambda n: Side(n, lambda f: found(f, absent), (15_000).__gt__, filled(n)),
            1.1,
            1.8,
        ),
        (
            "`update`, list of URLs",
            lambda n: Side(n, lambda f: f.update(keys), holds_keys, empty(n)),
            1.5,
            3,
        ),
    ]
    ours, saveable, *unsaveable = makers
    for work, side, bar, goal in jobs:
        yield Row(f"Bloom 1% {work}", MILLION, side(ours), [side(saveable)], bar, goal)
        yield Row(f"Bloom 1% {work}", MILLION, side(ours), list(map(side, unsaveable)))

    def holds_ids(bloom: Any) -> bool:
        return all(number in bloom for number in ids[::1000].tolist())

    ours_side, peer_side = (
        Side(name, lambda bloom: bloom.update(ids), holds_ids, empty(name, len(ids)))
        for name in (ours, unsaveable[0])
    )
    yield Row("Bloom `update`, 10M int64 array", len(ids), ours_side, [peer_side], 4, 10, rounds=3)

    few = keys[:100_000]
    ours_side, peer_side = (
        Side(name, lambda f: each(f.add, few), lambda f: found(f, few[::100]) == 1000, make)
        for name, make in [
            ("probds", lambda: ScalableBloomFilter(1000, 0.01)),
            ("pybloom-live", lambda: pybloom_live.ScalableBloomFilter(1000, 0.01, mode=2)),
        ]
    )
    yield Row("Scalable Bloom `add`, 100k", len(few), ours_side, [peer_side], 30, 100, rounds=3)


def topk() -> Iterator[Row]:
    weights = np.arange(1, MILLION + 1) ** -1.1
    ranks = np.random.default_rng(0).choice(MILLION, 10 * MILLION, p=weights / weights.sum())
    names = [f"user:{rank}" for rank in range(MILLION)]
    stream = [names[rank] for rank in ranks.tolist()]
    truth = {names[rank] for rank in np.argsort(-np.bincount(ranks))[:100]}

    def top(sketch: TopK) -> Any:
        sketch.update(stream)
        return sketch.top()

    def is_right(pairs: list[tuple[str, int]]) -> bool:
        return dict(pairs).keys() == truth

    yield Row(
        "TopK `update`, list of 10M Zipf keys",
        len(stream),
        Side("probds", top, is_right, lambda: TopK(100)),
        [Side("collections.Counter", lambda _: Counter(stream).most_common(100), is_right)],
        2,
        rounds=3,
    )
