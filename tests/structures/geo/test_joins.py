"""`nearest_many` and `join`."""

import gc
import math
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree

from probds import GeoIndex, SortedSet
from probds._native import memory
from tests.interrupts import at_each_yield
from tests.models import EARTH_RADIUS
from tests.structures.geo.places import centre_lats, full_scan, indexed, lats, lengths, lons

centres = st.lists(st.tuples(lons, centre_lats), max_size=3)


def rows_of(pairs):
    pairs.validate(full=True)
    return list(zip(*pairs.to_pydict().values(), strict=True))


def check_against_a_full_scan(index, places, points, k, radius):
    at = {"lon": [lon for lon, _ in points], "lat": [lat for _, lat in points]}
    scans = [full_scan(places, *point, lambda metres, *_: metres <= radius) for point in points]
    for pairs, most in [
        (index.nearest_many(k, **at, radius=radius), k),
        (index.join(**at, radius=radius), None),
    ]:
        expected = [(row, *hit[:2]) for row, hits in enumerate(scans) for hit in hits[:most]]
        assert rows_of(pairs) == expected


@settings(max_examples=50)
@given(centres, st.integers(0, 70), lengths)
def test_pairs_equal_a_full_scans(world, vector_path, points, k, radius):
    check_against_a_full_scan(*world, points, k, radius)


@given(
    st.lists(st.tuples(lons, lats, st.sampled_from([1, 1, 2, 40])), min_size=1, max_size=12),
    centres,
    st.integers(1, 50),
    st.just(math.inf) | lengths,
)
def test_members_that_share_positions_come_in_order(small_leaves, spots, points, k, radius):
    index, places = indexed([(lon, lat) for lon, lat, count in spots for _ in range(count)])
    (lon, lat), opposite = places[0][2], places[0][2][0] % 360 - 180
    check_against_a_full_scan(index, places, [*points, (lon, lat), (opposite, -lat)], k, radius)


def test_the_rim_belongs_to_the_circle(world):
    index, places = world
    for _, rim, *_ in full_scan(places, 0, 0, lambda *_: True)[::150]:
        for radius in (rim, math.nextafter(rim, 0)):
            found = index.join(lon=[0], lat=[0], radius=radius)["member"].to_pylist()
            assert found == index.search(lon=0, lat=0, radius=radius).members


def unit_vectors(lon, lat):
    x, y = np.radians(lon), np.radians(lat)
    return np.column_stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)])


def test_real_places_pair_as_in_scipy(cities, threads):
    (index, lon, lat), rng = cities, np.random.default_rng(0)
    x = np.concatenate([lon[:9000] * 0.999, rng.uniform(-180, 180, 3000)])
    y = np.concatenate([lat[:9000] * 0.999, rng.uniform(-90, 90, 3000)])
    places, points = unit_vectors(lon, lat), unit_vectors(x, y)
    tree = cKDTree(places)

    pairs = index.nearest_many(3, lon=x, lat=y, unit="km")
    query, member, distance = (column.to_numpy() for column in pairs.columns)
    chords = tree.query(points, 3)[0].ravel()
    assert (query == np.arange(len(x)).repeat(3)).all()
    assert np.allclose(np.linalg.norm(points[query] - places[member], axis=1), chords, 1e-9, 0)
    assert np.allclose(distance, 2 * np.arcsin(chords / 2) * EARTH_RADIUS / 1000, 1e-9, 1e-9)

    expected = tree.query_ball_point(points, 2 * math.sin(20_000 / EARTH_RADIUS / 2))
    found = rows_of(index.join(lon=x, lat=y, radius=20, unit="km"))
    assert found == sorted(found, key=lambda pair: (pair[0], pair[2]))
    assert sorted(pair[:2] for pair in found) == [
        (row, city) for row, near in enumerate(expected) for city in near
    ]


def two_cities():
    (index := GeoIndex()).add_many(["Paris", "Besançon"], lon=[2.35, 6.02], lat=[48.85, 47.24])
    return index


class OnlyArrow:
    def __init__(self, source, method):
        setattr(self, method, getattr(source, method))


@pytest.mark.parametrize(
    "column",
    [
        list,
        lambda values: np.array(values, "f4"),
        lambda values: np.array(values, float).repeat(2)[::2],
        lambda values: np.ma.array([n or 999 for n in values], mask=[not n for n in values]),
        pa.array,
        lambda values: pa.chunked_array([values[:1], values[1:]], pa.float64()),
        lambda values: pa.array(values, pa.decimal128(9, 3)),
        lambda values: OnlyArrow(pa.array(values), "__arrow_c_array__"),
        lambda values: OnlyArrow(pl.Series(values), "__arrow_c_stream__"),
        lambda values: pa.chunked_array([pa.array(values).dictionary_encode()]),
        lambda values: pd.Series([n or pd.NA for n in values], dtype=object),
        pl.Series,
        lambda values: pd.Series(values, index=[9, 8, 7, 6], dtype="Float64"),
        lambda values: pd.Series(values, dtype="int64[pyarrow]"),
    ],
)
def test_any_column_will_do_and_a_null_has_no_pairs(column):
    pairs = two_cities().nearest_many(lon=column([6, None, 2, 2]), lat=column([47, 48, None, 49]))
    assert [pair[:2] for pair in rows_of(pairs)] == [(0, "Besançon"), (3, "Paris")]


def test_pairs_go_into_polars_duckdb_and_pandas():
    pairs = two_cities().join(lon=[6, 2], lat=[47, 49], radius=100, unit="km")
    expected = [(0, "Besançon", 26.7), (1, "Paris", 30.5)]
    assert pl.DataFrame(pairs).with_columns(pl.col("distance").round(1)).rows() == expected
    assert duckdb.sql("select query, member, round(distance, 1) from pairs").fetchall() == expected
    assert list(pairs.to_pandas().round(1).itertuples(index=False)) == expected


@pytest.mark.parametrize(
    ("other", "arrow_type"),
    [
        (2**63 - 1, pa.int64()),
        (-(2**63), pa.int64()),
        (2**63, pa.binary()),
        (-(2**63) - 1, pa.binary()),
        (10**30, pa.binary()),
        ("8", pa.binary()),
        (b"8", pa.binary()),
    ],
)
def test_the_members_type_is_that_of_the_whole_index(other, arrow_type):
    def members(index):
        pairs = index.nearest_many(9, lon=[0], lat=[0])
        assert pairs.schema.types[::2] == [pa.int64(), pa.float64()]
        assert index.join(lon=[], lat=[], radius=1).schema == pairs.schema
        return pairs["member"].type, pairs["member"].to_pylist()

    (index := GeoIndex()).add_many([-7, other], lon=[0, 1], lat=[0, 0])
    spelt = [b"-7", other if isinstance(other, bytes) else str(other).encode()]
    expected = arrow_type, [-7, other] if arrow_type == pa.int64() else spelt
    assert members(index) == members(index.copy()) == expected
    index.discard(other)
    assert members(index) == (pa.int64(), [-7])
    index.add("é" * 40, lon=0, lat=1)
    index.sorted_set.pop_min()
    assert members(index) == (pa.string(), ["é" * 40])


def test_scores_that_are_no_geohash_have_no_pairs():
    index = GeoIndex(SortedSet({"low": -1, "high": 2.0**54, "odd": 36638326.5, "top": 2.0**54 - 2}))
    assert index.nearest_many(5, lon=[0], lat=[0])["member"].to_pylist() == ["top", "odd"]
    index.sorted_set.remove_range(1, 3)
    assert len(index.nearest_many(5, lon=[0], lat=[0])) == 0
    assert len(GeoIndex().nearest_many(5, lon=[0], lat=[0])) == 0


def test_members_may_change_between_the_rounds_of_a_call(threads):
    (index := GeoIndex()).add_many(range(500), lon=np.linspace(1, 2, 500), lat=np.zeros(500))

    def replace_them_all():
        index.sorted_set.clear()
        index.add("new", lon=3, lat=0)

    with at_each_yield(replace_them_all):
        pairs = index.nearest_many(lon=np.zeros(5000), lat=np.zeros(5000))
    first = pairs["member"].to_pylist().count(b"0")
    assert 0 < first < 5000
    assert pairs["distance"][-1].as_py() == index.nearest(lon=0, lat=0)[0].distance
    assert [pair[:2] for pair in rows_of(pairs)] == list(
        enumerate([b"0"] * first + [b"new"] * (5000 - first))
    )


def test_coordinates_that_are_spoilt_during_a_call_have_no_pairs(world, threads):
    lon = np.zeros(9000)
    with at_each_yield(lambda: lon.fill(1e300)):
        assert len(world[0].nearest_many(lon=lon, lat=lon)) == 1024 * threads


@pytest.fixture(scope="module")
def crowd():
    (index := GeoIndex()).add_many(range(30_000), lon=np.zeros(30_000), lat=np.zeros(30_000))
    index.add(-1, lon=90, lat=0)
    return index


def test_a_batch_that_meets_a_crowd_is_tried_again_in_smaller_ones(crowd, threads):
    lon = np.full(4000, 90.0)
    lon[3100:3150] = 0
    pairs = crowd.join(lon=lon, lat=np.zeros(4000), radius=10)
    counts = np.where(lon, 1, 30_000)
    assert (pairs["query"].to_numpy() == np.arange(4000).repeat(counts)).all()
    assert pairs["member"].to_numpy().sum() == 50 * sum(range(30_000)) - 3950
    assert max(map(len, pairs.to_batches())) < 750_000


@pytest.mark.usefixtures("quick_collections")
def test_a_huge_result_is_refused_or_interrupted_early_and_leaves_nothing(crowd, threads):
    everywhere = {"lon": np.zeros(10**6), "lat": np.zeros(10**6), "radius": 10}
    gc.collect()
    before, peaks = memory.allocated(), [0]
    with (
        at_each_yield(lambda: peaks.append(memory.allocated() - before)),
        pytest.raises(ValueError, match="more than max_bytes=2,147,483,648; raise it") as refusal,
    ):
        crowd.nearest_many(20_000, **everywhere | {"radius": None})
    assert max(peaks) < threads * 40_000_000
    assert memory.allocated() == before, refusal

    def press():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), at_each_yield(press):
        crowd.join(**everywhere)
    assert memory.allocated() == before
    assert crowd.nearest(lon=90, lat=0).members == [-1]


@pytest.mark.parametrize("radius", [10, None])
def test_a_result_that_begins_as_if_it_would_pass_the_limit_may_still_fit(crowd, radius):
    lon = np.full(20_000, np.nan)
    lon[:1024], lon[-1] = 0, 0
    at = {"lon": lon, "lat": lon, "radius": radius}
    assert len(crowd.nearest_many(7, **at, max_bytes=1025 * 7 * 24)) == 1025 * 7
    with pytest.raises(ValueError, match="first 20,000 positions"):
        crowd.nearest_many(7, **at, max_bytes=1025 * 7 * 24 - 1)


def test_members_a_hair_beyond_the_radius_do_not_count_against_the_limit(crowd):
    lon = np.ones(3500)
    lon[:20] = 0
    radius = crowd.nearest(lon=1, lat=0)[0].distance - 1e-6
    pairs = crowd.nearest_many(9, lon=lon, lat=lon * 0, radius=radius, max_bytes=20 * 9 * 24)
    assert len(pairs) == 20 * 9


@pytest.mark.parametrize(("members", "size"), [([1, 2], 96), (["a", "b" * 500], 1086)])
def test_the_limit_is_on_the_tables_own_bytes(members, size):
    (index := GeoIndex()).add_many(members, lon=[0, 0], lat=[0, 0])
    at = {"lon": [0, 1], "lat": [0, 1]}
    assert len(index.nearest_many(2, **at, max_bytes=size)) == 4
    with pytest.raises(ValueError, match="max_bytes"):
        index.nearest_many(2, **at, max_bytes=size - 1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lon": [0, 181]}, ValueError, "lon must be from -180 to 180, not 181.0, at index 1"),
        ({"lat": [math.inf, 0]}, ValueError, "lat must be from -90 to 90, not inf, at index 0"),
        ({"lon": [0]}, ValueError, "lon has 1 values but lat has 2"),
        ({"lon": 0}, ValueError, "lon must have one dimension"),
        ({"lon": ["1", "2"]}, TypeError, "lon must hold numbers"),
        ({"lat": OnlyArrow(pa.table({"y": [0]}), "__arrow_c_stream__")}, TypeError, "lat.*a table"),
        ({"radius": math.nan}, ValueError, "radius must be at least 0"),
        ({"radius": "5km"}, TypeError, "radius must be a number"),
        ({"unit": "yd"}, ValueError, "unit must be"),
        ({"k": -1}, ValueError, "k must be at least 0"),
        ({"max_bytes": 1e9}, TypeError, "max_bytes must be an int"),
    ],
)
def test_bad_input_names_the_cause(options, error, message):
    with pytest.raises(error, match=message):
        two_cities().nearest_many(**{"lon": [0, 0], "lat": [0, 0]} | options)


def test_rows_are_numbered_through_the_whole_column():
    lon = np.full(600_000, np.nan)
    lon[-1] = 2
    assert two_cities().nearest_many(lon=lon, lat=lon)["query"].to_pylist() == [599_999]
    with pytest.raises(ValueError, match="at index 599999"):
        two_cities().nearest_many(lon=lon, lat=lon * 50)


def test_a_missing_pyarrow_names_the_extra():
    program = """if True:
        import sys, probds
        sys.modules["pyarrow"] = None
        probds.GeoIndex().join(lon=[], lat=[], radius=1)
    """
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert b'pip install "probds[arrow]"' in ran.stderr
