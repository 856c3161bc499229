"""Waiting for a hit, and reserving one, where it needs no round trip."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Protocol

from probds._coroutines import finished
from probds._limiting.line import LINES, PossibleRefund, Waiter, wake_first
from probds._limiting.reservation import LARGEST_COST, Reservation
from probds._limiting.turn import Deadline, Turn
from probds._native.arguments import whole
from probds.rates import Decision, Seconds

if TYPE_CHECKING:
    from probds._native.limiter import Ticket
    from probds._types import Item


class Kernel(Protocol):
    @property
    def _is_shared(self) -> bool: ...
    @property
    def _clock(self) -> Callable[[], float]: ...
    @property
    def _rates(self) -> list[tuple[int, float, int]]: ...
    def hit(self, key: Item, cost: int = 1) -> Decision: ...
    def peek(self, key: Item, cost: int = 1) -> Decision: ...
    def _line(self, key: Item) -> Hashable: ...
    def _reserve(self, key: Item, cost: int, /) -> tuple[Decision, Ticket]: ...
    def _settle(self, key: Item, ticket: Ticket, actual: int, /) -> None: ...


def turn_for(
    limiter: Kernel,
    hit: Callable[[Item, int], Decision],
    key: Item,
    cost: int,
    timeout: Seconds | None,
    refund: PossibleRefund | None = None,
) -> Turn | Decision:
    """Return the final Decision, or else the wait that leads to it."""
    deadline = Deadline(timeout, limiter._clock)
    if deadline.is_now or not LINES or limiter._line(key) not in LINES:
        if deadline.ends_with(decision := hit(key, cost)):
            is_hopeless = deadline.is_now or not (refund and refund.has_others())
            if decision or is_hopeless:
                return decision
    elif whole(cost, "cost", 1, LARGEST_COST) > min(burst for *_, burst in limiter._rates):
        return hit(key, cost)

    async def attempt() -> Decision:
        return hit(key, cost)

    async def peek(cost: int) -> Decision:
        return limiter.peek(key, cost)

    polls = refund is not None and limiter._is_shared
    return Turn(limiter._line(key), cost, attempt, peek, deadline, refund, polls=polls)


def waited(turn: Turn | Decision, sleep: Callable[[float], object] | None) -> Decision:
    return turn if isinstance(turn, Decision) else finished(turn.take(Waiter(sleep)))


class LocalReservation(Reservation):
    def __init__(self, limiter: Kernel, *details: Any) -> None:
        super().__init__(*details)
        self._limiter = limiter

    def _hit(self, key: Item, cost: int) -> Decision:
        decision, self._ticket = self._limiter._reserve(key, cost)
        return decision

    def _turn(self) -> Turn | Decision:
        request = self._key, self._cost, self._timeout, self._refund
        return turn_for(self._limiter, self._hit, *request)

    def _line(self) -> Hashable:
        return self._limiter._line(self._key)

    def _wait(self) -> Decision:
        return waited(self._turn(), self._sleep)

    async def _wait_async(self) -> Decision:
        turn = self._turn()
        return turn if isinstance(turn, Decision) else await turn.take_async(self._sleep)

    def _correct(self, actual: int) -> None:
        self._limiter._settle(self._key, self._ticket, actual)
        if LINES and actual < self._cost:
            wake_first(self._line())
