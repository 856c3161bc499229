import asyncio
import contextlib
import functools
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st
from redis.crc import key_slot

from probds.remote import Lock, LockNotHeld, NoQuorum, Redlock
from probds.remote._keys import sibling
from tests.remote.sites import eventually, paused, stopped
from tests.servers import RealServer


def test_one_holder_at_a_time_and_each_has_a_higher_fence(site):
    first, second = site.make(Lock, "job", ttl=30), site.make(Lock, "job", ttl=30)
    assert first.acquire(timeout=0) is True
    assert first.held
    assert 30 >= site.plain.pttl("job") / 1000 > first.remaining > 0
    assert second.acquire(timeout=0.02) is False
    assert not second.held
    fence = first.fence
    first.release()
    assert not first.held
    with second:
        assert second.fence > fence
    assert not site.plain.exists("job")


def test_only_the_owner_releases_or_extends(site):
    late, owner = site.make(Lock, "job", ttl=30), site.make(Lock, "job", ttl=30)
    with pytest.raises(LockNotHeld, match="not been acquired"):
        late.release()
    late.acquire()
    site.plain.delete("job")
    owner.acquire()
    with pytest.raises(LockNotHeld, match="was lost"):
        late.extend(600)
    assert not late.held
    with pytest.raises(LockNotHeld, match="was lost"):
        late.release()
    assert 0 < site.plain.ttl("job") <= 30
    owner.extend(timedelta(minutes=10))
    assert site.plain.ttl("job") > 500
    assert owner.remaining > 500
    owner.release()


def test_contenders_that_share_one_object_take_turns(site):
    lock = Lock(site.client, "job", ttl=30)
    inside, fences = [], []

    def enter():
        inside.append(lock.fence)
        fences.append(tuple(inside))

    def blocking():
        with lock:
            enter()
            time.sleep(0.001)
            inside.pop()

    async def awaiting():
        async with lock:
            enter()
            await asyncio.sleep(0.001)
            inside.pop()

    assert site.together([awaiting if site.style.is_async else blocking] * 12) == [None] * 12
    assert all(len(holders) == 1 for holders in fences)
    assert fences == sorted(set(fences))


def test_a_thread_whose_lease_ran_out_cannot_free_its_successor(real):
    lock = Lock(real, "job", ttl=30)
    lock.acquire()
    real.delete("job")
    successor = threading.Thread(target=lock.acquire)
    successor.start()
    successor.join()
    with pytest.raises(LockNotHeld):
        lock.release()
    assert real.exists("job")


def test_fences_keep_rising_when_the_server_loses_its_data(own_site):
    lock = own_site.make(Lock, "job", ttl=30)
    with lock:
        before = lock.fence
    with stopped(own_site.server):
        pass
    with lock:
        assert lock.fence > before
    assert all(own_site.plain.ttl(key) > 0 for key in own_site.stored())


def test_with_times_out_and_reports_loss_but_never_hides_the_bodys_error(own_site):
    lock = own_site.make(Lock, "job", ttl=30)
    with lock, pytest.raises(TimeoutError, match=r"still held after 0\.01 s"):
        own_site.make(Lock, "job", ttl=30, timeout=0.01).__enter__()
    with pytest.raises(LockNotHeld), lock:
        own_site.plain.delete("job")
    with pytest.raises(ZeroDivisionError), lock:
        1 / (own_site.plain.delete("job") - 1)


def test_a_user_who_may_not_run_scripts_can_lock(own_site):
    own_site.plain.execute_command("ACL SETUSER app on >pw ~job* +@all -@scripting")
    client = own_site.to(own_site.server, username="app", password="pw")
    with own_site.blocking(Lock(client, "job", ttl=30)) as lock:
        lock.extend(600)
        assert own_site.plain.ttl("job") > 500
    assert not own_site.plain.exists("job")


HOLDER = """
import sys, redis
from probds.remote import Lock
Lock(redis.Redis("127.0.0.1", int(sys.argv[1])), "job", ttl=1, renew=True).acquire()
print("held", flush=True)
sys.stdin.read()
"""


def test_renewal_outlasts_the_lease_and_ends_with_the_holder(server_named):
    server = server_named("redis")
    command = [sys.executable, "-c", HOLDER, str(server.port)]
    with server.client() as client:
        client.flushall()
        rival = Lock(client, "job", ttl=30)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline().strip() == b"held"
            assert not rival.acquire(timeout=3)
            holder.kill()
        assert client.pttl("job") <= 1000
        assert rival.acquire(timeout=20)


def test_the_holder_learns_that_its_lock_was_taken(own_site):
    lost = threading.Event()
    lock = own_site.make(Lock, "job", ttl=1, renew=True, on_lost=lost.set)
    lock.acquire()
    own_site.plain.set("job", "another owner")
    assert lost.wait(20)
    assert not lock.held
    assert own_site.plain.ttl("job") == -1


def test_the_holder_learns_of_the_loss_while_the_server_hangs(own_site):
    lost = threading.Event()
    client = own_site.to(own_site.server, socket_timeout=None)
    lock = own_site.blocking(Lock(client, "job", ttl=0.5, renew=True, on_lost=lost.set))
    lock.acquire()
    with paused(own_site.server):
        assert lost.wait(20)
        assert not lock.held
    with pytest.raises(LockNotHeld):
        lock.release()


def test_a_released_lock_is_not_renewed_or_reported_lost(own_site):
    lost = threading.Event()
    with own_site.make(Lock, "job", ttl=1.5, renew=True, on_lost=lost.set) as lock:
        first_expiry = own_site.plain.pexpiretime("job")
        eventually(lambda: own_site.plain.pexpiretime("job") > first_expiry)
        assert lock.held
    assert not lost.wait(0.6)  # past the next renewal
    assert not own_site.plain.exists("job")


def test_a_cancelled_acquire_leaves_no_lock_behind(real, real_server):
    async def cancel_after(steps):
        async with redis.asyncio.Redis(host="127.0.0.1", port=real_server.port) as client:
            await client.ping()
            lock = Lock(client, "job", ttl=30)
            task = asyncio.ensure_future(lock.acquire())
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
                await lock.release()

    for steps in range(1, 12):
        asyncio.run(cancel_after(steps))
        assert not real.exists("job")


@given(st.text("{}a:", max_size=6).map(str.encode))
def test_a_sibling_key_is_in_the_same_slot(key):
    assert key_slot(sibling(key, b"fence")) == key_slot(key)
    assert sibling(key, b"fence") != key


@pytest.fixture
def three(tmp_path):
    with contextlib.ExitStack() as running:
        flavours = ("redis", "redis7", "valkey")
        yield [running.enter_context(RealServer(flavour, tmp_path)) for flavour in flavours]


@pytest.fixture
def redlock(three, clients):
    connections = [clients.to(server) for server in three]
    return lambda server_timeout=10: clients.blocking(
        Redlock(connections, "job", ttl=30, server_timeout=server_timeout)
    )


def ask(server, *command):
    with server.client() as client:
        return client.execute_command(*command)


def holders(servers):
    return [ask(server, "EXISTS", "job") for server in servers]


@pytest.mark.parametrize("failing", [stopped, paused])
def test_redlock_survives_a_minority_and_names_the_loss_of_a_majority(three, redlock, failing):
    redlock = functools.partial(redlock, server_timeout=1)
    with failing(three[0]):
        with redlock() as lock:
            assert holders(three[1:]) == [1, 1]
            waited = failing is paused or redis.VERSION >= (7,)  # older ones try to connect once
            assert lock.remaining < 30 * 0.99 - waited  # less drift, less the wait for the third
            assert redlock().acquire(timeout=0) is False
            lock.extend()
        with failing(three[1]):
            with pytest.raises(NoQuorum, match="needs 2 of its 3 servers, and 2 failed"):
                redlock().acquire(timeout=0.5)
            assert holders(three[2:]) == [0]
    # Grants that arrive after their attempt was given up are handed back, not left to expire.
    assert redlock().acquire(timeout=15)


def test_redlock_held_by_a_majority_is_refused_and_the_minority_released(three, redlock):
    for server in three[:2]:
        ask(server, "SET", "job", "another owner")
    assert redlock().acquire(timeout=0) is False
    assert holders(three) == [1, 1, 0]


def test_redlock_fence_rises_across_different_majorities(three, redlock):
    ask(three[0], "SET", sibling(b"job", b"fence"), 2**62)
    fences = []
    for absent in (2, 0, 1, 2):
        ask(three[absent], "SET", "job", "in the way")
        with redlock() as lock:
            fences.append(lock.fence)
        ask(three[absent], "DEL", "job")
    assert 2**62 < fences[0] < fences[1] < fences[2] < fences[3]


def test_redlock_that_cannot_agree_on_a_fence_has_no_quorum(three, redlock):
    ask(three[0], "SET", sibling(b"job", b"fence"), 2**62)
    for server in three[1:]:
        ask(server, "ACL SETUSER default -incrby")
    with pytest.raises(NoQuorum, match="2 failed"):
        redlock().acquire(timeout=0)
    assert holders(three) == [0, 0, 0]


def test_redlock_can_count_on_an_embedded_server(server_named, clients):
    servers = [clients.to(server_named(name)) for name in ("serve", "redis", "valkey")]
    for server in servers:
        clients.run(server.flushall())
    clients.run(servers[1].set("job", "another owner"))
    with clients.blocking(Redlock(servers, "job", ttl=30, server_timeout=10)) as lock:
        lock.extend(600)
        assert clients.run(servers[0].ttl("job")) > 500
    assert [clients.run(server.exists("job")) for server in servers] == [0, 1, 0]


def test_redlock_is_lost_with_its_majority(three, redlock):
    lock = redlock()
    lock.acquire()
    ask(three[0], "DEL", "job")
    lock.extend()
    ask(three[1], "DEL", "job")
    with pytest.raises(LockNotHeld):
        lock.extend()
    with pytest.raises(LockNotHeld):
        lock.release()
    assert holders(three) == [0, 0, 0]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda c: Lock(c, "a", ttl=0), ValueError, "ttl must be from 0.01 seconds"),
        (lambda c: Lock(c, "a", ttl=float("nan")), ValueError, "ttl must be"),
        (lambda c: Lock(c, "a", ttl="5"), TypeError, "ttl must be seconds or a timedelta"),
        (lambda c: Lock(c, 5, ttl=1), TypeError, "name must be str or bytes"),
        (lambda c: Lock("redis://", "a", ttl=1), TypeError, "must be a redis-py client"),
        (lambda c: Lock(c, "a", ttl=1).acquire(timeout=-1), ValueError, "timeout must be"),
        (lambda c: Lock(redis.asyncio.Redis(), "a", ttl=1).__enter__(), TypeError, "async with"),
        (lambda c: Redlock(c, "a", ttl=1), TypeError, "must be a list"),
        (lambda c: Redlock([], "a", ttl=1), ValueError, "one client for each server"),
        (lambda c: Redlock([c, c, c], "a", ttl=1), ValueError, "none twice"),
        (lambda c: Redlock([c, redis.asyncio.Redis()], "a", ttl=1), TypeError, "all blocking"),
        (lambda c: Redlock([c], "a", ttl=1, server_timeout=1), ValueError, "under half of ttl"),
    ],
)
def test_bad_arguments_are_named(server_named, make, error, message):
    with server_named("redis").client() as client, pytest.raises(error, match=message):
        make(client)
