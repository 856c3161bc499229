"""The expiring filter's rows, beside the plain Bloom filter, which cannot forget."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.harness import Cells, Growth, Row, Side, each
from bench.inputs import MILLION, integers, urls
from bench.structures.bloom import found
from bench.structures.cuckoo import CAPACITY, LOADS, RATES, measured_rate
from probds import BloomFilter, ExpiringFilter

TICKS = 100  # batches a ttl


class Stream:
    """A filter that has had `load` times its capacity in each ttl, and so sheds as it takes.

    It stops just before a generation ends, when it is at its fullest.
    """

    def __init__(self, rate: float = 0.01, capacity: int = MILLION, load: int = 1) -> None:
        self.now = 0.0
        self.filter = ExpiringFilter(capacity, rate, ttl=TICKS, clock=lambda: self.now)
        self.feed(np.array_split(np.arange(202 * load * capacity // TICKS), 202))

    def feed(self, batches: list[Any]) -> int:
        added = 0
        for batch in batches:
            self.now += 1
            added += np.count_nonzero(self.filter.add_many(batch))
        return added


def expiring() -> Iterator[Row]:
    keys, absent, ids = urls(), urls(seed=1), integers()[:MILLION]

    def row(
        work: str, run: Callable[[Any], Any], is_right: Any, held: Any = (), rate: float = 0.01
    ) -> Row:
        def filled(made: Any) -> Any:
            made.update(held)
            return made

        ours = Side(
            "probds", run, is_right, lambda: filled(ExpiringFilter(MILLION, rate, ttl=3600))
        )
        plain = Side("BloomFilter", run, is_right, lambda: filled(BloomFilter(MILLION, rate)))
        label = "1%" if rate == 0.01 else f"{rate:g}"
        return Row(f"Expiring {label} {work}", MILLION, ours, [plain], 0.5, 1)

    def mostly_new(answers: Any) -> bool:
        return bool(answers.sum() > 0.99 * MILLION)

    yield row("`add`, URL", lambda f: each(f.add, keys), lambda f: found(f, keys[::100]) == 10_000)
    yield row("`in`, URL present", lambda f: found(f, keys), MILLION.__eq__, keys)
    yield row("`in`, URL absent", lambda f: found(f, absent), (15_000).__gt__, keys)
    yield row("`add_many`, list of URLs", lambda f: f.add_many(keys), mostly_new)
    yield row("`add_many`, int64 array", lambda f: f.add_many(ids), mostly_new)
    yield row("`add_many`, int64 array", lambda f: f.add_many(ids), mostly_new, rate=1e-6)

    batches, enough = np.array_split(ids, TICKS), (0.99 * MILLION).__lt__
    ours = Side("probds", lambda stream: stream.feed(batches), enough, Stream)
    plain = Side(
        "BloomFilter",
        lambda f: sum(np.count_nonzero(f.add_many(batch)) for batch in batches),
        enough,
        lambda: BloomFilter(MILLION),
    )
    work = "Expiring 1% `add_many`, int64, full and ageing"
    yield Row(work, MILLION, ours, [plain], 0.5, 1)


def memory() -> Cells:
    for rate, bar, goal in [(0.01, 24, 17), (1e-6, 46, 34)]:
        bits = f"{8 * Stream(rate).filter.nbytes / MILLION:.1f} bits an item"
        yield f"Expiring filter at capacity, error {rate:g}", bits, "", str(bar), str(goal)


def errors() -> Cells:
    for rate in RATES:
        ratios = (measured_rate(Stream(rate, CAPACITY, load).filter) / rate for load in LOADS)
        yield "Expiring", f"{rate:g}", *(f"{ratio:.2f}" for ratio in ratios)


def growth(size: int) -> Growth:
    """Its clock runs a ttl a second, so that a run passes through several generations."""
    return Growth(ExpiringFilter(size, ttl=1, clock=time.monotonic).add)


PLACE = 2.2
SPEED = {"expiring": expiring}
GROWTH = {ExpiringFilter: growth}
