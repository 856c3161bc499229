from collections.abc import Callable, Iterable, Iterator

from typing_extensions import Buffer, disjoint_base

from probds._native.items import Spelling
from probds._types import Batch, Item, Member

@disjoint_base
class TopKBase:
    def add(self, item: Item, count: int = 1) -> int:
        """Count an item, and return the count that it has at least.

        O(1) on average: once the counters are full, a pass over them frees at least half.

        >>> hot = TopK(10)
        >>> hot.add("/home"), hot.add("/home", 5)
        (1, 6)
        """
    def decay(self, factor: float = 0.5) -> None:
        """Multiply every count by a factor from 0 to 1, so that what comes later weighs more.

        O(counters).

        >>> hot = TopK(10)
        >>> hot.add("/home", 80)
        80
        >>> hot.decay(0.25)
        >>> hot.top()
        [('/home', 20)]
        """
    @property
    def k(self) -> int:
        """How many items `top` returns, unless it is asked for another number. O(1)."""
    @property
    def counters(self) -> int:
        """The most items that are counted at one time. O(1)."""
    @property
    def total(self) -> int:
        """How many items were counted, less ageing. O(1)."""
    @property
    def max_error(self) -> int:
        """The most by which any count can be too low, itself at most 2 * total / counters. O(1)."""
    @property
    def nbytes(self) -> int:
        """The bytes that the counters and their items take. O(1)."""
    @property
    def _half_life(self) -> float: ...
    @property
    def _clock(self) -> Callable[[], float]: ...
    def _set_up(
        self, k: int, counters: int, half_life: float, clock: Callable[[], float]
    ) -> None: ...
    def _update(self, batch: Batch, counts: Buffer | None, /) -> None: ...
    def _backdate(self, age: float, /) -> None: ...
    def _bounds(self, item: Item, /) -> tuple[float, float]: ...
    def _export(
        self, aged: bool = True
    ) -> tuple[float, float, float, list[tuple[Member | Spelling, float, float]]]: ...
    def _clone(self, aged: bool = True) -> tuple[float, float, float, TopKBase]: ...
    def _export_parts(
        self, part_size: int, /
    ) -> Iterator[tuple[float, float, list[tuple[Member | Spelling, float, float]]]]: ...
    def _extend(self, triples: list[tuple[Member | Spelling, float, float]], /) -> None: ...
    def _merge(
        self,
        *exports: TopKBase | tuple[float, float, Iterable[tuple[Member | Spelling, float, float]]],
    ) -> None: ...
