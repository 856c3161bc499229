"""The engine and its keyspace: arguments, time, scans, memory and threads."""

import random
import struct
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz.keys import dump
from probds import HyperLogLog, ScalableBloomFilter
from probds.commands import CommandError, Engine
from probds.hosts.server import Server
from tests.server.harness import Clock, client


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def db(clock):
    return Engine(clock=clock)


def test_arguments_are_sent_as_a_client_would(db):
    assert db.execute("ZADD", b"z", 0.1, 7, 2, "é") == 2
    assert db.execute("ZRANGE", "z", 0, -1, "WITHSCORES") == [(b"7", 0.1), ("é".encode(), 2.0)]
    assert db.execute("GEOPOS", "z", "nobody") == [None]
    for bad in (None, True, [1]):
        with pytest.raises(TypeError):
            db.execute("GET", bad)
    with pytest.raises(CommandError, match=r"^WRONGTYPE"):
        db.execute("GET", "z")


@pytest.mark.parametrize("checking", [False, True])
def test_pfadd_reports_just_the_changes_of_a_plain_sketch(checking):
    """Its step takes over from Python as the sketch turns dense. A checker calls the handler."""
    db, plain, draw = Engine(checking=checking), HyperLogLog(), random.Random(0)
    assert [db.execute("PFADD", "k") for _ in range(2)] == [1, 0]
    db.execute("EXPIRE", "k", 1000)
    for turn in range(1500):
        items = draw.choices(range(5 * turn + 1), k=draw.choice([1, 1, 30]))
        changes, is_changed = db.keyspace.changes, any(list(map(plain.add, items)))
        assert repr(db.execute("PFADD", "k", *items)) == repr(int(is_changed))
        assert db.keyspace.changes - changes == is_changed
        if turn % 50 == 0:
            assert db.execute("PFCOUNT", "k") == plain.count()
    stored = db.execute("GET", "k")
    assert (len(stored), HyperLogLog.from_redis(stored)) == (12304, plain)
    assert db.execute("TTL", "k") > 0


@pytest.mark.parametrize("error_rate", [0.25, 0.03, 0.01, 1e-9])
def test_short_lists_set_and_find_the_bits_of_single_items(db, error_rate, vector_path):
    plain, draw = ScalableBloomFilter(20, error_rate, layout="redis"), random.Random(0)
    db.execute("BF.RESERVE", "k", error_rate, 20)
    for _ in range(400):
        items = draw.choices(range(6000), k=draw.choice([1, 10, 16, 30, 31]))
        items += items[:2]
        assert db.execute("BF.MEXISTS", "k", *items) == [item in plain for item in items]
        assert db.execute("BF.MADD", "k", *items) == list(map(plain.add, items))
    assert list(db.keyspace.peek(b"k").value.to_redis()) == list(plain.to_redis())


def test_a_key_lives_through_its_last_millisecond(db, clock):
    db.execute("SET", "k", "v", "PX", 1500)
    assert (db.execute("TTL", "k"), db.execute("PEXPIRETIME", "k")) == (2, clock.ms + 1500)
    clock.ms += 1500
    assert (db.execute("GET", "k"), db.execute("PTTL", "k")) == (b"v", 0)
    clock.ms += 1
    assert (db.execute("KEYS", "*"), db.execute("PTTL", "k")) == ([], -2)


def test_untouched_keys_expire_in_small_steps(db, clock):
    for number in range(100):
        db.execute("SET", number, "v", "PX", 10)
    clock.ms += 11
    sizes = [db.execute("DBSIZE") for _ in range(20)]
    assert sizes[1] > 80
    assert sizes[-1] == db.keyspace.used_memory == 0


def test_a_server_expires_keys_that_nobody_asks_for(clock):
    with Server(clock=clock) as server, client(server) as db:
        pipeline = db.pipeline()
        for number in range(1000):
            pipeline.set(number, "v", px=10)
        pipeline.execute()
        clock.ms += 11
        while db.dbsize():
            pass
        assert b"expired_keys:1000\r\n" in db.info()


@pytest.mark.parametrize(("wait", "result"), [(10, ["PONG"]), (11, None)])
def test_a_watched_key_that_expires_stops_the_transaction(db, clock, wait, result):
    for line in ("SET k v PX 10", "WATCH k", "MULTI", "PING"):
        db.execute(*line.split())
    clock.ms += wait
    assert db.execute("EXEC") == result


@pytest.mark.parametrize("scan", ["SCAN", "ZSCAN z"])
@given(st.sets(st.integers(0, 300)), st.integers(1, 20), st.randoms(use_true_random=True))
def test_a_scan_returns_all_that_stayed_whatever_else_changes(scan, first, count, chance):
    db = Engine()
    add, remove = ("INCR", "DEL") if scan == "SCAN" else ("ZINCRBY z 7", "ZREM z")
    for name in first:
        db.execute(*add.split(), name)
    stayed, seen, cursor = set(first), set(), 0
    while cursor != b"0":
        cursor, found = db.execute(*scan.split(), cursor, "COUNT", count)
        seen.update(map(int, found if scan == "SCAN" else found[::2]))
        for name in chance.sample(range(600), 6):
            if chance.random() < 0.5:
                db.execute(*add.split(), name)
            else:
                db.execute(*remove.split(), name)
                stayed.discard(name)
    assert stayed <= seen


def test_one_scan_does_bounded_work(db):
    db.execute("MSET", *(word for number in range(5000) for word in (number, "v")))
    db.execute("ZADD", "z", *(word for number in range(5000) for word in (0, number)))
    assert len(db.execute("SCAN", 0)[1]) == 10
    assert len(db.execute("ZSCAN", "z", 0)[1]) < 200
    db.execute("DEL", *range(5000))
    assert db.execute("SCAN", 0) == [b"100", []]
    with pytest.raises(CommandError, match="limited to 4096"):
        db.execute("KEYS", "*" * 5000)


def huge_header():
    layer = struct.pack("<QQQddIQB", 2**40, 2**43, 0, 0.005, 11.027753418256411, 8, 100, 0)
    return struct.pack("<QIII", 0, 1, 5, 2) + layer


@pytest.mark.parametrize(
    "request_",
    [
        ("BF.RESERVE", "k", 0.0001, 10**9),
        ("BF.INSERT", "k", "CAPACITY", 10**9, "ITEMS", "a"),
        ("BF.LOADCHUNK", "k", 1, huge_header()),
        ("BF.REBUILD", "k", "history", "CAPACITY", 10**9),
        ("SETRANGE", "k", 10**8, "x"),
        ("SET", "k", b"x" * 2**20),
        ("RL.HIT", "k", 10**6, 1000, "COST", 10**5),
    ],
    ids=lambda request: request[0],
)
def test_one_request_cannot_pass_the_memory_limit(request_):
    db = Engine(max_memory=2**20)
    with pytest.raises(CommandError, match=r"^OOM"):
        db.execute(*request_)
    assert db.execute("DBSIZE") == 0


def test_full_memory_refuses_growth_but_not_reads_or_removal():
    db = Engine(max_memory=100_000)

    def fill():
        for number in range(100_000):
            db.execute("ZADD", "z", number, number)

    with pytest.raises(CommandError, match=r"^OOM"):
        fill()
    assert 90_000 < db.execute("MEMORY", "USAGE", "z") < 200_000
    assert db.execute("ZPOPMIN", "z") == [b"0", 0.0]
    db.execute("MULTI")
    with pytest.raises(CommandError, match=r"^OOM"):
        db.execute("SET", "k", "v" * 20000)
    with pytest.raises(CommandError, match=r"^EXECABORT"):
        db.execute("EXEC")
    db.execute("DEL", "z")
    assert db.execute("SET", "k", "v") == "OK"


def test_a_transaction_that_no_longer_fits_is_aborted():
    db = Engine(max_memory=100_000)
    db.execute("MULTI")
    for key in "ab":  # each would fit alone
        assert db.execute("SET", key, "v" * 60_000) == "QUEUED"
    with pytest.raises(CommandError, match=r"^EXECABORT Transaction discarded because of: OOM"):
        db.execute("EXEC")
    assert db.execute("DBSIZE") == 0


def test_threads_have_their_own_transactions(db):
    def work(_):
        for line in ("MULTI", "INCR a", "INCR b"):
            db.execute(*line.split())
        return db.execute("EXEC")

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(work, range(500))) == [[n + 1, n + 1] for n in range(500)]


def test_keys_are_observed_as_commands_run(db):
    seen = []
    db.observe_key = seen.append
    for line in ("MSET a 1 b 2", "PING", "MULTI", "ZUNIONSTORE c 2 d e WEIGHTS 1 2", "EXEC"):
        db.execute(*line.split())
    assert seen == [b"a", b"b", b"c", b"d", b"e"]


def test_a_sample_of_commands_favours_no_step_of_a_loop(db):
    seen = []
    db.observe_key, db.observe_one_in = seen.append, 4
    for key in "abcd" * 1000:
        db.execute("GET", key)
    assert all(200 < seen.count(key) < 300 for key in (b"a", b"b", b"c", b"d"))


def test_rebuild_keeps_only_the_history_in_one_layer(db):
    db.execute("BF.MADD", "f", *range(1000))
    db.execute("EXPIRE", "f", 100)
    db.execute("ZADD", "history", *(word for number in range(500) for word in (0, number)))
    assert db.execute("BF.REBUILD", "f", "history") == "OK"
    assert all(db.execute("BF.MEXISTS", "f", *range(500)))
    assert sum(db.execute("BF.MEXISTS", "f", *range(500, 1000))) < 10
    assert (db.execute("BF.INFO", "f")["Number of filters"], db.execute("TTL", "f")) == (1, 100)
    db.execute("BF.REBUILD", "f", "history", "CAPACITY", 2000, "ERROR", 0.0001)
    db.execute("BF.RESERVE", "alike", 0.0001, 2000)
    assert db.execute("BF.INFO", "f", "SIZE") == db.execute("BF.INFO", "alike", "SIZE")
    before = db.execute("BF.SCANDUMP", "f", 1)
    with pytest.raises(CommandError, match=r"^WRONGTYPE"):
        db.execute("BF.REBUILD", "f", "alike")
    assert db.execute("BF.SCANDUMP", "f", 1) == before


def test_no_request_makes_a_handler_fail_or_changes_keys_unreported(caplog):
    """Replaying just the requests that reported a change must give the same keys."""
    chance, clock = random.Random(1), Clock()
    db, replica = Engine(clock=clock, max_memory=2**22, checking=True), Engine(clock=clock)
    extremes = [2**63 - 1, -(2**63), 2**52, 2**30, "inf", "-inf", 1e308, 5e-324, "", "(1", "[a"]
    ordinary = [0, 1, 1, 2, 2, 3, -1, 0.5, "a", "b", "km", "MIN"]
    commands = [one for one in db.table.values() if not (one.takes_session or "FLUSH" in one.name)]
    for _ in range(30_000):
        command = chance.choice(commands)
        words = [*ordinary * 3, *extremes, *[*command.grammar.keywords] * 3]
        count = abs(command.arity) - len(command.words) + chance.randrange(4) * (command.arity < 0)
        request = [*command.words, *chance.choices(words, k=count)]
        changes = db.keyspace.changes
        with suppress(CommandError):
            db.execute(*request)
        if db.keyspace.changes != changes:
            replica.execute(*request)
    assert caplog.text == ""
    assert len(db.keyspace) > 10
    assert dump(db) == dump(replica)


@pytest.mark.parametrize("removed", [0, 5000])
def test_a_random_key_is_any_live_one(db, clock, removed):
    db.execute("MSET", *(word for key in (*range(removed), "", "a", "b") for word in (key, "v")))
    db.execute("DEL", -1, *range(removed))
    db.execute("SET", "gone", "v", "PX", 1)
    clock.ms += 2
    picked = Counter(db.execute("RANDOMKEY") for _ in range(300))
    assert picked.keys() == {b"", b"a", b"b"}
    assert min(picked.values()) > 50


def test_keys_that_have_expired_make_room_before_a_write_is_refused(clock):
    db = Engine(clock=clock, max_memory=2**20)
    for request in ("SET", "k", b"x" * 900_000), ("BF.RESERVE", "f", 0.01, 600_000):
        for number in range(2000):
            db.execute("SET", number, "v", "PX", 10)
        clock.ms += 11
        assert db.execute(*request) == "OK"
        assert db.execute("DEL", request[1]) == 1


@pytest.mark.parametrize(
    "request_",
    [
        "ZUNIONSTORE out 2 z z",
        "ZUNIONSTORE out 1 z AGGREGATE COUNT",
        "ZINTERSTORE out 2 z z",
        "ZDIFFSTORE out 2 z none",
        "ZRANGESTORE out z 0 -1 REV",
        "ZRANGESTORE out z -inf inf BYSCORE LIMIT 0 -1",
        "GEOSEARCHSTORE out z FROMLONLAT 0 0 BYRADIUS 30000 km DESC",
        "COPY z out",
    ],
)
def test_a_result_of_many_pages_is_whole_or_refused_early(request_):
    db, members = Engine(), 30_000
    db.execute("ZADD", "z", *(word for number in range(members) for word in (number, number)))
    assert db.execute(*request_.split()) == (1 if "COPY" in request_ else members)
    expected = {b"%d" % n: 1 if "COUNT" in request_ else n for n in range(members)}
    expected = {m: s * (2 if "2 z z" in request_ else 1) for m, s in expected.items()}
    assert dict(db.execute("ZRANGE", "out", 0, -1, "WITHSCORES")) == expected
    db.execute("DEL", "out")
    db.keyspace.max_memory = db.keyspace.used_memory * 3 // 2
    with pytest.raises(CommandError, match=r"^OOM"):
        db.execute(*request_.split())
    assert db.execute("EXISTS", "out") == 0


@pytest.mark.parametrize("template", ["EXPIRE {} 99", "GETEX {} EX 99", "RENAME {0} {0:0200}"])
def test_expiring_and_renaming_go_a_twentieth_past_the_limit(template):
    db, done = Engine(max_memory=10**6), 0
    with suppress(CommandError):
        for number in range(10**6):
            db.execute("SET", number, "v")
    with suppress(CommandError):
        for done in range(number):
            db.execute(*template.format(done).split())
    assert 100 < done < number - 1
    assert 1.04e6 < db.keyspace.used_memory <= 1.05e6
    assert db.execute("EXPIRE", number - 1, 0) == 1


def test_a_copy_of_a_string_has_its_own_memory_as_it_would_after_a_restart(db):
    db.execute("SET", "a", "text")
    db.execute("COPY", "a", "b")
    assert db.execute("GET", "a") is not db.execute("GET", "b")


def test_a_key_with_a_fractional_expiry_is_swept(db, clock):
    db.execute("SET", "k", "v")
    db.keyspace.expire(b"k", clock.ms + 0.5)
    clock.ms += 1
    assert (db.execute("RANDOMKEY"), db.execute("DBSIZE")) == (None, 0)
