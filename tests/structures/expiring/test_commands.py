import random
import time

import pytest

from probds import ExpiringFilter
from probds._native import memory
from probds.commands import CommandError, CommandTable, Engine, Key, Module
from probds.commands.modules.expiring import EXPIRING
from tests.models import Clock
from tests.server.harness import opened
from tests.structures.cuckoo.lookalikes import sharing_two_buckets


@pytest.fixture
def clock():
    return Clock(1.8e9)


@pytest.fixture
def engine(clock):
    return Engine(clock=clock, checking=True, max_memory=2**20)


def dump(engine):
    return EXPIRING.dump(engine.keyspace.get(b"f", EXPIRING))


@pytest.mark.parametrize("options", [[], ["REFRESH"]])
def test_commands_answer_as_the_object_does(options, engine, clock):
    db, rng = engine.execute, random.Random(0)
    own = ExpiringFilter(20, 1e-6, ttl=8, refresh=bool(options), clock=clock)
    db("EF.RESERVE", "f", 1e-6, 20, 8000, *options)
    for _ in range(150):
        clock.sleep(rng.choice([0, 0.25, 1, 1, 3]))
        items = rng.choices(range(150), k=rng.randint(1, 20))
        assert db("EF.MEXISTS", "f", *items) == own.contains_many(items).tolist()
        assert db("EF.INFO", "f")["Number of items"] == own.copy().count()
        assert db("EF.EXISTS", "f", items[0]) == (items[0] in own)
        assert db("EF.ADD", "f", items[0]) is own.add(items[0])
        assert db("EF.MADD", "f", *items) == own.add_many(items).tolist()
    assert db("EF.INFO", "f") == {
        "Capacity": 20,
        "Size": own.nbytes,
        "Number of filters": own._table_count,
        "Number of items": own.count(),
        "Error rate": 1e-6,
        "TTL": 8000,
        "Refresh": bool(options),
    }


def test_reads_see_items_go_and_change_no_byte(engine, clock):
    db = engine.execute
    db("EF.RESERVE", "f", 0.01, 100, 1000)
    db("EF.ADD", "f", "a")
    before = dump(engine)
    for wait, is_there in [(1, True), (0.25, False), (1e6, False)]:
        clock.sleep(wait)
        assert db("EF.EXISTS", "f", "a") == db("EF.INFO", "f")["Number of items"] == is_there
    assert dump(engine) == before


def test_a_keys_filter_and_the_object_read_each_others_bytes(engine, clock, monkeypatch):
    monkeypatch.setattr(time, "time", clock)
    engine.execute("EF.RESERVE", "f", 0.01, 100, 100_000)
    engine.execute("EF.ADD", "f", "a")
    clock.sleep(60)
    own = ExpiringFilter.from_bytes(dump(engine))
    engine.keyspace.put(b"back", EXPIRING, EXPIRING.load(own.to_bytes()))
    for wait, is_there in [(40, True), (25, False)]:
        clock.sleep(wait)
        assert engine.execute("EF.EXISTS", "back", "a") == is_there


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (("EF.ADD", "none", "a"), "made by EF.RESERVE"),
        (("EF.INFO", "none"), "not found"),
        (("EF.EXISTS", "text", "a"), "WRONGTYPE"),
        (("EF.MADD", "text", "a"), "WRONGTYPE"),
        (("EF.RESERVE", "text", 0.01, 9, 9), "WRONGTYPE"),
        (("EF.RESERVE", "f", 0.01, 9, 9), "item exists"),
        (("EF.RESERVE", "none", 1, 9, 9), "error-rate must be"),
        (("EF.RESERVE", "none", 1e-40, 9, 9), "at least 1e-30"),
        (("EF.RESERVE", "none", 0.01, 0, 9), "capacity must be"),
        (("EF.RESERVE", "none", 0.01, 9, 0), "ttl-ms must be"),
        (("EF.RESERVE", "none", 0.01, 9, 9, "REFRSH"), "syntax error"),
        (("EF.RESERVE", "none", 0.01, 10**9, 9), "OOM"),
    ],
)
def test_mistakes_are_named_and_change_nothing(words, error, engine):
    engine.execute("SET", "text", "a")
    engine.execute("EF.RESERVE", "f", 0.01, 100, 1000)
    with pytest.raises(CommandError, match=error):
        engine.execute(*words)
    assert engine.execute("DBSIZE") == 2
    assert engine.execute("EF.MEXISTS", "none", "a") == [False]


def test_adds_that_would_outgrow_the_memory_are_refused_whole(clock):
    engine = Engine(clock=clock, checking=True, max_memory=150_000)
    engine.execute("EF.RESERVE", "f", 1e-30, 4000, 1000)
    for start in range(0, 5000, 500):
        engine.execute("EF.MADD", "f", *range(start, start + 500))
    clock.sleep(0.5)
    before = dump(engine)
    with pytest.raises(CommandError, match="OOM"):
        engine.execute("EF.MADD", "f", *range(5000, 5500))
    assert dump(engine) == before
    assert not any(engine.execute("EF.MADD", "f", *range(500)))
    clock.sleep(0.75)
    assert all(engine.execute("EF.MADD", "f", *range(5000, 5500)))


def test_adds_for_which_the_system_has_no_memory_are_refused_whole(clock):
    engine = Engine(clock=clock)
    engine.execute("EF.RESERVE", "f", 1e-6, 100, 1000)
    engine.execute("EF.MADD", "f", *range(130))
    clock.sleep(0.5)
    before = dump(engine)
    memory.fail_after(0)
    try:
        with pytest.raises(CommandError, match="OOM"):
            engine.execute("EF.MADD", "f", *range(200))
    finally:
        memory.fail_after(None)
    assert dump(engine) == before


def test_an_item_made_to_collide_gets_an_error_in_its_place(engine):
    engine.execute("EF.RESERVE", "f", 1e-6, 20_000, 1000)
    *answers, last = engine.execute("EF.MADD", "f", *sharing_two_buckets(33), "honest")
    assert (answers[:32], last) == ([True] * 32, True)
    assert "made to collide" in str(answers[32])


def test_a_snapshot_and_a_journal_give_the_same_bytes_at_any_later_time(clock, tmp_path):
    own = Module("own")
    own.command("BYTES", args=[Key("key")])(lambda db, key: EXPIRING.dump(db.get(key, EXPIRING)))
    (table := CommandTable()).load(own)

    def saved(db):
        requests = [("BYTES", "plain"), ("BYTES", "refreshed"), ("CF.DEBUG", "cuckoo")]
        requests += [("CF.SCANDUMP", "cuckoo", cursor) for cursor in range(1, 2000, 64)]
        return [db.execute_command(*request) for request in requests]

    rng = random.Random(0)
    with opened(tmp_path, table=table, clock=clock) as db:
        run = db.execute_command
        run("EF.RESERVE", "plain", 0.01, 20, 8000)
        run("EF.RESERVE", "refreshed", 0.01, 20, 8000, "REFRESH")
        run("CF.RESERVE", "cuckoo", 64)
        for step in range(120):
            clock.sleep(-1e6 if step == 60 else rng.choice([0, 0.25, 1, 3, -2]))
            items = rng.choices(range(150), k=rng.choice([1, 1, 30]))
            for key in ("plain", "refreshed"):
                run("EF.MADD", key, *items)
                clock.sleep(0.5)
                run(rng.choice(["EF.EXISTS", "EF.ADD"]), key, items[0])
            run("CF.INSERTNX", "cuckoo", "ITEMS", *items)
            run("CF.DEL", "cuckoo", items[0])
            if step == 60:
                db.save()
        clock.sleep(2)
        assert run("EF.ADD", "plain", items[0]) == 0  # which only ages it
        written = saved(db)
    clock.sleep(1000)
    with opened(tmp_path, table=table, clock=clock) as db:
        assert saved(db) == written
