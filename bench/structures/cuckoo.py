"""The cuckoo filter's rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.harness import Cells, Growth, Pauses, Row, Side, each
from bench.inputs import MILLION, long_columns, urls
from bench.structures.bloom import found
from probds import CuckooFilter

PEER = "cjrh-scalable-cuckoo-filter"  # in Rust; the others on PyPI are in Python
RATES = (0.1, 0.01, 1e-3, 1e-4, 1e-6)
CAPACITY, LOADS = 20_000, (1, 10, 128)


def cuckoo() -> Iterator[Row]:
    from scf import PyScalableCuckooFilter

    keys, absent = urls(), urls(seed=1)

    def ours(items: list[str]) -> Callable[[], CuckooFilter]:
        def make() -> CuckooFilter:
            (made := CuckooFilter(MILLION, 0.01)).update(items)
            return made

        return make

    def theirs(items: list[str]) -> Callable[[], Any]:
        def make() -> Any:
            each((made := PyScalableCuckooFilter(MILLION, 0.01)).insert, items)
            return made

        return make

    def found_by_peer(peer: Any, items: list[str]) -> int:
        count, contains = 0, peer.might_contain
        for item in items:
            if contains(item):
                count += 1
        return count

    def row(work: str, own: Side, peer: Side, bar: float | None = 1.5) -> Row:
        return Row(f"Cuckoo 1% {work}", MILLION, own, [peer], bar, bar and 3)

    def holds(least: int, most: int, count: Callable[..., int] = found) -> Callable[[Any], bool]:
        return lambda made: least <= count(made, keys[::100]) <= most

    def adding() -> Side:
        is_right = holds(10_000, 10_000, found_by_peer)
        return Side(PEER, lambda f: each(f.insert, keys), is_right, theirs([]))

    yield row(
        "`add`, URL",
        Side("probds", lambda f: each(f.add, keys), holds(10_000, 10_000), ours([])),
        adding(),
    )
    for label, items, is_right in [
        ("present", keys, MILLION.__eq__),
        ("absent", absent, (10_000).__gt__),
    ]:
        yield row(
            f"`in`, URL {label}",
            Side("probds", lambda f, items=items: found(f, items), is_right, ours(keys)),
            Side(PEER, lambda f, items=items: found_by_peer(f, items), is_right, theirs(keys)),
        )
    yield row(
        "`remove`, URL",
        Side("probds", lambda f: each(f.remove, keys), holds(0, 0), ours(keys)),
        Side(PEER, lambda f: each(f.remove, keys), holds(0, 100, found_by_peer), theirs(keys)),
    )
    yield row(
        "`update`, list of URLs",
        Side("probds", lambda f: f.update(keys), holds(10_000, 10_000), ours([])),
        adding(),
        bar=None,
    )


def pauses() -> Pauses:
    (ids, _, _), large = long_columns(), CuckooFilter(10**9)
    yield "A new CuckooFilter of 1.6 GB", lambda: large.update(ids)


def memory() -> Cells:
    for rate, bar, goal in [(0.01, 14, 11), (1e-6, 36, 25)]:
        (full := CuckooFilter(MILLION, rate)).update(np.arange(MILLION))
        bits = f"{8 * full.nbytes / MILLION:.1f} bits an item"
        yield f"Cuckoo filter at capacity, error {rate:g}", bits, "", str(bar), str(goal)


def measured_rate(made: Any) -> float:
    """Over enough absent items for 3,000 false positives, or 300 at the lowest rate."""
    probes = int(min(3000 / made.error_rate, 3e8))
    starts = range(-probes, 0, 4 * MILLION)
    batches = (np.arange(start, min(start + 4 * MILLION, 0)) for start in starts)
    return sum(np.count_nonzero(made.contains_many(batch)) for batch in batches) / probes


def errors() -> Cells:
    for rate in RATES:
        made, ratios = CuckooFilter(CAPACITY, rate), []
        for load in LOADS:
            made.update(np.arange(made.count(), load * CAPACITY))
            ratios.append(f"{measured_rate(made) / rate:.2f}")
        yield "Cuckoo", f"{rate:g}", *ratios


PLACE = 2.1
SPEED = {"cuckoo": cuckoo}
GROWTH = {CuckooFilter: lambda _: Growth(CuckooFilter(MILLION).add)}
