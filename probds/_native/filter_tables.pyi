from typing import TypeAlias

from typing_extensions import disjoint_base

from probds._native.memory import Block
from probds._types import Batch

_SavedTable: TypeAlias = tuple[bytes | memoryview | Block, int, int]

MAX_CAPACITY: int
MIN_ERROR_RATE: float

@disjoint_base
class FilterTables:
    @property
    def capacity(self) -> int:
        """How many items the filter was made for. Past that it grows. O(1)."""
    @property
    def nbytes(self) -> int:
        """The bytes that the filter takes now. O(tables)."""
    @property
    def _table_count(self) -> int: ...
    def _found(self, batch: Batch, /) -> bytearray: ...
    def _tables(self) -> list[tuple[Block, int, int]]: ...

def same_bytes(one: Block, other: Block, /) -> bool: ...
