"""The embedded server when it is full: its memory, its pauses in a compaction, and its restart.

    python -m bench.restart [--megabytes 400]

redis-benchmark fills a server with one kind of request until it answers OOM. Then BGSAVE runs while
one client repeats that request and another increments a small key. Then the server is killed.
"""

import argparse
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import redis

from bench.harness import print_header, print_row
from tests.server.harness import ServerProcess, client, figures, until
from tests.servers import executable

GROWTH_BAR, RESTART_BAR = 1.25, 1.5
NUMBER = "__rand_int__"
LOADS = {
    "Tiny strings": f"SET {NUMBER} v",
    "Rate limits, which expire": f"RL.GCRA {NUMBER} 5 99999999",
    "Tiny filters": f"BF.ADD {NUMBER} item",
    "One filter": "BF.MADD one" + f" {NUMBER}" * 100,
    "One sorted set": "ZADD one" + f" {NUMBER} {NUMBER}" * 20,
    "One string": f"APPEND one {'v' * 4000}",
}


def fill(server: ServerProcess, request: str, limit: int) -> None:
    count = 10**9
    if request.startswith("BF.MADD"):  # it takes its room at once
        with client(server) as db:
            db.execute_command("BF.RESERVE", "one", 0.001, limit * 4 // 9)
        count = 10**4
    program = Path(executable("redis")).with_name("redis-benchmark")
    options = f"-h 127.0.0.1 -p {server.port} -c 4 -P 50 -n {count} -r 2000000000 {request}"
    ended = subprocess.run([program, *options.split()], capture_output=True, text=True)
    if ended.returncode and "OOM" not in ended.stderr:
        raise AssertionError(f"the server was not filled: {ended.stderr}")


def longest_wait(server: ServerProcess, request: str, done: threading.Event) -> float:
    longest = 0.0
    with client(server) as db:
        while not done.wait(0.001):
            started = time.perf_counter()
            with suppress(redis.OutOfMemoryError):
                db.execute_command(*request.replace(NUMBER, "1").split())
            longest = max(longest, time.perf_counter() - started)
    return longest


def row(request: str, limit: int) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:
        options = "--dir", directory, "--max-memory", limit
        with ServerProcess(*options) as server, client(server) as db, ThreadPoolExecutor() as pool:
            idle, done = server.memory(), threading.Event()
            fill(server, request, limit)
            until(lambda: not figures(db)["aof_rewrite_in_progress"])
            waits = [pool.submit(longest_wait, server, one, done) for one in (request, "INCR n")]
            db.bgsave()
            until(lambda: not figures(db)["aof_rewrite_in_progress"])
            done.set()
            milliseconds = [f"{1000 * wait.result():,.0f}" for wait in waits]
            growth, keys = server.memory() - idle, db.dbsize()
        started = time.perf_counter()
        with ServerProcess(*options) as server:
            seconds, regrowth = time.perf_counter() - started, server.memory() - idle
            with client(server) as db:
                if db.dbsize() != keys:
                    raise AssertionError(f"{db.dbsize():,} of {keys:,} keys came back")
    ratios = f"{growth / limit:.2f}", f"{regrowth / growth:.2f}"
    return [f"{keys:,}", *ratios, f"{seconds:.1f}", *milliseconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=400, help="the server's --max-memory")
    limit = parser.parse_args().megabytes * 2**20
    print_header(
        "Filled with",
        "Keys",
        f"Growth over the limit (bar {GROWTH_BAR})",
        f"Restart's growth over that (bar {RESTART_BAR})",
        "Restart, s",
        "Its writer waits, ms",
        "Another client, ms",
    )
    for name, request in LOADS.items():
        print_row(name, *row(request, limit))


if __name__ == "__main__":
    main()
