from typing import final

from typing_extensions import Self, disjoint_base

from probds._native.items import ItemStep
from probds._types import Batch, Item

@disjoint_base
class HyperLogLogBase:
    """The compiled half of HyperLogLog."""

    def __init__(self, precision: int = 14) -> None: ...
    def add(self, item: Item, /) -> bool:
        """Add an item. Return True if that changed the sketch, and so perhaps its count.

        It takes one hash and one register. False does not mean that the item was seen before.

        >>> visitors = HyperLogLog()
        >>> visitors.add("ann"), visitors.add("ann")
        (True, False)
        """
    def update(self, batch: Batch, /) -> None:
        """Add every item of an iterable, a numpy array or an Arrow column. Nulls are skipped.

        O(n), on all cores for a long batch, and many times faster than `add` in a loop.

        >>> visitors = HyperLogLog()
        >>> visitors.update(range(1000))
        >>> visitors.count()
        1001
        """
    def count(self) -> int:
        """Return the estimated number of distinct items.

        It reads every register, and is then cached until the next change.

        >>> visitors = HyperLogLog()
        >>> visitors.update([7, "7", b"7", 8])
        >>> visitors.count()
        2
        """
    def merge(self, *others: HyperLogLogBase) -> None:
        """Add everything that the others have seen. Mixed precisions fold to the lowest.

        It reads each one's registers once, however many items they stand for.

        >>> monday, tuesday = HyperLogLog(), HyperLogLog()
        >>> monday.update(["ann", "bo"])
        >>> tuesday.update(["bo", "cy"])
        >>> monday.merge(tuesday)
        >>> monday.count()
        3
        """
    @property
    def precision(self) -> int:
        """The number of hash bits that pick a register. O(1)."""
    @property
    def is_sparse(self) -> bool:
        """Whether the sketch is still in its small form. O(1)."""
    @property
    def nbytes(self) -> int:
        """The bytes that the registers take. O(1)."""
    @property
    def registers(self) -> bytes:
        """A copy of the registers, one byte each. O(2 ** precision)."""
    def _merge_registers(self, registers: bytes, /) -> None: ...
    def _redis_count(self) -> int: ...
    @property
    def _is_stale(self) -> bool: ...
    def _export(self) -> tuple[int, bool, bytes, int, bytes]: ...
    @classmethod
    def _import(
        cls, precision: int, is_sparse: bool, reserved: bytes, cached: int, data: bytes
    ) -> Self: ...

@final
class AddStep(ItemStep): ...
