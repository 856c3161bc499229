from collections.abc import Iterator
from typing import Any, Final, final, overload

import numpy as np
from _typeshed import structseq
from numpy.typing import NDArray
from typing_extensions import Buffer, disjoint_base

from probds._types import Item, Member
from probds.sortedset import SortedSet

@final
class Hit(structseq[Any], tuple[Member, float, float, float]):
    __match_args__: Final = ("member", "distance", "lon", "lat")
    @property
    def member(self) -> Member: ...
    @property
    def distance(self) -> float: ...
    @property
    def lon(self) -> float: ...
    @property
    def lat(self) -> float: ...

@final
class Hits:
    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, index: int, /) -> Hit: ...
    @overload
    def __getitem__(self, index: slice, /) -> list[Hit]: ...
    def __iter__(self) -> Iterator[Hit]: ...
    def __eq__(self, other: object, /) -> bool: ...
    @property
    def members(self) -> list[Member]: ...
    @property
    def distances(self) -> NDArray[np.float64]: ...
    @property
    def lons(self) -> NDArray[np.float64]: ...
    @property
    def lats(self) -> NDArray[np.float64]: ...

@disjoint_base
class GeoIndexBase:
    @property
    def sorted_set(self) -> SortedSet: ...
    def add(self, member: Item, *, lon: float, lat: float) -> bool: ...
    def search(
        self,
        *,
        lon: float | None = None,
        lat: float | None = None,
        radius: float | None = None,
        unit: str = "m",
        count: int | None = None,
        member: Item | None = None,
        width: float | None = None,
        height: float | None = None,
    ) -> Hits: ...
    def _attach(self, places: SortedSet, /) -> None: ...
    def _search_many(
        self,
        lon: Buffer,
        lat: Buffer,
        radius: float | None,
        width: float | None,
        height: float | None,
        unit: str,
        count: int | None,
        /,
    ) -> list[Hits]: ...
