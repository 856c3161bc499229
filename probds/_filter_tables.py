"""What CuckooFilter and ExpiringFilter share: their checks, and how their tables are saved."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from probds._native.arguments import number, whole
from probds._native.filter_tables import MAX_CAPACITY, MIN_ERROR_RATE, FilterTables, same_bytes
from probds.storage import Section, Stored

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from probds._types import Batch

_TABLE = struct.Struct("<BB")  # the bits of a slot, and the newest stamp


def checked_settings(capacity: int, error_rate: float) -> tuple[int, float]:
    capacity = whole(capacity, "capacity", 1, MAX_CAPACITY)
    error_rate = number(error_rate, "error_rate")
    if not MIN_ERROR_RATE <= error_rate < 1:
        raise ValueError(
            f"error_rate must be at least {MIN_ERROR_RATE} and below 1, not {error_rate}"
        )
    return capacity, error_rate


def as_bools(answers: bytearray) -> NDArray[np.bool_]:
    import numpy as np

    return np.frombuffer(answers, dtype=np.bool_)


def saved_tables(sections: Sequence[Section]) -> list[tuple[Section, int, int]]:
    """Undo `_table_sections`."""
    shapes, *tables = sections
    stated = _TABLE.iter_unpack(bytes(shapes))
    return [(slots, width, stamp) for slots, (width, stamp) in zip(tables, stated, strict=True)]


class TableFilter(FilterTables, Stored):
    __slots__ = ()

    def contains_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Return `item in self` for each item. A null is absent. O(n), on all cores."""
        return as_bools(self._found(batch))

    def _table_sections(self) -> list[Section]:
        tables = self._tables()
        shapes = b"".join(_TABLE.pack(width, stamp) for _, width, stamp in tables)
        return [shapes, *(slots for slots, _, _ in tables)]

    def _has_slots_of(self, other: TableFilter) -> bool:
        own, theirs = self._tables(), other._tables()
        return len(own) == len(theirs) and all(
            same_bytes(one[0], two[0]) for one, two in zip(own, theirs, strict=True)
        )
