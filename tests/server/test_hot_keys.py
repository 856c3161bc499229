import random
from collections import Counter

from probds.commands import Engine
from probds.hosts.server import Server
from probds.hosts.server.hotkeys import HotKeys
from tests.server.harness import client


def test_the_hottest_keys_are_those_of_late(db, clock):
    assert db.execute_command("HOTTEST") == []
    db.mget(["old"] * 80 + ["other"] * 16)
    assert db.execute_command("HOTTEST") == [b"old", 80, b"other", 16]
    clock.ms += 180_000
    assert db.execute_command("HOTTEST", "COUNT", 1) == [b"old", 10]


def test_a_replayed_journal_is_not_traffic(tmp_path):
    for expected in ([b"key", 1], []):
        with Server(directory=tmp_path) as server, client(server) as db:
            if expected:
                db.set("key", "value")
            assert db.execute_command("HOTTEST") == expected


def test_many_long_names_take_bounded_memory():
    hot = HotKeys(db := Engine(), lambda: 0)
    for number in range(10_000):
        db.execute("EXISTS", b"%d" % number * 1000, b"x" * 1000)
        assert hot.sketch.nbytes < 2_000_000
    assert hot.sketch.top(1) == [(b"x" * 256, 10_000)]


def test_a_busy_engine_is_sampled_and_a_quiet_one_is_not():
    now = 0.0
    hot = HotKeys(db := Engine(), lambda: 0, timer=lambda: now)
    keys = random.Random(1).choices([b"a", b"b", b"c"], [6, 3, 1], k=50_000)
    for number, key in enumerate(keys):
        now = number / 20_000
        hot.adjust_sampling()
        db.execute("GET", key)
    assert 5 < db.observe_one_in < 15
    truth = Counter(keys)
    assert [key for key, _ in hot.sketch.top()] == [b"a", b"b", b"c"]
    assert all(abs(count / truth[key] - 1) < 0.15 for key, count in hot.sketch.top())
    now += 1
    hot.adjust_sampling()
    assert db.observe_one_in == 1
