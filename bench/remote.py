"""Shared state against the usual ways, on one real Redis over loopback.

    python -m bench.remote [publish] [filter] [limit]

PROBDS_REDIS names redis-server.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import limits
import numpy as np
from redis import Redis

from bench.harness import Row, Side, each, figure, print_header, print_row
from probds import HyperLogLog, remote
from tests.servers import RealServer

IDS = 2_000_000
IDS_PER_PFADD = 1000  # its best case
PFADDS_PER_PIPELINE = 100
HITS = 500
USERS = 25
LIMIT = 10  # so that half of the hits are refused
URLS = 50_000


def publish_rows(client: Redis) -> Iterator[Row]:
    array = np.random.default_rng(0).permutation(IDS) + 10**9
    ids = array.tolist()

    def pfadd(_: None) -> None:
        step = IDS_PER_PFADD * PFADDS_PER_PIPELINE
        for start in range(0, IDS, step):
            pipeline = client.pipeline(transaction=False)
            for at in range(start, start + step, IDS_PER_PFADD):
                pipeline.pfadd("ids", *ids[at : at + IDS_PER_PFADD])
            pipeline.execute()

    def push(batch: Any) -> None:
        sketch = HyperLogLog()
        sketch.update(batch)
        remote.push(client, "ids", sketch)

    push(array)
    count = client.pfcount("ids")

    def side(name: str, run: Callable[[None], None]) -> Side:
        return Side(name, run, lambda _: client.pfcount("ids") == count, client.flushall)

    for source, batch in (("a numpy array", array), ("a list", ids)):
        ours = side("push", lambda _, batch=batch: push(batch))
        peers = [side(f"PFADD of {IDS_PER_PFADD:,}, pipelined", pfadd)]
        yield Row(f"Publish 2M ids from {source}", IDS, ours, peers, bar=50, rounds=5)


def limit_rows(client: Redis) -> Iterator[Row]:
    if hasattr(os, "sched_setaffinity"):  # waking an idle core varies by more than a hit takes
        core = {min(os.sched_getaffinity(0))}
        for process in (0, client.info()["process_id"]):
            os.sched_setaffinity(process, core)
    keys = [f"user:{n % USERS}" for n in range(HITS)]
    storage = limits.storage.RedisStorage("redis://", connection_pool=client.connection_pool)
    rate = limits.RateLimitItemPerHour(LIMIT)

    def side(name: str, allow: Callable[[str], bool]) -> Side:
        def run(_: None) -> int:
            return sum(map(allow, keys))

        return Side(name, run, lambda passed: passed == USERS * LIMIT, client.flushall)

    def peer(name: str, strategy: type[Any]) -> Side:
        hit = strategy(storage).hit
        return side(f"limits, {name}", lambda key: hit(rate, key))

    exact = "moving window", limits.strategies.MovingWindowRateLimiter
    constant = "sliding counter", limits.strategies.SlidingWindowCounterRateLimiter
    for work, options, rival, bar in [
        ("Sliding window hit", {}, exact, 0.9),
        ("GCRA hit", {"algorithm": "gcra"}, constant, 0.9),
        ("Sliding window hit, with `timeout`", {"timeout": 1}, exact, None),
    ]:
        ours = side("RedisLimiter", remote.RedisLimiter(client, LIMIT, 3600, **options).allow)
        yield Row(work, HITS, ours, [peer(*rival)], bar=bar, rounds=31)


def filter_rows(client: Redis) -> Iterator[Row]:
    """A batch that is large beside its filter travels as whole strings, and others as offsets."""
    urls = [f"https://example.org/articles/{n}/a-title-of-usual-length" for n in range(URLS)]
    thousands = [urls[at : at + 1000] for at in range(0, URLS, 1000)]

    def sadd(_: None) -> None:
        each(lambda batch: client.sadd("exact", *batch), thousands)

    def row(work: str, capacity: int, batches: list[list[str]]) -> Row:
        def empty_filter() -> remote.RedisBloomFilter[Redis]:
            client.flushall()
            seen = remote.RedisBloomFilter(client, "seen", capacity)
            seen.rebuild([])
            return seen

        def update(seen: remote.RedisBloomFilter[Redis]) -> None:
            each(seen.update, batches)

        ours = Side("update", update, lambda seen: seen.contains_many(urls).all(), empty_filter)
        peer = Side("SADD of 1,000", sadd, lambda _: client.scard("exact") == URLS, client.flushall)
        return Row(work, URLS, ours, [peer], bar=0.4, goal=1)

    yield row("Shared filter `update`, on bit strings", URLS, [urls])
    yield row("The same, into a filter for 10M", 10**7, [urls])
    yield row("The same, 1,000 a call", 10**7, thousands)


STUDIES = {"publish": publish_rows, "filter": filter_rows, "limit": limit_rows}


def main(names: Sequence[str]) -> None:
    if unknown := set(names) - set(STUDIES):
        sys.exit(f"no study {unknown.pop()!r}; there are {', '.join(STUDIES)}")
    print_header("Work", "probds, ns", "Peer", "Peer, ns", "Ratio", "Bar", "Goal")
    with (
        tempfile.TemporaryDirectory() as directory,
        RealServer("redis", Path(directory)) as server,
        server.client() as client,
    ):
        for name in (name for name in STUDIES if name in names or not names):
            for row in STUDIES[name](client):
                result = row.measure()
                ours, peer, ratio = (figure(result[k]) for k in ("ours_ns", "peer_ns", "ratio"))
                targets = figure(row.bar), figure(row.goal)
                print_row(row.work, ours, result["peer"], peer, ratio, *targets)


if __name__ == "__main__":
    main(sys.argv[1:])
