from collections.abc import Callable

from typing_extensions import disjoint_base

from probds._native.memory import Block
from probds._native.shared_file import SharedFile
from probds._types import Batch, Item

@disjoint_base
class SharedBloomFilterBase(SharedFile):
    def add(self, item: Item, /) -> bool:
        """Add an item. Return True if it was new, and False if it was, or seemed, present.

        Of all the processes that add an item, at most one gets True. It costs a lookup, and for a
        new item a lock and a plain filter's `add`.
        """
    def __contains__(self, item: Item, /) -> bool: ...
    def update(self, batch: Batch, /) -> None:
        """Add every item of an iterable, a numpy array or an Arrow column. Nulls are skipped.

        O(n), with the lock taken for 256 items at a time. `add_many` also says which were new.
        """
    def count(self) -> int:
        """Return how many added items were new, in all processes. O(1).

        A process that is killed may leave up to 256 uncounted. After a merge, it is an estimate.
        """
    @property
    def estimated_error_rate(self) -> float:
        """The chance that an absent item is found now. It reads up to 1 MiB of the bits."""
    @staticmethod
    def _check_layer(is_blocked: bool, size: int, probes: int, /) -> None: ...
    def _set_layer(
        self, is_blocked: bool, capacity: int, error_rate: float, size: int, probes: int, /
    ) -> None: ...
    def _answers(self, batch: Batch, add: bool, /) -> bytearray: ...
    def _refill(self, batch: Batch, /) -> None: ...
    def _copy_bits(self) -> Block: ...
    def _merge_bits(self, bits: Block, is_refill: bool, /) -> None: ...
    def _rebuild(self, refill: Callable[[], object], /) -> None: ...
