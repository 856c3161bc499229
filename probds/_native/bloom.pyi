from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, final

from typing_extensions import disjoint_base

from probds._native.items import ItemStep
from probds._native.memory import Block
from probds._types import Batch, Item

_Layer: TypeAlias = tuple[bytes | memoryview | Block, int, int, int, float, float]

@disjoint_base
class BloomFilterBase:
    def add(self, item: Item, /) -> bool:
        """Add an item. Return True if it was new, and False if it was, or seemed, present.

        It takes one hash and, in the blocked layout at 1%, one cache line. Each further layer of a
        scalable filter is looked at too.

        >>> seen = BloomFilter(1000)
        >>> [url for url in ["/a", "/b", "/a"] if seen.add(url)]
        ['/a', '/b']
        """
    def __contains__(self, item: Item, /) -> bool: ...
    def update(self, batch: Batch, /) -> None:
        """Add every item of an iterable, a numpy array or an Arrow column. Nulls are skipped.

        O(n), and several times faster than `add` in a loop. `add_many` also says which were new.

        >>> seen = BloomFilter(1000)
        >>> seen.update(["/a", "/b"])
        >>> "/b" in seen, "/c" in seen
        (True, False)
        """
    def count(self) -> int:
        """Return how many added items were new. O(layers).

        A new item that seemed present is not counted. After a union or an intersection, it is an
        estimate.
        """
    @property
    def capacity(self) -> int:
        """How many items fit before the filter grows or, if it is fixed, gets worse. O(layers)."""
    @property
    def error_rate(self) -> float:
        """The rate of false positives that was asked for. O(1)."""
    @property
    def nbytes(self) -> int:
        """The bytes that the bits take. O(layers)."""
    @property
    def layout(self) -> Literal["blocked", "redis"]:
        """Either "blocked" or "redis". O(1)."""
    @property
    def estimated_error_rate(self) -> float:
        """The chance that an absent item is found now. It reads up to 1 MiB of each layer."""
    @property
    def _growth(self) -> int: ...
    @property
    def _least_capacity(self) -> int: ...
    def _set_up(
        self,
        is_blocked: bool,
        grows: bool,
        growth: int,
        capacity: int,
        error_rate: float,
        layers: Sequence[_Layer] | None = None,
    ) -> None: ...
    def _answers(self, batch: Batch, add: bool, /) -> bytearray: ...
    def _hash(self, batch: Batch, sink: Callable[[bytes, bytes], object], /) -> None: ...
    def _add_digests(self, first_halves: bytes, second_halves: bytes, /) -> None: ...
    def _rebuild(self, fill: Callable[[], BloomFilterBase], least_capacity: int, /) -> None: ...
    def _combine(self, other: BloomFilterBase, intersect: bool, /) -> bool: ...
    def _has_bits_of(self, other: BloomFilterBase, /) -> bool: ...
    def _layers(self, writable: bool = False) -> list[_Layer]: ...
    def _add_within_capacity(self, item: Item, /) -> bool | None: ...
    def _growth_size(self) -> int: ...

@final
class AddStep(ItemStep): ...

@final
class LookupStep(ItemStep): ...

def planned_size(is_blocked: bool, grows: bool, capacity: int, error_rate: float, /) -> int: ...
def planned_shape(
    is_blocked: bool, capacity: int, error_rate: float, /
) -> tuple[int, int, float]: ...
