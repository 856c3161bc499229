from collections.abc import Iterable, Sequence
from typing import Literal, final

from typing_extensions import disjoint_base

from probds._cuckoo_chunks import Header
from probds._native.filter_tables import FilterTables, _SavedTable
from probds._native.items import ItemStep
from probds._native.memory import Block
from probds._types import Batch, Item

MAX_REDIS_TABLES: int

@disjoint_base
class CuckooFilterBase(FilterTables):
    def add(self, item: Item, /, nx: bool = False) -> bool:
        """Add a copy of an item. Return True if it was absent, and False if it seemed present.

        With `nx`, add nothing in that case. Such an item may be a false positive, so it does not
        count as added, and must not be removed. It takes one hash, and two buckets of each table.

        >>> jobs = CuckooFilter(1000)
        >>> jobs.add("resize"), jobs.add("resize"), jobs.add("resize", nx=True), jobs.count()
        (True, False, False, 2)
        """
    def remove(self, item: Item, /) -> bool:
        """Remove one copy of an item that was added. Return False if none is found. O(tables).

        Removing any other item may remove one that looks like it.

        >>> jobs = CuckooFilter(1000)
        >>> jobs.add("resize"), jobs.remove("resize"), "resize" in jobs
        (True, True, False)
        """
    def __contains__(self, item: Item, /) -> bool: ...
    def update(self, batch: Batch, /, nx: bool = False) -> None:
        """Add every item of an iterable, a numpy array or an Arrow column. Nulls are skipped.

        O(n), and several times faster than `add` in a loop. `add_many` also says which were absent.
        """
    @property
    def error_rate(self) -> float:
        """The most that the chance of a false positive is. O(1).

        In Redis's layout it is not chosen, and rises with every table.
        """
    @property
    def layout(self) -> Literal["blocked", "redis"]:
        """Either "blocked" or "redis". O(1)."""
    def _set_up(
        self,
        capacity: int,
        error_rate: float,
        tables: Sequence[_SavedTable] | None = None,
        extras: Iterable[tuple[int, ...]] = (),
    ) -> None: ...
    def _set_up_redis(
        self, header: Header, tables: Sequence[bytes | memoryview | Block] | None = None
    ) -> None: ...
    def _copy_from(self, source: CuckooFilterBase, /) -> None: ...
    def _added(self, batch: Batch, nx: bool, /) -> bytearray: ...
    def _removed(self, batch: Batch, /) -> bytearray: ...
    def _total(self) -> int: ...
    def _copies(self, item: Item, /) -> int: ...
    def _extras(self) -> list[tuple[int, int, int]]: ...
    def _redis_header(self) -> tuple[int, int, int, int, int, int, int]: ...
    def _add_if_room(self, item: bytes, nx: bool, /) -> bool | None: ...
    def _expand(self) -> None: ...
    def _compact(self) -> None: ...

@final
class AddStep(ItemStep):
    def __new__(cls, *, nx: bool) -> AddStep: ...

@final
class LookupStep(ItemStep): ...
