"""HyperLogLog's error against its bounds, and filters' measured against requested rates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.harness import print_header, print_row
from bench.structures import defined
from probds import HyperLogLog, ScalableBloomFilter
from probds.bloom import Layout

STEP = 1 << 22
RATES = (0.1, 0.01, 1e-4, 1e-6)
LAYOUTS: tuple[Layout, ...] = ("blocked", "redis")


class Errors(NamedTuple):
    """Relative to the true count, one for each trial."""

    estimates: NDArray[np.float64]
    lows: NDArray[np.float64]
    highs: NDArray[np.float64]


def numbers(start: int, stop: int) -> Iterator[NDArray[np.int64]]:
    return (np.arange(at, min(at + STEP, stop)) for at in range(start, stop, STEP))


def trials_at(size: int) -> int:
    return max(10, min(400, 2 * 10**9 // size))


def hyperloglog() -> dict[int, Errors]:
    sizes = sorted({round(10 ** (third / 3)) for third in range(28)})
    seen: dict[int, list[tuple[int, int, int]]] = {size: [] for size in sizes}
    for trial in range(trials_at(1)):
        sketch, done, first = HyperLogLog(), 0, trial * 10**10
        for size in sizes:
            if trial < trials_at(size):
                for batch in numbers(first + done, first + size):
                    sketch.update(batch)
                seen[done := size].append((sketch.count(), *sketch.bounds()))
    errors = {size: Errors(*(np.array(rows).T / size - 1)) for size, rows in seen.items()}
    print_header("Items", "Trials", "Bias", "Standard error", "Within the 95% bounds")
    for size in (10**power for power in range(10)):
        estimates, lows, highs = errors[size]
        spread, within = np.sqrt(np.mean(estimates**2)), np.mean((lows <= 0) & (highs >= 0))
        print_row(
            f"{size:,}", len(lows), f"{estimates.mean():+.2%}", f"{spread:.2%}", f"{within:.0%}"
        )
    return errors


def bloom() -> dict[tuple[str, float], dict[int, float]]:
    """Measure each filter whenever it is full, which is when its rate peaks."""
    measured: dict[tuple[str, float], dict[int, float]] = {}
    print_header("Layout", "Requested", "Probes", "Measured over requested: worst", "At 4M items")
    for layout in LAYOUTS:
        for rate in RATES:
            seen, done = ScalableBloomFilter(1000, rate, layout=layout), 0
            probes = int(min(20_000 / rate, 3e7))
            rates = measured[layout, rate] = {}
            for size in (1000 * (2**layers - 1) for layers in (1, 2, 4, 6, 8, 10, 12)):
                seen.update(np.arange(done, done := size))
                hits = sum(seen.contains_many(batch).sum() for batch in numbers(-probes, 0))
                rates[size] = hits / probes
            ratios = (f"{found / rate:.2f}" for found in (max(rates.values()), rates[done]))
            print_row(layout, f"{rate:g}", f"{probes:,}", *ratios)
    return measured


def other_filters() -> None:
    print_header("Filter", "Requested", "Measured over requested: at capacity", "At 10x", "At 128x")
    for rows in defined("errors"):
        for row in rows():
            print_row(*row)
