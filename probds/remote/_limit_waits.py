"""Waiting for a hit in Redis, and reserving one, with either kind of client and of caller."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, cast

from probds._coroutines import finished
from probds._limiting.line import PossibleRefund, Waiter, wake_first
from probds._limiting.reservation import Reservation
from probds._limiting.turn import Deadline, Turn
from probds._types import Item
from probds.rates import Decision, Seconds
from probds.remote._concurrency.runtime import ASYNCIO, Future, T, Work
from probds.remote._limit_calls import LimitCalls, Tickets

_CANCEL_HOLD_MS = 10_000  # a waiter's hit stays open this long, in case the waiter is cancelled


def line_of(limiter: LimitCalls[Any], key: Item) -> Hashable:
    return id(limiter._link.client), *limiter._keys(key)


async def awaited(limiter: LimitCalls[Any], work: Work[T]) -> T:
    """A blocking client is used from a thread."""
    if limiter._runtime.blocking:
        return await asyncio.to_thread(lambda: finished(work()))
    return await work()


class Wait:
    """One caller's wait; only a reservation's has a `refund`. `tickets` are of its hit."""

    def __init__(
        self,
        limiter: LimitCalls[Any],
        key: Item,
        cost: int,
        timeout: Seconds | None,
        refund: PossibleRefund | None = None,
    ) -> None:
        self._limiter, self._key = limiter, key
        self._refund, self._reserves = refund, refund is not None
        self._deadline, self._cost = Deadline(timeout, time.monotonic), cost
        self._queues = not self._deadline.is_now
        self._queues &= limiter._checked(cost, charge=False) <= limiter._most_cost
        self.tickets: Tickets = ()

    async def blocking(self, sleep: Callable[[float], object] | None) -> Decision:
        if not self._queues:
            return await self._attempt()
        return await self._turn(self._attempt, self._peek).take(Waiter(sleep))

    async def in_loop(self, sleep: Callable[[float], Awaitable[object]] | None) -> Decision:
        if self._queues:
            return await self._turn(self._attempt_or_undo, self._peek_in_loop).take_async(sleep)
        if self._reserves:
            return await self._attempt_or_undo()
        return await awaited(self._limiter, self._attempt)

    def _turn(self, attempt: Work[Decision], peek: Callable[[int], Awaitable[Decision]]) -> Turn:
        request = line_of(self._limiter, self._key), self._cost, attempt, peek, self._deadline
        return Turn(*request, self._refund, polls=self._reserves)

    async def _peek(self, cost: int) -> Decision:
        return await self._limiter._decide(self._key, cost, False)

    async def _peek_in_loop(self, cost: int) -> Decision:
        return await awaited(self._limiter, lambda: self._peek(cost))

    async def _attempt(self) -> Decision:
        if self._reserves:
            return await self._hold()
        return await self._limiter._decide(self._key, self._cost, True)

    async def _hold(self) -> Decision:
        hold_ms = None if self._reserves else _CANCEL_HOLD_MS
        decision, self.tickets = await self._limiter._hold(self._key, self._cost, hold_ms)
        return decision

    async def _attempt_or_undo(self) -> Decision:
        """A cancellation lets the round trip end, and gives back what it charged."""
        limiter = self._limiter
        call = cast("asyncio.Task[Decision]", ASYNCIO.start(awaited(limiter, self._hold)))

        async def attempt() -> Decision:
            return await asyncio.shield(call)

        async def give_back() -> None:
            if await call and self.tickets:
                await awaited(limiter, lambda: limiter._settle(self._key, self.tickets, 0))

        def undo(error: BaseException) -> list[Future[None]]:
            return [ASYNCIO.start(give_back())] if isinstance(error, asyncio.CancelledError) else []

        return await ASYNCIO.with_undo(attempt, undo)


class RedisReservation(Reservation):
    def __init__(self, limiter: LimitCalls[Any], *details: Any) -> None:
        super().__init__(*details)
        self._limiter = limiter

    def _start(self) -> Wait:
        self._waiting = Wait(self._limiter, self._key, self._cost, self._timeout, self._refund)
        return self._waiting

    def _line(self) -> Hashable:
        return line_of(self._limiter, self._key)

    def _wait(self) -> Decision:
        self._limiter._require(blocking=True, instead="`async with`")
        return finished(self._start().blocking(self._sleep))

    def _wait_async(self) -> Awaitable[Decision]:
        self._loop = asyncio.get_running_loop()
        return self._start().in_loop(self._sleep)

    def _check(self, actual: int) -> None:
        largest_limit = max(rule.limit for rule in self._limiter._rules)
        self._limiter._check_units(min(actual - self._cost, largest_limit), warn=True)

    def _correct(self, actual: int) -> asyncio.Future[None] | None:
        if not self._waiting.tickets:  # `on_outage` let it pass, uncounted
            return None
        if self._is_async and _is_in_a_loop():
            return cast("asyncio.Task[None]", ASYNCIO.start(self._correct_in_loop(actual)))
        if self._limiter._runtime.blocking:
            finished(self._send(actual))
        elif self._loop.is_running():  # the block has handed its work to a thread
            asyncio.run_coroutine_threadsafe(self._send(actual), self._loop).result()
        else:
            raise RuntimeError("an asyncio client can settle only while its event loop runs")
        return None

    async def _correct_in_loop(self, actual: int) -> None:
        try:
            await awaited(self._limiter, lambda: self._send(actual))
        except Exception:
            self._unsettled.append(None)
            raise

    async def _send(self, actual: int) -> None:
        await self._limiter._settle(self._key, self._waiting.tickets, actual)
        if actual < self._cost:
            wake_first(self._line())


def _is_in_a_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
