"""probds as a module of a real server: its speed beside native commands, and a soak.

    python -m bench.module speed [--server redis] [--seconds 90]
    python -m bench.module soak [--server redis] [--commands 10000000]

Both sides of a ratio run on one server, driven by redis-benchmark 32 deep, in alternate rounds,
and the best round of each counts. The median of the rounds' own ratios shows if that was luck.
PROBDS_REDIS, PROBDS_REDIS7 and PROBDS_VALKEY name the servers; redis-benchmark is beside the first.
"""

import argparse
import itertools
import random
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import hiredis

from bench.harness import print_header, print_row
from bench.server import requests_per_second
from tests.redis.harness import FLAVOURS, Client, module_server, wait_for_child

DEPTH = 32

# The usual sorted-set limiter, which does less than RL.HIT: it answers only yes or no.
LUA_LIMITER = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ARGV[2])
local used = redis.call('ZCARD', KEYS[1])
if used >= tonumber(ARGV[1]) then return 0 end
redis.call('ZADD', KEYS[1], now, now .. '-' .. used)
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return 1
"""


def speed(db: Client, seconds: float) -> None:
    """A shared host has fast spells, and it takes many rounds for both sides to meet one."""
    add, pfadd = "BF.ADD seen __rand_int__", "PFADD visitors __rand_int__"
    hit, script = "limit:__rand_int__ 100 60000", db.script_load(LUA_LIMITER)
    print_header("Command", "probds, per second", "Rival", "Its rate", "Ratio", "Median", "Bar")
    for work, ours, rival, theirs, count, items, bar in [
        ("BF.ADD, 1 item in 20 new", add, "PFADD", pfadd, 2_000_000, 100_000, 0.6),
        ("BF.ADD, every item new", add, "PFADD", pfadd, 300_000, 10**9, 0.6),
        ("BF.EXISTS, no such key", "BF.EXISTS none a", "PFADD", pfadd, 500_000, 100_000, ""),
        ("RL.HIT", f"RL.HIT {hit}", "Lua", f"EVALSHA {script} 1 {hit}", 100_000, 100_000, 1.5),
    ]:
        turns: list[list[float]] = []
        deadline = time.monotonic() + seconds
        while not turns or time.monotonic() < deadline:
            turns.append(
                [requests_per_second(db.server, one, DEPTH, count, items) for one in (ours, theirs)]
            )
        our_rate, rate = map(max, zip(*turns, strict=True))
        ratios = our_rate / rate, statistics.median(first / second for first, second in turns)
        print_row(
            work, f"{our_rate:,.0f}", rival, f"{rate:,.0f}", *map("{:.2f}".format, ratios), bar
        )


def mixed_requests(count: int) -> Iterator[tuple[object, ...]]:
    """Requests over a few thousand keys, good and bad, that start by emptying the server."""
    draw = random.Random(0)
    yield "FLUSHALL", "ASYNC"
    for _ in range(count - 1):
        key, item = draw.randrange(1000), draw.randrange(10**6)
        bloom, window, histogram = f"bloom:{key}", f"window:{key}", f"histogram:{key % 100}"
        usual = [
            ("BF.ADD", bloom, item),
            ("BF.EXISTS", bloom, item),
            ("BF.MADD", bloom, item, item + 1, item + 2),
            ("BF.INFO", bloom),
            ("RL.HIT", window, 50, 1000),
            ("RL.PEEK", window, 50, 1000),
            ("RL.GCRA", f"gcra:{key}", 50, 1000),
            ("HIST.ADD", histogram, item % 1000),
            ("RL.HIT", bloom, 50, 1000),
            ("BF.RESERVE", bloom, "no rate", 10),
        ]
        rare = [
            ("BF.REBUILD", bloom, window),
            ("BF.SCANDUMP", bloom, 1),
            ("HIST.CREATE", histogram, 10),
            ("COPY", bloom, f"bloom:{item % 1000}", "REPLACE"),
            ("DUMP", bloom),
            ("UNLINK", bloom),
        ]
        yield draw.choice(rare if draw.random() < 0.02 else usual)


def send_all(port: int, batches: list[tuple[int, bytes]]) -> None:
    reader = hiredis.Reader()
    with socket.create_connection(("127.0.0.1", port)) as link:
        for count, data in batches:
            link.sendall(data)
            for _ in range(count):
                while reader.gets() is False:
                    reader.feed(link.recv(1 << 20) or sys.exit("the server has gone"))


def soak(db: Client, commands: int) -> None:
    """Repeat one lap of requests, with a background save in each, and measure after every lap."""
    lap = min(100_000, commands // 20)
    packed, batches = map(hiredis.pack_command, mixed_requests(lap)), []
    while batch := list(itertools.islice(packed, 1000)):
        batches.append((len(batch), b"".join(batch)))
    samples = []
    for _ in range(commands // lap):
        send_all(db.server.port, batches)
        wait_for_child(db)
        db.bgsave()
        info = db.info("memory")
        samples.append((info["used_memory"], info["used_memory_rss"], db.figure("python_blocks")))
    if wait_for_child(db)["rdb_last_bgsave_status"] != "ok":
        raise AssertionError("a background save failed")
    print(f"\n{len(samples) * lap:,} commands; the highest figure in each quarter of them")
    print_header("Measure", "1st", "2nd", "3rd", "4th", "Growth after the 2nd")
    names = ("Counted bytes", "Resident bytes", "Python's blocks")
    for name, series in zip(names, zip(*samples, strict=True), strict=True):
        peaks = [max(series[len(series) * n // 4 : len(series) * (n + 1) // 4]) for n in range(4)]
        print_row(name, *(f"{peak:,}" for peak in peaks), f"{peaks[3] / peaks[1] - 1:+.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["speed", "soak"], nargs="?", default="speed")
    parser.add_argument("--server", choices=FLAVOURS, default="redis")
    parser.add_argument("--seconds", type=float, default=90, help="of rounds for each row")
    parser.add_argument("--commands", type=int, default=10_000_000, help="of the soak")
    options = parser.parse_args()
    modules = ("bloom", "limit", "histogram_module")
    with (
        tempfile.TemporaryDirectory() as scratch,
        module_server(options.server, Path(scratch), modules=modules) as server,
        Client(server) as db,
    ):
        if options.part == "speed":
            speed(db, options.seconds)
        else:
            soak(db, options.commands)


if __name__ == "__main__":
    main()
