"""A real access log and real places, against answers worked out in plain Python."""

import csv
import gzip
import json

import pytest

from tests import models
from tests.cli.conftest import output


@pytest.mark.parametrize(("field", "redis_count"), [(1, 1756), (7, 1493)])
def test_count_equals_pfcount(real_data, field, redis_count):
    assert output("count", real_data / "access.log.gz", "--field", field) == f"{redis_count}\n"


def test_dedupe_keeps_each_first_line(real_data):
    lines = gzip.decompress((real_data / "access.log.gz").read_bytes()).decode().splitlines()
    kept = output("dedupe", real_data / "access.log.gz").splitlines()
    assert (len(kept), kept) == (9981, list(dict.fromkeys(lines)))


def test_top_finds_the_busiest_clients_and_hottest_targets(real_data):
    assert output("top", real_data / "access.log.gz", "--field", 1, "-k", 3).split() == [
        *("482", "198.18.0.4", "364", "198.18.0.8", "357", "198.18.4.162")
    ]
    assert output("top", real_data / "access.log.gz", "--field", 7, "-k", 5).split() == [
        *("807", "/favicon.ico", "546", "/style2.css", "538", "/reset.css"),
        *("533", "/images/jordan-80.png", "516", "/images/web/2009/banner.png"),
    ]


@pytest.mark.parametrize(
    ("rate", "totals"),
    [("5/10s", [9243, 757, 61]), ("10/60s", [8271, 1729, 79]), ("100/86400s", [9403, 597, 4])],
)
def test_limit_replays_the_log(real_data, rate, totals):
    answer = json.loads(output("limit", real_data / "access.log.gz", "--rate", rate, "--json"))
    assert [answer["passed"], answer["refused"], answer["clients_refused"]] == totals


@pytest.mark.parametrize(
    ("lon", "lat", "count"), [(-21.9426, 64.1466, 5), (-0.187, 5.6037, 23), (8.5417, 47.3769, 55)]
)
def test_near_equals_a_scan(real_data, lon, lat, count):
    with gzip.open(real_data / "cities.csv.gz", "rt", encoding="utf-8") as text:
        scan = sorted(
            (models.metres(lon, lat, float(row["lon"]), float(row["lat"])), row["id"])
            for row in csv.DictReader(text)
        )
    centre = "--lon", lon, "--lat", lat
    lines = output("near", real_data / "cities.csv.gz", *centre, "--radius", "50km", "--json")
    assert [(p["distance_m"], p["id"]) for p in map(json.loads, lines.splitlines())] == [
        (pytest.approx(metres, abs=0.5), place) for metres, place in scan[:count]
    ]
