"""Each reply of each call is lost in turn. The call is right, or raises the connection's error."""

import contextlib
import itertools

import pytest
import redis
import redis.asyncio.retry
import redis.retry
import valkey
from redis.backoff import NoBackoff

from probds import BloomFilter, HyperLogLog, SortedSet
from probds.remote import CacheGuard, Lock, RedisBloomFilter, RedisLimiter, pull, push, transfer
from tests.remote.sites import Site, Style, eventually

BROKEN = redis.ConnectionError, redis.TimeoutError, valkey.ConnectionError
LONG = 1000  # a lease that nobody could wait out


@pytest.fixture(
    params=[
        ("redis-module", Style(), "resends"),
        ("redis", Style(is_async=True, protocol=3, decodes=True), "resends"),
        ("redis", Style(protocol=3), "gives up"),
        ("valkey-module", Style(is_async=True), "times out"),
        ("valkey-cluster-module", Style(), "as it is"),
        ("valkey-cluster-module", Style(is_async=True), "as it is"),
        ("valkey-cluster-module", Style(package="valkey"), "as it is"),
        ("serve", Style(), "resends"),
    ],
    ids=lambda choice: "-".join(map(str, choice)),
)
def lossy(request, server_named, network):
    name, style, habit = request.param
    retry = (redis.asyncio if style.is_async else redis).retry.Retry
    options = {
        "resends": {"retry": retry(NoBackoff(), 3)},
        "gives up": {"retry": None},
        "times out": {"retry": None, "socket_timeout": 0.3},
        "as it is": {},
    }[habit]
    with contextlib.closing(Site(name, server_named(name), style)) as site:
        front, routing = network.before(site.server)
        site.client = site.to(front, **options, **routing)
        site.has_filters = name != "redis"

        def each_reply(case):
            """`case` sets up under a new key, yields the call, and gets its result or None."""
            for n in itertools.count(0):  # the first run teaches the client and loses nothing
                steps = case(f"key{n}")
                call = next(steps)
                network.lose(n, silently=habit == "times out")
                try:
                    result = [site.run(call())]
                except BROKEN:
                    result = None
                was_lost = network.mend()
                assert result or (n and was_lost)
                with pytest.raises(StopIteration):
                    steps.send(result)
                if not was_lost:
                    assert n > 1
                    return

        site.each_reply = each_reply
        yield site


def keys_of(site, name):
    return [key for key in site.plain.scan_iter(f"{name}:*") if b"receipt" not in key]


@pytest.mark.parametrize("exists", [True, False])
def test_a_new_item_is_never_called_seen(lossy, exists):
    def case(name):
        seen = RedisBloomFilter(lossy.client, name, 1000, 1e-9, shards=3)
        if exists:
            lossy.run(seen.add("old"))
        result = yield lambda: seen.add_many(["old", *range(9), 0])
        assert not result or result[0].tolist() == [not exists, *[True] * 9, False]
        eventually(lambda: not lossy.plain.exists(f"{name}:creating"), 5)
        lossy.run(seen.add("last"))
        eventually(lambda: len(keys_of(lossy, name)) == 3)

    lossy.each_reply(case)


def test_a_rebuild_is_whole_or_undone(lossy):
    def case(name):
        other = RedisBloomFilter(lossy.plain, name, 1000, 1e-9, shards=2)
        other.add("old")
        seen = RedisBloomFilter(lossy.client, name, 1000, 1e-9, shards=2)
        result = yield lambda: seen.rebuild(["new"], capacity=1000)
        eventually(lambda: len(keys_of(lossy, name)) == 2)
        found = other.contains_many(["old", "new"]).tolist()
        assert found == [False, True] or (not result and found == [True, False])

    lossy.each_reply(case)


def test_a_deleted_filter_leaves_nothing(lossy):
    def case(name):
        RedisBloomFilter(lossy.plain, name, 1000, shards=2).add("old")
        yield RedisBloomFilter(lossy.client, name, 1000).delete
        eventually(lambda: len(keys_of(lossy, name)) == 2 * lossy.plain.exists(name))

    lossy.each_reply(case)


def test_a_lock_is_taken_or_left_free(lossy):
    def case(name):
        lock = Lock(lossy.client, name, LONG)
        result = yield lambda: lock.acquire(timeout=0)
        assert result in ([True], None)
        assert lock.held == bool(result)
        eventually(lambda: lossy.plain.exists(name) == lock.held)

    lossy.each_reply(case)


def test_an_extension_loses_no_lock(lossy):
    def case(name):
        lossy.run((lock := Lock(lossy.client, name, LONG)).acquire())
        result = yield lambda: lock.extend(3 * LONG)
        assert lock.held
        assert (lock.remaining > 2 * LONG) == bool(result)

    lossy.each_reply(case)


@pytest.mark.parametrize("tries_again", [True, False])
def test_a_release_is_never_taken_for_a_loss(lossy, tries_again):
    def case(name):
        lossy.run((lock := Lock(lossy.client, name, LONG)).acquire())
        result = yield lock.release
        if not result and tries_again:
            lossy.run(lock.release())
        assert not lock.held
        eventually(lambda: not lossy.plain.exists(name), 0 if result or tries_again else 60)

    lossy.each_reply(case)


@pytest.mark.parametrize("state", ["cold", "stale"])
def test_a_guard_loads_once_and_stores(lossy, state):
    def case(name):
        if state == "stale":
            lossy.plain.set(f"{name}:a", b'1 - 1 99999999999999 0 v\n"stale"')
        loads = []
        guard = CacheGuard(
            lossy.client, lambda key: loads.append(key) or "new", 100, name=name, lease=LONG
        )
        assert (yield lambda: guard.get("a")) == ["new"]
        assert CacheGuard(lossy.plain, str, 100, name=name, lease=LONG).get("a") == "new"
        assert (loads, guard.stats["outages"]) == (["a"], 0)

    lossy.each_reply(case)


@pytest.mark.parametrize("rate", ["2/day", "2/day; 3/week"])
def test_a_limiter_admits_nothing_extra(lossy, rate):
    def case(name):
        assert RedisLimiter(lossy.plain, rate).allow(name, cost=2)
        limiter = RedisLimiter(lossy.client, rate, on_outage="allow")
        assert (yield lambda: limiter.allow(name)) == [False]

    lossy.each_reply(case)


@pytest.mark.parametrize("algorithm", ["sliding", "weighted", "gcra"])
def test_a_refund_that_is_sent_again_is_given_once(lossy, algorithm):
    def case(name):
        direct = RedisLimiter(lossy.plain, "20/year", algorithm=algorithm)
        held = direct.reserve(name, 10).__enter__()
        assert direct.allow(name, 5)
        limiter = RedisLimiter(lossy.client, "20/year", algorithm=algorithm)
        settling = lambda: limiter._settle(name, held._waiting.tickets, 6)  # noqa: E731
        yield lambda: limiter._runtime.drive(settling())
        assert direct.peek(name).remaining in (5, 9)

    lossy.each_reply(case)


def filled(structure, items):
    structure.update(items)
    return structure


VERSIONS = {
    "sketch": lambda first: filled(HyperLogLog(), range(first, first + 50)),
    "filter": lambda first: filled(BloomFilter(99, layout="redis"), range(first, first + 50)),
    "sorted set": lambda first: SortedSet({n: n for n in range(first, first + 50)}),
}


@pytest.fixture(params=VERSIONS)
def versions(request, lossy, monkeypatch):
    monkeypatch.setattr(transfer, "_CHUNK_MEMBERS", 30)
    kind = "sketch" if request.param == "filter" and not lossy.has_filters else request.param
    return VERSIONS[kind](0), VERSIONS[kind](100)


def test_a_push_leaves_a_whole_value(lossy, versions):
    old, new = versions

    def case(name):
        push(lossy.plain, name, old)
        result = yield lambda: push(lossy.client, name, new, ttl=LONG)
        stored = pull(lossy.plain, name)
        assert stored == new or (not result and stored == old)
        assert (lossy.plain.ttl(name) > 0) == (stored == new)
        assert keys_of(lossy, name) == []

    lossy.each_reply(case)


def test_a_pull_gives_a_whole_value(lossy, versions):
    def case(name):
        push(lossy.plain, name, versions[0])
        assert (yield lambda: pull(lossy.client, name)) in ([versions[0]], None)

    lossy.each_reply(case)


def test_a_merging_push_is_merged(lossy):
    old, new = (VERSIONS["sketch"](first) for first in (0, 100))

    def case(name):
        push(lossy.plain, name, old)
        result = yield lambda: push(lossy.client, name, new, merge=True)
        assert pull(lossy.plain, name) in ([old | new] if result else [old | new, old])
        assert keys_of(lossy, name) == []

    lossy.each_reply(case)
