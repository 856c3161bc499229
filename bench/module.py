"""probds as a module of a real server: its speed beside native commands, and a soak.

    python -m bench.module speed [--server redis] [--seconds 90]
    python -m bench.module soak [--server redis] [--commands 10000000]

Both sides of a ratio run on one server, driven by redis-benchmark 32 deep, in alternate rounds,
and a row has the median of its rounds' own ratios.
PROBDS_REDIS, PROBDS_REDIS7 and PROBDS_VALKEY name the servers; redis-benchmark is beside the first.
"""

import argparse
import itertools
import random
import socket
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import hiredis

from bench.harness import figure, print_header, print_row
from bench.server import paired_rates, requests_per_second
from tests.redis.harness import FLAVOURS, Client, module_server, wait_for_child

DEPTH = 32
ITEM = " __rand_int__"
FEW, MANY = 100_000, 10**9
"""Distinct items to draw from."""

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
    hit, script = "limit:__rand_int__ 100 60000", db.script_load(LUA_LIMITER)
    one = f"BF.ADD seen{ITEM}", f"PFADD visitors{ITEM}"
    ten = f"BF.MADD seen{ITEM * 10}", f"PFADD visitors{ITEM * 10}"
    absent = "BF.EXISTS none a", one[1]
    limit = f"RL.HIT {hit}", f"EVALSHA {script} 1 {hit}"
    rows = [
        ("BF.ADD, 1 item in 20 new", "PFADD", one, 2_000_000, FEW, 0.6, None),
        ("BF.ADD, every item new", "PFADD", one, 300_000, MANY, 0.6, None),
        ("BF.MADD of 10, 1 item in 20 new", "PFADD of 10", ten, 200_000, FEW, 0.4, 0.6),
        ("BF.MADD of 10, every item new", "PFADD of 10", ten, 100_000, MANY, 0.4, 0.6),
        ("BF.EXISTS, no such key", "PFADD", absent, 500_000, FEW, None, None),
        ("RL.HIT", "Lua", limit, 100_000, FEW, 1.5, None),
    ]
    print_header("Command", "probds, per second", "Rival", "Its rate", "Ratio", "Bar", "Goal")
    for work, rival, requests, count, items, bar, goal in rows:
        ours, theirs = (
            partial(requests_per_second, db.server, request, DEPTH, count, items)
            for request in requests
        )
        rates = paired_rates(ours, theirs, seconds / len(rows))
        speeds = figure(rates.ours), rival, figure(rates.theirs), f"{rates.ratio:.2f}"
        print_row(work, *speeds, figure(bar), figure(goal))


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
    parser.add_argument("--seconds", type=float, default=90, help="of rounds, over all the rows")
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
