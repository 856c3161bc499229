from typing_extensions import disjoint_base

from probds._native.shared_file import SharedFile
from probds._types import Batch, Item

@disjoint_base
class SharedHyperLogLogBase(SharedFile):
    def add(self, item: Item, /) -> bool:
        """Add an item. Return True if that changed the sketch, and so perhaps its count.

        It takes one hash and one register, and never waits for another process.
        """
    def update(self, batch: Batch, /) -> None:
        """Add every item of an iterable, a numpy array or an Arrow column. Nulls are skipped.

        O(n), on all cores for a long batch.
        """
    def count(self) -> int:
        """Return the estimated number of distinct items that all processes have added.

        It reads every register.
        """
    @property
    def precision(self) -> int:
        """The number of hash bits that pick a register. O(1)."""
    @property
    def registers(self) -> bytes:
        """A copy of the registers, one byte each. O(2 ** precision)."""
    def _set_precision(self, precision: int, /) -> None: ...
    def _merge_registers(self, registers: bytes, /) -> None: ...
