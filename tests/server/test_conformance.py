"""Replies recorded from Redis, and what probds does instead in the five departures."""

import math

import pytest

from probds.hosts.server import Server
from tests.conformance import cases
from tests.conformance.replay import play, run_case

DEPARTURES = ("redis-misses", "grisu-digits", "xxh3-digest", "lenient-parsing", "corrupt-sparse")
FAMILIES = ("keyspace", "hll", "bloom", "cuckoo", "zset", "geo")
CASES = [case for family in FAMILIES for case in cases(family)]


def named(*words, exclude=False):
    chosen = [case for case in CASES if any(word in case["name"] for word in words) != exclude]
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


@pytest.fixture(scope="module")
def port():
    with Server() as server:
        yield server.port


def differences(case, port):
    steps = [(step, got) for step, got in play(case, "127.0.0.1", port) if got != step["reply"]]
    assert steps, "the departure is gone: drop it from the list"
    return steps


@named(*DEPARTURES, exclude=True)
def test_replies_equal_the_recording(case, port):
    assert run_case(case, "127.0.0.1", port) == []


def numbers(reply):
    if isinstance(reply, list):
        return [text for item in reply for text in numbers(item)]
    return [reply["double"] if isinstance(reply, dict) else reply]


@named("grisu-digits")
def test_doubles_print_as_the_same_number_in_no_more_digits(case, port):
    for step, got in differences(case, port):
        for ours, theirs in zip(numbers(got), numbers(step["reply"]), strict=True):
            if ours != theirs:
                assert float(ours) == float(theirs)
                assert len(ours) <= len(theirs)


@named("xxh3-digest")
def test_digest_conditions_are_refused_and_change_nothing(case, port):
    for step, got in play(case, "127.0.0.1", port):
        if {"IFDEQ", "IFDNE"} & {word for word in step["cmd"] if isinstance(word, str)}:
            assert "not supported" in got["error"]


@named("lenient-parsing")
def test_misspelt_options_are_refused(case, port):
    for step, got in play(case, "127.0.0.1", port):
        if {"what", "cap", "noc", "nope"} & set(step["cmd"]):
            assert got["error"] in ("ERR syntax error", "Unknown argument received")


@named("corrupt-sparse")
def test_a_corrupt_sketch_is_refused_where_redis_would_edit_it(case, port):
    (step, got), *rest = differences(case, port)
    assert step["cmd"][0] == "PFADD"
    assert got == {"error": "INVALIDOBJ Corrupted HLL object detected"}
    stored = [step["cmd"][2] for step in case["steps"] if step["cmd"][0] == "SET"][-1]
    assert [got for _, got in rest] == [stored]


def metres(lon1, lat1, lon2, lat2):
    lon1, lat1, lon2, lat2 = map(math.radians, (lon1, lat1, lon2, lat2))
    across = math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6372797.560856 * math.asin(math.sqrt(math.sin((lat2 - lat1) / 2) ** 2 + across))


def full_scan(points, words):
    lon, lat = points[words[1]] if words[0] == "FROMMEMBER" else map(float, words[1:3])
    unit = 1000 if "km" in words else 1
    if "BYRADIUS" in words:
        radius = float(words[words.index("BYRADIUS") + 1]) * unit
        return {name for name, point in points.items() if metres(lon, lat, *point) <= radius}
    width, height = (float(word) * unit / 2 for word in words[words.index("BYBOX") + 1 :][:2])
    return {
        name
        for name, (x, y) in points.items()
        if metres(x, lat, x, y) <= height and metres(lon, y, x, y) <= width
    }


@named("redis-misses")
def test_geo_search_finds_what_a_full_scan_finds(case, port):
    points = {}
    for step, got in play(case, "127.0.0.1", port):
        name, _, *words = step["cmd"]
        if name == "GEOADD":
            triples = zip(words[::3], words[1::3], words[2::3], strict=True)
            points |= {member: (float(lon), float(lat)) for lon, lat, member in triples}
        elif name == "GEOSEARCH":
            found = {hit[0] if isinstance(hit, list) else hit for hit in got}
            assert found == full_scan(points, words)
    assert differences(case, port)
