from typing import final

from typing_extensions import Buffer, Self

from probds.sortedset import SortedSet

@final
class PairColumns:
    @property
    def count(self) -> int: ...
    @property
    def member_type(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Join:
    def __new__(
        cls, places: SortedSet, most: int, radius: float, unit: float, max_bytes: int, /
    ) -> Self: ...
    @property
    def batches(self) -> list[PairColumns]: ...
    @property
    def member_type(self) -> int: ...
    def extend(self, lon: Buffer, lat: Buffer, /) -> None: ...
