"""The nearest members among crowds, and `where` and `offset`."""

import math
import random
import threading

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from probds import GeoIndex
from tests.models import MAX_LATITUDE as TOP
from tests.structures.geo.places import centre_lats, full_scan, indexed, lengths, lons


@pytest.fixture(scope="module")
def crowds():
    """Each is too large to be ranked whole, and two are a single position."""
    rng = random.Random(1)
    points = [(rng.gauss(2.35, 0.1), rng.gauss(48.85, 0.1)) for _ in range(900)]
    points += [(rng.choice([-1, 1]) * rng.uniform(179.9999, 180), -TOP) for _ in range(900)]
    return indexed([*points, *[(2.4, 48.9)] * 900, *[(180, TOP)] * 900])


@given(lons, centre_lats, st.just(math.inf) | lengths, st.integers(1, 40))
@example(4.83, 45.76, math.inf, 5)
@example(2.4, 48.9, 1, 40)
@example(2.35 - 180, -48.85, math.inf, 1)
@example(0, 90, math.inf, 3)
def test_the_nearest_of_a_crowd_equal_a_full_scans(crowds, lon, lat, radius, count):
    index, places = crowds
    expected = full_scan(places, lon, lat, lambda metres, *_: metres <= radius)[:count]
    assert index.search(lon=lon, lat=lat, radius=radius, count=count) == expected


def test_a_search_passes_over_a_crowd_that_lies_between_its_cells():
    # The circle has most of the cells between its corners' scores, but not the crowd's.
    points = [*[(11.2, 0.05)] * 2000, *((x, y) for x in range(1, 11) for y in range(1, 10))]
    index, places = indexed(points)
    expected = full_scan(places, 5.6, 5.3, lambda metres, *_: metres <= 570_000)
    assert index.search(lon=5.6, lat=5.3, radius=570_000) == expected


@given(
    lons,
    centre_lats,
    st.sampled_from([{"radius": math.inf}, {"radius": 2e6}, {"width": 4e6, "height": 3e6}]),
    st.sampled_from([None, 1, 7, 300, 5000]),
    st.sampled_from([0, 1, 9, 3000, 2**63 - 1]),
    st.sampled_from([None, 0, 1, 5, 2**63 - 1]),
)
def test_where_and_offset_cut_the_whole_result(world, lon, lat, shape, one_in, offset, count):
    index, asked = world[0], []

    def passes(member):
        return one_in is None or int(member.rstrip(b"x")) % one_in == 1 % one_in

    def where(member):
        asked.append(member)
        return passes(member)

    everything = index.search(lon=lon, lat=lat, **shape)
    expected = [hit for hit in everything if passes(hit.member)][offset:][:count]
    options = {"lon": lon, "lat": lat, "offset": offset, "where": one_in and where}
    assert index.search(**shape, count=count, **options) == expected
    assert asked == everything.members[: len(asked)]  # once each, nearest first
    if one_in and count and len(expected) == count:
        assert asked[-1] == expected[-1].member
    if shape == {"radius": math.inf} and count is not None:
        assert index.nearest(count, **options) == expected


def vans(count):
    (index := GeoIndex()).add_many(
        range(count), lon=[n / 100 for n in range(count)], lat=[0] * count
    )
    return index


def test_where_runs_outside_the_lock_and_the_result_is_of_one_instant():
    index = vans(200)

    def is_free(van):
        if van == 3:  # another thread takes one van that has passed, and brings one nearer
            mover = threading.Thread(
                target=lambda: (index.discard(0), index.add(150, lon=0.005, lat=0))
            )
            mover.start()
            mover.join()
        return van % 50 == 0

    hits = index.nearest(3, lon=0, lat=0, where=is_free)
    assert (hits.members, hits.lons.round(3).tolist()) == ([150, 50, 100], [0.005, 0.5, 1])


def test_a_centre_that_moves_meanwhile_is_followed():
    index = vans(30)
    hits = index.nearest(member=0, where=lambda van: index.add(0, lon=0.5, lat=0) or van == 20)
    assert [(hit.member, hit.distance) for hit in hits] == [(20, index.distance(0, 20))]


@pytest.mark.parametrize("radius", [10, 30_000, math.inf])
def test_a_large_count_in_any_circle_equals_a_full_scan(crowds, radius):
    index, places = crowds
    for lon, lat in [(2.35, 48.85), (-180, -TOP)]:
        expected = full_scan(places, lon, lat, lambda metres, *_: metres <= radius)[:600]
        assert index.search(lon=lon, lat=lat, radius=radius, count=600) == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"where": lambda van: 1 / van}, ZeroDivisionError, "zero"),
        ({"where": {1, 2}}, TypeError, "where must be a function of the member, not set"),
        ({"offset": -1}, ValueError, "offset must be at least 0"),
        ({"offset": 0.0}, TypeError, "offset must be an int"),
    ],
)
def test_a_bad_where_or_offset_raises_and_the_index_goes_on(options, error, message):
    index = vans(3)
    with pytest.raises(error, match=message):
        index.nearest(2, lon=0, lat=0, **options)
    assert index.nearest(2, lon=0, lat=0, offset=1).members == [1, 2]
