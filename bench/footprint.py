"""Memory per item, and how time, memory and pauses behave as structures grow.

Each measurement runs in a new process, and memory is the rise in its resident size.
"""

import math
import mmap
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from sortedcontainers import SortedList

import probds
from bench.harness import figure, print_header, print_row
from bench.inputs import MILLION

GROUP = 100  # calls timed together; the slowest group is the worst pause


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def scattered(i: int) -> float:
    return i * 0.6180339887498949 % 1


def bytes_per_member(ours: bool) -> float:
    before, zset, order, scores = resident(), probds.SortedSet(), SortedList(), {}
    for i in range(MILLION):
        member, score = f"user:{i:07}", scattered(i)
        if ours:
            zset[member] = score
        else:
            scores[member] = score
            order.add((score, member))
    return (resident() - before) / MILLION


def memory() -> None:
    print_header("Memory", "probds", "Compared with", "Bar", "Goal")
    ours, theirs = (in_new_process(bytes_per_member, side) for side in (True, False))
    compared = f"SortedList and dict: {theirs:.0f} B"
    print_row("Sorted set, per 12-byte member", f"{ours:.0f} B", compared, "100 B", "50 B")
    excess = {}
    for exponent in np.arange(2, 9.01, 0.25):
        bits = 8 * probds.BloomFilter(MILLION, 10.0**-exponent).nbytes / MILLION
        excess[exponent] = bits / (math.log2(10**exponent) / math.log(2)) - 1
    spread = f"{min(excess.values()):+.1%} to {max(excess.values()):+.1%}"
    print_row("Blocked Bloom, error 1e-2 to 1e-9", spread, "1.44 log2(1/p) bits", "12%", "6%")
    for work, size, *limits in [
        ("HLL of 10 items", 10, "", "300 B", "150 B"),
        ("HLL, dense", MILLION, "Redis: 12,304 B", "17 KiB", "12.1 KiB"),
    ]:
        (sketch := probds.HyperLogLog()).update(range(size))
        print_row(work, f"{sys.getsizeof(sketch):,} B", *limits)


def adder(name: str, size: int) -> Callable[[int], object]:
    """Return a function that adds item i to a new structure."""
    if name == "SortedSet":
        zset = probds.SortedSet()
        return lambda i: zset.add(i, scattered(i))
    if name == "GeoIndex":
        index = probds.GeoIndex()
        return lambda i: index.add(i, lon=360 * scattered(i) - 180, lat=i * 2**0.5 % 170 - 85)
    if name.endswith("Limiter"):
        limiter: probds.GCRALimiter = getattr(probds, name)(10, 3600)
        return limiter.allow
    arguments = {"BloomFilter": [size], "TopK": [100]}.get(name, [])
    sketch: probds.HyperLogLog = getattr(probds, name)(*arguments)
    return sketch.add


def grow(name: str, size: int) -> tuple[float, float, float]:
    before, add, worst = resident(), adder(name, size), 0.0
    began = last = time.perf_counter()
    for start in range(0, size, GROUP):
        for i in range(start, start + GROUP):
            add(i)
        now = time.perf_counter()
        worst, last = max(worst, now - last), now
    return (last - began) / size * 1e9, max(0, resident() - before) / size, worst * 1e3


def growth() -> None:
    print_header("Structure", "Items", "ns an item", "Bytes an item", "Worst pause, ms")
    sketches = ["HyperLogLog", "BloomFilter", "ScalableBloomFilter"]
    for name in [*sketches, "TopK", "SortedSet", "GeoIndex", "SlidingWindowLimiter", "GCRALimiter"]:
        for millions in (1, 10, 100)[: 3 if name in sketches else 2]:
            nanoseconds, size, pause = in_new_process(grow, name, millions * MILLION)
            print_row(name, f"{millions}M", figure(nanoseconds), f"{size:.1f}", f"{pause:.1f}")
