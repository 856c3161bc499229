from collections.abc import Sequence

from typing_extensions import disjoint_base

from probds._native.limiter import Decision, Ticket
from probds._native.shared_table import SharedTable
from probds._types import Item

@disjoint_base
class SharedLimiterBase(SharedTable):
    def allow(self, key: Item, cost: int = 1) -> bool:
        """Return True, and charge the key, if a hit of that cost fits. A refusal costs nothing.

        It costs a plain limiter's `allow` and a lock, with no system call. If the hit fits but the
        file has no room for it and cannot grow, it raises OSError and charges nothing.
        """
    def hit(self, key: Item, cost: int = 1) -> Decision:
        """Like `allow`, but return a Decision, which also says what is left and when to retry.

        It takes a little longer than `allow`, to work out the waits.
        """
    def peek(self, key: Item, cost: int = 1) -> Decision:
        """Return a Decision on whether a hit would pass, without charging the key.

        It takes as long as `hit`, and needs no room in the file.
        """
    def reset(self, key: Item, /) -> None:
        """Forget a key's hits, for every process. O(1)."""
    @property
    def _rates(self) -> list[tuple[int, float, int]]: ...
    def _reserve(self, key: Item, cost: int, /) -> tuple[Decision, Ticket]: ...
    def _settle(self, key: Item, ticket: Ticket, actual: int, /) -> None: ...
    @staticmethod
    def _check_rates(is_gcra: bool, rates: Sequence[tuple[int, float, int]], /) -> None: ...
    def _set_rates(self, is_gcra: bool, rates: Sequence[tuple[int, float, int]], /) -> None: ...
