"""`on_outage` is for a server that cannot serve, and for nothing else."""

import asyncio
import contextlib
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
import valkey.asyncio
from redis.backoff import ConstantBackoff

from probds.remote import CacheGuard, RedisLimiter
from probds.remote._client import pool as pool_queue
from tests.cluster import RealCluster
from tests.platforms import limits_resources, not_on_windows, resource
from tests.remote.sites import Site, Style, eventually, paused, stopped
from tests.servers import RealServer


def failing_open(client, limit=100, **options):
    return RedisLimiter(client, limit, 6000, on_outage="allow", **options)


def burst(site, limiter, hits):
    answers = site.together([lambda: limiter.allow("ann")] * hits)
    assert set(answers) <= {True, False}
    return sum(answers)


def pool_module(site):
    return redis.asyncio if site.style.is_async else redis


def pooled(site, kind, port=None, **options):
    port = port or site.server.port
    pool = getattr(pool_module(site), kind)(host="127.0.0.1", port=port, **options)
    return site.keep(pool_module(site).Redis.from_pool(pool))


def test_a_burst_on_a_new_client_is_limited_even_with_the_shortest_timeout(site):
    assert burst(site, failing_open(site.client, timeout=0.001), 2000) == 100


def test_a_connection_that_another_task_closes_before_the_send_is_tried_again(server_named):
    """A cluster client closes all its connections when one call times out."""

    async def hits():
        port = server_named("valkey").port
        pool = valkey.asyncio.ConnectionPool(host="127.0.0.1", port=port, socket_timeout=60)
        await pool.release(connection := await pool.get_connection("PING"))
        async with valkey.asyncio.Valkey.from_pool(pool) as client:
            limiter = failing_open(client, name="closed under it")
            for turns in range(10):
                assert await limiter.allow("ann")
                hit = asyncio.ensure_future(limiter.allow("ann"))
                for _ in range(turns):
                    await asyncio.sleep(0)
                await connection.disconnect(nowait=True)
                assert await hit

    asyncio.run(hits())


@pytest.mark.parametrize("timeout", [None, 0.1])
@pytest.mark.parametrize(
    ("kind", "options"), [("ConnectionPool", {}), ("BlockingConnectionPool", {"timeout": 0.01})]
)
def test_a_burst_through_two_connections_is_limited(redis_site, kind, options, timeout):
    client = pooled(redis_site, kind, max_connections=2, **options)
    assert burst(redis_site, failing_open(client, timeout=timeout), 1000) == 100


def test_a_burst_over_a_slow_network_is_limited(redis_site, network):
    network.reply_delay = 0.04  # each reply is in time, and a handshake is not
    client = redis_site.to(network.before(redis_site.server)[0], max_connections=20)
    assert burst(redis_site, failing_open(client, timeout=0.1), 300) == 100


FEW_FILES = """
import asyncio, resource, sys, redis.asyncio
from probds.remote import RedisLimiter
async def main():
    client = redis.asyncio.from_url(f"redis://127.0.0.1:{sys.argv[1]}", max_connections=999)
    limiter = RedisLimiter(client, 100, 6000, timeout=0.1, on_outage="allow")
    await limiter.peek("ann")
    resource.setrlimit(resource.RLIMIT_NOFILE, (40, int(sys.argv[2])))
    print(sum(await asyncio.gather(*(limiter.allow("ann") for _ in range(500)))))
asyncio.run(main())
"""


@limits_resources
def test_a_burst_that_uses_up_the_processs_files_is_limited(real, real_server):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    command = [sys.executable, "-c", FEW_FILES, str(real_server.port), str(most)]
    assert subprocess.check_output(command) == b"100\n"


@pytest.mark.parametrize("kind", ["ConnectionPool", "BlockingConnectionPool"])
def test_a_pool_that_other_code_holds_admits_nothing(redis_site, kind):
    client = pooled(redis_site, kind, max_connections=1)
    limiter = redis_site.blocking(failing_open(client, 1, timeout=0.01))
    assert limiter.allow("ann")
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: redis_site.run(client.blpop("nothing", 0.8)))
        eventually(lambda: redis_site.plain.info()["blocked_clients"])
        assert not limiter.allow("ann")


def test_a_pool_that_is_never_given_back_is_an_error(redis_site, monkeypatch):
    monkeypatch.setattr(pool_queue, "POOL_TIMEOUT", 0.05)
    client = pooled(redis_site, "ConnectionPool", max_connections=1)
    held = redis_site.run(client.connection_pool.get_connection())
    with pytest.raises(redis.ConnectionError, match="Too many connections"):
        redis_site.run(failing_open(client, timeout=0.01).allow("ann"))
    redis_site.run(client.connection_pool.release(held))


@pytest.mark.parametrize(
    ("options", "client_options"),
    [({"timeout": 0.01}, {}), ({}, {"socket_timeout": 0.1, "retry": None})],
)
@pytest.mark.parametrize(("blocks", "seconds"), [(1, 0.4), (60, 0.02)])
def test_a_blocked_event_loop_admits_nothing(
    server_named, network, options, client_options, blocks, seconds
):
    network.reply_delay = 0.005
    with contextlib.closing(Site("redis", server_named("redis"), Style(is_async=True))) as site:
        assert failing_open(site.plain, 1).allow("ann")
        client = site.to(network.before(site.server)[0], **client_options)

        async def hog():
            for _ in range(blocks):
                await asyncio.sleep(0)
                time.sleep(seconds)

        async def scenario():
            return await asyncio.gather(failing_open(client, 1, **options).allow("ann"), hog())

        assert site.run(scenario()) == [False, None]


def test_threads_that_keep_the_gil_busy_admit_nothing(real, real_server):
    assert failing_open(real, 1).allow("ann")
    done = threading.Event()

    def hog():
        while not done.is_set():
            pass

    with ThreadPoolExecutor() as threads, real_server.client() as client:
        for _ in range(3):
            threads.submit(hog)
        try:
            assert not failing_open(client, 1, timeout=0.001).allow("ann")
        finally:
            done.set()


def test_a_burst_on_a_guard_loads_once(redis_site):
    loads = []
    client = pooled(redis_site, "ConnectionPool", max_connections=2)
    guard = CacheGuard(client, lambda key: loads.append(key) or key, 100, name="g", timeout=0.001)
    assert redis_site.together([lambda: guard.get("a")] * 500) == ["a"] * 500
    assert (loads, guard.stats["outages"]) == (["a"], 0)


def go_through_an_outage(site, limiter, failing):
    with failing(site.server):
        assert site.run(limiter.allow("bo"))
        assert limiter.degraded
    # Redis accepts a waiting connection in one turn of its loop, and answers it in the next.
    for _ in range(3):
        site.plain.ping()


@pytest.mark.parametrize("failing", [stopped, paused])
def test_a_burst_after_an_outage_is_limited(own_site, failing):
    limiter = failing_open(own_site.client, timeout=0.05)
    go_through_an_outage(own_site, limiter, failing)
    assert burst(own_site, limiter, 500) == 100


def test_a_thread_that_is_slow_to_see_its_reply_does_not_prolong_an_outage(tmp_path):
    def held_up(outcome):
        time.sleep(0.05 if outcome else 0)
        return outcome

    class HeldUp(redis.Connection):
        def can_read(self, *args, **options):
            return held_up(super().can_read(*args, **options))

        def read_response(self, *args, **options):
            return held_up(super().read_response(*args, **options))

    with (
        RealServer("redis", tmp_path) as server,
        contextlib.closing(Site("redis", server, Style())) as site,
    ):
        limiter = failing_open(
            pooled(site, "ConnectionPool", connection_class=HeldUp), 1, timeout=1
        )
        go_through_an_outage(site, limiter, paused)
        assert burst(site, limiter, 20) == 1


def test_a_server_that_is_slow_or_takes_no_writes_is_an_outage(own_site, network):
    client = own_site.to(network.before(own_site.server)[0], socket_timeout=None)
    slow = own_site.blocking(failing_open(client, 1, timeout=0.05))
    assert slow.allow("ann")
    network.reply_delay = 30
    assert slow.allow("ann")
    assert slow.degraded
    own_site.plain.client_pause(30_000, all=False)
    frozen = own_site.blocking(failing_open(own_site.client, 1, timeout=0.05))
    assert frozen.allow("ann")
    assert frozen.degraded


def spent_on_a_dead_connection(site, client, network):
    """A limiter with nothing left for "ann", whose next hit will get no reply."""
    # With a timeout, a slow first hit would leave a probe running, and that would take the loss.
    assert site.run(RedisLimiter(client, 1, 6000).allow("ann"))
    network.lose(1, silently=True)
    return site.blocking(failing_open(client, 1, timeout=0.05))


@pytest.mark.parametrize("kind", ["ConnectionPool", "BlockingConnectionPool"])
def test_a_hit_on_a_dead_connection_is_sent_again(redis_site, network, kind):
    front, _ = network.before(redis_site.server)
    client = pooled(redis_site, kind, front.port, socket_timeout=None)
    limiter = spent_on_a_dead_connection(redis_site, client, network)
    assert not limiter.allow("ann")
    assert network.mend()


def test_a_hit_on_the_only_connection_raises_if_that_is_dead(redis_site, network, monkeypatch):
    monkeypatch.setattr(pool_queue, "POOL_TIMEOUT", 0.05)
    front, _ = network.before(redis_site.server)
    client = pooled(redis_site, "BlockingConnectionPool", front.port, max_connections=1)
    limiter = spent_on_a_dead_connection(redis_site, client, network)
    with pytest.raises(redis.TimeoutError, match="no call gets through"):
        limiter.allow("ann")


@pytest.mark.parametrize("seconds", [0.2, 1.5])
def test_a_client_that_is_slow_to_connect_is_limited(redis_site, seconds):
    class SlowToken(redis.CredentialProvider):
        def get_credentials(self):
            time.sleep(seconds)
            return "default", "any"

        async def get_credentials_async(self):
            return await asyncio.to_thread(self.get_credentials)

    assert failing_open(redis_site.plain, 1).allow("ann")
    client = redis_site.to(redis_site.server, credential_provider=SlowToken())
    limiter = redis_site.blocking(failing_open(client, 1, timeout=0.05))
    eventually(lambda: not limiter.allow("ann"), 0 if seconds < 0.5 else 30)


def test_a_busy_executor_admits_nothing(real, real_server):
    assert failing_open(real, 1).allow("ann")

    async def scenario():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, time.sleep, 1)
        async with redis.asyncio.Redis(host="localhost", port=real_server.port) as client:
            return await failing_open(client, 1, timeout=0.01).allow("ann")

    assert not asyncio.run(scenario())


def endless_retries(site):
    return {"retry": pool_module(site).retry.Retry(ConstantBackoff(0.05), 200)}


@pytest.mark.parametrize("password", ["wrong", None])
@pytest.mark.parametrize("timeout", [0.001, 0.1])
def test_a_wrong_password_raises_while_the_client_is_still_retrying(own_site, password, timeout):
    own_site.plain.config_set("requirepass", "right")
    client = own_site.to(own_site.server, password=password, **endless_retries(own_site))
    limiter = failing_open(client, timeout=timeout)
    guard = CacheGuard(client, str, 100, name="g", timeout=timeout)
    for call in (limiter.allow, guard.get, limiter.allow):
        errors = own_site.together([lambda call=call: call("ann")] * 5)
        assert all(isinstance(error, redis.AuthenticationError) for error in errors)


@pytest.mark.parametrize("package", ["redis", "valkey"])
def test_a_wrong_password_raises_in_a_cluster(tmp_path, package):
    with (
        RealCluster("redis", tmp_path, size=1) as cluster,
        contextlib.closing(Site("cluster", cluster, Style(is_async=True, package=package))) as site,
    ):
        with cluster.servers[0].client() as node:
            node.config_set("requirepass", "right")
        for timeout in (None, 0.001):
            limiter = failing_open(site.to(cluster, password="wrong"), timeout=timeout)
            with pytest.raises(Exception, match="invalid username-password"):
                site.run(limiter.allow("ann"))


@not_on_windows("it runs a Linux sentinel as its own child")
@pytest.mark.parametrize("timeout", [None, 0.01])
def test_a_wrong_password_raises_behind_a_sentinel(own_site, tmp_path, timeout):
    settings = tmp_path / "sentinel.conf"
    settings.write_text(f"requirepass right\nsentinel monitor m 127.0.0.1 {own_site.server.port} 1")
    watcher = RealServer("redis", tmp_path)
    watcher.command[1:] = [
        str(settings),
        "--sentinel",
        "--bind",
        "127.0.0.1",
        "--port",
        str(watcher.port),
    ]

    def accepts():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", watcher.port)):
            return True

    def client_with(password):
        retries = {"retry": None} if timeout is None else endless_retries(own_site)
        sentinel = pool_module(own_site).Sentinel(
            [("127.0.0.1", watcher.port)], sentinel_kwargs={"password": password, **retries}
        )
        own_site.keep(sentinel.sentinels[0])
        return own_site.keep(sentinel.master_for("m", max_connections=2))

    with subprocess.Popen(watcher.command, stdout=subprocess.DEVNULL, cwd=tmp_path) as process:
        try:
            eventually(accepts)
            assert burst(own_site, failing_open(client_with("right"), timeout=timeout), 500) == 100
            with pytest.raises(redis.ConnectionError, match="invalid username-password"):
                own_site.run(failing_open(client_with("wrong"), timeout=timeout).allow("ann"))
        finally:
            process.kill()
