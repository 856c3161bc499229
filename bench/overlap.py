"""`overlap`'s error beside that of inclusion and exclusion, and how its interval does.

The needed width is that of the narrowest range which, put around each trial's estimate, holds the
truth as often as the interval says. It is known only afterwards, and a width counts integers.
"""

import math
from collections.abc import Iterator

import numpy as np

from bench.harness import print_header, print_row
from probds import HyperLogLog

TRIALS = 2000
CONFIDENCE = 0.95
ERROR_BAR = {(140_000, 250_000, 10_000): 0.65}

PAIRS = {  # only in one, only in the other, in both
    "returning": [(140_000, 250_000, 10_000), (100_000, 100_000, 50_000), (500_000, 500_000, 5000)],
    "disjoint": [(100_000, 100_000, 0), (1000, 1000, 0)],
    "equal": [(0, 0, 100_000), (0, 0, 1000), (0, 0, 10)],
    "nested": [(0, 90_000, 10_000), (0, 1000, 1000)],
    "tiny": [(5, 5, 3), (100, 100, 10), (1000, 1000, 100)],
    "lopsided": [(300_000, 8000, 2000), (1_000_000, 500, 500), (1_000_000, 10, 10)],
}


def trials(only_one: int, only_other: int, both: int) -> Iterator[tuple[int, int, int, int]]:
    for trial in range(TRIALS):
        ids = np.arange(only_one + both + only_other) + trial * 10**7
        one, other = HyperLogLog(), HyperLogLog()
        one.update(ids[: only_one + both])
        other.update(ids[only_one:])
        subtracted = max(0, one.count() + other.count() - (one | other).count())
        yield *one.overlap(other, CONFIDENCE), subtracted


def main() -> None:
    print_header(
        *("Pair", "Only A", "Only B", "Both", "RMS error", "By subtraction", "Ratio", "Covered"),
        *("Width", "Needed", "Bar"),
    )
    for kind, pairs in PAIRS.items():
        for sizes in pairs:
            counts, lows, highs, subtracted = np.array(list(trials(*sizes))).T - sizes[2]
            error, theirs = (math.sqrt(np.mean(errors**2.0)) for errors in (counts, subtracted))
            ordered, held = np.sort(counts), math.ceil(CONFIDENCE * TRIALS)
            needed = 1 + min(ordered[held - 1 :] - ordered[: TRIALS - held + 1])
            print_row(
                kind,
                *(f"{size:,}" for size in sizes),
                *(f"{value:,.{0 if value >= 10 else 2}f}" for value in (error, theirs)),
                f"{error / theirs:.2f}" if theirs else "",
                f"{np.mean((lows <= 0) & (highs >= 0)):.1%}",
                f"{np.mean(highs - lows + 1):,.0f}",
                f"{needed:,}",
                ERROR_BAR.get(sizes, ""),
            )
