"""The server sees the memory of values, limits it, and gets it back."""

import pytest
import redis

from tests.redis.harness import eventually

MB = 1 << 20
FILTER_OF_1_MB = (0.01, 760_000)


def used(db):
    return db.info("memory")["used_memory"]


def test_memory_usage_and_used_memory_follow_a_filter(db):
    before = used(db)
    db("BF.RESERVE", "seen", 0.01, 7_600_000)
    (size,) = db("BF.INFO", "seen", "SIZE")
    assert size < db.memory_usage("seen") < size + 1000
    assert size - MB < used(db) - before < 1.3 * size
    db.unlink("seen")
    assert used(db) < before + MB


def test_memory_usage_follows_changes_in_place(db):
    db("HIST.CREATE", "latency", 1)
    empty = db.memory_usage("latency")
    db("HIST.ADD", "latency", *range(1000))
    assert db.memory_usage("latency") == empty + 100 * 1000


def test_without_eviction_writes_stop_at_maxmemory(db):
    db.config_set("maxmemory", limit := used(db) + 20 * MB)
    replies = db.many([("BF.RESERVE", key, *FILTER_OF_1_MB) for key in range(100)])
    assert 10 < db.dbsize() <= 20
    assert isinstance(replies[-1], redis.exceptions.OutOfMemoryError)
    assert used(db) < limit + MB
    assert db("BF.EXISTS", 0, "ann") == 0


@pytest.mark.parametrize("lazily", ["no", "yes"])
@pytest.mark.parametrize("held_in", ["kernel", "python"])
def test_eviction_takes_only_what_it_needs(db, held_in, lazily):
    limit = used(db) + 20 * MB
    db("CONFIG", "SET", "maxmemory", limit, "maxmemory-policy", "allkeys-lru")
    db.config_set("lazyfree-lazy-eviction", lazily)
    sizes = []
    for key in range(40):
        if held_in == "kernel":
            db("BF.RESERVE", key, *FILTER_OF_1_MB)
        else:
            db("PROBE.WRITE", key, f"db.put(key, NOTES, ['x' * {MB}])")
        sizes.append(db.dbsize())
    assert 10 < min(sizes[20:]) <= max(sizes) <= 21


def test_what_could_never_fit_evicts_nothing(db):
    db("CONFIG", "SET", "maxmemory", used(db) + 20 * MB, "maxmemory-policy", "allkeys-lru")
    db("BF.ADD", "small", "ann")
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        db("BF.RESERVE", "large", 0.01, 100_000_000)
    assert db.keys() == [b"small"]


def test_values_that_another_thread_frees_come_back(db):
    db.many([("BF.ADD", key, "ann") for key in range(10_000)])
    db("BF.RESERVE", "large", *FILTER_OF_1_MB)
    held = db.figure("kernel_bytes")
    assert db.figure("values") == 10_001
    db.flushall(asynchronous=True)
    eventually(lambda: db.figure("values") == 0)
    eventually(lambda: db.info("memory")["lazyfree_pending_objects"] == 0)
    assert db.figure("ballast_bytes") == 0
    assert db.figure("kernel_bytes") < held - 2 * MB


def test_commands_leak_nothing(db):
    lap = [
        ("BF.MADD", "seen", "ann", "bo"),
        ("BF.ADD", "seen", "cy"),
        ("BF.EXISTS", "seen", "cy"),
        ("BF.EXISTS", "missing", "cy"),
        ("BF.INFO", "seen"),
        ("BF.INFO", "missing"),
        ("RL.HIT", "log", 100, 60_000, "COST", 40),
        ("RL.HIT", "log", 70, 60_000, "COST", 70),
        ("RL.HIT", "seen", 1, 1),
        ("BF.ADD", "log", "cy"),
        ("RL.GCRA", "bucket", 1, 60_000),
        ("BF.REBUILD", "seen", "log"),
        ("NOTE.RANDOM", "notes"),
        ("NOTE.COPY", "notes", "TO", "copy"),
        ("COPY", "seen", "copy", "REPLACE"),
        ("DEL", "seen", "log", "bucket", "notes", "copy"),
    ]

    def after_laps(count):
        db.many(lap * count)
        db("PROBE.READ", "key", "import gc; gc.collect()")
        return db.figure("python_blocks"), db.figure("kernel_bytes")

    blocks, kernel_bytes = after_laps(50)
    later_blocks, later_kernel_bytes = after_laps(500)
    assert later_blocks < blocks + 250
    assert later_kernel_bytes == kernel_bytes
