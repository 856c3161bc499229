"""Limiters at their jobs: behind `limits`, in front of a site, and on a metered API.

    python -m bench.throttling [storage] [middleware] [metering]

PROBDS_REDIS names redis-server.
"""

import asyncio
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import limits
from redis import Redis

import probds.limits_storage  # noqa: F401
from bench.harness import Row, Side, figure, print_header, print_row
from bench.shared import ADDRESSES, anew
from probds import SlidingWindowLimiter, asgi, wsgi
from probds.remote import RedisLimiter
from probds.shared import SharedLimiter
from tests.servers import RealServer

LIMIT = 5  # each address is hit twice as often, so half of the hits are refused
KEYS = ADDRESSES * 2 * LIMIT
IN_FLIGHT = 1000


def storage_rows(path: Path, client: Redis) -> Iterator[Row]:
    item = limits.RateLimitItemPerYear(LIMIT)  # so that no counter's window ends in a round

    def side(name: str, url: str, strategy: Any, **options: Any) -> Side:
        def prepare() -> Any:
            (storage := limits.storage.storage_from_string(url, **options)).reset()
            return strategy(storage).hit

        def run(hit: Callable[..., bool]) -> int:
            return sum(hit(item, key) for key in KEYS)

        return Side(name, run, lambda passed: 2 * passed == len(KEYS), prepare)

    for name, strategy in limits.strategies.STRATEGIES.items():
        for url, peer_url, options in [
            ("probds://", "memory://", {}),
            (f"probds://{path}", "redis://", {"connection_pool": client.connection_pool}),
        ]:
            work = f"{name}, `{url.replace(str(path), '/path')}`"
            peer = side(f"`{peer_url}`", peer_url, strategy, **options)
            yield Row(work, len(KEYS), side("", url, strategy), [peer], rounds=5)


def storage(path: Path, client: Redis) -> None:
    print_header("A hit through `limits`", "probds, ns", "Peer", "Peer, ns", "Ratio")
    for row in storage_rows(path, client):
        result = row.measure()
        ours, peer, ratio = (figure(result[name]) for name in ("ours_ns", "peer_ns", "ratio"))
        print_row(row.work, ours, result["peer"], peer, ratio)


def microseconds(job: Callable[[], int]) -> str:
    """The median of five. A job returns how many calls it made."""

    def once() -> float:
        start, calls = time.perf_counter(), job()
        return (time.perf_counter() - start) / calls * 1e6

    return figure(median(once() for _ in range(5)))


def middleware(path: Path, _: Redis) -> None:
    def wsgi_site(_: Any, start_response: Callable[..., Any]) -> list[bytes]:
        start_response("200 OK", [("content-type", "text/plain")])
        return []

    async def asgi_site(scope: Any, _: Any, send: Any) -> None:
        await send({"type": "http.response.start", "headers": [(b"content-type", b"text/plain")]})

    async def send(_: Any) -> None:
        pass

    def under_wsgi() -> int:
        app = wsgi.RateLimitMiddleware(wsgi_site, anew(path, SharedLimiter, "100/minute"))
        return len([app({"REMOTE_ADDR": key}, lambda *_: None) for key in KEYS])

    async def under_asgi() -> int:
        app = asgi.RateLimitMiddleware(asgi_site, anew(path, SharedLimiter, "100/minute"))
        return len([await app({"type": "http", "client": (k, 1)}, None, send) for k in KEYS])

    print_header("A request through the middleware and a SharedLimiter", "µs")
    print_row("WSGI", microseconds(under_wsgi))
    print_row("ASGI", microseconds(lambda: asyncio.run(under_asgi())))


def metered_calls(limiter: Any, cost: int, calls: int, in_flight: int) -> None:
    """Reserve each call, and settle it at half when `in_flight` more have begun."""
    holds = []
    for number in range(calls + in_flight):
        if number < calls:
            with limiter.reserve("key", cost) as held:
                holds.append(held)
        if number >= in_flight:
            holds[number - in_flight].settle(cost // 2)
    assert limiter.peek("key").remaining == limiter.rates[0].limit - calls * (cost // 2)


def metering(path: Path, client: Redis) -> None:
    def in_redis(algorithm: Any) -> RedisLimiter[Redis]:
        client.flushall()
        client.config_resetstat()
        return RedisLimiter(client, 2**31, 3600, algorithm=algorithm)

    def job(make: Callable[[], Any], cost: int, calls: int, in_flight: int) -> int:
        metered_calls(make(), cost, calls, in_flight)
        return calls

    print_header("Reserve and settle", "Cost", "Calls open", "µs", "Of that, in the server")
    plain = partial(SlidingWindowLimiter, 2**31, 3600)
    shared = partial(anew, path, SharedLimiter, 2**31, 3600)
    for name, make, cost, calls, in_flight in [
        *(("SlidingWindowLimiter", plain, 500_000, 4000, n) for n in (0, IN_FLIGHT)),
        *(("SharedLimiter", shared, 500_000, 4000, n) for n in (0, IN_FLIGHT)),
        ("Redis, weighted", partial(in_redis, "weighted"), 1000, 4000, 0),
        *(
            ("Redis, weighted", partial(in_redis, "weighted"), 500_000, 4000, n)
            for n in (0, IN_FLIGHT)
        ),
        ("Redis, sliding", partial(in_redis, "sliding"), 1000, 100, 0),
    ]:
        total = microseconds(partial(job, make, cost, calls, in_flight))
        scripts = client.info("commandstats").get("cmdstat_evalsha", {"usec": 0})["usec"]
        in_server = figure(scripts / calls) if name.startswith("Redis") else ""
        print_row(name, f"{cost:,}", f"{max(in_flight, 1):,}", total, in_server)


STUDIES = {"storage": storage, "middleware": middleware, "metering": metering}


def main(names: Sequence[str]) -> None:
    if unknown := set(names) - set(STUDIES):
        sys.exit(f"no study {unknown.pop()!r}; there are {', '.join(STUDIES)}")
    with (
        tempfile.TemporaryDirectory() as directory,
        RealServer("redis", Path(directory)) as server,
        server.client() as client,
    ):
        for name in names or STUDIES:
            STUDIES[name](Path(directory, name), client)


if __name__ == "__main__":
    main(sys.argv[1:])
