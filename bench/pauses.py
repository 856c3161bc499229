"""How long a batch can keep Ctrl-C, or another thread, waiting."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from bench.harness import figure, print_header, print_row
from probds import BloomFilter, GeoIndex, HyperLogLog, ScalableBloomFilter, SortedSet, TopK

ROWS = 10_000_000
TICK = 0.005


def longest_waits(batch: Callable[[], object]) -> tuple[float, float]:
    """Seconds between two runs of a signal handler, and of a thread, that are due every tick."""
    signals, turns, done = [time.perf_counter()], [time.perf_counter()], threading.Event()

    def take_turns() -> None:
        while not done.wait(TICK):
            turns.append(time.perf_counter())

    thread = threading.Thread(target=take_turns)
    thread.start()
    signal.signal(signal.SIGALRM, lambda *_: signals.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, TICK, TICK)
    batch()
    signal.setitimer(signal.ITIMER_REAL, 0)
    end = time.perf_counter()
    done.set()
    thread.join()
    for_signal, for_turn = (max(b - a for a, b in pairwise([*t, end])) for t in (signals, turns))
    return for_signal, for_turn


def batches() -> Iterator[tuple[str, Callable[[], object]]]:
    ids, scores = np.arange(ROWS), np.random.default_rng(0).random(ROWS)
    names, long_items = list(map(str, range(ROWS))), ["x" * (1 << 20)] * 5000
    large, empty, tied, started = BloomFilter(10**9), SortedSet(), SortedSet(), SortedSet(x=0)
    places, lon, lat = GeoIndex(), scores * 100, scores * 50
    yield "HyperLogLog, a list", lambda: HyperLogLog().update(names)
    yield "HyperLogLog, 5,000 items of 1 MB", lambda: HyperLogLog().update(long_items)
    yield "A new filter of 1.3 GB", lambda: large.update(ids)
    yield "ScalableBloomFilter", lambda: ScalableBloomFilter().update(ids)
    yield "TopK, with `counts`", lambda: TopK(10).update(ids, counts=ids)
    yield "An empty sorted set", lambda: empty.add_many(ids, scores)
    yield "The same, all scores equal", lambda: tied.add_many(ids, np.broadcast_to(0, ROWS))
    yield "A sorted set with a member", lambda: started.add_many(ids, scores)
    yield "Geo `add_many`, a list", lambda: places.add_many(names, lon=lon, lat=lat)


def main() -> None:
    print_header("Batch", "A signal waits, ms", "A thread waits, ms")
    for name, batch in batches():
        print_row(name, *(figure(round(wait * 1000)) for wait in longest_waits(batch)))
