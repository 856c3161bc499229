"""Each call is interrupted at each of its steps in turn. Nobody may have to wait out a lease."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from probds.remote import CacheGuard, Lock, LockNotHeld, RedisBloomFilter, RedisLimiter, Redlock
from tests import interrupts
from tests.platforms import forks
from tests.remote.sites import Site, Style, eventually, stopped

LONG = 1000  # a lease that nobody could wait out

# An interrupt between making a coroutine and starting it leaves it unstarted.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


@pytest.fixture(params=["Ctrl-C", "cancel", "cancel for good", "cancel while connecting"])
def rig(request, server_named):
    style = Style(is_async=request.param != "Ctrl-C")
    with contextlib.closing(Site("redis", server_named("redis"), style)) as site:

        def interrupt(n, call):
            if not style.is_async:
                return interrupts.control_c(n, call)
            if "connecting" in request.param:
                site.run(site.client.connection_pool.disconnect(inuse_connections=False))
            return site.run(interrupts.cancel(n, call(), for_good="good" in request.param))

        def each_step(case):
            """`case` sets up under a new key, yields the call, and then checks what is left."""
            for n in itertools.count(1):
                steps = case(f"key{n}")
                was_interrupted = interrupt(n, next(steps))
                with pytest.raises(StopIteration):
                    steps.send(was_interrupted)
                if not was_interrupted:
                    assert n > 1
                    return

        site.each_step = each_step
        yield site


@pytest.fixture(params=["Lock", "Redlock"])
def locks(request, rig, server_named):
    """Makes a lock, and says on how many servers its key is."""
    servers = [rig.server] + [server_named("valkey")] * (request.param == "Redlock")
    clients = [rig.client, *map(rig.to, servers[1:])]
    plain = [rig.to(server, is_async=False) for server in servers]
    plain[-1].flushall()

    def make(name):
        if request.param == "Lock":
            return Lock(rig.client, name, LONG, renew=True)
        return Redlock(clients, name, LONG, renew=True, server_timeout=30)

    return make, lambda name: sum(server.exists(name) for server in plain)


@pytest.mark.parametrize("entry", ["acquire", "with"])
def test_an_interrupted_acquire_leaves_the_lock_free(rig, locks, entry):
    make, holders = locks
    method = {"acquire": "acquire", "with": "__aenter__" if rig.style.is_async else "__enter__"}

    def case(name):
        lock = make(name)
        was_interrupted = yield getattr(lock, method[entry])
        # Before Python 3.12, a client's `wait_for` can swallow a cancellation.
        if lock.held and (rig.style.is_async or not was_interrupted):
            rig.run(lock.release())
        assert not lock.held
        eventually(lambda: not holders(name), 10)

    rig.each_step(case)


def test_an_interrupted_release_goes_on_or_has_not_begun(rig, locks):
    make, holders = locks
    not_begun = []

    def case(name):
        rig.run((lock := make(name)).acquire())
        yield lock.release
        not_begun.append(lock.held)
        if lock.held:
            rig.run(lock.release())
        eventually(lambda: not holders(name), 10)

    rig.each_step(case)
    assert sum(not_begun) <= (0 if rig.style.is_async else 10)  # finding the caller's lease
    assert not_begun == sorted(not_begun, reverse=True)


def test_an_interrupted_extend_keeps_the_lock(rig, locks):
    make, holders = locks

    def case(name):
        rig.run((lock := make(name)).acquire())
        yield lambda: lock.extend(3 * LONG)
        assert 0 < lock.remaining < rig.plain.ttl(name)
        rig.run(lock.release())
        assert not holders(name)

    rig.each_step(case)


def test_a_claim_that_arrives_after_its_undoing_is_undone(server_named, network):
    with contextlib.closing(Site("redis", server_named("redis"), Style(is_async=True))) as site:
        client = site.to(network.before(site.server)[0])
        site.together([client.ping] * 2)

        async def scenario():
            network.request_delay = 0.3
            attempt = asyncio.ensure_future(Lock(client, "job", LONG).acquire())
            await asyncio.sleep(0.1)
            network.request_delay = 0
            attempt.cancel()
            await asyncio.wait([attempt])

        site.run(scenario())
        eventually(lambda: site.stored() == [b"job:fence{job}"], 10)


@pytest.mark.parametrize("timeout", [None, 30])
@pytest.mark.parametrize("state", ["cold", "abandoned", "failing"])
def test_an_interrupted_get_leaves_the_key_to_the_next(rig, state, timeout):
    def case(name):
        if state == "abandoned":
            rig.plain.set(f"{name}:a", b"1 0123456789abcdef 0 0 1 n\n")
        is_failing = state == "failing"

        def load(key):
            if is_failing:
                raise LookupError
            return "value"

        def get():
            with contextlib.suppress(LookupError):
                return guard.get("a")

        async def get_async():
            with contextlib.suppress(LookupError):
                await guard.get("a")

        guard = CacheGuard(rig.client, load, 100, name=name, lease=LONG, timeout=timeout)
        yield get_async if rig.style.is_async else get
        is_failing = False
        assert within(10, lambda: rig.run(guard.get("a"))) == "value"

    rig.each_step(case)


def within(seconds, call):
    results = []
    thread = threading.Thread(target=lambda: results.append(call()), daemon=True)
    thread.start()
    thread.join(seconds)
    assert results, "the call is still waiting"
    return results[0]


@pytest.mark.parametrize("has_server", [True, False])
def test_the_waiters_of_an_interrupted_load_choose_one_new_leader(own_site, has_server):
    loads, asking = [], []
    interrupt = asyncio.CancelledError if own_site.style.is_async else KeyboardInterrupt

    def is_crowded():
        return len(asking) == 30 and (has_server or guard.stats["outages"] >= 30)

    def load(key):
        loads.append(key)
        eventually(is_crowded)
        threading.Event().wait(0.1)  # for the last to join, and for a crowd to show
        if len(loads) == 1:
            raise interrupt
        return "value"

    async def load_async(key):
        return await asyncio.to_thread(load, key)

    loader = load_async if own_site.style.is_async else load
    client = own_site.to(own_site.server, retry=None)
    guard = CacheGuard(client, loader, 100, name="g", lease=LONG)
    with contextlib.nullcontext() if has_server else stopped(own_site.server):
        results = own_site.together([lambda: asking.append(1) or guard.get("a")] * 30)
    assert (results.count("value"), len(loads)) == (29, 2)


def test_one_of_a_crowd_takes_over_a_lease_that_has_run_out(redis_site):
    redis_site.plain.set("g:a", b"1 0123456789abcdef 0 0 1 n\n")
    loads = []
    load = redis_site.slow(lambda key: loads.append(key) or key, lambda: True)
    guard = CacheGuard(redis_site.client, load, 100, name="g", clock=lambda: 1_800_000_000)
    assert redis_site.together([lambda: guard.get("a")] * 50) == ["a"] * 50
    assert loads == ["a"]


def shards_are_those_in_use(site, name):
    manifest = json.loads(site.plain.get(name) or "{}")
    ids = {key.split(b":")[1].decode() for key in site.plain.scan_iter(f"{name}:*", 9999)}
    return not manifest.get("next") and ids == {b["id"] for b in [manifest.get("current")] if b}


def test_an_interrupted_rebuild_leaves_one_whole_filter(rig):
    def case(name):
        rig.plain.flushall()
        other = RedisBloomFilter(rig.plain, name, 100, 1e-3)
        other.add("old")
        yield lambda: RedisBloomFilter(rig.client, name, 100).rebuild(["new"], capacity=100)
        eventually(lambda: shards_are_those_in_use(rig, name), 10)
        assert other.contains_many(["old", "new"]).sum() == 1

    rig.each_step(case)


def test_an_interrupted_first_add_keeps_no_other_waiting(rig):
    def case(name):
        rig.plain.flushall()
        yield lambda: RedisBloomFilter(rig.client, name, 100).update(["a"])
        eventually(lambda: shards_are_those_in_use(rig, name), 5)
        assert RedisBloomFilter(rig.plain, name, 100).add("b")

    rig.each_step(case)


def test_a_first_rebuild_that_fails_leaves_a_filter_that_can_still_be_made(real):
    seen = RedisBloomFilter(real, "seen", 100)
    with pytest.raises(ZeroDivisionError):
        seen.rebuild(1 // n for n in (1, 0))
    assert seen.add("a")


def forked_at_each_line(case, in_child):
    """`case` yields a call and the child's job. Children that raise leave through the call."""
    parent = os.getpid()
    for n in itertools.count(1):
        steps, children = case(f"key{n}"), []
        call = next(steps)

        def fork(children=children, name=f"key{n}"):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                children.append(os.fork())
            if not children[0]:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(20)
                in_child(name)

        try:
            has_forked = interrupts.at_line(n, call, fork)
        except BaseException as error:
            if os.getpid() == parent:
                raise
            os._exit(0 if isinstance(error, SystemExit) and not error.code else 1)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * has_forked
        assert next(steps, None) is None
        if not has_forked:
            return


@pytest.fixture
def client(server_named):
    with server_named("redis").client() as client:
        client.flushall()
        yield client


def leave(_):
    raise SystemExit


@forks
def test_a_child_forked_during_a_get_shares_the_parents_load(client):
    guards = {}

    def case(name):
        def load(key):
            return client.incr(f"loads of {name}")

        guards[name] = CacheGuard(client, load, 100, name=name, lease=LONG, hot_keys=1)
        yield lambda: guards[name].get("a")
        assert client.get(f"loads of {name}") == b"1"

    def get_too(name):
        raise SystemExit(guards[name].get("a") != 1)

    forked_at_each_line(case, get_too)


@forks
def test_a_child_that_exits_during_an_acquire_leaves_the_parents_lock(client):
    def case(name):
        lock = Lock(client, name, LONG)
        yield lock.acquire
        assert client.exists(name)
        lock.release()

    forked_at_each_line(case, leave)


@forks
def test_a_child_that_leaves_its_parents_block_leaves_the_lock(client):
    with Lock(client, "job", LONG), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if child := os.fork():
            os.waitpid(child, 0)
            assert client.exists("job")
    if not child:
        os._exit(0)
    assert not client.exists("job")


def test_leaving_a_block_frees_the_lock_at_whatever_line_it_is_interrupted(client):
    for n in itertools.count(2):  # the first is `try:`, where no signal is looked for
        (lock := Lock(client, f"job{n}", LONG, renew=True)).acquire()
        if not interrupts.control_c(n, lambda lock=lock: lock.__exit__(None, None, None)):
            break
        eventually(lambda n=n: not client.exists(f"job{n}"), 10)
    assert n > 10


@forks
def test_a_child_that_exits_during_a_rebuild_leaves_the_parents_work(client):
    seen = RedisBloomFilter(client, "seen", 100)

    def history():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            if not (child := os.fork()):
                raise SystemExit
        os.waitpid(child, 0)
        yield "a"

    try:
        seen.rebuild(history())
    except SystemExit:
        os._exit(0)
    assert "a" in seen


def in_thread(call):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


@pytest.mark.parametrize("history", ["was refused", "timed out", "met an error", "has released"])
def test_a_thread_that_tried_and_does_not_hold_cannot_free_another(client, history):
    lock = Lock(client, "job", LONG, timeout=0)
    if history == "has released":
        with lock:
            pass
    elif history == "met an error":
        client.hset("job:fence{job}", "not", "a counter")
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            lock.acquire()
        client.delete("job:fence{job}")
    assert in_thread(lock.acquire)
    if history == "was refused":
        assert not lock.acquire()
    elif history == "timed out":
        with pytest.raises(TimeoutError), lock:
            pass
    assert (lock.held, lock.remaining) == (False, 0)
    for use in (lock.release, lock.extend, lambda: lock.fence):
        with pytest.raises(LockNotHeld):
            use()
    assert client.exists("job")
    in_thread(lock.release)  # one that never tried
    assert not client.exists("job")


def test_a_holder_that_asks_again_keeps_its_lease(client):
    with Lock(client, "job", LONG) as lock:
        assert not lock.acquire(timeout=0)
        assert lock.held
    assert not client.exists("job")


def test_a_task_whose_acquire_ran_under_wait_for_cannot_free_another(server_named):
    with contextlib.closing(Site("redis", server_named("redis"), Style(is_async=True))) as site:
        lock = Lock(site.client, "job", LONG)

        async def contend():
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(lock.acquire(), 0.05)
            assert not lock.held
            with pytest.raises(LockNotHeld):
                await asyncio.wait_for(lock.release(), 10)

        assert site.run(lock.acquire())
        site.run(contend())
        assert site.plain.exists("job")


@pytest.mark.parametrize("algorithm", [None, "sliding", "gcra"])
@pytest.mark.parametrize("package", ["redis", "valkey"])
def test_a_wait_ends_in_whichever_turn_of_the_loop_it_is_cancelled(
    server_named, package, algorithm
):
    style = Style(is_async=True, package=package)
    with contextlib.closing(Site("redis", server_named("redis"), style)) as site:
        client = site.to(site.server, socket_timeout=60)  # so that it sends inside `wait_for`

        def wait():
            if algorithm is None:
                return Lock(client, "job", LONG).acquire()
            return RedisLimiter(client, 1, LONG, algorithm=algorithm).wait("ann")

        async def cancel_after(turns):
            task = asyncio.ensure_future(wait())
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task], timeout=10)
            return task.cancelled()

        assert site.run(wait())
        for turns in range(40):
            assert site.run(cancel_after(turns)), turns


def test_a_release_that_the_server_missed_is_made_when_it_is_back(own_site):
    client = own_site.to(own_site.server, socket_timeout=0.1, retry=None)
    lock = own_site.blocking(Lock(client, "job", LONG))
    lock.acquire()
    own_site.plain.client_pause(60_000, all=False)
    with pytest.raises(redis.TimeoutError):
        lock.release()
    assert not lock.held
    own_site.plain.client_unpause()
    eventually(lambda: not own_site.plain.exists("job"))
    lock.release()
    with pytest.raises(LockNotHeld, match="not been acquired"):
        lock.release()
