"""Polygons, as GeoJSON text, or as a byte for each corner with 254 and 255 between rings and parts.

Those corners are members' own positions, so that edges overlap and pass through other members.
"""

import json
from collections.abc import Iterator

from probds import GeoIndex
from tests import models

SIDE, COPIES, MAX_SIZE = 6, 40, 400
INDEX = GeoIndex()
for member in range(SIDE * SIDE * COPIES):
    INDEX.add(member, lon=member % SIDE * 360 / 2**8, lat=member // SIDE % SIDE)
GRID = [tuple(INDEX.position(member)) for member in range(SIDE * SIDE)]


def run(data: bytes) -> None:
    if data.startswith(b"{"):
        try:
            members = INDEX.within(polygon=json.loads(data[:MAX_SIZE])).members
        except (TypeError, ValueError):
            return
        assert len(set(members)) == len(members)
        assert len(members) % COPIES == 0
        return
    polygons = [
        [
            [GRID[corner % len(GRID)] for corner in ring + ring[:1]]
            for ring in part.split(b"\xfe")
            if len(ring) > 2
        ]
        for part in data[:MAX_SIZE].split(b"\xff")
    ]
    found = INDEX.within(polygon={"type": "MultiPolygon", "coordinates": polygons}).members
    is_inside = [models.in_polygons(polygons, *position) for position in GRID] * COPIES
    assert sorted(found) == [member for member in range(len(INDEX)) if is_inside[member]]


def seeds() -> Iterator[bytes]:
    square, hole = bytes([0, 5, 35, 30]), bytes([7, 10, 28, 25])
    yield from (square, square + b"\xfe" + hole, square + b"\xff" + hole, bytes(range(0, 250, 7)))
    polygon = {"type": "Polygon", "coordinates": [[[0, 0], [5.5, 0, 9], [1e-300, 4], [0, 0]]]}
    feature = {"type": "Feature", "geometry": polygon}
    for shape in (polygon, feature, {"type": "FeatureCollection", "features": [feature]}):
        yield json.dumps(shape).encode()
