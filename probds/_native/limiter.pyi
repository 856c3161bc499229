from collections.abc import Callable, Sequence
from typing import final

from typing_extensions import disjoint_base

from probds._types import Item

MAX_COUNT: int
MAX_IN_REDIS: int
MAX_COST_IN_REDIS: int
NEVER: int
TOLERANCE: float

@final
class Decision:
    """What a limiter said to a hit. It is true if the hit is allowed.

    `remaining` is the cost that would still pass now. `retry_after` and `reset_after` are the
    seconds until this hit would pass, and until the key has its whole allowance again.
    """

    _binding_limit: int  # with several rates, that of the one with the least remaining; else 0
    _binding_reset: float  # and that one's own wait or, if it is 0 or infinite, its `reset_after`
    def __init__(
        self, allowed: bool, remaining: int, retry_after: float, reset_after: float
    ) -> None: ...
    @property
    def allowed(self) -> bool:
        """Whether the hit passed or, after a peek, would pass."""
    @property
    def remaining(self) -> int:
        """The cost that would still pass now."""
    @property
    def retry_after(self) -> float:
        """The seconds until this hit would pass: 0 if it does, inf if it never can."""
    @property
    def reset_after(self) -> float:
        """The seconds until the key has its whole allowance again."""
    def __bool__(self) -> bool: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Ticket: ...

@disjoint_base
class LimiterBase:
    def allow(self, key: Item, cost: int = 1) -> bool:
        """Return True, and charge the key, if a hit of that cost fits. A refusal costs nothing.

        For each rate, GCRA takes O(1), and a window at most O(log h) for the key's h hits.

        >>> limiter = SlidingWindowLimiter("10/minute")
        >>> limiter.allow("ann", 8), limiter.allow("ann", 3), limiter.allow("ann", 2)
        (True, False, True)
        """
    def hit(self, key: Item, cost: int = 1) -> Decision:
        """Like `allow`, but return a Decision, which also says what is left and when to retry.

        It takes a little longer than `allow`, to work out the waits.

        >>> limiter = SlidingWindowLimiter("10/minute", clock=lambda: 0)
        >>> limiter.hit("ann", 8)
        Decision(allowed=True, remaining=2, retry_after=0.0, reset_after=60.0)
        """
    def peek(self, key: Item, cost: int = 1) -> Decision:
        """Return a Decision on whether a hit would pass, without charging the key.

        It takes as long as `hit`.

        >>> limiter = GCRALimiter("10/minute")
        >>> limiter.peek("ann").remaining, limiter.peek("ann").remaining
        (10, 10)
        """
    def reset(self, key: Item, /) -> None:
        """Forget a key's hits. O(1)."""
    def clear(self) -> None:
        """Forget every key. O(keys)."""
    @property
    def key_count(self) -> int:
        """How many keys are held. An idle one goes within about two windows, given calls. O(1)."""
    @property
    def nbytes(self) -> int:
        """The bytes that the keys and their hits take. O(1)."""
    @property
    def _clock(self) -> Callable[[], float]: ...
    @property
    def _rates(self) -> list[tuple[int, float, int]]: ...
    def _set_up(
        self,
        rates: Sequence[tuple[int, float, int]],
        clock: Callable[[], float],
        resume_at: float | None = None,
    ) -> None: ...
    def _reserve(self, key: Item, cost: int, /) -> tuple[Decision, Ticket]: ...
    def _settle(self, key: Item, ticket: Ticket, actual: int, /) -> None: ...
    def _export(self) -> tuple[float, dict[bytes, bytes]]: ...
    def _import(self, key: bytes, state: bytes, now: float, /) -> None: ...

def check_clock(clock: object, /) -> None: ...
