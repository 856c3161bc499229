"""Asking several servers at once, within a time that a lease can spare."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from probds.remote._errors import CLIENT_ERRORS
from probds.remote._link import Link, Stall
from probds.remote._monitor import no_answer
from probds.remote._runtime import Future, Steps

T = TypeVar("T")

_RECHECK = 0.5  # seconds between calls to a server that has stopped answering


async def ask_all(
    links: Sequence[Link], timeout: float, key: bytes, work: Callable[[Link], Steps[T]]
) -> list[T | Exception]:
    """Do `work` on every link at once. Work that is late carries on in the background."""
    runtime, began = links[0].runtime, time.monotonic()
    calls = {
        link: runtime.start(work(link))
        for link in links
        if not _is_stalled(link, key, timeout, began)
    }
    await runtime.wait(calls.values(), timeout)
    return [_outcome(link, calls.get(link), key, timeout, began) for link in links]


def _is_stalled(link: Link, key: bytes, timeout: float, now: float) -> bool:
    """Whether an earlier call has gone unanswered for longer than this one would wait.

    Failing at once then spares the caller the wait and keeps late calls from piling up.
    """
    stall = link.known.stalls and link.known.stalls.get(link.node(key))
    if not stall or stall.call.done() or now - stall.began < timeout:
        return False
    if now < stall.recheck_at:
        return True
    stall.recheck_at = now + timeout + _RECHECK
    return False


def _outcome(
    link: Link, call: Future[T] | None, key: bytes, timeout: float, began: float
) -> T | Exception:
    stalls = link.known.stalls
    if call is not None and call.done():
        try:
            result = call.result()
        except CLIENT_ERRORS as error:
            return error
        if stalls:
            stalls.pop(link.node(key), None)
        return result
    if call is not None:
        stalls[link.node(key)] = Stall(call, began, time.monotonic() + _RECHECK)
    return no_answer(timeout)
