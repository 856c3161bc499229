"""A hit whose cost can be corrected once. Each kind of limiter fills in how it is made."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Generator, Hashable
from typing import TYPE_CHECKING, Any

from probds._limiting.line import PossibleRefund
from probds._limiting.turn import seconds_allowed
from probds._native.arguments import whole
from probds._native.items import item_bytes
from probds.rates import Decision, RateLimitExceeded, Seconds

if TYPE_CHECKING:
    import asyncio

    from typing_extensions import Self

    from probds._types import Item

LARGEST_COST = 2**63 - 1


class Settling:
    """What `settle` returns under `async with`. Awaiting it is optional, and safe to cancel."""

    def __init__(self, task: asyncio.Future[None] | None = None) -> None:
        self._task = task

    def __await__(self) -> Generator[Any, None, None]:
        task, self._task = self._task, None
        if task is not None:
            import asyncio

            yield from asyncio.shield(task).__await__()


class Reservation:
    """Entering it, by `with` or `async with`, charges its cost or raises RateLimitExceeded."""

    decision: Decision
    """What the limiter said to the estimate."""

    def __init__(
        self, key: Item, cost: int, timeout: Seconds | None, sleep: Callable[[float], Any] | None
    ) -> None:
        self._key, self._cost = item_bytes(key), whole(cost, "cost", 1, LARGEST_COST)
        self._timeout, self._sleep = seconds_allowed(timeout), sleep
        self._is_async: bool | None = None
        self._unsettled: list[None] = []  # `pop` lets just one thread settle
        self._settling = Settling()

    def _line(self) -> Hashable:
        raise NotImplementedError

    def _wait(self) -> Decision:
        raise NotImplementedError

    def _wait_async(self) -> Awaitable[Decision]:
        raise NotImplementedError

    def _check(self, actual: int) -> None:
        """Raise if the limiter cannot take this cost."""

    def _correct(self, actual: int) -> asyncio.Future[None] | None:
        """Do it, or under `async with` start it."""
        raise NotImplementedError

    def settle(self, cost: int) -> Any:
        """Replace the estimate by the actual cost: lower, 0, or higher and even past the limit.

        It may be called once, in the block or after it. Under `async with` the result can be
        awaited; if it is not, the end of the block waits for it.
        """
        actual = whole(cost, "cost", 0, LARGEST_COST)
        if not hasattr(self, "decision"):
            raise RuntimeError("nothing is reserved; write `with limiter.reserve(key) as held:`")
        self._check(actual)
        try:
            self._unsettled.pop()
        except IndexError:
            raise RuntimeError("this reservation is already settled") from None
        try:
            self._settling = Settling(self._correct(actual))
        except Exception:
            self._unsettled.append(None)
            raise
        return self._settling if self._is_async else None

    def _begin(self, *, is_async: bool) -> None:
        if self._is_async is not None:
            raise RuntimeError("a reservation is entered once; call `reserve` for another")
        self._is_async = is_async
        self._refund = PossibleRefund(self._line(), _task() if is_async else threading.get_ident())

    def _held(self, decision: Decision) -> Self:
        if not decision:
            raise RateLimitExceeded(decision)
        self.decision = decision
        self._refund.open()
        self._unsettled.append(None)
        return self

    def __enter__(self) -> Self:
        self._begin(is_async=False)
        return self._held(self._wait())

    def __exit__(self, *exception: object) -> None:
        self._refund.close()

    async def __aenter__(self) -> Self:
        self._begin(is_async=True)
        return self._held(await self._wait_async())

    async def __aexit__(self, *exception: object) -> None:
        try:
            await self._settling
        finally:
            self._refund.close()


def _task() -> object:
    import asyncio

    try:
        return asyncio.current_task()
    except RuntimeError:  # it is another kind of event loop
        return object()
