"""BYPOLYGON, which Redis lacks, gets the same replies from probds as from a real Valkey."""

import math
import random
from contextlib import closing

import pytest

from probds import GeoIndex
from probds.commands import Engine
from probds.hosts.server import Server
from tests.server.test_against_redis import Twins
from tests.servers import RealServer

TRIANGLE = "BYPOLYGON 3 0 0 50 0 5 60"


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    chance = random.Random(1)
    places = [(chance.uniform(-180, 180), chance.uniform(-70, 70), n) for n in range(3000)]
    with (
        RealServer("valkey", tmp_path_factory.mktemp("valkey")) as valkey,
        Server() as ours,
        closing(Twins([valkey.port, ours.port], 3)) as twins,
    ):
        twins.compare("GEOADD", "geo", *(str(word) for place in places for word in place))
        twins.compare("SET", "text", "x")
        yield twins


def test_random_polygons_have_the_same_members_and_distances(twins):
    chance, found = random.Random(2), 0
    for turn in range(150):
        size = chance.choice([3, 10, 30])
        lon, lat = chance.uniform(size - 180, 180 - size), chance.uniform(-40, 40)
        angles = [chance.uniform(0, math.tau) for _ in range(chance.randint(3, 12))]
        vertices = [  # unless they are sorted, the edges cross
            (lon + size * chance.random() * math.cos(angle), lat + size * math.sin(angle))
            for angle in (sorted(angles) if turn % 3 else angles)
        ]
        vertices += vertices[: turn % 2]
        shape = ["BYPOLYGON", str(len(vertices)), *(str(n) for at in vertices for n in at)]
        order = chance.choice(["ASC", "DESC", "COUNT 3", "DESC COUNT 3"]).split()
        twins.compare("GEOSEARCH", "geo", *shape, *order, "WITHDIST", "WITHHASH", "WITHCOORD")
        twins.compare("GEOSEARCHSTORE", "out", "geo", *shape, *["STOREDIST"][: turn % 4])
        real, ours = twins.call("ZRANGE", "out", "0", "-1", "WITHSCORES")
        assert [
            (member, pytest.approx(float(score["double"]), 1e-9)) for member, score in real
        ] == [(member, float(score["double"])) for member, score in ours]
        found += len(real)
    assert found > 1500


@pytest.mark.parametrize(
    "request_",
    [
        f"GEOSEARCH none {TRIANGLE}",
        f"GEOSEARCH text {TRIANGLE}",
        f"GEOSEARCH geo {TRIANGLE} ANY",
        f"GEOSEARCH geo {TRIANGLE} km",
        f"GEOSEARCH geo {TRIANGLE} BYRADIUS 1 m",
        f"GEOSEARCH geo {TRIANGLE} FROMLONLAT 0 0",
        f"GEOSEARCH geo FROMMEMBER 1 {TRIANGLE}",
        f"GEOSEARCH geo bypolygon 3 0 0 1 1 2 0 {TRIANGLE} ASC",
        f"GEOSEARCHSTORE out geo {TRIANGLE} WITHDIST",
        f"GEOSEARCHSTORE out none {TRIANGLE}",
        "GEOSEARCH geo BYPOLYGON 1 0 0",
        "GEOSEARCH geo BYPOLYGON 2 0 0 1 1",
        "GEOSEARCH geo BYPOLYGON -1 0 0 1 1 2 2",
        "GEOSEARCH geo BYPOLYGON 4 0 0 1 1 2 2",
        "GEOSEARCH geo BYPOLYGON 3.0 0 0 1 1 2 2",
        "GEOSEARCH geo BYPOLYGON 2147483648 0 0 1 1 2 2",
        "GEOSEARCH geo BYPOLYGON 3 0 0 1 1 2 nan",
        "GEOSEARCH geo BYPOLYGON 3 0 0 1 1 2 86",
        "GEOSEARCH geo BYPOLYGON 3 181 0 1 1 2 x",
        "GEOSEARCH geo BYPOLYGON 3 9 9 9 9 9 9",
        "GEOSEARCH geo ASC ASC ASC ASC BYPOLYGON",
        "GEOSEARCH geo ASC ASC ASC ASC BYPOLYGON 3",
        "GEOSEARCH geo ASC ASC ASC ASC BYPOLYGON 3 1",
        "GEORADIUS geo 0 0 1 km BYPOLYGON 3 0 0 50 0 5 60",
    ],
)
def test_odd_requests_get_the_same_replies(twins, request_):
    real, ours = twins.call(*request_.split())
    assert ours == real


def test_the_boundary_is_inside_and_a_polygon_may_span_the_world():
    db, index = Engine(), GeoIndex()
    for member, lon, lat in [(b"corner", 170, 9), (b"west", -179, 0), (b"east", 179, 0)]:
        db.execute("GEOADD", "geo", lon, lat, member)
        index.add(member, lon=lon, lat=lat)
    ring = [index.position("corner"), (-180, 9), (-180, -9), (170, -9)]
    found = db.execute("GEOSEARCH", "geo", "BYPOLYGON", 4, *(n for at in ring for n in at))
    within = index.within(polygon={"type": "Polygon", "coordinates": [[*ring, ring[0]]]})
    assert sorted(found) == sorted(within.members) == [b"corner", b"west"]
