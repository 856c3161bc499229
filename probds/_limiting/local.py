"""Waiting, reserving and the decorator, for the limiters whose hits need no round trip."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from typing import TYPE_CHECKING, Any

from probds._limiting.line import LINES, Waiter, wake_first
from probds._limiting.reservation import LARGEST_COST, Reservation
from probds._limiting.throttle import FunctionT, throttled
from probds._limiting.turn import Deadline, Turn, finished
from probds._native.arguments import whole
from probds._native.items import item_bytes
from probds.rates import Decision, Seconds

if TYPE_CHECKING:
    from probds._native.limiter import Ticket
    from probds._types import Item


class LocalLimiter:
    """For a class that has the kernels' methods."""

    __slots__ = ()
    _is_shared = False

    if TYPE_CHECKING:

        @property
        def _clock(self) -> Callable[[], float]: ...
        @property
        def _rates(self) -> list[tuple[int, float, int]]: ...
        def hit(self, key: Item, cost: int = 1) -> Decision: ...
        def peek(self, key: Item, cost: int = 1) -> Decision: ...
        def _reserve(self, key: Item, cost: int, /) -> tuple[Decision, Ticket]: ...
        def _settle(self, key: Item, ticket: Ticket, actual: int, /) -> None: ...

    def _line(self, key: Item) -> Hashable:
        return id(self), item_bytes(key)

    def _turn(
        self,
        hit: Callable[[Item, int], Decision],
        key: Item,
        cost: int,
        timeout: Seconds | None,
        *,
        polls: bool = False,
    ) -> Turn | Decision:
        """Return the final Decision, or else the wait that leads to it."""
        deadline = Deadline(timeout, self._clock)
        if deadline.is_now or not LINES or self._line(key) not in LINES:
            if deadline.ends_with(decision := hit(key, cost)):
                return decision
        elif whole(cost, "cost", 1, LARGEST_COST) > min(burst for *_, burst in self._rates):
            return hit(key, cost)

        async def attempt() -> Decision:
            return hit(key, cost)

        async def peek() -> Decision:
            return self.peek(key, cost)

        return Turn(self._line(key), attempt, peek, deadline, polls)

    def wait(
        self,
        key: Item,
        cost: int = 1,
        *,
        timeout: Seconds | None = None,
        sleep: Callable[[float], object] | None = None,
    ) -> Decision:
        """Sleep until the hit passes. If it cannot within `timeout`, return the refusal at once.

        Returns the last Decision. A key's waiters in this process pass in their order of arrival,
        and only the first of them sleeps, in `sleep` if one is given. Each costs a few hits.
        """
        return _waited(self._turn(self.hit, key, cost, timeout), sleep)

    async def wait_async(
        self,
        key: Item,
        cost: int = 1,
        *,
        timeout: Seconds | None = None,
        sleep: Callable[[float], Awaitable[object]] | None = None,
    ) -> Decision:
        """Return what `wait` would, in the same line. If it is cancelled, nothing is charged."""
        turn = self._turn(self.hit, key, cost, timeout)
        return await turn.take_async(sleep) if isinstance(turn, Turn) else turn

    def reserve(
        self,
        key: Item,
        cost: int = 1,
        *,
        timeout: Seconds | None = 0,
        sleep: Callable[[float], Any] | None = None,
    ) -> Reservation:
        """Return a context, for `with` or `async with`, that charges a cost which may be corrected.

        Entering it waits up to `timeout`, for ever with None, then raises RateLimitExceeded. On a
        sliding window, settling takes O(h) for the key's h hits since.

        >>> limiter = SlidingWindowLimiter("1000/minute")
        >>> with limiter.reserve("ann", 800) as held:
        ...     held.settle(250)
        >>> limiter.peek("ann").remaining
        750
        """
        return _LocalReservation(self, key, cost, timeout, sleep)

    def throttle(
        self,
        key: Item | Callable[..., Item] | None = None,
        *,
        cost: int = 1,
        timeout: Seconds | None = 0,
    ) -> Callable[[FunctionT], FunctionT]:
        """Return a decorator that makes each call of a function, plain or async, a hit.

        `key` is fixed, or a function of the call's arguments, or by default the function's name.
        A refused call waits up to `timeout`, for ever with None, then raises RateLimitExceeded.
        """
        return throttled(self.wait, self.wait_async, key, cost, timeout)


def _waited(turn: Turn | Decision, sleep: Callable[[float], object] | None) -> Decision:
    return finished(turn.take(Waiter(sleep))) if isinstance(turn, Turn) else turn


class _LocalReservation(Reservation):
    def __init__(self, limiter: LocalLimiter, *details: Any) -> None:
        super().__init__(*details)
        self._limiter = limiter

    def _hit(self, key: Item, cost: int) -> Decision:
        decision, self._ticket = self._limiter._reserve(key, cost)
        return decision

    def _turn(self) -> Turn | Decision:
        limiter = self._limiter
        return limiter._turn(
            self._hit, self._key, self._cost, self._timeout, polls=limiter._is_shared
        )

    def _wait(self) -> Decision:
        return _waited(self._turn(), self._sleep)

    async def _wait_async(self) -> Decision:
        turn = self._turn()
        return await turn.take_async(self._sleep) if isinstance(turn, Turn) else turn

    def _correct(self, actual: int) -> None:
        self._limiter._settle(self._key, self._ticket, actual)
        if LINES and actual < self._cost:
            wake_first(self._limiter._line(self._key))
