"""Awkward positions, and the full scan that every search is held to."""

import math
import random

from hypothesis import strategies as st

from probds import GeoIndex
from tests import models
from tests.models import MAX_LATITUDE as TOP

lons = st.sampled_from([-180, -179.9999999, 0, 179.9999999, 180]) | st.floats(-180, 180)
lats = st.sampled_from([-TOP, 0, TOP - 1e-7, TOP]) | st.floats(-TOP, TOP)
centre_lats = lats | st.sampled_from([-90, -89, 87, 90])
lengths = st.sampled_from([0, 5e7, math.inf]) | st.floats(-1, 7.4).map(lambda power: 10**power)


def scattered_places():
    """Everywhere, and crowded at every scale around the awkward spots."""
    rng = random.Random(5)
    points = [(rng.uniform(-180, 180), rng.uniform(-TOP, TOP)) for _ in range(700)]
    for lon in (-180, 0, 180):
        for lat in (-TOP, 0, TOP):
            for _ in range(150):
                x, y = (rng.gauss(0, 1) * 10 ** rng.uniform(-6, 1) for _ in range(2))
                points.append((max(-180, min(lon + x, 180)), max(-TOP, min(lat + y, TOP))))
    return points


def indexed(points, names=None):
    """Return an index of some points, and each one's score, name and stored position."""
    index = GeoIndex()
    names = names or [b"%d" % i + b"x" * (i // 9 % 20) for i in range(len(points))]
    index.add_many(names, lon=[lon for lon, _ in points], lat=[lat for _, lat in points])
    scores = [models.geo_score(*point) for point in points]
    places = [(s, name, models.geo_position(s)) for s, name in zip(scores, names, strict=True)]
    return index, places


def full_scan(places, lon, lat, keep):
    found = sorted((models.metres(lon, lat, *at), score, name, at) for score, name, at in places)
    return [(name, metres, *at) for metres, _, name, at in found if keep(metres, *at)]
