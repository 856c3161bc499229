"""Memory per item, and how time, memory and pauses behave as structures grow.

Each measurement runs in a new process, and memory is the rise in its resident size.
"""

import sys
import time

from bench.harness import Growth, figure, in_new_process, print_header, print_row, resident
from bench.inputs import MILLION
from bench.structures import defined
from probds.storage import STRUCTURES

GROUP = 100  # calls timed together; the slowest group is the worst pause


def memory() -> None:
    print_header("Memory", "probds", "Compared with", "Bar", "Goal")
    for rows in reversed(defined("memory")):  # the largest structures first
        for row in rows():
            print_row(*row)


def growing() -> dict[type, Growth]:
    return {cls: plan for plans in defined("GROWTH") for cls, plan in plans.items()}


def grow(cls: type, size: int) -> tuple[float, float, float]:
    adder = growing()[cls].adder
    before, add, worst = resident(), adder(size), 0.0
    began = last = time.perf_counter()
    for start in range(0, size, GROUP):
        for i in range(start, start + GROUP):
            add(i)
        now = time.perf_counter()
        worst, last = max(worst, now - last), now
    return (last - began) / size * 1e9, max(0, resident() - before) / size, worst * 1e3


def growth() -> None:
    print_header("Structure", "Items", "ns an item", "Bytes an item", "Worst pause, ms")
    for cls, plan in growing().items():
        for millions in plan.millions:
            nanoseconds, size, pause = in_new_process(grow, cls, millions * MILLION)
            print_row(
                cls.__name__, f"{millions}M", figure(nanoseconds), f"{size:.1f}", f"{pause:.1f}"
            )
    for cls in STRUCTURES.values():
        if cls not in growing():
            print(f"{cls.__name__} is in no GROWTH in bench/structures/", file=sys.stderr)
