"""The Bloom filters' rows."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.harness import Cells, Growth, Pauses, Row, Side, each
from bench.inputs import MILLION, integers, long_columns, urls
from probds import BloomFilter, ScalableBloomFilter


def found(bloom: Any, keys: list[str]) -> int:
    count = 0
    for key in keys:
        if key in bloom:
            count += 1
    return count


def bloom() -> Iterator[Row]:
    import abloom
    import pybloom_live
    import rbloom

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


def pauses() -> Pauses:
    (ids, _, _), large = long_columns(), BloomFilter(10**9)
    yield "A new filter of 1.3 GB", lambda: large.update(ids)
    yield "ScalableBloomFilter", lambda: ScalableBloomFilter().update(ids)


def memory() -> Cells:
    excess = {}
    for exponent in np.arange(2, 9.01, 0.25):
        bits = 8 * BloomFilter(MILLION, 10.0**-exponent).nbytes / MILLION
        excess[exponent] = bits / (math.log2(10**exponent) / math.log(2)) - 1
    spread = f"{min(excess.values()):+.1%} to {max(excess.values()):+.1%}"
    yield "Blocked Bloom, error 1e-2 to 1e-9", spread, "1.44 log2(1/p) bits", "12%", "6%"


PLACE = 2
SPEED = {"bloom": bloom}
GROWTH = {
    BloomFilter: lambda size: Growth(BloomFilter(size).add),
    ScalableBloomFilter: lambda _: Growth(ScalableBloomFilter().add),
}
