from collections.abc import Callable, Sequence

from typing_extensions import disjoint_base

from probds._native.filter_tables import FilterTables, _SavedTable
from probds._types import Batch, Item

@disjoint_base
class ExpiringFilterBase(FilterTables):
    def add(self, item: Item, /) -> bool:
        """Add an item. Return True if it was absent, and False if it was, or seemed, present.

        Its time starts if the answer is True or, with `refresh`, either way. It takes one hash, one
        reading of the clock, and two buckets of each table.

        >>> recent = ExpiringFilter(1000, ttl=60)
        >>> [event for event in ["a", "b", "a"] if recent.add(event)]
        ['a', 'b']
        """
    def __contains__(self, item: Item, /) -> bool: ...
    def update(self, batch: Batch, /) -> None:
        """Add every item of an iterable, a numpy array or an Arrow column. Nulls are skipped.

        O(n), and several times faster than `add` in a loop. `add_many` also says which were absent.
        """
    def count(self) -> int:
        """Return how many items it holds now. One that seemed present was not stored. O(tables)."""
    @property
    def error_rate(self) -> float:
        """The most that the chance of a false positive is. O(1)."""
    @property
    def ttl(self) -> float:
        """The seconds for which an item is found, at the least. O(1)."""
    @property
    def refresh(self) -> bool:
        """Whether adding an item that is present starts its time again. O(1)."""
    @property
    def _clock(self) -> Callable[[], float] | None: ...
    @property
    def _times(self) -> tuple[float, float]: ...
    def _set_up(
        self,
        capacity: int,
        error_rate: float,
        ttl: float,
        refresh: bool,
        clock: Callable[[], float] | None,
        began: float,
        behind_since: float,
        tables: Sequence[_SavedTable] | None = None,
    ) -> None: ...
    def _copy_from(
        self, source: ExpiringFilterBase, clock: Callable[[], float] | None, /
    ) -> float: ...
    def _added(self, batch: Batch, /) -> bytearray: ...
    def _advance(self, now: float, /) -> bool: ...
    def _has_at(self, item: bytes, now: float, /) -> bool: ...
    def _count_at(self, now: float, /) -> int: ...
    def _growth_size(self, items: int, now: float, /) -> int: ...

def reading_of(clock: Callable[[], float]) -> float: ...
def planned_size(capacity: int, error_rate: float, /) -> int: ...
