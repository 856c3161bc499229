"""Memory per item, and how time, memory and pauses behave as structures grow and shrink.

Each measurement runs in a new process, and memory is the rise in its resident size.
"""

import sys
import time
from collections.abc import Callable

from bench.harness import Growth, figure, in_new_process, print_header, print_row, resident
from bench.inputs import MILLION
from bench.structures import defined
from probds.storage import all_structures

SIZE = 10 * MILLION
BAR_MS, GOAL_MS = 10, 2  # for the structures that also shrink


def memory() -> None:
    print_header("Memory", "probds", "Compared with", "Bar", "Goal")
    for rows in reversed(defined("memory")):  # the largest structures first
        for row in rows():
            print_row(*row)


def growing() -> dict[type, Callable[[int], Growth]]:
    return {cls: start for starts in defined("GROWTH") for cls, start in starts.items()}


def timed(call: Callable[[int], object]) -> tuple[str, str]:
    """The mean in nanoseconds, with a reading of the clock, and the longest in milliseconds."""
    clock, longest = time.perf_counter, 0.0
    began = last = clock()
    for i in range(SIZE):
        call(i)
        now = clock()
        if now - last > longest:
            longest = now - last
        last = now
    return figure((last - began) / SIZE * 1e9), f"{longest * 1e3:.1f}"


def grow(cls: type) -> tuple[object, ...]:
    start = growing()[cls]
    before, (add, remove) = resident(), start(SIZE)
    adding, size = timed(add), max(0, resident() - before) / SIZE
    return f"{size:.1f}", *adding, *((*timed(remove), BAR_MS, GOAL_MS) if remove else [""] * 4)


def growth() -> None:
    times = "Growing, ns a call", "Longest, ms", "Shrinking, ns a call", "Longest, ms"
    print_header("Structure", "Bytes an item", *times, "Bar", "Goal")
    for cls in growing():
        print_row(cls.__name__, *in_new_process(grow, cls))
    for cls in all_structures().values():
        if cls not in growing():
            print(f"{cls.__name__} is in no GROWTH in bench/structures/", file=sys.stderr)
