import math
import pickle

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from probds import GeoIndex, SortedSet, geohash
from tests import models
from tests.models import EARTH_RADIUS
from tests.structures.geo.places import centre_lats, full_scan, lengths, lons, scattered_places


@given(lons, centre_lats, lengths, st.none() | st.integers(0, 40))
@example(-20, 80, 1.2e6, None)
@example(180, 0, 1000, None)
@example(0, 0, math.pi * EARTH_RADIUS, None)
def test_a_radius_search_equals_a_full_scan(world, vector_path, lon, lat, radius, count):
    index, places = world
    expected = full_scan(places, lon, lat, lambda metres, *_: metres <= radius)
    assert index.search(lon=lon, lat=lat, radius=radius, count=count) == expected[:count]


@given(lons, centre_lats, lengths, lengths)
def test_a_box_search_equals_a_full_scan(world, lon, lat, width, height):
    def in_box(_, x, y):
        north = EARTH_RADIUS * abs(y * (math.pi / 180) - lat * (math.pi / 180))
        return north <= height / 2 and models.metres(x, y, lon, y) <= width / 2

    index, places = world
    expected = full_scan(places, lon, lat, in_box)
    assert index.search(lon=lon, lat=lat, width=width, height=height) == expected


@given(lons, centre_lats, st.integers(1, 2049))
def test_the_rim_belongs_to_the_circle_and_nearest_is_a_prefix(world, lon, lat, k):
    index, places = world
    everything = full_scan(places, lon, lat, lambda *_: True)
    assert index.nearest(k, lon=lon, lat=lat) == everything[:k]
    rim = everything[k][1]
    for radius in (rim, math.nextafter(rim, 0)):
        expected = sum(hit[1] <= radius for hit in everything)
        assert len(index.search(lon=lon, lat=lat, radius=radius)) == expected


def test_scores_positions_and_distances_equal_a_real_servers(real, vector_path):
    points = scattered_places()
    real.geoadd("key", [value for i, point in enumerate(points) for value in (*point, i)])
    theirs = real.zmscore("key", list(range(len(points))))
    lon, lat = np.array(points).T
    assert [geohash.encode(lon=x, lat=y) for x, y in points] == theirs
    assert geohash.encode_many(lon=lon, lat=lat).tolist() == theirs
    positions = real.geopos("key", *range(len(points)))
    assert np.allclose([geohash.decode(score) for score in theirs], positions, 0, 1e-15)
    assert np.allclose(np.transpose(geohash.decode_many(theirs)), positions, 0, 1e-15)
    index = GeoIndex(SortedSet(enumerate(theirs)))
    for i in range(100):
        unit = ("m", "km", "ft", "mi")[i % 4]
        assert round(index.distance(i, i + 1, unit=unit), 4) == real.geodist("key", i, i + 1, unit)
        x, y = index.position(i)
        assert [geohash.encode_base32(lon=x, lat=y, length=10) + "0"] == real.geohash("key", i)


def test_a_published_geohash():
    assert geohash.encode_base32(lon=10.40744, lat=57.64911) == "u4pruydqqvj"
    assert geohash.decode_base32("EZS42") == pytest.approx((-5.603, 42.605), abs=1e-3)
    assert geohash.neighbours("gbsuv") == {
        "nw": "gbsvh",
        "n": "gbsvj",
        "ne": "gbsvn",
        "w": "gbsuu",
        "e": "gbsuy",
        "sw": "gbsus",
        "s": "gbsut",
        "se": "gbsuw",
    }
    assert geohash.neighbours("z") == {"e": "b", "se": "8", "s": "x", "sw": "w", "w": "y"}


@given(lons, st.floats(-90, 90), st.integers(1, 12))
def test_a_position_lies_within_its_strings_bounds(lon, lat, length):
    box = geohash.bounds(geohash.encode_base32(lon=lon, lat=lat, length=length))
    assert box.west <= lon < box.east or lon == box.east == 180
    assert box.south <= lat < box.north or lat == box.north == 90


def test_the_neighbours_of_a_score_share_its_edges():
    box = geohash.bounds(score := geohash.encode(lon=2.2945, lat=48.8584))
    around = {side: geohash.bounds(cell) for side, cell in geohash.neighbours(score).items()}
    assert box.west <= 2.2945 < box.east == around["e"].west == around["se"].west
    assert box.south <= 48.8584 < box.north == around["n"].south == around["nw"].south


def test_a_radius_larger_than_the_earth_finds_the_far_side():
    index = GeoIndex()
    index.add("far", lon=-70, lat=40)
    index.add("here", lon=75, lat=20)
    hits = index.search(lon=75, lat=20, radius=50_000, unit="KM")
    assert [(hit.member, round(hit.distance, 2)) for hit in hits] == [
        ("here", 0),
        ("far", 12424.46),
    ]


def test_hits_are_a_snapshot_with_columns(world):
    index = world[0].copy()
    hits = index.search(member=b"3", radius=3000, unit="km")
    listed = list(hits)
    index.sorted_set.clear()
    assert (hits[0].member, hits[0].distance, len(index)) == (b"3", 0, 0)
    assert (hits[-1], hits[1:4], pickle.loads(pickle.dumps(hits))) == (
        listed[-1],
        listed[1:4],
        listed,
    )
    assert list(zip(hits.members, hits.distances, hits.lons, hits.lats, strict=True)) == listed
    with pytest.raises(IndexError):
        hits[len(listed)]


def test_many_centres_equal_single_searches(world):
    index, centres = world[0], scattered_places()[::20]
    lon, lat = np.array(centres).T
    assert index.search_many(lon=lon, lat=lat, radius=500, unit="km", count=9) == [
        index.search(lon=x, lat=y, radius=500, unit="km", count=9) for x, y in centres
    ]


def test_scores_that_are_no_geohash_are_never_found():
    index = GeoIndex(SortedSet({"low": -1, "high": 1e30, "odd": 3663832614297766.5}))
    assert index.nearest(5, lon=0, lat=0).members == ["odd"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.add("b", lon=0, lat=86), ValueError, "85.05112878, not 86"),
        (lambda g: g.add("b", lon=math.nan, lat=0), ValueError, "lon must be from -180 to 180"),
        (lambda g: g.add("b", 1, 2), TypeError, "positional"),
        (lambda g: g.add("b", lon="1", lat=2), TypeError, "lon must be a number"),
        (lambda g: g.add_many(["b", "c"], lon=[0, 181], lat=[0, 0]), ValueError, "at index 1"),
        (lambda g: g.add_many(["b", "c"], lon=[0, 1], lat=[0]), ValueError, "lon has 2 values"),
        (lambda g: g.add_many(["b"], lon=["1"], lat=[0]), TypeError, "lon must hold numbers"),
        (lambda g: g.search(lon=0, lat=0, radius=-1), ValueError, "radius must be at least 0"),
        (lambda g: g.search(lon=0, lat=91, radius=1), ValueError, "lat must be from -90 to 90"),
        (lambda g: g.search(lon=0, lat=0, radius=1, unit="yd"), ValueError, "unit must be"),
        (lambda g: g.search(lon=0, lat=0, width=1), TypeError, "width and height"),
        (lambda g: g.search(lon=0, member="a", radius=1), TypeError, "lon and lat, or member"),
        (lambda g: g.search(member="b", radius=1), KeyError, "b"),
        (lambda g: geohash.decode(-1), ValueError, "from 0 up to"),
        (lambda g: geohash.decode_base32("hello"), ValueError, "1 to 12 characters of"),
    ],
)
def test_bad_input_names_the_cause_and_stores_nothing(call, error, message):
    index = GeoIndex()
    index.add("a", lon=1, lat=2)
    with pytest.raises(error, match=message):
        call(index)
    assert list(index) == ["a"]
