"""The rows of geohashes and the geo index."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.harness import Growth, Pauses, Row, Side
from bench.inputs import cities, long_columns, scattered
from probds import GeoIndex, geohash

EARTH_KM = 6372.797560856


def geohashes() -> Iterator[Row]:
    import geohashr

    _, lon, lat = cities()
    # Few enough pairs to stay in the cache, or fetching them would cost as much as encoding.
    points = list(zip(lon[-5000:].tolist(), lat[-5000:].tolist(), strict=True))
    points = (points * (len(lon) // len(points) + 1))[-len(lon) :]

    def ours(_: None) -> int:
        encode = geohash.encode
        for x, y in points:
            cell = encode(lon=x, lat=y)
        return cell

    def theirs(_: None) -> str:
        encode = geohashr.encode
        for x, y in points:
            cell: str = encode(y, x)
        return cell

    def is_last(position: Any) -> bool:
        return math.dist(position, points[-1]) < 1e-5

    def peer() -> Side:
        return Side("geohashr", theirs, lambda cell: is_last(geohashr.decode(cell)[::-1]))

    one = Side("probds", ours, lambda cell: is_last(geohash.decode(cell)))
    many = Side(
        "probds",
        lambda _: geohash.encode_many(lon=lon, lat=lat),
        lambda cells: is_last(geohash.decode(cells[-1])),
    )
    yield Row("Geohash `encode`", len(points), one, [peer()], 2, 3, rounds=15)
    yield Row("Geohash `encode_many`", len(points), many, [peer()], 20, 60, rounds=15)


def unit_vectors(lon: NDArray[np.float64], lat: NDArray[np.float64]) -> NDArray[np.float64]:
    x, y = np.radians(lon), np.radians(lat)
    return np.column_stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)])


def geo() -> Iterator[Row]:
    from scipy.spatial import cKDTree

    names, lon, lat = cities()
    vectors = unit_vectors(*geohash.decode_many(geohash.encode_many(lon=lon, lat=lat)))
    yield Row(
        "Geo `add_many`",
        len(names),
        Side("probds", lambda g: g.add_many(names, lon=lon, lat=lat), len(names).__eq__, GeoIndex),
        [Side("scipy cKDTree", lambda _: cKDTree(vectors).n, len(names).__eq__)],
        1,
        3.3,
    )
    index, tree = GeoIndex(), cKDTree(vectors)
    index.add_many(names, lon=lon, lat=lat)
    chosen = np.random.default_rng(0).integers(0, len(names), 5000)
    centres = list(zip(lon[chosen].tolist(), lat[chosen].tolist(), strict=True))
    centre_vectors = list(unit_vectors(lon[chosen], lat[chosen]))

    def ours(km: float, _: None) -> list[int]:
        return [len(index.search(lon=x, lat=y, radius=km, unit="km")) for x, y in centres]

    def ours_listed(km: float, _: None) -> list[int]:
        return [len(index.search(lon=x, lat=y, radius=km, unit="km").members) for x, y in centres]

    def ours_as_objects(km: float, _: None) -> list[int]:
        return [len(list(index.search(lon=x, lat=y, radius=km, unit="km"))) for x, y in centres]

    def theirs(km: float, _: None) -> list[int]:
        chord = 2 * math.sin(km / EARTH_KM / 2)
        return [len(tree.query_ball_point(centre, chord)) for centre in centre_vectors]

    for km, search, how, bar, goal in [
        (1, ours, "", 4, 10),
        (10, ours, "", 3, 8),
        (100, ours, "", 1.2, 4),
        (100, ours_listed, ", then `.members`", None, None),
        (100, ours_as_objects, ", then every `Hit`", None, None),
    ]:
        counts = theirs(km, None)
        yield Row(
            f"Radius {km} km ({np.mean(counts):.0f} hits){how}",
            len(centres),
            Side("probds", functools.partial(search, km), counts.__eq__),
            [Side("scipy cKDTree", functools.partial(theirs, km), counts.__eq__)],
            bar,
            goal,
        )


def pauses() -> Pauses:
    _, names, scores = long_columns()
    places, lon, lat = GeoIndex(), scores * 100, scores * 50
    yield "Geo `add_many`, a list", lambda: places.add_many(names, lon=lon, lat=lat)


def adder(_: int) -> Callable[[int], object]:
    index = GeoIndex()
    return lambda i: index.add(i, lon=360 * scattered(i) - 180, lat=i * 2**0.5 % 170 - 85)


PLACE = 5
SPEED = {"geohash": geohashes, "geo": geo}
GROWTH = {GeoIndex: Growth(adder)}
