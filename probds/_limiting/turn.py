"""One wait for a hit, from joining its key's line to its last Decision.

It is a coroutine that suspends only under an AsyncWaiter, so blocking callers share it.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, NamedTuple, TypeVar

from probds._limiting import line as lines
from probds._limiting.line import AsyncWaiter, Waiter
from probds.rates import Decision, Seconds, seconds

T = TypeVar("T")

_LEAST_RETRY = 0.001


class Deadline:
    """When a caller stops waiting for a hit."""

    def __init__(self, timeout: Seconds | None, clock: Callable[[], float]) -> None:
        allowed = seconds_allowed(timeout)
        self.clock, self.expires_at, self.is_now = clock, clock() + allowed, allowed == 0

    def time_left(self) -> float:
        return self.expires_at - self.clock()

    def ends_with(self, decision: Decision) -> bool:
        """Whether `decision` is final."""
        pause = decision.retry_after
        return bool(decision) or pause == math.inf or self.clock() + pause > self.expires_at


def seconds_allowed(timeout: Seconds | None) -> float:
    allowed = math.inf if timeout is None else seconds(timeout, "timeout")
    if not allowed >= 0:
        raise ValueError(f"timeout must be at least 0 seconds, not {allowed}")
    return allowed


class Turn(NamedTuple):
    line: Hashable
    attempt: Callable[[], Awaitable[Decision]]
    peek: Callable[[], Awaitable[Decision]]
    deadline: Deadline
    polls: bool  # for refunds, which another process may make

    async def take(self, waiter: Waiter) -> Decision:
        try:
            line = lines.join(self.line, waiter)
            if not waiter.has_turn and (refusal := await self._queue(line, waiter)) is not None:
                return refusal
            while not self.deadline.ends_with(decision := await self.attempt()):
                line.due = self.deadline.clock() + decision.retry_after
                await waiter.pause(decision.retry_after, polls=self.polls)
            return decision
        finally:
            lines.leave(self.line, waiter)

    async def take_async(self, sleep: Callable[[float], Awaitable[object]] | None) -> Decision:
        try:
            waiter = AsyncWaiter(sleep)
        except RuntimeError:  # no asyncio loop runs, so there is only `sleep` to wait with
            if sleep is None:
                raise
        else:
            return await self.take(waiter)
        while not self.deadline.ends_with(decision := await self.attempt()):
            await sleep(decision.retry_after)
        return decision

    async def _queue(self, line: lines.Line, waiter: Waiter) -> Decision | None:
        """Wait behind the others. Return a refusal if the turn cannot come in time."""
        deadline = self.deadline
        if deadline.expires_at < math.inf:
            outlook = await self.peek()
            if not outlook and deadline.ends_with(outlook):
                return outlook
            if line.due is not None and line.due > deadline.expires_at and not waiter.has_turn:
                return self._held_up(outlook, line.due)
        await line.wait_for_turn(waiter, deadline.time_left)
        if line.due is None or (waiter.has_turn and deadline.time_left() >= 0):
            return None  # if nobody was refused, it was only behind their round trips
        return self._held_up(await self.peek(), line.due)

    def _held_up(self, outlook: Decision, due: float) -> Decision:
        retry_after = max(outlook.retry_after, due - self.deadline.clock(), _LEAST_RETRY)
        return Decision(False, outlook.remaining, retry_after, outlook.reset_after)


def finished(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that blocks instead of suspending."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking coroutine suspended")
