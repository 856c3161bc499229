from contextlib import suppress

from probds import GeoIndex
from tests import models
from tests.structures.sortedset import subjects as sorted_sets
from tests.structures.subject import ITEMS, NUMBERS, STORED, WORDS, Subject

TRIANGLE = [[0, 0], [90, 0], [40, 80], [0, 0]]


def places():
    index = GeoIndex()
    index.add_many(ITEMS, lon=[-180, 0, 2.2945, 180], lat=[-85, 0, 48.8584, 85])
    return index


def holds(index, items):
    return dict(index.sorted_set.items()) == dict.fromkeys(items, models.geo_score(2, 48))


def state(index):
    return sorted_sets.state(index.sorted_set), index.to_bytes()


def check(index):
    index.add("here", lon=2, lat=48)
    assert "here" in index.search(lon=2, lat=48, radius=1).members
    distances = [hit.distance for hit in index.nearest(len(index), lon=-179, lat=-80)]
    assert distances == sorted(distances)
    for member in index:
        with suppress(ValueError):  # the sorted set is the caller's, and may hold any score
            assert index.distance(member, member) == 0
    sorted_sets.check(index.sorted_set)


SUBJECTS = [
    Subject(
        cls=GeoIndex,
        samples={"geo": places},
        new=GeoIndex,
        fill=lambda g, batch: g.add_many(batch, lon=[2] * len(batch), lat=[48] * len(batch)),
        holds=holds,
        change=lambda index: index.discard(7),
        start=lambda _: GeoIndex(),
        workout=[
            lambda g: g.add_many(WORDS, lon=NUMBERS[:700] / 9, lat=NUMBERS[:700] % 80),
            lambda g: g.add("one", lon=1, lat=2),
            lambda g: list(g.search(lon=9, lat=9, radius=3000, unit="km")),
            lambda g: g.nearest(3, member="one").members,
            lambda g: g.nearest(3, member="one", where=lambda member: member != "one").members,
            lambda g: g.nearest(3, lon=40, lat=-80).members,
            lambda g: g.nearest_many(3, lon=[2, 50], lat=[2, 50]),
            lambda g: g.within(bbox=(1, 1, 40, 40)).members,
            lambda g: g.within(polygon={"type": "Polygon", "coordinates": [TRIANGLE]}).members,
            lambda g: g.within(polygon={"type": "Polygon", "coordinates": [TRIANGLE] * 345}),
            *STORED,
        ],
        state=state,
        check=check,
    )
]
