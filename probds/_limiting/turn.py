"""One wait for a hit, from joining its key's line to its last Decision.

It is a coroutine that suspends only under an AsyncWaiter, so blocking callers share it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable, Hashable

from probds._limiting import line as lines
from probds._limiting.line import AsyncWaiter, Line, PossibleRefund, Waiter
from probds.rates import Decision, Seconds, seconds

_LEAST_RETRY = 0.001


class Deadline:
    """When a caller stops waiting for a hit."""

    def __init__(self, timeout: Seconds | None, clock: Callable[[], float]) -> None:
        allowed = seconds_allowed(timeout)
        self.clock, self.expires_at, self.is_now = clock, clock() + allowed, allowed == 0

    def time_left(self) -> float:
        return self.expires_at - self.clock()

    def ends_with(self, decision: Decision) -> bool:
        """Whether `decision` is final, unless there is a refund."""
        if decision or self.is_now or decision.retry_after == math.inf:
            return True
        return self.clock() + decision.retry_after > self.expires_at


def seconds_allowed(timeout: Seconds | None) -> float:
    allowed = math.inf if timeout is None else seconds(timeout, "timeout")
    if not allowed >= 0:
        raise ValueError(f"timeout must be at least 0 seconds, not {allowed}")
    return allowed


class Turn:
    """A reservation has a possible `refund`, and `polls` if another process may make one."""

    def __init__(
        self,
        name: Hashable,
        cost: int,
        attempt: Callable[[], Awaitable[Decision]],
        peek: Callable[[int], Awaitable[Decision]],
        deadline: Deadline,
        refund: PossibleRefund | None,
        *,
        polls: bool,
    ) -> None:
        self._name, self._cost, self._attempt, self._peek = name, cost, attempt, peek
        self._deadline, self._refund, self._polls = deadline, refund, polls
        # By the system's clock too, since a user's may stand still.
        self._hopes_until = time.monotonic() + deadline.time_left()

    async def take(self, waiter: Waiter) -> Decision:
        waiter.cost = self._cost
        try:
            line = lines.join(self._name, waiter)
            if not waiter.has_turn and (refusal := await self._queue(line, waiter)) is not None:
                return refusal
            while (pause := self._pause_after(decision := await self._try(line))) is not None:
                line.was_held_up = True
                await waiter.pause(pause, polls=self._polls)
            if decision and self._refund:
                self._refund.open()  # before the next in line looks for one
            return decision
        finally:
            lines.leave(self._name, waiter)

    async def take_async(self, sleep: Callable[[float], Awaitable[object]] | None) -> Decision:
        try:
            waiter = AsyncWaiter(sleep)
        except RuntimeError:  # no asyncio loop runs, so there is only `sleep` to wait with
            if sleep is None:
                raise
        else:
            return await self.take(waiter)
        while not self._deadline.ends_with(decision := await self._attempt()):
            await sleep(decision.retry_after)
        return decision

    async def _try(self, line: Line) -> Decision:
        try:
            return await self._attempt()
        except Exception:
            line.fail()  # or in an outage, each would wait out the timeouts of all before it
            raise

    def _pause_after(self, decision: Decision) -> float | None:
        """Return None if `decision` is final."""
        if not self._deadline.ends_with(decision):
            return decision.retry_after
        if decision or decision.retry_after == math.inf or not self._refund:
            return None
        left = min(self._deadline.time_left(), self._hopes_until - time.monotonic())
        return left if left > 0 and self._refund.has_others() else None

    async def _queue(self, line: Line, waiter: Waiter) -> Decision | None:
        """Wait behind the others. Return a refusal if the turn cannot come in time."""
        deadline, has_looked_for_failure = self._deadline, False
        if line.was_held_up:
            outlook = await self._outlook(line)
            if outlook:
                lines.wake_first(self._name)  # the key may have been reset
            elif self._pause_after(outlook) is None:
                return outlook
        while not waiter.has_turn and (left := deadline.time_left()) > 0:
            if line.has_failed and not has_looked_for_failure:
                has_looked_for_failure = True
                await self._peek(self._cost)
            else:
                await line.park(waiter, left)
        if not line.was_held_up or (waiter.has_turn and deadline.time_left() >= 0):
            return None  # if nobody was refused, it was only behind their round trips
        outlook = await self._outlook(line)
        retry_after = max(outlook.retry_after, _LEAST_RETRY)
        return Decision(False, outlook.remaining, retry_after, outlook.reset_after)

    def _outlook(self, line: Line) -> Awaitable[Decision]:
        """It cannot pass sooner than the first in line does."""
        return self._peek(max(self._cost, first.cost if (first := line.first) else 0))
