from collections.abc import Iterable
from typing import TypeAlias

from typing_extensions import Self, disjoint_base

from probds._key_columns import KeyColumns
from probds._native.keyed import KeyedRows
from probds._native.memory import Block
from probds._types import Item
from probds.storage import Section

_Part: TypeAlias = tuple[Block, Block, Block | None]

@disjoint_base
class HyperLogLogMapBase:
    """The compiled half of HyperLogLogMap."""

    def __init__(self, precision: int = 14) -> None: ...
    def add(self, key: Item | None, item: Item | None, /) -> None:
        """Add an item to a key's sketch. A key of several parts is a tuple. O(1) on average.

        None is a key like any other. As an item it is skipped.

        >>> visitors = HyperLogLogMap()
        >>> visitors.add(("/home", "DE"), "ann")
        >>> list(visitors)
        [('/home', 'DE')]
        """
    def count(self, key: Item | None, /) -> int:
        """Return the estimated number of a key's distinct items, which is 0 for an absent key.

        It reads that key's sketch. For every key's count, `to_arrow` is many times faster.

        >>> visitors = HyperLogLogMap()
        >>> visitors.update(["/home", "/home", "/home"], ["ann", "bo", "ann"])
        >>> visitors.count("/home"), visitors.count("/jobs")
        (2, 0)
        """
    def __contains__(self, key: object, /) -> bool: ...
    def __len__(self) -> int: ...
    @property
    def precision(self) -> int:
        """The number of hash bits that pick a register, in every sketch. O(1)."""
    @property
    def nbytes(self) -> int:
        """The bytes that the keys and their sketches take. O(1)."""
    @property
    def _columns(self) -> KeyColumns | None: ...
    @property
    def _width(self) -> int: ...
    def _string(self, key: Item | None, /) -> bytes | None: ...
    def _discard(self, key: Item | None, /) -> bool: ...
    def _add_rows(self, rows: KeyedRows, columns: KeyColumns | None, /) -> None: ...
    def _merge(self, other: HyperLogLogMapBase, columns: KeyColumns | None, /) -> None: ...
    def _has_same(self, other: HyperLogLogMapBase, /) -> bool: ...
    def _export(
        self, *, counts: bool = False, sketches: bool = False
    ) -> tuple[
        int, KeyColumns | None, list[_Part], Block | None, tuple[Block, memoryview] | None
    ]: ...
    @classmethod
    def _import(
        cls, precision: int, width: int, columns: KeyColumns | None, buffers: Iterable[Section], /
    ) -> Self: ...
