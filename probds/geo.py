"""Finding what is nearby."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from probds import _arrays, geohash
from probds._native.calls import direct_calls
from probds._native.geo import GeoIndexBase
from probds._native.hits import Hit, Hits
from probds.sortedset import SortedSet
from probds.storage import Section, Stored

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import ArrayLike
    from typing_extensions import Self

    from probds._pairs import Coordinates
    from probds._types import Batch, Item, Member

__all__ = ["GeoIndex", "Hit", "Hits"]

_MAX_BYTES = 2 << 30


@direct_calls
class GeoIndex(GeoIndexBase, Stored, kind=5, plural="GeoIndexes", redis_type="zset"):
    """Members at positions on the Earth, kept as a sorted set of Redis's 52-bit geohash scores.

    A position moves by under half a metre when it is stored. Latitudes reach ±85.05112878, though
    a search may be centred anywhere. Given a `sorted_set`, the index uses it without a copy.

    >>> places = GeoIndex()
    >>> places.add("Eiffel Tower", lon=2.2945, lat=48.8584)
    True
    >>> hit = places.search(lon=2.35, lat=48.85, radius=5, unit="km")[0]
    >>> hit.member, round(hit.distance, 1)
    ('Eiffel Tower', 4.2)
    """

    __slots__ = ("__weakref__",)

    def __init__(self, sorted_set: SortedSet | None = None) -> None:
        if not isinstance(sorted_set, SortedSet | None):
            raise TypeError(f"sorted_set must be a SortedSet, not {type(sorted_set).__name__}")
        self._attach(SortedSet() if sorted_set is None else sorted_set)

    def add_many(self, members: Batch, *, lon: ArrayLike, lat: ArrayLike) -> int:
        """Add or move many members, and return how many were new. If any is bad, none is added.

        Filling an empty index takes one sort, and any other O(log n) for each member.
        """
        lon, lat = _arrays.positions(lon, lat)
        return self.sorted_set._add_parts(members, geohash._score_parts(lon, lat), len(lon))

    def discard(self, member: Item, /) -> bool:
        """Remove a member, and return True if it was there. O(log n)."""
        return self.sorted_set.discard(member)

    def position(self, member: Item, /) -> geohash.Position:
        """Return where a member is stored, or raise KeyError. O(1)."""
        return geohash.decode(self.sorted_set[member])

    def distance(self, member: Item, other: Item, /, *, unit: str = "m") -> float:
        """Return the distance between two members, or raise KeyError. O(1)."""
        (lon1, lat1), (lon2, lat2) = self.position(member), self.position(other)
        return geohash.distance(lon1=lon1, lat1=lat1, lon2=lon2, lat2=lat2, unit=unit)

    def nearest_many(
        self,
        k: int = 1,
        *,
        lon: Coordinates,
        lat: Coordinates,
        radius: float | None = None,
        unit: str = "m",
        max_bytes: int = _MAX_BYTES,
    ) -> pa.Table:
        """Pair each of many positions with its k nearest members, within `radius` if given.

        The table is as `join`'s. It costs O(log n + k) a position, on all cores.

        >>> cities = GeoIndex()
        >>> cities.add_many(["Paris", "Lyon"], lon=[2.35, 4.84], lat=[48.85, 45.76])
        2
        >>> cities.nearest_many(lon=[5.37, 3.06], lat=[43.3, 50.63])["member"].to_pylist()
        ['Lyon', 'Paris']
        """
        from probds._pairs import pairs

        radius = math.inf if radius is None else radius
        return pairs(self.sorted_set, k, lon, lat, radius, unit, max_bytes)

    def join(
        self,
        *,
        lon: Coordinates,
        lat: Coordinates,
        radius: float,
        unit: str = "m",
        max_bytes: int = _MAX_BYTES,
    ) -> pa.Table:
        """Pair each of many positions with every member within `radius`, on all cores.

        The pyarrow table has `query` (the position's index), `member` and `distance`, by query and
        then distance. A null or NaN position has no pairs. A table that would take more than
        `max_bytes` is a ValueError. It costs O(log n) a position, and each pair.

        >>> cities = GeoIndex()
        >>> cities.add_many(["Paris", "Lyon"], lon=[2.35, 4.84], lat=[48.85, 45.76])
        2
        >>> pairs = cities.join(lon=[5.37, 2.29], lat=[43.3, 48.86], radius=50, unit="km")
        >>> pairs.select(["query", "member"]).to_pylist()
        [{'query': 1, 'member': 'Paris'}]
        """
        from probds._pairs import pairs

        return pairs(self.sorted_set, sys.maxsize, lon, lat, radius, unit, max_bytes)

    def search_many(
        self,
        *,
        lon: ArrayLike,
        lat: ArrayLike,
        radius: float | None = None,
        unit: str = "m",
        count: int | None = None,
        width: float | None = None,
        height: float | None = None,
    ) -> list[Hits]:
        """Return what `search` would for each of many centres, at the cost of each search."""
        found: list[Hits] = []
        for x, y in _arrays.position_parts(*_arrays.positions(lon, lat)):
            found += self._search_many(x.data, y.data, radius, width, height, unit, count)
        return found

    @property
    def nbytes(self) -> int:
        """The memory that the sorted set takes."""
        return self.sorted_set.nbytes

    def __len__(self) -> int:
        return len(self.sorted_set)

    def __contains__(self, member: Item) -> bool:
        return member in self.sorted_set

    def __iter__(self) -> Iterator[Member]:
        return iter(self.sorted_set)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GeoIndex):
            return NotImplemented
        return self.sorted_set == other.sorted_set

    def _describe(self) -> dict[str, object]:
        return self.sorted_set._describe()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} members>"

    def _to_zset(self) -> SortedSet:
        return self.sorted_set

    @classmethod
    def _from_zset(cls, members: SortedSet) -> Self:
        return cls(members)

    def _dump(self) -> Sequence[Section]:
        return self.sorted_set._dump()

    @classmethod
    def _restore(cls, sections: Sequence[Section]) -> Self:
        index = cls.__new__(cls)
        index._attach(SortedSet._restore(sections))
        return index
