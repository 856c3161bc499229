"""What the recordings from RedisBloom leave out."""

import struct

import pytest

from probds import CuckooFilter, FormatError
from probds.commands import OK, CommandError, Engine
from probds.commands.modules.cuckoo import CUCKOO


@pytest.fixture
def db():
    return Engine(checking=True).execute


def figures(db, key="f"):
    return dict(pair.split(":") for pair in db("CF.DEBUG", key).split())


def dumped(db, key="f"):
    cursor, data = db("CF.SCANDUMP", key, 0)
    while cursor:
        yield cursor, data
        cursor, data = db("CF.SCANDUMP", key, cursor)


def test_commands_and_the_object_make_the_same_filter(db):
    own = CuckooFilter(64, layout="redis")
    own.update(range(300))
    own.remove_many(range(0, 300, 2))
    own.update(range(280, 320), nx=True)
    db("CF.INSERT", "f", "CAPACITY", 64, "ITEMS", *range(200))
    assert all(db("CF.ADD", "f", n) for n in range(200, 300))
    assert all(db("CF.DEL", "f", n) for n in range(0, 300, 2))
    db("CF.INSERTNX", "f", "ITEMS", *range(280, 300))
    for n in range(300, 320):
        db("CF.ADDNX", "f", n)
    assert CuckooFilter.from_redis(dumped(db)) == own


def test_deleting_and_compacting_drop_tables_and_lose_nothing(db):
    db("CF.RESERVE", "f", 16, "EXPANSION", 2)
    db("CF.INSERT", "f", "ITEMS", *range(200))
    grown = int(figures(db)["filters"])
    for n in range(190):
        assert db("CF.DEL", "f", n)
        assert all(db("CF.MEXISTS", "f", *range(n + 1, 200)))
    assert int(figures(db)["filters"]) < grown
    assert db("CF.COMPACT", "f") == OK
    assert all(db("CF.MEXISTS", "f", *range(190, 200)))
    assert db("CF.DEBUG", "f") == (
        "bktsize:2 buckets:8 items:10 deletes:0 filters:1 max_iterations:20 expansion:2"
    )


def test_a_full_filter_loses_nothing_to_the_adds_that_it_refuses(db):
    db("CF.RESERVE", "f", 64, "EXPANSION", 0, "BUCKETSIZE", 3)
    answers = db("CF.INSERT", "f", "ITEMS", *range(200))
    added = [n for n, answer in enumerate(answers) if answer != -1]
    assert 80 < len(added) <= 96
    assert all(db("CF.MEXISTS", "f", *added))
    assert set(db("CF.INSERTNX", "f", "ITEMS", *range(200))) == {0, -1}


def test_a_filter_with_32_tables_takes_no_more(db):
    assert all(db("CF.ADD", "f", "a") for _ in range(125))
    for request in [("CF.ADD", "f", "b"), ("CF.ADDNX", "f", "a"), ("CF.INSERT", "f", "ITEMS", "b")]:
        with pytest.raises(CommandError, match="Maximum expansions reached"):
            db(*request)
    assert db("CF.COUNT", "f", "a") == 125


def header(items=1, buckets=2, tables=1, bucket_size=2, evictions=20, expansion=1):
    return struct.pack("<QQQQHHH", items, buckets, 0, tables, bucket_size, evictions, expansion)


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (("CF.SCANDUMP", "f", -1), "Invalid position"),
        (("CF.SCANDUMP", "f", "x"), "Invalid position"),
        (("CF.LOADCHUNK", "f", 0, "x"), "Invalid position"),
        (("CF.LOADCHUNK", "f", 1, header()), "item exists"),
        (("CF.LOADCHUNK", "f", 2, "long"), "Couldn't load chunk!"),
        (("CF.LOADCHUNK", "f", 1027, "long"), "Couldn't load chunk!"),
        (("CF.LOADCHUNK", "new", 5, "long"), "not found"),
        (("CF.LOADCHUNK", "new", 1, "short"), "Invalid header"),
        (("CF.LOADCHUNK", "new", 1, header(buckets=2**46)), "OOM"),
        *[
            (("CF.LOADCHUNK", "new", 1, header(**wrong)), "Couldn't create filter!")
            for wrong in [
                {"buckets": 0},
                {"buckets": 2**63},
                {"tables": 0},
                {"tables": 2**40},
                {"tables": 2, "expansion": 0},
                {"tables": 900, "expansion": 32768},
                {"bucket_size": 0},
                {"evictions": 0},
                {"expansion": 3},
            ]
        ],
    ],
)
def test_bad_chunks_and_cursors_change_nothing(words, error):
    db = Engine(checking=True, max_memory=2**20).execute
    db("CF.ADD", "f", "a")
    with pytest.raises(CommandError, match=error):
        db(*words)
    assert (db("KEYS", "*"), db("CF.COUNT", "f", "a")) == ([b"f"], 1)


def test_an_insert_ends_where_memory_does():
    db = Engine(checking=True, max_memory=2**16).execute
    db("CF.RESERVE", "f", 8, "EXPANSION", 32768)
    *added, refused = db("CF.INSERT", "f", "ITEMS", *range(50))
    assert str(refused).startswith("OOM")
    assert added == db("CF.MEXISTS", "f", *range(len(added))) == [True] * int(figures(db)["items"])


def test_a_key_cannot_be_given_the_blocked_layout():
    with pytest.raises(FormatError, match='layout="redis"'):
        CUCKOO.load(CuckooFilter(9).to_bytes())
