"""The rows of geohashes and the geo index."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.harness import Growth, Pauses, Row, Side
from bench.inputs import cities, long_columns, scattered, shuffled
from probds import GeoIndex, geohash

EARTH_KM = 6372.797560856

Points = tuple[NDArray[np.float64], NDArray[np.float64]]


class Place(NamedTuple):
    member: str
    distance: float
    lon: float
    lat: float


def geohashes() -> Iterator[Row]:
    import geohashr

    _, lon, lat = cities()
    points = list(zip(lon.tolist(), lat.tolist(), strict=True))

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
    index, tree, members = GeoIndex(), cKDTree(vectors), np.array(names, object)
    index.add_many(names, lon=lon, lat=lat)
    chosen = np.random.default_rng(0).integers(0, len(names), 5000)
    centres = list(zip(lon[chosen].tolist(), lat[chosen].tolist(), strict=True))
    centre_vectors = list(unit_vectors(lon[chosen], lat[chosen]))

    def our_members(km: float, _: None) -> list[int]:
        return [len(index.search(lon=x, lat=y, radius=km, unit="km").members) for x, y in centres]

    def our_hits(km: float, _: None) -> list[int]:
        return [len(list(index.search(lon=x, lat=y, radius=km, unit="km"))) for x, y in centres]

    def their_ids(km: float, _: None) -> list[int]:
        chord = 2 * math.sin(km / EARTH_KM / 2)
        return [len(tree.query_ball_point(centre, chord)) for centre in centre_vectors]

    def their_hits(km: float, _: None) -> list[int]:
        """Columns by numpy, and then the quickest way to named tuples. They are left unsorted."""
        chord, counts = 2 * math.sin(km / EARTH_KM / 2), []
        for centre in centre_vectors:
            found = np.array(tree.query_ball_point(centre, chord), np.intp)
            gaps = vectors[found] - centre
            distances = 2 * EARTH_KM * np.arcsin(np.sqrt(np.einsum("ij,ij->i", gaps, gaps)) / 2)
            columns = members[found], distances, lon[found], lat[found]
            rows = zip(*(column.tolist() for column in columns), strict=True)
            counts.append(len(list(map(tuple.__new__, itertools.repeat(Place), rows))))
        return counts

    for km, how, ours, theirs, bar, goal in [
        (1, "`.members`", our_members, their_ids, 4, 10),
        (10, "`.members`", our_members, their_ids, 3, 8),
        (100, "`.members`", our_members, their_ids, 1.2, 3),
        (100, "every `Hit`", our_hits, their_hits, 1.2, 3),
    ]:
        counts = their_ids(km, None)
        yield Row(
            f"Radius {km} km ({np.mean(counts):.0f} hits), then {how}",
            len(centres),
            Side("probds", functools.partial(ours, km), counts.__eq__),
            [Side("scipy cKDTree", functools.partial(theirs, km), counts.__eq__)],
            bar,
            goal,
        )


def joins() -> Iterator[Row]:
    """From arrays of coordinates to a polars frame of query, member and distance."""
    import polars as pl
    from scipy.spatial import cKDTree

    names, lon, lat = cities()
    index, members = GeoIndex(), pl.Series(names)
    index.add_many(names, lon=lon, lat=lat)
    tree = cKDTree(unit_vectors(*geohash.decode_many(geohash.encode_many(lon=lon, lat=lat))))
    rng, rows = np.random.default_rng(0), 500_000
    chosen = rng.integers(0, len(names), rows)
    near = (
        np.clip(lon[chosen] + rng.normal(0, 0.02, rows), -180, 180),
        lat[chosen] + rng.normal(0, 0.02, rows),
    )
    anywhere = rng.uniform(-180, 180, rows), np.degrees(np.arcsin(rng.uniform(-1, 1, rows)))

    def frame(queries: NDArray[Any], found: NDArray[Any], chords: NDArray[Any]) -> pl.DataFrame:
        distances = 2 * EARTH_KM * np.arcsin(chords / 2)
        return pl.DataFrame({"query": queries, "member": members[found], "distance": distances})

    def our_nearest(points: Points) -> pl.DataFrame:
        return pl.DataFrame(index.nearest_many(1, lon=points[0], lat=points[1], unit="km"))

    def their_nearest(points: Points) -> pl.DataFrame:
        chords, found = tree.query(unit_vectors(*points), workers=2)
        return frame(np.arange(rows), found, chords)

    def our_join(points: Points) -> pl.DataFrame:
        return pl.DataFrame(index.join(lon=points[0], lat=points[1], radius=5, unit="km"))

    def their_join(points: Points) -> pl.DataFrame:
        """Its pairs come in no order, and are left so."""
        queries = cKDTree(unit_vectors(*points), balanced_tree=False, compact_nodes=False)
        chord = 2 * math.sin(5 / EARTH_KM / 2)
        pairs = queries.sparse_distance_matrix(tree, chord, output_type="ndarray")
        return frame(pairs["i"], pairs["j"], pairs["v"])

    for work, points, ours, theirs, peer, bar, goal in [
        ("Nearest city to points near them", near, our_nearest, their_nearest, "query", 1, 2),
        ("The same, anywhere on Earth", anywhere, our_nearest, their_nearest, "query", 0.7, 1.5),
        ("All cities within 5 km", near, our_join, their_join, "sparse_distance_matrix", 1.5, 3),
    ]:
        is_right = functools.partial(same_pairs, theirs(points))
        yield Row(
            work,
            rows,
            Side("probds", ours, is_right, functools.partial(tuple, points)),
            [Side(f"scipy `{peer}`", theirs, is_right, functools.partial(tuple, points))],
            bar,
            goal,
        )


def same_pairs(expected: Any, pairs: Any) -> bool:
    """Members are left out, since either side may choose another of those in one place."""
    one, other = (frame.sort("query", "distance") for frame in (expected, pairs))
    return one["query"].equals(other["query"]) and np.allclose(one["distance"], other["distance"])


def polygons() -> Iterator[Row]:
    """From the polygon that each side takes to a list of members."""
    import shapely

    names, lon, lat = cities()
    index, members = GeoIndex(), np.array(names, object)
    index.add_many(names, lon=lon, lat=lat)
    tree = shapely.STRtree(
        shapely.points(*geohash.decode_many(geohash.encode_many(lon=lon, lat=lat)))
    )
    chosen = np.random.default_rng(0).integers(0, len(names), 2000)
    shapes = list(shapely.buffer(shapely.points(lon[chosen], lat[chosen]), 0.5, quad_segs=8))
    shapes = [shape for shape in shapes if max(map(abs, shape.bounds)) <= 180]
    geojson = [shape.__geo_interface__ for shape in shapes]

    def ours(zones: list[Any], _: None) -> list[int]:
        return [len(index.within(polygon=zone).members) for zone in zones]

    def theirs(_: None) -> list[int]:
        return [len(members[tree.query(zone, predicate="intersects")].tolist()) for zone in shapes]

    counts = theirs(None)
    for work, zones, bar, goal in [
        (f"Cities in a polygon of 32 sides ({np.mean(counts):.0f} hits)", geojson, 3, 10),
        ("The same, given shapely's own polygon", shapes, 3, 10),
    ]:
        yield Row(
            work,
            len(zones),
            Side("probds", functools.partial(ours, zones), counts.__eq__),
            [Side("shapely STRtree", theirs, counts.__eq__)],
            bar,
            goal,
        )


def pauses() -> Pauses:
    _, names, scores = long_columns()
    places, lon, lat = GeoIndex(), scores * 100, scores * 50
    yield "Geo `add_many`, a list", lambda: places.add_many(names, lon=lon, lat=lat)
    yield "Geo `nearest_many`", lambda: places.nearest_many(lon=lon, lat=lat)


def growth(size: int) -> Growth:
    index = GeoIndex()
    return Growth(
        lambda i: index.add(i, lon=360 * scattered(i) - 180, lat=i * 2**0.5 % 170 - 85),
        lambda i: index.sorted_set.discard(shuffled(i, size)),
    )


PLACE = 5
SPEED = {"geohash": geohashes, "geo": geo, "joins": joins, "polygons": polygons}
GROWTH = {GeoIndex: growth}
