"""A filter from which items can be removed."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from probds import _cuckoo_chunks, _scandump
from probds._cuckoo_chunks import HEADER, Header
from probds._filter_tables import TableFilter, as_bools, checked_settings, saved_tables
from probds._native.arguments import whole
from probds._native.calls import direct_calls
from probds._native.cuckoo import CuckooFilterBase
from probds.storage import PIECE_SIZE, Section, encode

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Self

    from probds._types import Batch, Bytes, Item

_BLOCKED, _REDIS = b"\0", b"\1"
_SETTINGS = struct.Struct("<Qd")  # capacity, error rate
_EXTRA = struct.Struct("<QQQ")  # an item's digest, and its copies beyond the tables


@direct_calls
class CuckooFilter(CuckooFilterBase, TableFilter, kind=10, redis_type="cuckoo"):
    """A filter that keeps a copy of an item for each add, and can remove them again.

    An item is found as long as a copy is left, provided that only added items are removed. An
    absent one is found with probability at most `error_rate`, 0.01 unless given, however far the
    filter grows past `capacity`. The "blocked" layout is the fast one. "redis" has the bytes of
    CF.RESERVE, and so a rate that cannot be chosen.

    >>> online = CuckooFilter(1000)
    >>> online.add("ann"), "ann" in online, online.remove("ann"), "ann" in online
    (True, True, True, False)
    """

    __slots__ = ("__weakref__",)

    def __init__(
        self,
        capacity: int,
        error_rate: float | None = None,
        *,
        layout: Literal["blocked", "redis"] = "blocked",
    ) -> None:
        if layout == "blocked":
            self._set_up(*checked_settings(capacity, 0.01 if error_rate is None else error_rate))
        elif layout != "redis":
            raise ValueError(f'layout must be "blocked" or "redis", not {layout!r}')
        elif error_rate is not None:
            raise ValueError(
                'layout="redis" takes no error_rate: its slots of one byte give up to 1.6% for '
                "each table. Leave it out, or use the default layout"
            )
        else:
            capacity = whole(capacity, "capacity", 4, _cuckoo_chunks.MAX_CAPACITY)
            self._set_up_redis(_cuckoo_chunks.new_header(capacity))

    def add_many(self, batch: Batch, /, nx: bool = False) -> NDArray[np.bool_]:
        """Add the items in order, and return what `add` would have for each. O(n).

        >>> CuckooFilter(1000).add_many(["a", "b", "a"]).tolist()
        [True, True, False]
        """
        return as_bools(self._added(batch, nx))

    def remove_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Remove a copy of each item in order, and return what `remove` would have. O(n)."""
        return as_bools(self._removed(batch))

    def count(self, item: Item | None = None, /) -> int:
        """Return how many copies it holds: in all, or of one item. O(tables).

        An item's figure includes the copies of those that look like it.

        >>> jobs = CuckooFilter(1000)
        >>> jobs.update(["resize", "mail", "resize"])
        >>> jobs.count(), jobs.count("resize")
        (3, 2)
        """
        return self._total() if item is None else self._copies(item)

    def to_redis(self) -> Iterator[tuple[int, bytes]]:
        """Return the (cursor, bytes) pairs of CF.SCANDUMP, for CF.LOADCHUNK. O(nbytes)."""
        if self.layout != "redis":
            raise ValueError(
                'Redis cannot read the blocked layout; make the filter with layout="redis"'
            )
        still = self._copy()
        return _scandump.all_chunks(HEADER.pack(*still._header), still._tables())

    @classmethod
    def from_redis(cls, chunks: Iterable[tuple[int, Bytes]]) -> Self:
        """Return the filter in the replies of CF.SCANDUMP, given in order. O(nbytes).

        Redis gives none for an empty filter. `probds.remote.pull` copes with that too.
        """
        header, arrived = _scandump.gather_chunks(chunks, _cuckoo_chunks.read_header, "CF.SCANDUMP")
        cuckoo = cls._from_header(header)
        tables = cuckoo._tables()
        while arrived:
            _scandump.write_chunk(tables, *arrived.pop())
        return cuckoo

    @classmethod
    def _from_header(cls, header: Header) -> Self:
        cuckoo = cls.__new__(cls)
        cuckoo._set_up_redis(header)
        return cuckoo

    @property
    def _header(self) -> Header:
        return Header(*self._redis_header())

    def _copy(self) -> Self:
        twin = type(self).__new__(type(self))
        twin._copy_from(self)
        return twin

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CuckooFilter):
            return NotImplemented
        if self._settings() != other._settings() or self._total() != other._total():
            return False
        return self is other or (self._extras() == other._extras() and self._has_slots_of(other))

    def _settings(self) -> bytes:
        if self.layout == "redis":
            return _REDIS + HEADER.pack(*self._header)
        return _BLOCKED + _SETTINGS.pack(self.capacity, self.error_rate)

    def _describe(self) -> dict[str, object]:
        return {
            "count": self.count(),
            "capacity": self.capacity,
            "error rate": f"{self.error_rate:.3g}",
            "layout": self.layout,
            "tables": self._table_count,
        }

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} count={self.count()} capacity={self.capacity} "
            f"error_rate={self.error_rate:.3g} layout={self.layout!r}>"
        )

    def _sections(self) -> list[Section]:
        """The filter must not change while they are in use: an eviction moves an item."""
        if self.layout == "redis":
            return [self._settings(), *(table[0] for table in self._tables())]
        extras = b"".join(_EXTRA.pack(*extra) for extra in self._extras())
        return [self._settings(), extras, *self._table_sections()]

    def _dump(self) -> Sequence[Section]:
        return self._copy()._sections()

    def _pieces(self) -> Iterator[bytes]:
        return encode(self._kind, self._sections(), PIECE_SIZE)

    @classmethod
    def _restore(cls, sections: Sequence[Section]) -> Self:
        first, *rest = sections
        layout, settings = bytes(first)[:1], bytes(first)[1:]
        cuckoo = cls.__new__(cls)
        if layout == _BLOCKED:
            extras, *tables = rest
            capacity, error_rate = checked_settings(*_SETTINGS.unpack(settings))
            cuckoo._set_up(
                capacity, error_rate, saved_tables(tables), _EXTRA.iter_unpack(bytes(extras))
            )
            return cuckoo
        header = _cuckoo_chunks.read_header(settings) if layout == _REDIS else None
        if header is None or header.tables != len(rest):
            raise ValueError("its tables contradict its settings")
        cuckoo._set_up_redis(header, rest)
        return cuckoo
