"""Asking several servers at once, within a time that a lease can spare."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from probds.remote._client.breaker import RECHECK, CircuitBreaker
from probds.remote._client.link import Link
from probds.remote._client.nodes import node_of
from probds.remote._concurrency.runtime import Coro, Future, T
from probds.remote._errors import CLIENT_ERRORS, no_answer


async def broadcast(
    links: Sequence[Link], timeout: float, key: bytes, work: Callable[[Link], Coro[T]]
) -> list[T | Exception]:
    """Do `work` on every link at once. Work that is late carries on in the background."""
    runtime, began = links[0].runtime, time.monotonic()
    calls = {
        link: runtime.start(work(link))
        for link in links
        if not _is_circuit_open(link, key, timeout, began)
    }
    await runtime.wait(calls.values(), timeout)
    return [_outcome(link, calls.get(link), key, timeout, began) for link in links]


def _is_circuit_open(link: Link, key: bytes, timeout: float, now: float) -> bool:
    breaker = link.state.breakers.get(node_of(link, key)) if link.state.breakers else None
    return breaker is not None and breaker.is_open(timeout, now)


def _outcome(
    link: Link, call: Future[T] | None, key: bytes, timeout: float, began: float
) -> T | Exception:
    breakers = link.state.breakers
    if call is not None and call.done():
        try:
            result = call.result()
        except CLIENT_ERRORS as error:
            return error
        if breakers:
            breakers.pop(node_of(link, key), None)
        return result
    if call is not None:
        breakers[node_of(link, key)] = CircuitBreaker(call, began, time.monotonic() + RECHECK)
    return no_answer(timeout)
