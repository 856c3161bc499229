"""The longest step while the embedded server's keyspace grows to ten million keys and shrinks back.

    python -m bench.keyspace [--keys 10000000]

A step is one command, or one step of the work between requests. It is timed by the thread's
processor time, which counts page faults and the cyclic collector, and not other processes.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat, takewhile

from bench.harness import figure, in_new_process, print_header, print_row
from probds.commands.engine import Engine, Session

BAR_MS, GOAL_MS = 10, 2
STRIDE = 2_654_435_761  # a prime, so its multiples visit every key, in a scattered order
HOUR = 3_600_000

Phases = list[tuple[str, float, float]]


class Bench:
    """A keyspace as a server has it, on a clock that stands still."""

    def __init__(self, keys: int) -> None:
        self.keys, self.seconds = keys, 1.7e9
        self.engine = Engine(clock=lambda: self.seconds)
        self.keyspace = self.engine.keyspace
        self.keyspace.frees_in_steps = True
        self.session = Session(self.engine)
        self.phases: Phases = []

    def requests(self, request_of: Callable[[int], list[bytes]]) -> Iterator[object]:
        return map(self.session.dispatch, map(request_of, range(self.keys)))

    def tidying(self) -> Iterator[object]:
        """Take steps until none is left, and time the last one too."""
        self.engine.tick()
        yield from takewhile(bool, (self.keyspace.tidy() for _ in repeat(None)))
        yield None

    def flush(self) -> Iterator[object]:
        yield self.session.dispatch([b"FLUSHALL"])
        yield from self.tidying()

    def measure(self, name: str, steps: Iterable[object], *, keys_after: int) -> None:
        clock, longest = time.thread_time, 0.0
        started = last = clock()
        for _ in steps:
            now = clock()
            if now - last > longest:
                longest = now - last
            last = now
        if len(self.keyspace) != keys_after:
            raise AssertionError(f"{name} left {len(self.keyspace):,} keys")
        self.phases.append((name, (last - started) / self.keys, longest))


def deleted(keys: int) -> Phases:
    bench = Bench(keys)
    bench.measure("SET", bench.requests(lambda n: [b"SET", b"%d" % n, b"%d" % n]), keys_after=keys)
    deletions = bench.requests(lambda n: [b"DEL", b"%d" % (n * STRIDE % keys)])
    bench.measure("then DEL, in a scattered order", deletions, keys_after=0)
    return bench.phases


def expired(keys: int) -> Phases:
    bench = Bench(keys)
    writes = bench.requests(lambda n: [b"PSETEX", b"%d" % n, b"%d" % (n * STRIDE % HOUR + 1), b"v"])
    bench.measure("PSETEX, with scattered times", writes, keys_after=keys)
    bench.seconds += HOUR
    bench.measure("then all expire at once", bench.tidying(), keys_after=0)
    return bench.phases


def flushed(keys: int) -> Phases:
    bench = Bench(keys)
    writes = bench.requests(lambda n: [b"PFADD", b"%d" % n, b"item"])
    bench.measure("PFADD, a sketch for each key", writes, keys_after=keys)
    bench.measure("then FLUSHALL, and freeing them", bench.flush(), keys_after=0)
    return bench.phases


def main(keys: int = 10_000_000) -> None:
    print_header(f"{keys:,} keys", "ns a key, with the clock", "Longest step, ms", "Bar", "Goal")
    for life in (deleted, expired, flushed):
        for name, each, longest in in_new_process(life, keys):
            print_row(name, figure(each * 1e9), figure(longest * 1e3), BAR_MS, GOAL_MS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keys", type=int, default=10_000_000)
    main(parser.parse_args().keys)
