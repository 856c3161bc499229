"""The replies recorded from Redis with RedisBloom, from probds inside each server."""

import pytest

from tests.conformance import cases
from tests.conformance.replay import play, run_case

BLOOM = cases("bloom")


@pytest.mark.parametrize(("family", "least"), [("bloom", 61), ("cuckoo", 20)])
def test_replies_equal_the_recording(server, family, least):
    exact = [case for case in cases(family) if "lenient-parsing" not in case["name"]]
    problems = {case["name"]: run_case(case, "127.0.0.1", server.port) for case in exact}
    assert len(problems) >= least
    assert {name: found for name, found in problems.items() if found} == {}


@pytest.mark.parametrize("protocol", [2, 3])
def test_misspelt_options_are_refused(server, protocol):
    (case,) = (one for one in BLOOM if one["name"] == f"bloom/lenient-parsing/resp{protocol}")
    misspelt = [
        got
        for step, got in play(case, "127.0.0.1", server.port)
        if {"what", "cap", "noc", "nope"} & set(step["cmd"])
    ]
    assert {got["error"] for got in misspelt} == {"ERR syntax error", "Unknown argument received"}
