"""RL.* against models in exact arithmetic."""

import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds.commands import CommandError, Engine
from probds.commands.context import SortedSetAccess
from tests.server.harness import Clock

steps = st.lists(st.tuples(st.sampled_from([0, 0, 1, 3, 9, 10, 25]), st.integers(1, 7)))
limits = st.integers(1, 6)
WINDOW = 10


@pytest.mark.parametrize(
    ("hit", "peek"), [("RL.HIT k {}", "RL.PEEK k {}"), ("RL.WEIGH k {}", "RL.WEIGH k {} PEEK")]
)
@given(limits | st.just(40), steps)
def test_hit_and_peek_match_a_list_of_times(hit, peek, limit, steps):
    db, times = Engine(clock=(clock := Clock())), []

    def used(at):
        return sum(time > at - WINDOW for time in times)

    def wait_until(condition):
        return next((wait for wait in range(WINDOW + 1) if condition(used(clock.ms + wait))), -1)

    def expected(allowed, retry):
        return [allowed, limit - used(clock.ms), retry, wait_until(lambda count: count == 0)]

    for pause, cost in steps:
        clock.ms += pause
        retry = wait_until(lambda count, cost=cost: count + cost <= limit)
        rule = f"{limit} {WINDOW} COST {cost}"
        assert db.execute(*peek.format(rule).split()) == expected(not retry, retry)
        times += [clock.ms] * (0 if retry else cost)
        assert db.execute(*hit.format(rule).split()) == expected(not retry, retry)


@given(limits, limits, steps)
def test_gcra_matches_a_leaky_bucket(limit, burst, steps):
    db, level, rate = Engine(clock=(clock := Clock())), Fraction(0), Fraction(limit, WINDOW)
    for pause, cost in steps:
        clock.ms += pause
        level = max(level - pause * rate, 0)
        retry = -1 if cost > burst else max(math.ceil((level + cost - burst) / rate), 0)
        level += 0 if retry else cost
        reply = db.execute("RL.GCRA", "k", limit, WINDOW, "BURST", burst, "COST", cost)
        assert reply == [not retry, math.floor(burst - level), retry, math.ceil(level / rate)]


def test_the_keys_have_the_layout_that_scripts_share():
    db = Engine(clock=(clock := Clock()))
    start = clock.ms
    for pause, cost in ((0, 2), (0, 1), (5, 1), (-3, 1)):
        clock.ms += pause
        db.execute("RL.HIT", "log", 9, 1000, "COST", cost)
    names = [(start, 0), (start, 1), (start, 2), (start + 5, 0), (start + 5, 1)]
    assert db.execute("ZRANGE", "log", 0, -1, "WITHSCORES") == [
        (b"%d-%d" % name, name[0]) for name in names
    ]
    assert db.execute("PEXPIRETIME", "log") == start + 1005
    db.execute("RL.GCRA", "bucket", 3, 1000)
    clock.ms += 100
    db.execute("RL.GCRA", "bucket", 3, 1000)
    assert db.execute("GET", "bucket") == b"%d %.17g" % (clock.ms, 1.7)
    assert db.execute("PTTL", "bucket") == 567


@pytest.mark.parametrize("command", ["RL.HIT", "RL.WEIGH", "RL.GCRA"])
def test_a_clock_that_steps_back_admits_nothing_extra(command):
    db = Engine(clock=(clock := Clock()))
    assert db.execute(command, "k", 1, 1000)[0] == 1
    for step in (-5000, 5000):
        clock.ms += step
        assert db.execute(command, "k", 1, 1000)[0] == 0


@pytest.mark.parametrize(
    ("setup", "line", "message"),
    [
        ("PING", "RL.HIT k 0 1000", "limit must be from 1"),
        ("PING", "RL.GCRA k 1 0", "window-ms must be from 1"),
        ("PING", "RL.HIT k 1 1000 COST -1", "cost must be from"),
        ("PING", "RL.HIT k 999999999 1000 COST 999999999", "use RL.GCRA"),
        ("SET k v", "RL.HIT k 1 1000", "WRONGTYPE"),
        ("ZADD k inf m", "RL.HIT k 1 1000", "not a rate limiter's"),
        ("SET k v", "RL.GCRA k 1 1000", "not a rate limiter's"),
        ("RL.HIT k 9 1000", "RL.WEIGH k 9 1000", "not a rate limiter's"),
        ("ZADD h 1 m", "RL.RESERVE k h SLIDING 9 1000 id", "not a rate limiter's"),
        ("SET h v", "RL.RESERVE k h GCRA 9 1000 id", "WRONGTYPE"),
        ("PING", "RL.RESERVE k k WEIGHTED 9 1000 id", "a key of their own"),
        ("PING", "RL.RESERVE k h WEIGHTED 9 1000 id BURST 2", "only GCRA has a BURST"),
        ("PING", "RL.SETTLE k h WEIGHTED 9 1000 nonsense 2", "not a ticket"),
    ],
)
def test_bad_requests_change_nothing(setup, line, message):
    db = Engine()
    db.execute(*setup.split())
    changes = db.keyspace.changes
    with pytest.raises(CommandError, match=message):
        db.execute(*line.split())
    assert db.keyspace.changes == changes


def test_a_host_that_fails_while_a_wait_is_worked_out_gives_its_error(monkeypatch):
    db, score_at = Engine(clock=Clock()), SortedSetAccess.score_at

    def newest_only(zset, rank):
        if rank != -1:
            raise CommandError("ERR the host failed")
        return score_at(zset, rank)

    db.execute("RL.HIT", "key", 3, WINDOW, "COST", 3)
    monkeypatch.setattr(SortedSetAccess, "score_at", newest_only)
    with pytest.raises(CommandError, match="the host failed"):
        db.execute("RL.HIT", "key", 3, WINDOW)


def test_a_weighted_key_has_the_layout_that_scripts_share():
    db = Engine(clock=(clock := Clock()))
    for cost in (1, 20, 300):
        db.execute("RL.WEIGH", "log", 10**6, 1000, "COST", cost)
    *_, ticket = db.execute("RL.RESERVE", "log", "holds", "WEIGHTED", 10**6, 1000, "a", "COST", 7)
    assert ticket == b"%d 4 7 a" % clock.ms
    lapses_at = clock.ms + 1000
    assert db.execute("ZRANGE", "holds", 0, -1, "WITHSCORES") == [
        (ticket, lapses_at),
        (b"~0", lapses_at),
    ]
    db.execute("RL.SETTLE", "log", "holds", "WEIGHTED", 10**6, 1000, ticket, 4000)
    assert db.execute("ZRANGE", "log", 0, -1) == [
        b"%016d:%d" % hit for hit in enumerate([1, 320, 300, 4000], 1)
    ]
    assert db.execute("KEYS", "*") == [b"log"]


def test_a_host_with_only_zset_access_still_runs_hit(monkeypatch):
    for name in ("__contains__", "member_at", "remove"):
        monkeypatch.delattr(SortedSetAccess, name)
    db = Engine(clock=Clock())
    assert [db.execute("RL.HIT", "key", 1, WINDOW)[0] for _ in "ab"] == [1, 0]
    with pytest.raises(CommandError, match="sorted sets lack member_at"):
        db.execute("RL.WEIGH", "other", 1, WINDOW)
