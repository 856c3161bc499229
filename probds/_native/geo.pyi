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
    """A member that a search found."""

    __match_args__: Final = ("member", "distance", "lon", "lat")
    @property
    def member(self) -> Member:
        """The member, as the type that it was first added as."""
    @property
    def distance(self) -> float:
        """From the centre of the search, in its unit."""
    @property
    def lon(self) -> float:
        """The stored longitude, in degrees."""
    @property
    def lat(self) -> float:
        """The stored latitude, in degrees."""

@final
class Hits:
    """What a search found, nearest first: a sequence of Hit that also gives whole columns."""

    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, index: int, /) -> Hit: ...
    @overload
    def __getitem__(self, index: slice, /) -> list[Hit]: ...
    def __iter__(self) -> Iterator[Hit]: ...
    def __eq__(self, other: object, /) -> bool: ...
    @property
    def members(self) -> list[Member]:
        """The members, as a new list. O(k), and faster than reading each Hit."""
    @property
    def distances(self) -> NDArray[np.float64]:
        """The distances, as a new numpy array. O(k)."""
    @property
    def lons(self) -> NDArray[np.float64]:
        """The longitudes, as a new numpy array. O(k)."""
    @property
    def lats(self) -> NDArray[np.float64]:
        """The latitudes, as a new numpy array. O(k)."""

@disjoint_base
class GeoIndexBase:
    @property
    def sorted_set(self) -> SortedSet:
        """The sorted set of 52-bit scores that is the whole index, not a copy of it. O(1)."""
    def add(self, member: Item, *, lon: float, lat: float) -> bool:
        """Add a member or move it, and return True if it is new. O(log n).

        >>> vans = GeoIndex()
        >>> vans.add("van", lon=2.29, lat=48.86), vans.add("van", lon=2.35, lat=48.85)
        (True, False)
        """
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
    ) -> Hits:
        """Return the members within a circle or a box, edge included, nearest first.

        The centre is `lon` and `lat`, or a `member`. The shape is a `radius`, or a `width` and a
        `height`. Lengths and distances are in `unit`: m, km, ft or mi. `count` keeps the nearest.
        O(log n + m), for the m members in the cells that cover the shape.

        >>> cities = GeoIndex()
        >>> cities.add_many(["Paris", "Lyon"], lon=[2.35, 4.84], lat=[48.85, 45.76])
        2
        >>> cities.search(lon=2.29, lat=48.86, radius=50, unit="km").members
        ['Paris']
        """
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
