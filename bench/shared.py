"""Shared files against Redis over loopback, and against the plain objects.

    python -m bench.shared [speed] [workers] [growth]

PROBDS_REDIS names redis-server. The files go to the temporary directory, which TMPDIR sets.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from redis import Redis

from bench.harness import Row, Side, each, figure, print_header, print_row
from probds import BloomFilter, GCRALimiter, HyperLogLog, SlidingWindowLimiter
from probds.remote import RedisLimiter
from probds.shared import SharedBloomFilter, SharedHyperLogLog, SharedLimiter
from tests.servers import RealServer

TWINS = {"sliding": SlidingWindowLimiter, "gcra": GCRALimiter}
ADDRESSES = [f"198.18.{i // 250}.{i % 250}" for i in range(1000)]
LIMIT = 20  # an hour. Each address is hit twice as often, so half of the hits are refused.
MILLION = 1_000_000


def anew(path: Path, cls: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    path.unlink(missing_ok=True)
    return cls(path, *arguments, **options)


def limiter_rows(path: Path, client: Redis) -> Iterator[Row]:
    def side(name: str, keys: list[str], make: Callable[[], Any]) -> Side:
        def run(limiter: Any) -> int:
            return sum(map(bool, map(limiter.hit, keys)))

        return Side(name, run, lambda passed: 2 * passed == len(keys), make)

    def in_redis(algorithm: Any) -> RedisLimiter[Redis]:
        client.flushall()
        return RedisLimiter(client, LIMIT, 3600, algorithm=algorithm)

    keys = ADDRESSES * 2 * LIMIT
    for algorithm, twin in TWINS.items():
        shared = partial(anew, path, SharedLimiter, LIMIT, 3600, algorithm=algorithm)
        work = f"Limiter `hit`, {algorithm}"
        remote = side("RedisLimiter", keys, partial(in_redis, algorithm))
        yield Row(work, len(keys), side("", keys, shared), [remote], 100, 400, 3)
        plain = side("the plain limiter", keys, partial(twin, LIMIT, 3600))
        yield Row(work, len(keys), side("", keys, shared), [plain])


def sketch_rows(path: Path) -> Iterator[Row]:
    urls = [f"https://example.org/articles/{n}/a-title-of-usual-length" for n in range(MILLION)]
    ids = np.random.default_rng(0).permutation(10 * MILLION)

    def add_many(batch: Any, bloom: Any) -> None:
        assert bloom.add_many(batch)[0]

    def row(work: str, run: Any, items: int, shared: Any, twin: Any, *arguments: Any) -> Row:
        run(expected := twin(*arguments))
        sides = [
            Side(name, run, lambda one: one == expected, partial(make, *arguments))
            for name, make in [("", partial(anew, path, shared)), ("the plain one", twin)]
        ]
        return Row(work, items, sides[0], sides[1:])

    for work, batch, rate in [
        ("list of URLs", urls, 0.01),
        ("list of URLs, 1e-6", urls, 1e-6),
        ("10M int64", ids, 0.01),
    ]:
        made = row(
            f"Filter `add_many`, {work}",
            partial(add_many, batch),
            *(len(batch), SharedBloomFilter, BloomFilter, len(batch), rate),
        )
        made.bar, made.goal = 0.4, 0.8
        yield made
    filters, sketches = (SharedBloomFilter, BloomFilter, MILLION), (SharedHyperLogLog, HyperLogLog)
    yield row("Filter `add`, URL", lambda one: each(one.add, urls), MILLION, *filters)
    yield row("HLL `add`, URL", lambda one: each(one.add, urls), MILLION, *sketches)
    yield row("HLL `update`, list of URLs", lambda one: one.update(urls), MILLION, *sketches)


def speed(path: Path) -> None:
    def show(rows: Iterator[Row]) -> None:
        for row in rows:
            result = row.measure()
            ours, peer, ratio = (figure(result[k]) for k in ("ours_ns", "peer_ns", "ratio"))
            print_row(
                row.work, ours, result["peer"], peer, ratio, figure(row.bar), figure(row.goal)
            )

    print_header("Work", "Shared, ns", "Peer", "Peer, ns", "Ratio", "Bar", "Goal")
    show(sketch_rows(path))
    with RealServer("redis", path.parent) as server, server.client() as client:
        cores = os.sched_getaffinity(0)  # on one, since waking an idle core slows Redis's side
        for process in (0, client.info()["process_id"]):
            os.sched_setaffinity(process, {min(cores)})
        show(limiter_rows(path, client))
        os.sched_setaffinity(0, cores)


def total_rate(job: Callable[[int], int], workers: int) -> float:
    """Millions a second, from the first start to the last end. A job returns how many it did."""
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(workers), context.SimpleQueue()

    def work(number: int) -> None:
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[number % len(cores)]})
        barrier.wait()
        results.put((time.perf_counter(), job(number), time.perf_counter()))

    processes = [context.Process(target=work, args=(number,)) for number in range(workers)]
    for process in processes:
        process.start()
    starts, counts, ends = zip(*(results.get() for _ in processes), strict=True)
    for process in processes:
        process.join()
    return sum(counts) / (max(ends) - min(starts)) / MILLION


def workers(path: Path) -> None:
    def hits(algorithm: str, keys: list[str], count: int) -> float:
        limiter = anew(path, SharedLimiter, 10**9, 0.01, algorithm=algorithm)
        return total_rate(lambda _: sum(map(limiter.allow, keys)), count)

    def adds(count: int) -> float:
        bloom = anew(path, SharedBloomFilter, 8 * MILLION)
        parts = np.array_split(np.arange(8 * MILLION), count)
        return total_rate(lambda number: len(bloom.add_many(parts[number])), count)

    jobs = {
        f"Limiter `allow`, {algorithm}, {name}": partial(hits, algorithm, keys)
        for algorithm in TWINS
        for name, keys in [("one key", ADDRESSES[:1] * MILLION), ("1,000 keys", ADDRESSES * 1000)]
    }
    print_header("Millions a second, in all", "One process", "Two", "Eight")
    for work, job in (jobs | {"Filter `add_many`, new int64": adds}).items():
        print_row(work, *(figure(median(job(count) for _ in range(5))) for count in (1, 2, 8)))


def growth(path: Path) -> None:
    print_header("10M new keys", "ns a key", "Bytes a key", "Slowest call, ms", "Opening alone, s")
    for algorithm in TWINS:
        limiter = anew(path, SharedLimiter, "10/hour", algorithm=algorithm)
        ends = (limiter.allow(key) and time.perf_counter() for key in range(10 * MILLION))
        times = np.diff(np.fromiter(ends, float, 10 * MILLION))
        limiter.close()
        started = time.perf_counter()
        limiter = SharedLimiter(path, "10/hour", algorithm=algorithm)
        opening = time.perf_counter() - started
        figures = times.mean() * 1e9, limiter.nbytes / limiter.key_count, times.max() * 1e3, opening
        print_row(algorithm, *map(figure, figures))


STUDIES = {"speed": speed, "workers": workers, "growth": growth}


def main(names: Sequence[str]) -> None:
    if unknown := set(names) - set(STUDIES):
        sys.exit(f"no study {unknown.pop()!r}; there are {', '.join(STUDIES)}")
    with tempfile.TemporaryDirectory() as directory:
        for name in names or STUDIES:
            STUDIES[name](Path(directory, "shared"))


if __name__ == "__main__":
    main(sys.argv[1:])
