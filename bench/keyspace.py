"""The longest step while the embedded server's keyspace grows to ten million keys and shrinks back.

    python -m bench.keyspace [--keys 10000000]

A step is a pipeline of eight commands, from their bytes to their replies, or one step of the work
between requests. It is timed by the thread's processor time, which counts page faults and the
cyclic collector, and not other processes.
"""

import argparse
import gc
import math
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import chain, repeat, takewhile

from bench.harness import figure, in_new_process, print_header, print_row
from probds._native.resp_reader import RequestReader
from probds._native.resp_writer import ReplyWriter
from probds.commands.engine import Engine, Session

BAR_MS, GOAL_MS = 10, 2
STRIDE = 2_654_435_761  # a prime, so its multiples visit every key, in a scattered order
DEPTH = 8
SOON = 10**7  # milliseconds, the least that has eight digits

Phases = list[tuple[str, float, float]]


class Bench:
    """A keyspace as a server has it, on a clock that stands still."""

    def __init__(self, keys: int) -> None:
        self.keys, self.seconds = keys, 1.7e9
        self.engine = Engine(clock=lambda: self.seconds)
        self.keyspace = self.engine.keyspace
        self.keyspace.frees_in_steps = True
        self.session = Session(self.engine)
        self.session.batch_size = sys.maxsize
        self.phases: Phases = []
        gc.freeze()  # as `probds serve` does

    def requests(self, template: str, numbers: Iterator[int]) -> Iterator[object]:
        """Fill each `#` of a template with the next number, in eight digits."""
        words = [
            "$8\r\n%08d" if word == "#" else f"${len(word)}\r\n{word}" for word in template.split()
        ]
        pipeline = "\r\n".join([f"*{len(words)}", *words, ""]).encode() * DEPTH
        reader, replies = RequestReader(sys.maxsize, sys.maxsize), ReplyWriter(sys.maxsize)
        for values in zip(*[numbers] * (DEPTH * template.count("#")), strict=True):
            reader.feed(pipeline % values)
            self.session.serve(reader, replies, math.inf)
            yield replies.take()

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


def scattered(count: int, below: int) -> Iterator[int]:
    return (number % below for number in range(0, count * STRIDE, STRIDE))


def deleted(keys: int) -> Phases:
    bench = Bench(keys)
    bench.measure("SET", bench.requests("SET # value", iter(range(keys))), keys_after=keys)
    deletions = bench.requests("DEL #", scattered(keys, keys))
    bench.measure("then DEL, in a scattered order", deletions, keys_after=0)
    return bench.phases


def expired(keys: int) -> Phases:
    bench = Bench(keys)
    lives = (SOON + life for life in scattered(keys, SOON))
    writes = bench.requests("PSETEX # # v", chain.from_iterable(enumerate(lives)))
    bench.measure("PSETEX, with scattered times", writes, keys_after=keys)
    bench.seconds += 2 * SOON / 1000
    bench.measure("then all expire at once", bench.tidying(), keys_after=0)
    return bench.phases


def flushed(keys: int) -> Phases:
    bench = Bench(keys)
    writes = bench.requests("PFADD # item", iter(range(keys)))
    bench.measure("PFADD, a sketch for each key", writes, keys_after=keys)
    bench.measure("then FLUSHALL, and freeing them", bench.flush(), keys_after=0)
    return bench.phases


def main(keys: int = 10_000_000) -> None:
    keys = min(keys, 10**8) // DEPTH * DEPTH
    print_header(f"{keys:,} keys", "ns a key", "Longest step, ms", "Bar", "Goal")
    for life in (deleted, expired, flushed):
        for name, each, longest in in_new_process(life, keys):
            print_row(name, figure(each * 1e9), figure(longest * 1e3), BAR_MS, GOAL_MS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keys", type=int, default=10_000_000)
    main(parser.parse_args().keys)
