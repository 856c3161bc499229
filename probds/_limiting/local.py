"""Waiting, reserving and the decorator, for the limiters whose hits need no round trip.

Each imports its machinery when it is first used, to keep `import probds` quick.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from typing import TYPE_CHECKING, Any

from probds._native.items import item_bytes
from probds.rates import Decision, Seconds

if TYPE_CHECKING:
    from probds._limiting.local_waits import Kernel
    from probds._limiting.reservation import Reservation
    from probds._limiting.throttle import FunctionT
    from probds._types import Item


class LocalLimiter:
    """For a class that has the kernels' methods."""

    __slots__ = ()
    _is_shared = False

    def _line(self, key: Item) -> Hashable:
        return id(self), item_bytes(key)

    def wait(
        self: Kernel,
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
        from probds._limiting.local_waits import turn_for, waited

        return waited(turn_for(self, self.hit, key, cost, timeout), sleep)

    async def wait_async(
        self: Kernel,
        key: Item,
        cost: int = 1,
        *,
        timeout: Seconds | None = None,
        sleep: Callable[[float], Awaitable[object]] | None = None,
    ) -> Decision:
        """Return what `wait` would, in the same line. If it is cancelled, nothing is charged."""
        from probds._limiting.local_waits import turn_for

        turn = turn_for(self, self.hit, key, cost, timeout)
        return turn if isinstance(turn, Decision) else await turn.take_async(sleep)

    def reserve(
        self: Kernel,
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
        from probds._limiting.local_waits import LocalReservation

        return LocalReservation(self, key, cost, timeout, sleep)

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
        from probds._limiting.throttle import throttled

        limiter: Any = self
        return throttled(limiter.wait, limiter.wait_async, key, cost, timeout)
