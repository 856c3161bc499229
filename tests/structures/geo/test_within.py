"""Bounding boxes and polygons."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import shapely
from hypothesis import example, given
from hypothesis import strategies as st

from probds import GeoIndex, geohash
from tests import models
from tests.interrupts import at_each_yield
from tests.models import MAX_LATITUDE as TOP
from tests.structures.geo.places import centre_lats, indexed, lons


def polygon(*rings):
    return {"type": "Polygon", "coordinates": list(rings)}


def several(polygons):
    return {"type": "MultiPolygon", "coordinates": polygons}


def square(low, high):
    return [[low, low], [high, low], [high, high], [low, high], [low, low]]


@given(st.data())
def test_a_box_equals_a_full_scan(world, small_leaves, data):
    index, places = world
    stored = st.sampled_from(places).map(lambda place: place[2])
    west, east = data.draw(st.lists(lons | stored.map(lambda at: at[0]), min_size=2, max_size=2))
    ends = st.lists(centre_lats | stored.map(lambda at: at[1]), min_size=2, max_size=2)
    south, north = sorted(data.draw(ends))
    expected = [
        (name, lon, lat)
        for _, name, (lon, lat) in places
        if south <= lat <= north
        and (west <= lon <= east if west <= east else lon >= west or lon <= east)
    ]
    hits = index.within(bbox=(west, south, east, north))
    assert sorted(zip(hits.members, hits.lons, hits.lats, strict=True)) == sorted(expected)


def test_distances_are_from_the_middle_of_the_bounds():
    index, [(_, _, at)] = indexed([(179, 2)])
    for shape, middle in [
        ({"bbox": (170, 0, -160, 6)}, (-175, 3)),
        ({"bbox": np.array([150, 0, -170, 6])}, (170, 3)),
        ({"polygon": polygon([[170, 0], [180, 0], [180, 8], [170, 0]])}, (175, 4)),
    ]:
        assert index.within(**shape) == [(b"0", models.metres(*middle, *at), *at)]


def stored_grid(lon, lat):
    """Positions that are stored as they are. Many are in line, or a rounding away from it."""
    xs = [lon - math.copysign(n * 360 / 2**20, lon) for n in range(6)]
    ys = [lat - math.copysign(n * 2 * TOP / 2**20, lat) for n in range(6)]
    return [geohash.decode(geohash.encode(lon=x, lat=y)) for x in xs for y in ys]


GRIDS = [stored_grid(*corner) for corner in [(0.001, 0.0005), (180, TOP), (-180, -TOP), (77, 33)]]


@given(
    st.sampled_from(GRIDS),
    st.lists(
        st.lists(st.lists(st.integers(0, 35), min_size=3, max_size=12), min_size=1, max_size=2),
        max_size=3,
    ),
    st.sampled_from([1, 40]),
)
@example(GRIDS[0], [[[0, 5, 35, 30], [7, 10, 28, 25]], [[14, 15, 21, 20]]], 1)
def test_any_rings_equal_exact_arithmetic_on_edges_and_corners_too(
    vector_path, grid, corners, copies
):
    polygons = [[[grid[n] for n in [*ring, ring[0]]] for ring in rings] for rings in corners]
    index, _ = indexed(grid * copies, range(len(grid) * copies))
    inside = [models.in_polygons(polygons, *at) for at in grid] * copies
    found = index.within(polygon=several(polygons)).members
    assert sorted(found) == [n for n, is_inside in enumerate(inside) if is_inside]


@pytest.mark.parametrize("copies", [1, 30])
@pytest.mark.parametrize("seed", range(5))
def test_a_point_beside_a_slanted_edge_is_on_the_side_that_exact_arithmetic_says(seed, copies):
    rng, verdicts = np.random.default_rng(seed), set()
    index, [(_, _, (x, y)), *_] = indexed([tuple(rng.uniform(-9, 9, 2))] * copies, range(copies))
    for dx, dy, back in rng.uniform(0.1, 5, (200, 3)).tolist():
        ring = [[x - back * dx, y - back * dy], [x + dx, y + dy], [x + 50, y - 50]]
        inside = models.in_polygons([[ring := [*ring, ring[0]]]], x, y)
        assert len(index.within(polygon=polygon(ring))) == inside * copies
        verdicts.add(inside)
    assert verdicts == {False, True}


def spiky(corners, depth):
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    radii = 20 - depth * np.random.default_rng(corners).random(corners)
    return shapely.Polygon(
        np.column_stack([10 + radii * np.cos(angles), 45 + radii * np.sin(angles)])
    )


def comb(teeth):
    tips = [(n / teeth * 30 - 5 + 9 * (n % 2), 36 + 20 * (n % 2)) for n in range(2 * teeth + 1)]
    return shapely.Polygon([*tips, (55, 30), (-5, 30)])


SHAPES = {
    "disc": lambda: spiky(32, 0),
    "star": lambda: spiky(3000, 15),
    "slanted comb": lambda: comb(1500),
    "thin ring": lambda: spiky(500, 0) - spiky(500, 0).buffer(-0.3),
    "islands with lakes": lambda: shapely.MultiPolygon(
        [
            (centre := shapely.Point(x, y)).buffer(2.4, 2) - centre.buffer(1, 2)
            for x, y in itertools.product(range(-10, 140, 5), range(0, 60, 5))
        ]
    ),
    "the world": lambda: shapely.box(-180, -90, 180, 90),
    "at the antimeridian": lambda: shapely.box(140, -60, 180, 0) | shapely.box(-180, -60, -60, 0),
}


@pytest.mark.parametrize("name", SHAPES)
def test_real_places_are_those_that_shapely_finds(cities, name):
    (index, lon, lat), shape = cities, SHAPES[name]()
    assert shape.is_valid
    shapely.prepare(shape)
    expected = np.flatnonzero(shapely.intersects_xy(shape, lon, lat)).tolist()
    assert len(expected) > 30
    for given_as in (shape, shape.reverse().__geo_interface__):
        assert sorted(index.within(polygon=given_as).members) == expected


def test_parts_that_overlap_are_united(cities):
    index, lon, lat = cities
    parts = [spiky(40, 9), spiky(41, 0) - spiky(9, 0).buffer(-9), shapely.box(0, 40, 90, 50)]
    expected = np.any([shapely.intersects_xy(part, lon, lat) for part in parts], axis=0)
    found = index.within(polygon=shapely.GeometryCollection(parts)).members
    assert sorted(found) == np.flatnonzero(expected).tolist()


def test_an_intricate_polygon_lets_others_in_and_is_still_of_one_instant(cities):
    index, shape = cities[0].copy(), comb(20_000).__geo_interface__
    expected, yields = index.within(polygon=shape), []
    with at_each_yield(lambda: yields.append(index.sorted_set.clear())):
        found = index.within(polygon=shape)
    assert (found, len(index)) == (expected, 0)
    assert len(yields) > 10


def test_a_longitude_a_rounding_past_180_does_not_cross_the_antimeridian():
    index, _ = indexed([(180, 1), (0, 1)])
    assert index.within(bbox=(180.00000000000006, 0, 180, 2)).members == [b"0"]


def feature(geometry):
    return {"type": "Feature", "properties": None, "geometry": geometry}


class Shape:
    __geo_interface__ = feature(polygon(square(0, 2)))


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        (Shape(), 1),
        ({"type": "FeatureCollection", "features": [feature(polygon(square(0, 2)))] * 2}, 1),
        (polygon(np.array(square(0, 2))), 1),
        (polygon([[*at, 35.5] for at in square(0, 2)]), 1),
        (polygon([[0, 0], [Fraction(180) + 6e-14, 0], [0, 90], [0, 0]]), 1),
        (polygon(square(0, 2), square(0.5, 1.5)), 0),
        (polygon(), 0),
        (several([]), 0),
        (shapely.Polygon(), 0),
        (polygon([[0, 86], [9, 86], [0, 90], [0, 86]]), 0),
    ],
)
def test_the_ways_to_write_a_polygon(shape, count):
    assert len(indexed([(1, 1)])[0].within(polygon=shape)) == count


def endless():
    shape = feature(None)
    shape["geometry"] = shape
    return shape


class Meddling:
    """A number that changes the list that it is in."""

    def __init__(self, change):
        self.change = change

    def __float__(self):
        self.change()
        return 0.0


def meddled(change):
    ring = square(0, 2)
    ring[0][0] = Meddling(lambda: change(ring))
    return polygon(ring)


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        (lambda: square(0, 2), TypeError, "GeoJSON dict or have __geo_interface__, not list"),
        (lambda: '{"type": "Polygon"}', TypeError, "not str"),
        (lambda: {"coordinates": []}, ValueError, 'has no "type"'),
        (lambda: {"type": "Polygon"}, ValueError, 'the Polygon has no "coordinates"'),
        (lambda: shapely.Point(0, 0), ValueError, "Polygon or MultiPolygon.*not 'Point'"),
        (lambda: feature(None), ValueError, 'the Feature has no "geometry"'),
        (lambda: polygon(*square(0, 2)), TypeError, r"a position must be \[lon, lat\], not int"),
        (lambda: polygon([square(0, 2)]), ValueError, "not 5 values"),
        (lambda: polygon("ring"), TypeError, "a ring must be a list of positions, not str"),
        (lambda: polygon([[0, 0], [1, 1], [0, 0]]), ValueError, "4 positions or more"),
        (lambda: polygon(square(0, 9), []), ValueError, "not 0, in ring 1 of polygon 0"),
        (lambda: several([[], [square(0, 2)[:4]]]), ValueError, "end at its first.*polygon 1"),
        (lambda: polygon(square(0, 91)), ValueError, r"in degrees.*not \[91.0, 91.0\]"),
        (lambda: polygon(square(0, math.nan)), ValueError, "nan"),
        (lambda: polygon(square(0, "2")), TypeError, "lon must be a number, not str"),
        (lambda: polygon(range(10**12)), ValueError, "at most 10,000,000"),
        (lambda: polygon([[0, 0]] * 10**7), ValueError, "at most 10,000,000"),
        (endless, ValueError, "nested at most 16 deep"),
        (lambda: meddled(list.clear), ValueError, "4 positions or more"),
        (lambda: meddled(lambda ring: ring.extend(ring * 99)), ValueError, "grew"),
        (lambda: meddled(lambda ring: ring[0].clear()), IndexError, "out of range"),
    ],
)
def test_a_malformed_polygon_names_the_cause(shape, error, message):
    with pytest.raises(error, match=message):
        GeoIndex().within(polygon=shape())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "either bbox or polygon"),
        ({"bbox": (0, 0, 1, 1), "polygon": polygon()}, TypeError, "either bbox or polygon"),
        ({"bbox": "0,0,1,1"}, TypeError, r"\(west, south, east, north\), not str"),
        ({"bbox": (0, 0, 1)}, ValueError, "not 3 values"),
        ({"bbox": (0, 1, 1, 0)}, ValueError, "must not be above north"),
        ({"bbox": (170, 0, 190, 1)}, ValueError, "east must be from -180 to 180.*antimeridian"),
        ({"bbox": (35, 139, 36, 140)}, ValueError, "south must be from -90 to 90"),
        ({"bbox": (math.nan, 0, 1, 1)}, ValueError, "west must be"),
    ],
)
def test_a_malformed_box_names_the_cause(options, error, message):
    with pytest.raises(error, match=message):
        GeoIndex().within(**options)
