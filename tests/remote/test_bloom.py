import itertools
import json
import threading

import mmh3
import numpy as np
import pyarrow as pa
import pytest
import redis

from probds import BloomFilter, FormatError
from probds.remote import FilterUnavailable, RedisBloomFilter
from tests.remote.sites import eventually, stopped


def manifest(site):
    return json.loads(site.plain.get("seen"))


def shard_keys(site):
    return [key for key in site.stored() if key != b"seen"]


def has_no_litter(site):
    build = manifest(site)["current"]
    expected = [f"seen:{build['id']}:{n}".encode() for n in range(build["shards"])]
    return shard_keys(site) == sorted(expected) and manifest(site)["next"] is None


def test_answers_are_those_of_the_local_filter(site):
    shared = site.make(RedisBloomFilter, "seen", 10_000, 1e-9)
    local = BloomFilter(10_000, 1e-9)
    assert shared.contains("a") is False
    assert site.stored() == []
    for item in ("a", b"a", 7, "7", "é", b"\x00\xff", ""):
        assert shared.add(item) is local.add(item)
        assert shared.contains(item) is True
    batches = [[1, 2, 1, "a"], np.arange(1500), pa.array(["x", None, "x", ""]), [], range(5)]
    for batch in batches:
        assert shared.contains_many(batch).tolist() == local.contains_many(batch).tolist()
        assert shared.add_many(batch).tolist() == local.add_many(batch).tolist()
    assert shared.count() == pytest.approx(local.count(), rel=0.02)
    assert has_no_litter(site)
    shared.delete()
    assert site.stored() == []


def test_a_full_filter_keeps_its_error_rate_and_spreads_over_the_nodes(site):
    seen = site.make(RedisBloomFilter, "seen", 8000, 0.05, shards=32)
    seen.update(range(8000))
    assert seen.contains_many(range(0, 8000, 7)).all()
    assert seen.contains_many(range(8000, 14_000)).mean() <= 0.05
    assert len(shard_keys(site)) == 32
    if site.is_cluster:
        assert len({site.plain.get_node_from_key(key).port for key in shard_keys(site)}) == 3


def test_the_documented_layout_is_what_is_stored_and_what_is_read(real):
    build = {"id": "0a", "capacity": 9, "error_rate": 0.01, "shards": 2, "bits": 999, "probes": 3}
    real.set(
        "seen", json.dumps({"format": 1, "current": {**build, "storage": "bits"}, "next": None})
    )
    for shard in range(2):
        real.setbit(f"seen:0a:{shard}", 0, 1)
    assert RedisBloomFilter(real, "seen", 10**6).add("apple")
    bits = np.unpackbits(np.frombuffer(real.get(f"seen:0a:{mmh3.hash128('apple') % 2}"), np.uint8))
    probes = {1 + mmh3.hash128("apple", 1000 + i) % 999 for i in range(3)}
    assert set(np.flatnonzero(bits)) == {0, *probes}


def test_workers_that_start_together_make_one_filter(site):
    filters = [RedisBloomFilter(site.client, "seen", 4000, 1e-6) for _ in range(12)]
    assert site.together([lambda n=n: filters[n].add(n) for n in range(12)]) == [True] * 12
    assert site.blocking(filters[0]).contains_many(range(12)).all()
    assert has_no_litter(site)


def test_a_rebuild_forgets_what_is_not_in_the_history_and_keeps_what_is_added_meanwhile(site):
    seen = site.make(RedisBloomFilter, "seen", 100, 1e-6)
    other, idle_writer, idle_reader = (RedisBloomFilter(site.plain, "seen", 1) for _ in range(3))
    seen.update(["a", "b", "c"])
    assert "b" in idle_reader
    assert "b" in idle_writer

    def history():
        yield "a"
        assert other.add("during")
        assert not other.add("b")
        yield "c"

    seen.add("gone")
    seen.rebuild(history(), capacity=5000)
    assert idle_writer.add("after")
    items = ["a", "b", "c", "during", "after", "gone"]
    assert idle_reader.contains_many(items).tolist() == [True] * 5 + [False]
    assert manifest(site)["current"]["capacity"] == 5000
    assert has_no_litter(site)


def test_no_reader_misses_an_item_while_writers_and_rebuilds_race(site):
    history, added, done = [], [], threading.Event()
    numbers = itertools.count()
    misses = []

    def write():
        seen = RedisBloomFilter(site.plain, "seen", 3000, 1e-6)
        while not done.wait(0.001):
            history.append(item := next(numbers))
            seen.add(item)
            added.append(item)

    def read():
        seen = RedisBloomFilter(site.plain, "seen", 3000, 1e-6)
        while not done.wait(0.001):
            latest = np.array(added[-20:], dtype=int)
            misses.extend(latest[~seen.contains_many(latest)])

    def query():
        yield from list(history)

    threads = [threading.Thread(target=job) for job in (write, write, read)]
    for thread in threads:
        thread.start()
    try:
        seen = site.make(RedisBloomFilter, "seen", 3000, 1e-6)
        for _ in range(6):
            before = len(added)
            eventually(lambda before=before: len(added) > before + 3)
            seen.rebuild(query())
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert misses == []
    assert seen.contains_many(added).all()
    assert has_no_litter(site)


def test_a_rebuild_that_fails_or_is_overtaken_changes_nothing(site):
    seen, rival = site.make(RedisBloomFilter, "seen", 100), RedisBloomFilter(site.plain, "seen", 1)
    seen.add("old")

    def failing():
        yield from range(2000)
        raise OSError("the database went away")

    def overtaken():
        rival.rebuild(["rival"])
        yield "late"

    with pytest.raises(OSError, match="went away"):
        seen.rebuild(failing())
    assert seen.contains_many(["old", 5]).tolist() == [True, False]
    assert has_no_litter(site)
    with pytest.raises(FilterUnavailable, match="overtaken"):
        seen.rebuild(overtaken())
    assert seen.contains_many(["old", "rival", "late"]).tolist() == [False, True, False]
    assert has_no_litter(site)


def test_an_overfull_filter_grows_when_rebuilt(own_site):
    seen = own_site.make(RedisBloomFilter, "seen", 1000)

    async def rows():
        for n in range(3000):
            yield n

    seen.update(range(3000))
    seen.rebuild(rows() if own_site.style.is_async else range(3000))
    assert seen.contains_many(range(3000)).all()
    assert seen.contains_many(range(3000, 8000)).mean() <= 0.01


def test_a_lost_shard_is_an_error_and_never_a_no(site):
    seen = site.make(RedisBloomFilter, "seen", 100)
    seen.add("a")
    site.plain.delete(*shard_keys(site))
    for use in (seen.contains, seen.add, seen.contains):
        with pytest.raises(FilterUnavailable, match="rebuild it"):
            use("a")
    seen.rebuild(["a"])
    assert seen.contains("a")
    assert has_no_litter(site)


def test_a_server_that_restarts_empty_is_noticed(own_site):
    seen = own_site.make(RedisBloomFilter, "seen", 100)
    seen.add("a")
    with stopped(own_site.server):
        pass
    for use in (seen.contains, seen.add):
        with pytest.raises(FilterUnavailable):
            use("a")
    assert own_site.stored() == []


def test_bad_input_is_named_and_stores_nothing(real):
    seen = RedisBloomFilter(real, "seen", 100)
    for attempt, error, message in [
        (lambda: RedisBloomFilter(real, "seen", 0), ValueError, "capacity"),
        (lambda: RedisBloomFilter(real, "seen", 9, 1), ValueError, "error_rate"),
        (lambda: RedisBloomFilter(real, "seen", 10**18), ValueError, "512 MB"),
        (lambda: RedisBloomFilter(real, "{seen}", 9), ValueError, "braces"),
        (lambda: 1 in RedisBloomFilter(redis.asyncio.Redis(), "a", 9), TypeError, "await"),
        (lambda: seen.update("abc"), TypeError, "not one str"),
        (lambda: seen.update([*range(5000), 1.5]), TypeError, "not float"),
        (lambda: seen.rebuild([None]), TypeError, "not NoneType"),
    ]:
        with pytest.raises(error, match=message):
            attempt()
    assert real.dbsize() == 0
    for value, message in [("12", "something other"), ('{"format": 2}', "newer release")]:
        real.set("seen", value)
        with pytest.raises(FormatError, match=message):
            seen.add("a")
