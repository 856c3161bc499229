"""The embedded server against a real Redis, both driven by redis-benchmark.

    python -m bench.server [--seconds 0.5] [--rounds 3]

Both servers run on this machine, one at a time for each round, and the best round of each counts.
With the journal on, Redis has its append-only file on; both sync once a second.
PROBDS_REDIS names redis-server, and redis-benchmark is looked for beside it.
"""

import argparse
import csv
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.harness import print_header, print_row
from tests.server.harness import ServerProcess, client
from tests.servers import RealServer, executable

BARS = {1: 0.7, 32: 0.3}
"""For PFADD, by pipeline depth: our requests a second over Redis's."""

PFADD = "PFADD visitors __rand_int__"
ZADD = "ZADD board __rand_int__ member:__rand_int__"
SET = "SET key:__rand_int__ value"
IN_MEMORY = (PFADD, SET, ZADD)
JOURNALED = (PFADD, SET)  # a full sketch seldom changes, so only SET keeps the journal busy


def requests_per_second(
    server: Any, request: str, depth: int, count: int, items: int = 100_000
) -> float:
    with client(server) as db:
        db.flushall()
    program = Path(executable("redis")).with_name("redis-benchmark")
    options = f"-h 127.0.0.1 -p {server.port} -n {count} -P {depth} -r {items} --csv {request}"
    report = subprocess.check_output([program, *options.split()], text=True)
    return float(next(csv.DictReader(report.splitlines()))["rps"])


def best_rates(
    servers: list[Any], request: str, depth: int, seconds: float, rounds: int
) -> Iterator[float]:
    rates = [requests_per_second(server, request, depth, 2000 * depth) for server in servers]
    counts = [int(rate * seconds) for rate in rates]
    measured = [
        [
            requests_per_second(one, request, depth, n)
            for one, n in zip(servers, counts, strict=True)
        ]
        for _ in range(rounds)
    ]
    return map(max, zip(*measured, strict=True))


def rows(seconds: float, rounds: int) -> Iterator[tuple[str, bool, int, float, float]]:
    for journal, requests in ((False, IN_MEMORY), (True, JOURNALED)):
        with (
            tempfile.TemporaryDirectory() as scratch,
            RealServer("redis", Path(scratch), "--appendonly", "yes" if journal else "no") as real,
            ServerProcess(*(("--dir", Path(scratch, "probds")) if journal else ())) as ours,
        ):
            for request in requests:
                for depth in BARS:
                    their_rate, our_rate = best_rates([real, ours], request, depth, seconds, rounds)
                    yield request, journal, depth, their_rate, our_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=0.5, help="of each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print_header("Command", "Journal", "Pipeline", "Redis, per second", "probds", "Ratio", "Bar")
    for request, journal, depth, real, ours in rows(options.seconds, options.rounds):
        rates = f"{real:,.0f}", f"{ours:,.0f}", f"{ours / real:.2f}"
        bar = BARS[depth] if request == PFADD else ""
        print_row(request.split()[0], "on" if journal else "off", depth, *rates, bar)


if __name__ == "__main__":
    main()
