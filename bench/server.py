"""The embedded server against a real Redis, both driven by redis-benchmark.

    python -m bench.server [--seconds 60]

Both servers run on this machine. In a round each gets the same requests, one after the other, and
a row has the median of its rounds' own ratios. With the journal on, Redis has its append-only file
on; both sync once a second.
PROBDS_REDIS names redis-server, and redis-benchmark is looked for beside it.
"""

import argparse
import csv
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from bench.harness import figure, print_header, print_row
from tests.server.harness import ServerProcess, client
from tests.servers import RealServer, executable

PFADD = "PFADD visitors __rand_int__"
ZADD = "ZADD board __rand_int__ member:__rand_int__"
SET = "SET key:__rand_int__ value"
IN_MEMORY = (PFADD, SET, ZADD)
JOURNALED = (PFADD, SET)  # a full sketch seldom changes, so only SET keeps the journal busy

REQUESTS = {1: 20_000, 32: 300_000}
"""In a round, by pipeline depth."""
TARGETS = {(PFADD, 1): (0.7, None), (PFADD, 32): (0.45, 0.7)}
"""The bar and the goal for our requests a second over Redis's."""
FEWEST_ROUNDS = 3


class Medians(NamedTuple):
    ours: float
    theirs: float
    ratio: float


def requests_per_second(
    server: Any, request: str, depth: int, count: int, items: int = 100_000
) -> float:
    """Start from no keys. An error reply ends redis-benchmark, and so the study."""
    with client(server) as db:
        db.flushall()
    program = Path(executable("redis")).with_name("redis-benchmark")
    options = f"-h 127.0.0.1 -p {server.port} -n {count} -P {depth} -r {items} --csv {request}"
    report = subprocess.check_output([program, *options.split()], text=True)
    return float(next(csv.DictReader(report.splitlines()))["rps"])


def paired_rates(ours: Callable[[], float], theirs: Callable[[], float], seconds: float) -> Medians:
    """Take rounds for about this long. The sides take turns to go first."""
    rounds: list[tuple[float, float]] = []
    started = time.monotonic()
    while len(rounds) < FEWEST_ROUNDS or (
        (time.monotonic() - started) * (1 + 0.5 / len(rounds)) < seconds
    ):
        rounds.append((theirs(), ours())[::-1] if len(rounds) % 2 else (ours(), theirs()))
    our_rates, their_rates = zip(*rounds, strict=True)
    return Medians(median(our_rates), median(their_rates), median(a / b for a, b in rounds))


def print_rows(requests: tuple[str, ...], seconds_each: float, *, journal: bool) -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        RealServer("redis", Path(scratch), "--appendonly", "yes" if journal else "no") as real,
        ServerProcess(*(("--dir", Path(scratch, "probds")) if journal else ())) as embedded,
    ):
        for request in requests:
            for depth, count in REQUESTS.items():
                ours, theirs = (
                    partial(requests_per_second, server, request, depth, count)
                    for server in (embedded, real)
                )
                rates = paired_rates(ours, theirs, seconds_each)
                work = request.split()[0], "on" if journal else "off", depth
                speeds = figure(rates.theirs), figure(rates.ours), f"{rates.ratio:.2f}"
                print_row(*work, *speeds, *map(figure, TARGETS.get((request, depth), (None, None))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60, help="of rounds, over all the rows")
    seconds_each = parser.parse_args().seconds / (len(IN_MEMORY + JOURNALED) * len(REQUESTS))
    print_header(
        "Command", "Journal", "Pipeline", "Redis, per second", "probds", "Ratio", "Bar", "Goal"
    )
    print_rows(IN_MEMORY, seconds_each, journal=False)
    print_rows(JOURNALED, seconds_each, journal=True)


if __name__ == "__main__":
    main()
