import random
from collections import Counter

import pytest

from probds import FormatError, TopK
from probds.commands import CommandError, Engine


@pytest.fixture
def db():
    return Engine()


def test_counting_listing_and_ageing(db):
    assert db.execute("TOP.LIST", "t") == {}
    assert db.execute("TOP.BOUNDS", "t", "a") == [0, 0]
    assert db.execute("TOP.ADD", "t", "a", "b", "a") == [1, 1, 2]
    db.execute("EXPIRE", "t", 100)
    assert db.execute("TOP.INCRBY", "t", "b", 7, "c", 4) == [8, 4]
    assert list(db.execute("TOP.LIST", "t").items()) == [(b"b", 8), (b"c", 4), (b"a", 2)]
    db.execute("TOP.DECAY", "t", 0.5)
    assert db.execute("TOP.LIST", "t", "COUNT", 1) == {b"b": 4}
    assert db.execute("TOP.INFO", "t") == {"k": 10, "counters": 2048, "total": 7, "max-error": 0}
    assert db.execute("TTL", "t") == 100


def test_merged_bounds_hold_the_true_counts(db):
    chance, truth = random.Random(1), Counter()
    for key in "abc":
        items = [int(chance.paretovariate(0.7)) for _ in range(3000)]
        truth.update(items)
        db.execute("TOP.RESERVE", key, 3, "COUNTERS", 32)
        db.execute("TOP.ADD", key, *items)
    db.execute("TOP.MERGE", "a", "a", "b", "b", "c", "missing")
    assert list(db.execute("TOP.LIST", "a")) == [b"1", b"2", b"3"]
    assert 0 < db.execute("TOP.INFO", "a")["max-error"] <= 2 * 9000 / 32
    for item, count in truth.items():
        low, high = db.execute("TOP.BOUNDS", "a", item)
        assert low <= count <= high


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("TOP.RESERVE t 3", "exists"),
        ("TOP.RESERVE new 3 COUNTERS 5", "twice k"),
        ("TOP.INCRBY t a 1 b 0", "count must be"),
        (f"TOP.INCRBY t a 1 b {2**52}", "total count"),
        ("TOP.MERGE t twin", "total count"),
        ("TOP.MERGE new t text", "WRONGTYPE"),
        ("TOP.ADD text a", "WRONGTYPE"),
        ("TOP.DECAY t 1", "factor must be"),
        ("TOP.DECAY new 0.5", "no such key"),
    ],
)
def test_a_refused_request_changes_nothing(db, line, message):
    db.execute("TOP.INCRBY", "t", "a", 2**52 + 1)
    db.execute("COPY", "t", "twin")
    db.execute("SET", "text", "v")
    with pytest.raises(CommandError, match=message):
        db.execute(*line.split())
    assert (db.execute("DBSIZE"), db.execute("TOP.LIST", "t")) == (3, {b"a": 2**52 + 1})


def test_a_sketch_that_ages_by_itself_cannot_be_loaded_into_a_key(db):
    with pytest.raises(FormatError, match="half-life"):
        db.table.types["topk"].load(TopK(1, half_life=1).to_bytes())
