"""Positions as Redis's 52-bit scores, and as standard base32 geohash strings.

Scores cover longitudes within ±180 and latitudes within ±85.05112878; strings reach the poles.

>>> encode(lon=2.2945, lat=48.8584), encode_base32(lon=2.2945, lat=48.8584, length=7)
(3663832614297766, 'u09tunq')
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from probds import _arrays
from probds._native import geohash as _kernel
from probds._native.geohash import encode, encode_base32

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

__all__ = [
    "MAX_LATITUDE",
    "Bounds",
    "Position",
    "bounds",
    "decode",
    "decode_base32",
    "decode_many",
    "distance",
    "encode",
    "encode_base32",
    "encode_many",
    "neighbours",
]

MAX_LATITUDE = 85.05112878

_BASE32 = "0123456789bcdefghjkmnpqrstuvwxyz"
_SCORE_CELLS = 1 << 26
_STEPS = {
    "n": (0, 1),
    "ne": (1, 1),
    "e": (1, 0),
    "se": (1, -1),
    "s": (0, -1),
    "sw": (-1, -1),
    "w": (-1, 0),
    "nw": (-1, 1),
}


class Position(NamedTuple):
    lon: float
    lat: float


class Bounds(NamedTuple):
    west: float
    south: float
    east: float
    north: float


def decode(score: float) -> Position:
    """Return the middle of a score's cell, as GEOPOS does."""
    return Position(*_kernel.decode(score))


def encode_many(*, lon: ArrayLike, lat: ArrayLike) -> NDArray[np.int64]:
    """Return the scores of many positions."""
    import numpy as np

    lon, lat = _arrays.positions(lon, lat)
    scores, start = np.empty(len(lon), np.int64), 0
    for x, y in _arrays.position_parts(lon, lat):
        _kernel.encode_into(x.data, y.data, scores[start : start + len(x)].data, start)
        start += len(x)
    return scores


def _score_parts(lon: NDArray[Any], lat: NDArray[Any]) -> Iterator[memoryview]:
    import numpy as np

    for number, (x, y) in enumerate(_arrays.position_parts(lon, lat)):
        scores = np.empty(len(x), np.int64)
        _kernel.encode_into(x.data, y.data, scores.data, number * _arrays.PART)
        yield scores.astype(np.float64).data


def decode_many(scores: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the longitudes and the latitudes of many scores."""
    import numpy as np

    scores = _arrays.column(scores, "scores")
    lon, lat, start = np.empty(len(scores)), np.empty(len(scores)), 0
    for part in _arrays.parts(scores):
        _kernel.decode_into(part.data, lon[start:].data, lat[start:].data)
        start += len(part)
    return lon, lat


def decode_base32(text: str) -> Position:
    """Return the middle of a geohash string's cell."""
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}")
    return _middle(bounds(text))


def bounds(cell: float | str) -> Bounds:
    """Return the edges of the cell of a score or of a geohash string."""
    return _Grid.around(cell).bounds()


@overload
def neighbours(cell: str) -> dict[str, str]: ...
@overload
def neighbours(cell: float) -> dict[str, int]: ...
def neighbours(cell: float | str) -> dict[str, str] | dict[str, int]:
    """Return the adjoining cells by direction, "n" to "nw". None lie past the top or bottom."""
    grid = _Grid.around(cell)
    middles = {
        direction: _middle(
            grid._replace(x=(grid.x + east) % grid.columns, y=grid.y + north).bounds()
        )
        for direction, (east, north) in _STEPS.items()
        if 0 <= grid.y + north < grid.rows
    }
    if isinstance(cell, str):
        return {
            direction: encode_base32(lon=lon, lat=lat, length=len(cell))
            for direction, (lon, lat) in middles.items()
        }
    return {direction: encode(lon=lon, lat=lat) for direction, (lon, lat) in middles.items()}


def distance(*, lon1: float, lat1: float, lon2: float, lat2: float, unit: str = "m") -> float:
    """Return the great-circle distance on Redis's sphere. It is within 0.5% of the Earth's."""
    return _kernel.distance(lon1, lat1, lon2, lat2) / _kernel.metres_in(unit)


def _middle(box: Bounds) -> Position:
    return Position((box.west + box.east) / 2, (box.south + box.north) / 2)


class _Grid(NamedTuple):
    """One cell among equal ones."""

    x: int
    y: int
    columns: int
    rows: int
    max_latitude: float

    @classmethod
    def around(cls, cell: float | str) -> _Grid:
        if not isinstance(cell, str):
            x, y = (min(index, _SCORE_CELLS - 1) for index in _kernel.cell(cell))
            return cls(x, y, _SCORE_CELLS, _SCORE_CELLS, MAX_LATITUDE)
        if not (1 <= len(cell) <= 12 and cell.isascii() and set(cell.lower()) <= set(_BASE32)):
            raise ValueError(f"a geohash has 1 to 12 characters of {_BASE32}, not {cell[:20]!r}")
        bits = "".join(f"{_BASE32.index(character):05b}" for character in cell.lower())
        across, up = bits[::2], bits[1::2]
        return cls(int(across, 2), int(up, 2), 1 << len(across), 1 << len(up), 90)

    def bounds(self) -> Bounds:
        west, east = (-180 + x / self.columns * 360 for x in (self.x, self.x + 1))
        limit = self.max_latitude
        south, north = (-limit + y / self.rows * (2 * limit) for y in (self.y, self.y + 1))
        return Bounds(west, south, east, north)
