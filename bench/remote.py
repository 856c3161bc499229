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

IDS = 10_000_000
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
        yield Row(f"Publish 10M ids from {source}", IDS, ours, peers, bar=50, rounds=2)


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

    exact = peer("moving window", limits.strategies.MovingWindowRateLimiter)
    constant = peer("sliding counter", limits.strategies.SlidingWindowCounterRateLimiter)
    for work, options, rival, bar in [
        ("Sliding window hit", {}, exact, 0.9),
        ("GCRA hit", {"algorithm": "gcra"}, constant, 0.9),
        ("Sliding window hit, with `timeout`", {"timeout": 1}, exact, None),
    ]:
        ours = side("RedisLimiter", remote.RedisLimiter(client, LIMIT, 3600, **options).allow)
        yield Row(work, HITS, ours, [rival], bar=bar, rounds=40)


def filter_rows(client: Redis) -> Iterator[Row]:
    urls = [f"https://example.org/articles/{n}/a-title-of-usual-length" for n in range(URLS)]

    def empty_filter() -> remote.RedisBloomFilter[Redis]:
        client.flushall()
        return remote.RedisBloomFilter(client, "seen", URLS)

    def sadd(_: None) -> None:
        each(lambda at: client.sadd("exact", *urls[at : at + 1000]), range(0, URLS, 1000))

    ours = Side("update", lambda f: f.update(urls), lambda f: urls[-1] in f, empty_filter)
    peer = Side("SADD of 1,000", sadd, lambda _: client.scard("exact") == URLS, client.flushall)
    yield Row("Shared filter `update`, on bit strings", URLS, ours, [peer], rounds=3)


STUDIES = {"publish": publish_rows, "filter": filter_rows, "limit": limit_rows}


def main(names: Sequence[str]) -> None:
    if unknown := set(names) - set(STUDIES):
        sys.exit(f"no study {unknown.pop()!r}; there are {', '.join(STUDIES)}")
    print_header("Work", "probds, ns", "Peer", "Peer, ns", "Ratio", "Bar")
    with (
        tempfile.TemporaryDirectory() as directory,
        RealServer("redis", Path(directory)) as server,
        server.client() as client,
    ):
        for name in (name for name in STUDIES if name in names or not names):
            for row in STUDIES[name](client):
                result = row.measure()
                ours, peer, ratio = (figure(result[k]) for k in ("ours_ns", "peer_ns", "ratio"))
                print_row(row.work, ours, result["peer"], peer, ratio, figure(row.bar))


if __name__ == "__main__":
    main(sys.argv[1:])
