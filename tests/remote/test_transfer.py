import itertools
import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import redis

from probds import (
    BloomFilter,
    CuckooFilter,
    FormatError,
    GeoIndex,
    HyperLogLog,
    ScalableBloomFilter,
    SortedSet,
)
from probds.remote import pull, push, transfer
from probds.remote._client.transaction import Transaction
from tests.remote.sites import eventually


def sketch_of(items, precision=14):
    sketch = HyperLogLog(precision)
    sketch.update(items)
    return sketch


def has_filters(site):
    try:
        site.plain.execute_command("BF.EXISTS", "any", "item")
    except redis.RedisError:
        return False
    return True


@pytest.mark.parametrize("size", [0, 100, 5000])
def test_a_hyperloglog_travels_both_ways(site, size):
    site.plain.set("pushed", "old", ex=100)
    site.run(push(site.client, "pushed", sketch_of(range(size))))
    site.plain.pfadd("native", *range(size))
    assert site.plain.pfcount("pushed") == site.plain.pfcount("native")
    assert site.plain.ttl("pushed") == -1
    assert site.run(pull(site.client, "native")) == sketch_of(range(size))


@pytest.mark.parametrize("key", ["visitors", "{tag}:visitors", "odd}{"])
def test_a_hyperloglog_merges_into_what_is_there(site, key):
    site.run(push(site.client, key, sketch_of(range(600)), merge=True, ttl=100))
    site.plain.pfadd(key, *range(900, 1000))
    site.run(push(site.client, key, sketch_of(range(500, 900)), merge=True))
    assert site.plain.pfcount(key) == 1001
    assert 0 < site.plain.ttl(key) <= 100
    assert site.stored() == [key.encode()]


def test_a_sorted_set_travels_both_ways(site):
    scores = {b"\xff\x00": -math.inf, "é": math.inf, "": 1e-300, bytes(2 << 20): 0.1 + 0.2}
    scores |= {n: random.Random(n).uniform(-1e9, 1e9) for n in range(3996)}
    local = SortedSet(scores)
    site.plain.set("board", "old", ex=100)
    site.run(push(site.client, "board", local))
    encode = site.plain.get_encoder().encode
    expected = [(encode(member), score) for member, score in local.items()]
    assert [tuple(pair) for pair in site.plain.zrange("board", 0, -1, withscores=True)] == expected
    assert (site.plain.ttl("board"), site.stored()) == (-1, [b"board"])

    pulled = site.run(pull(site.client, "board"))
    assert [(encode(member), score) for member, score in pulled.items()] == expected
    assert list(pulled)[-1] == ("é" if site.style.decodes else "é".encode())

    site.run(push(site.client, "board", SortedSet({"a": 1}), ttl=1000))
    assert 900 < site.plain.ttl("board") <= 1000
    site.run(push(site.client, "board", SortedSet()))
    assert site.stored() == []


def test_a_geo_index_is_searched_alike_on_both_sides(site):
    rng = np.random.default_rng(2)
    places = GeoIndex()
    places.add_many(range(500), lon=rng.uniform(0, 5, 500), lat=rng.uniform(45, 50, 500))
    site.run(push(site.client, "places", places))
    around = {"longitude": 2.5, "latitude": 47.5, "radius": 80, "unit": "km"}
    expected = [int(member) for member in site.plain.geosearch("places", sort="ASC", **around)]
    pulled = site.run(pull(site.client, "places", GeoIndex))
    for index in (places, pulled):
        hits = index.search(lon=2.5, lat=47.5, radius=80, unit="km")
        assert [int(hit.member) for hit in hits] == expected != []


@pytest.mark.parametrize(
    "make",
    [
        lambda: BloomFilter(1_000_000, 0.001, layout="redis"),
        lambda: ScalableBloomFilter(100, layout="redis"),
    ],
    ids=["fixed", "scalable"],
)
def test_a_filter_travels_to_a_server_with_filters_and_is_refused_by_others(site, make):
    local = make()
    local.update(range(1000))
    site.plain.set("seen", "old")
    if has_filters(site):
        site.run(push(site.client, "seen", local))
        found = site.plain.execute_command("BF.MEXISTS", "seen", *range(2000))
        assert found == local.contains_many(range(2000)).tolist()
        assert site.plain.execute_command("BF.ADD", "seen", "new") == local.add("new")
        assert site.run(pull(site.client, "seen")) == local
    else:
        with pytest.raises(redis.ResponseError, match=r"no BF\.\* commands.*RedisBloomFilter"):
            site.run(push(site.client, "seen", local))
        assert site.plain.get("seen") == b"old"
    assert (site.plain.ttl("seen"), site.stored()) == (-1, [b"seen"])


@pytest.mark.parametrize(("capacity", "size"), [(100, 0), (100, 500), (2**21, 500)])
def test_a_cuckoo_filter_travels_to_a_server_with_filters(site, capacity, size):
    (local := CuckooFilter(capacity, layout="redis")).update(range(size))
    if not has_filters(site):
        with pytest.raises(redis.ResponseError, match=r"no CF\.\* commands.*--load cuckoo"):
            site.run(push(site.client, "seen", local))
        return
    site.run(push(site.client, "seen", local))
    assert site.run(pull(site.client, "seen", CuckooFilter)) == local
    assert site.plain.execute_command("CF.ADDNX", "seen", "new") == local.add("new", nx=True)
    assert site.run(pull(site.client, "seen")) == local


def test_a_cuckoo_filter_that_is_never_left_alone_is_pulled_whole(site, monkeypatch):
    if not has_filters(site):
        pytest.skip("this server has no CF.* commands")
    (local := CuckooFilter(100, layout="redis")).update(range(500))
    push(site.plain, "seen", local)
    call, removed = Transaction.call, itertools.count()

    async def disturbed(*command):
        for item in itertools.islice(removed, 30):  # enough to move others to older tables
            assert site.plain.execute_command("CF.DEL", "seen", item) == local.remove(item)
        return await call(*command)

    monkeypatch.setattr(Transaction, "call", disturbed)
    assert site.run(pull(site.client, "seen")) == local


def test_a_pull_never_joins_halves_of_two_pushes(site, monkeypatch):
    monkeypatch.setattr(transfer, "_CHUNK_MEMBERS", 20)
    versions = [SortedSet({f"{v}:{n}": v for n in range(100)}) for v in range(2)]
    push(site.plain, "board", versions[0])
    done, seen = threading.Event(), []

    def keep_pushing():
        while not done.is_set():
            push(site.plain, "board", random.choice(versions))

    def has_seen_both():
        pulled = site.run(pull(site.client, "board"))
        seen.append((len(pulled), *set(pulled.values())))
        return len(seen) >= 30 and len(set(seen)) >= 2

    with ThreadPoolExecutor() as pool:
        pusher = pool.submit(keep_pushing)
        try:
            eventually(has_seen_both)
        finally:
            done.set()
    pusher.result()
    assert set(seen) == {(100, 0), (100, 1)}


@pytest.mark.parametrize("change", ["add", "replace"])
def test_a_filter_is_pulled_while_it_grows_but_not_while_it_is_replaced(server_named, change):
    versions = [ScalableBloomFilter(100, layout="redis") for _ in range(2)]
    for first, version in enumerate(versions):
        version.update(range(first, 1000, 2))
    turns, port = itertools.count(1), server_named("serve").port

    class Interrupted(redis.Connection):
        """Another client changes the key before each chunk is asked for."""

        def send_command(self, *command, **options):
            if command[0] == "BF.SCANDUMP" and change == "add":
                other.execute_command("BF.ADD", "seen", -next(turns))
            elif command[0] == "BF.SCANDUMP":
                push(other, "seen", versions[next(turns) % 2])
            super().send_command(*command, **options)

    pool = redis.ConnectionPool(Interrupted, host="127.0.0.1", port=port)
    with redis.Redis("127.0.0.1", port) as other, redis.Redis.from_pool(pool) as client:
        push(other, "seen", versions[0])
        if change == "add":
            assert pull(client, "seen").contains_many(range(0, 1000, 2)).all()
        else:
            with pytest.raises(redis.WatchError, match="kept being replaced"):
                pull(client, "seen")


def test_a_push_that_fails_halfway_leaves_the_old_value_and_nothing_else(own_site):
    own_site.plain.zadd("board", {"old": 1})
    own_site.plain.config_set("maxmemory", own_site.plain.info()["used_memory"] + (3 << 20))
    large = SortedSet({f"{n:0100}": n for n in range(60_000)})
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        own_site.run(push(own_site.client, "board", large))
    assert own_site.plain.info("commandstats")["cmdstat_zadd"]["calls"] > 2
    assert own_site.stored() == [b"board"]
    assert own_site.plain.zrange("board", 0, -1) == [b"old"]


def test_a_push_whose_temporary_key_is_evicted_publishes_nothing(own_site, monkeypatch):
    chunks = transfer._zadd_chunks

    def with_eviction(pairs):
        for number, chunk in enumerate(chunks(pairs)):
            if number == 1:
                (staging,) = own_site.stored()
                assert own_site.plain.ttl(staging) > 0
                own_site.plain.delete(staging)
            yield chunk

    monkeypatch.setattr(transfer, "_zadd_chunks", with_eviction)
    with pytest.raises(redis.RedisError, match="evicted"):
        own_site.run(push(own_site.client, "board", SortedSet(dict.fromkeys(range(3000), 0))))
    assert own_site.stored() == []


def test_what_cannot_travel_is_refused_with_the_way_out(real):
    real.set("text", "hello")
    real.sadd("set", "a")
    real.pfadd("sketch", "a")
    for attempt, error, message in [
        (lambda: push(real, "k", HyperLogLog(16)), ValueError, "fold it"),
        (lambda: push(real, "k", BloomFilter(9)), ValueError, 'layout="redis"'),
        (lambda: push(real, "k", {"a": 1}), TypeError, "not dict"),
        (lambda: push(real, "k", SortedSet(), merge=True), TypeError, "pull, combine and push"),
        (lambda: push(real, "k", HyperLogLog(), ttl=0), ValueError, "ttl must be"),
        (
            lambda: push(real, "set", HyperLogLog(), merge=True, ttl=9),
            redis.RedisError,
            "WRONGTYPE",
        ),
        (lambda: pull(real, "k"), KeyError, "'k'"),
        (lambda: pull(real, "text"), FormatError, "not a Redis HyperLogLog"),
        (lambda: pull(real, "set"), TypeError, "holds a set"),
        (lambda: pull(real, "sketch", GeoIndex), TypeError, "HyperLogLog, not a GeoIndex"),
    ]:
        with pytest.raises(error, match=message):
            attempt()
    assert {key: real.ttl(key) for key in real.scan_iter()} == {
        b"text": -1,
        b"set": -1,
        b"sketch": -1,
    }
