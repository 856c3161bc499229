"""probds as a module of a real server: its speed beside native commands, and a soak.

    python -m bench.module speed [--server redis] [--seconds 0.5] [--rounds 5] [--check]
    python -m bench.module soak [--server redis] [--commands 10000000] [--check]

Both sides of a ratio run on one server, driven by redis-benchmark 32 deep, in alternate rounds,
and the best round of each counts. PROBDS_REDIS, PROBDS_REDIS7 and PROBDS_VALKEY name the servers;
redis-benchmark is looked for beside the first.
"""

import argparse
import itertools
import random
import socket
import sys
import tempfile
from pathlib import Path

import hiredis

from bench.server import requests_per_second
from tests.module.harness import FLAVOURS, Client, module_server, wait_for_child

DEPTH = 32
MOST_GROWTH = 0.02
"""Of each measure of memory, from the second quarter of the soak to the last."""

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


def contests(script):
    """Yield a label, our request, its rival and the bar."""
    yield "BF.ADD, PFADD", "BF.ADD seen __rand_int__", "PFADD visitors __rand_int__", 0.6
    hit = "limit:__rand_int__ 100 60000"
    yield "RL.HIT, Lua", f"RL.HIT {hit}", f"EVALSHA {script} 1 {hit}", 1.5


def speed(db, options):
    print("| Commands | probds, per second | Rival | Ratio | Bar |\n|---|--:|--:|--:|--:|")
    missed = False
    for label, *requests, bar in contests(db.script_load(LUA_LIMITER)):
        slower = min(requests_per_second(db.server, one, DEPTH, 2000 * DEPTH) for one in requests)
        count = int(slower * options.seconds)
        rounds = [
            [requests_per_second(db.server, one, DEPTH, count) for one in requests]
            for _ in range(options.rounds)
        ]
        ours, rival = map(max, zip(*rounds, strict=True))
        missed |= ours / rival < bar
        print(f"| {label} | {ours:,.0f} | {rival:,.0f} | {ours / rival:.2f} | {bar} |", flush=True)
    return missed


def mixed_requests(count):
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


def send_all(port, batches):
    reader = hiredis.Reader()
    with socket.create_connection(("127.0.0.1", port)) as link:
        for count, data in batches:
            link.sendall(data)
            for _ in range(count):
                while reader.gets() is False:
                    reader.feed(link.recv(1 << 20) or sys.exit("the server has gone"))


def soak(db, options):
    """Repeat one lap of requests, with a background save in each, and measure after every lap."""
    lap = min(100_000, options.commands // 20)
    packed, batches = map(hiredis.pack_command, mixed_requests(lap)), []
    while batch := list(itertools.islice(packed, 1000)):
        batches.append((len(batch), b"".join(batch)))
    samples = []
    for _ in range(options.commands // lap):
        send_all(db.server.port, batches)
        wait_for_child(db)
        db.bgsave()
        info = db.info("memory")
        samples.append((info["used_memory"], info["used_memory_rss"], db.figure("python_blocks")))
    print(f"{len(samples) * lap:,} commands; the highest figure in each quarter of them\n")
    print("| Measure | 1st | 2nd | 3rd | 4th | Growth after the 2nd |\n|---|--:|--:|--:|--:|--:|")
    missed = wait_for_child(db)["rdb_last_bgsave_status"] != "ok"
    names = ("Counted bytes", "Resident bytes", "Python's blocks")
    for name, series in zip(names, zip(*samples, strict=True), strict=True):
        peaks = [max(series[len(series) * n // 4 : len(series) * (n + 1) // 4]) for n in range(4)]
        growth = peaks[3] / peaks[1] - 1
        missed |= growth > MOST_GROWTH
        print(f"| {name} | {' | '.join(f'{peak:,}' for peak in peaks)} | {growth:+.2%} |")
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["speed", "soak"], nargs="?", default="speed")
    parser.add_argument("--server", choices=FLAVOURS, default="redis")
    parser.add_argument("--seconds", type=float, default=0.5, help="of each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--commands", type=int, default=10_000_000, help="of the soak")
    parser.add_argument("--check", action="store_true", help="fail if a bar is missed")
    options = parser.parse_args()
    modules = ("bloom", "limit", "histogram_module")
    with (
        tempfile.TemporaryDirectory() as scratch,
        module_server(options.server, Path(scratch), modules=modules) as server,
        Client(server) as db,
    ):
        missed = (speed if options.part == "speed" else soak)(db, options)
    return missed and options.check


if __name__ == "__main__":
    sys.exit(main())
