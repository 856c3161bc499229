"""Asking several servers at once, within a time that a lease can spare."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from probds.remote._errors import CLIENT_ERRORS
from probds.remote._link import CircuitBreaker, Link
from probds.remote._monitor import no_answer
from probds.remote._runtime import Coro, Future

T = TypeVar("T")

_RECHECK = 0.5  # seconds between calls to a server that has stopped answering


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
    """Whether an earlier call has gone unanswered for longer than this one would wait.

    Failing at once then spares the caller the wait and keeps late calls from piling up.
    """
    breaker = link.state.breakers and link.state.breakers.get(link.node(key))
    if not breaker or breaker.call.done() or now - breaker.began < timeout:
        return False
    if now < breaker.recheck_at:
        return True
    breaker.recheck_at = now + timeout + _RECHECK
    return False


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
            breakers.pop(link.node(key), None)
        return result
    if call is not None:
        breakers[link.node(key)] = CircuitBreaker(call, began, time.monotonic() + _RECHECK)
    return no_answer(timeout)
