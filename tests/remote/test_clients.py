"""Clients as people set them up: reading from replicas, caching, or from another package."""

import contextlib
import pickle
import subprocess
import sys

import pytest
import redis
import valkey
from redis.cache import CacheConfig
from redis.cluster import LoadBalancingStrategy

from probds import BloomFilter, HyperLogLog, SortedSet
from probds.remote import (
    CacheGuard,
    Lock,
    LockNotHeld,
    RedisBloomFilter,
    RedisLimiter,
    pull,
    push,
)
from tests.cluster import RealCluster
from tests.redis.harness import loading
from tests.remote.sites import Site, Style, eventually, paused, stopped


def reads_its_own_writes(site, client, has_filters):
    """Each read comes twice, since a client may take turns among the nodes."""
    rows = {"a": "old"}
    guard = site.blocking(CacheGuard(client, rows.get, 100, name="g"))
    seen = site.blocking(RedisBloomFilter(client, "seen", 1000, 1e-9))
    limiter = site.blocking(RedisLimiter(client, "9/day"))
    for turn in range(3):
        rows["a"] = turn
        guard.invalidate("a")
        assert [guard.get("a"), guard.get("a"), guard.get("a")] == [turn] * 3
        assert not seen.contains(turn)
        assert seen.add(turn)
        assert [seen.contains(turn), seen.contains(turn)] == [True] * 2
        assert [seen.count(), seen.count()] == [turn + 1] * 2
        assert limiter.allow("ann")
        assert [limiter.peek("ann").remaining for _ in range(2)] == [8 - turn] * 2
        with site.blocking(Lock(client, "job", 30)) as lock:
            lock.extend()
        sketch, bloom = HyperLogLog(), BloomFilter(99, layout="redis")
        sketch.add(turn)
        bloom.add(turn)
        for value in (sketch, SortedSet({turn: 1}), *[bloom] * has_filters):
            site.run(push(client, "value", value))
            assert [site.run(pull(client, "value")) for _ in range(2)] == [value] * 2
    seen.rebuild(["new"])
    assert seen.contains_many(["new", 0]).tolist() == [True, False]
    limiter.clear()
    assert limiter.peek("ann").remaining == 9


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "module"])
def replicated(request, tmp_path_factory):
    options = loading(["bloom", "limit"]) if request.param else []
    with RealCluster(
        "redis", tmp_path_factory.mktemp("r"), *options, size=1, replicas=1
    ) as cluster:
        cluster.has_filters = request.param
        yield cluster


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("package", "options"),
    [
        ("redis", {"load_balancing_strategy": LoadBalancingStrategy.ROUND_ROBIN_REPLICAS}),
        ("valkey", {"read_from_replicas": True}),
    ],
)
def test_no_answer_comes_from_a_replica(replicated, is_async, package, options):
    style = Style(is_async=is_async, package=package)
    with contextlib.closing(Site("cluster", replicated, style)) as site:
        client = site.to(replicated, **options)
        with replicated.replicas[0].client() as replica:
            replica.config_resetstat()
            reads_its_own_writes(site, client, replicated.has_filters)
            stats = replica.info("stats")
            lookups = stats["keyspace_hits"] + stats["keyspace_misses"]
            asked = {name.removeprefix("cmdstat_") for name in replica.info("commandstats")}
            assert not asked & {"get", "exists", "type", "scan", "bitfield_ro", "bitcount", "zcard"}
            assert not {name.lower() for name in asked} & {
                "bf.mexists",
                "bf.card",
                "bf.scandump",
                "rl.peek",
            }
            for _ in range(2):  # as the client's own reads do
                site.run(client.get("other"))
            stats = replica.info("stats")
            assert stats["keyspace_hits"] + stats["keyspace_misses"] > lookups


@pytest.mark.parametrize("name", ["redis", "redis-cluster-module"])
def test_no_answer_comes_from_the_clients_cache(server_named, name):
    with contextlib.closing(
        Site(name, server_named(name), Style(protocol=3, decodes=True))
    ) as site:
        client = site.to(site.server, cache_config=CacheConfig())
        reads_its_own_writes(site, client, "module" in name)
        assert client.get(b"g:a").startswith("1 ")  # now cached, as text
        assert CacheGuard(client, str, 100, name="g").get("a") == 2


def test_a_blocking_valkey_cluster_client_works(server_named):
    name = "valkey-cluster-module"
    with contextlib.closing(Site(name, server_named(name), Style(package="valkey"))) as site:
        reads_its_own_writes(site, site.client, has_filters=True)


@pytest.mark.parametrize("failing", [stopped, paused])
def test_a_valkey_client_has_outages_and_its_own_errors(own_site, failing):
    client = own_site.to(own_site.server, package="valkey")
    allowing, raising = (
        own_site.blocking(RedisLimiter(client, 1, 6000, timeout=0.05, on_outage=choice))
        for choice in ("allow", "raise")
    )
    assert [allowing.allow("ann"), allowing.allow("ann")] == [True, False]
    with failing(own_site.server):
        assert allowing.allow("ann")
        assert own_site.run(CacheGuard(client, str, 9, name="g", timeout=0.05).get(1)) == "1"
        with pytest.raises((valkey.ConnectionError, valkey.TimeoutError)) as caught:
            raising.allow("ann")
    assert type(pickle.loads(pickle.dumps(caught.value))) is type(caught.value)
    eventually(lambda: not allowing.allow("bo"))


def test_this_packages_errors_are_those_of_both_clients():
    assert issubclass(LockNotHeld, redis.exceptions.LockNotOwnedError)
    assert issubclass(LockNotHeld, valkey.exceptions.LockNotOwnedError)


ONE_PACKAGE = """
import sys
package, absent, port = sys.argv[1:]
sys.modules[absent] = None
from probds.remote import Lock, RedisLimiter
client = __import__(package).from_url(f"redis://127.0.0.1:{port}")
with Lock(client, "job", 30):
    print([RedisLimiter(client, "1/day").allow("ann") for _ in range(2)])
"""


@pytest.mark.parametrize("packages", [("redis", "valkey"), ("valkey", "redis")])
def test_either_package_is_enough(real, real_server, packages):
    command = [sys.executable, "-c", ONE_PACKAGE, *packages, str(real_server.port)]
    assert subprocess.check_output(command, text=True) == "[True, False]\n"


def test_a_cluster_that_fails_over_is_limited_again(tmp_path):
    quick = "--cluster-node-timeout", "500"
    with (
        RealCluster("redis", tmp_path, *quick, size=3, replicas=1) as cluster,
        contextlib.closing(Site("cluster", cluster, Style(is_async=True))) as site,
    ):
        key = next(n for n in range(99) if cluster.owner(f"{{:{n}}}") is cluster.servers[0])
        limiter = site.make(RedisLimiter, 1, 6000, timeout=0.05, on_outage="allow")
        assert limiter.allow(key)
        cluster.servers[0].stop()
        assert limiter.allow(key)
        eventually(lambda: not limiter.allow(key))
