from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, type_check_only

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer, disjoint_base

from probds._native.hits import Hits
from probds._types import Item
from probds.sortedset import SortedSet

@type_check_only
class _Geometry(Protocol):
    @property
    def __geo_interface__(self) -> Any: ...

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
        offset: int = 0,
        where: Callable[[Any], object] | None = None,
    ) -> Hits:
        """Return the members within a circle or a box, edge included, nearest first.

        The centre is `lon` and `lat`, or a `member`. The shape is a `radius`, or a `width` and a
        `height`. Lengths and distances are in `unit`: m, km, ft or mi. Of the members for which
        `where(member)` is true, the nearest `offset` are skipped and at most `count` returned.
        O(log n + m), for the m members in the cells that cover the shape. A circle with a `count`
        costs what `nearest` does.

        >>> cities = GeoIndex()
        >>> cities.add_many(["Paris", "Lyon"], lon=[2.35, 4.84], lat=[48.85, 45.76])
        2
        >>> cities.search(lon=2.29, lat=48.86, radius=50, unit="km").members
        ['Paris']
        """
    def nearest(
        self,
        k: int = 1,
        *,
        lon: float | None = None,
        lat: float | None = None,
        member: Item | None = None,
        unit: str = "m",
        offset: int = 0,
        where: Callable[[Any], object] | None = None,
    ) -> Hits:
        """Return the k members nearest to a position, or to a member, which is itself the first.

        `where` and `offset` are as in `search`. O(log n + k), and each member passed over.

        >>> cities = GeoIndex()
        >>> cities.add_many(["Paris", "Lyon"], lon=[2.35, 4.84], lat=[48.85, 45.76])
        2
        >>> cities.nearest(lon=5.37, lat=43.3).members
        ['Lyon']
        >>> cities.nearest(lon=5.37, lat=43.3, where=lambda city: city != "Lyon").members
        ['Paris']
        """
    def within(
        self,
        *,
        bbox: Sequence[float] | NDArray[np.floating[Any]] | None = None,
        polygon: Mapping[str, Any] | _Geometry | None = None,
    ) -> Hits:
        """Return the members in a bounding box or a polygon, boundary included, in no set order.

        `bbox` is (west, south, east, north), with west above east if it crosses the antimeridian.
        `polygon` is GeoJSON, or has `__geo_interface__`. Distances are in metres, from the middle
        of the bounds. It costs about the corners plus the hits.

        >>> cities = GeoIndex()
        >>> cities.add_many(["Paris", "Lyon"], lon=[2.35, 4.84], lat=[48.85, 45.76])
        2
        >>> cities.within(bbox=(4, 45, 5, 46)).members
        ['Lyon']
        >>> ring = [[0, 48], [4, 48], [2, 50], [0, 48]]
        >>> cities.within(polygon={"type": "Polygon", "coordinates": [ring]}).members
        ['Paris']
        """
    def _search_polygon(
        self, *, polygon: Mapping[str, Any], lon: float, lat: float, count: int | None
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
