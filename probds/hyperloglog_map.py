"""Counting distinct items for each of many keys."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from probds import _key_columns
from probds._native.calls import direct_calls
from probds._native.hll_map import HyperLogLogMapBase
from probds._native.keyed import KeyedRows
from probds._native.values import column_values
from probds.hyperloglog import HyperLogLog
from probds.storage import Section, Stored

if TYPE_CHECKING:
    import pyarrow
    from typing_extensions import Self

    from probds._types import Item, NullableBatch, Value

_SETTINGS = struct.Struct("<BB")  # precision, the parts of a key


@direct_calls
class HyperLogLogMap(
    HyperLogLogMapBase, Stored, Mapping[Any, HyperLogLog], kind=9, merges=True, keyed=True
):
    """A HyperLogLog for each key, filled from whole columns: a `GROUP BY` that can be stored.

    It is a Mapping, with `del`, of keys in the order of their arrival to copies of their sketches.

    >>> visitors = HyperLogLogMap()
    >>> visitors.update(["/home", "/jobs", "/home"], ["ann", "ann", "bo"])
    >>> {page: visitors.count(page) for page in visitors}
    {'/home': 2, '/jobs': 1}
    """

    __slots__ = ()

    def update(self, keys: NullableBatch, items: NullableBatch) -> None:
        """Add each item to the sketch of the key in its row. O(n), on all cores.

        Either is a list, a numpy array, an Arrow column, or a table, whose rows are tuples. A null
        key is a key, and a row with a null item is skipped. Bad input adds nothing.

        >>> import polars
        >>> log = polars.DataFrame({"page": ["/a", "/a"], "day": [17, 18], "user": [7, 7]})
        >>> visitors = HyperLogLogMap()
        >>> visitors.update(log.select("page", "day"), log["user"])
        >>> visitors.count(("/a", 17))
        1
        """
        self._add_all(KeyedRows(keys, items, has_sketches=False))

    def merge_sketches(self, keys: NullableBatch, sketches: NullableBatch) -> None:
        """Merge each stored sketch into that of the key in its row. O(their bytes), on all cores.

        They come from `to_arrow(sketches=True)`, or from Redis's GET. A null is skipped. One that
        is damaged raises FormatError, and one of another precision ValueError, with none merged.

        >>> daily, weekly = HyperLogLogMap(), HyperLogLogMap()
        >>> daily.update(["Mon", "Tue", "Tue"], ["ann", "ann", "bo"])
        >>> weekly.merge_sketches(["week 20"] * 2, daily.to_arrow(sketches=True)["sketch"])
        >>> weekly.count("week 20")
        2
        """
        self._add_all(KeyedRows(keys, sketches, has_sketches=True))

    def _add_all(self, rows: KeyedRows) -> None:
        given = _key_columns.described(rows.names, rows.arrow_types)
        columns = _key_columns.agreed(self._columns, given)
        if not rows.has_more:
            self._add_rows(rows, columns)
            return
        # A stream may yet turn out bad, so it goes into a map of its own first.
        staged = HyperLogLogMap(self.precision)
        staged._add_rows(rows, columns)
        while rows.has_more:
            rows.read_more()
            staged._add_rows(rows, columns)
        self.merge(staged)

    def merge(self, *others: HyperLogLogMap) -> None:
        """Add everything that the others have seen, key by key. O(their nbytes).

        They must have this map's precision, and keys of as many parts under the same names.
        """
        columns, width = self._columns, self._width
        for other in others:
            if not isinstance(other, HyperLogLogMap):
                raise TypeError(f"can only merge a HyperLogLogMap, not {type(other).__name__}")
            if other.precision != self.precision:
                raise ValueError(
                    f"cannot merge precision {other.precision} into precision {self.precision}; "
                    "create both maps with the same precision"
                )
            columns = _key_columns.agreed(columns, other._columns)
            if other._width not in (0, width := width or other._width):
                raise ValueError(f"cannot merge keys of {other._width} parts into keys of {width}")
        for other in others:
            self._merge(other, columns)

    def to_arrow(self, sketches: bool = False) -> pyarrow.Table:
        """Return a table of the key columns and "count", and with `sketches` also "sketch".

        At precision 14 a sketch is the string that Redis keeps. It needs the `arrow` extra.
        O(nbytes), on all cores.

        >>> visitors = HyperLogLogMap()
        >>> visitors.update(["/home", "/jobs", "/home"], ["ann", "ann", "bo"])
        >>> visitors.to_arrow().to_pydict()
        {'key': ['/home', '/jobs'], 'count': [2, 1]}
        """
        from probds._arrow import table

        _, columns, parts, counts, strings = self._export(counts=True, sketches=sketches)
        assert counts is not None
        return table(columns, parts, counts, strings)

    def __getitem__(self, key: Item | None) -> HyperLogLog:
        if (string := self._string(key)) is None:
            raise KeyError(key)
        return HyperLogLog._from_string(string)

    def __delitem__(self, key: Item | None) -> None:
        if not self._discard(key):
            raise KeyError(key)

    def __iter__(self) -> Iterator[Value]:
        """The keys as they are now, so that the map may change meanwhile."""
        parts = [column_values(*part) for part in self._export()[2]]  # type: ignore[arg-type]
        return parts[0] if len(parts) == 1 else zip(*parts, strict=True)

    def __or__(self, other: HyperLogLogMap) -> Self:
        if not isinstance(other, HyperLogLogMap):
            return NotImplemented
        (union := self.copy()).merge(other)
        return union

    def __ior__(self, other: HyperLogLogMap) -> Self:
        if not isinstance(other, HyperLogLogMap):
            return NotImplemented
        self.merge(other)
        return self

    def __eq__(self, other: object) -> bool:
        return self._has_same(other) if isinstance(other, HyperLogLogMap) else NotImplemented

    def _copy(self) -> Self:
        twin = type(self).__new__(type(self))
        HyperLogLogMapBase.__init__(twin, self.precision)
        twin._merge(self, self._columns)
        return twin

    def _describe(self) -> dict[str, object]:
        names = _key_columns.names_of(self._columns, self._width)
        return {"keys": len(self), "key columns": ", ".join(names), "precision": self.precision}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} precision={self.precision} keys={len(self)}>"

    def _dump(self) -> Sequence[Section]:
        precision, columns, parts, _, strings = self._export(sketches=True)
        return (
            _SETTINGS.pack(precision, len(parts)),
            _key_columns.dump(columns),
            *(buffer for part in parts for buffer in part if buffer is not None),
            *(strings or ()),
        )

    @classmethod
    def _restore(cls, sections: Sequence[Section]) -> Self:
        settings, columns, *buffers = sections
        precision, width = _SETTINGS.unpack(settings)
        buffers = [bytes(one) if isinstance(one, memoryview) else one for one in buffers]
        return cls._import(precision, width, _key_columns.restore(bytes(columns), width), buffers)
