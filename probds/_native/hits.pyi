from collections.abc import Iterator
from typing import Any, Final, final, overload

import numpy as np
from _typeshed import structseq
from numpy.typing import NDArray

from probds._types import Member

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
    """What a search found: a sequence of Hit that also gives whole columns."""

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
