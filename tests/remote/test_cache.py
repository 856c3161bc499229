import asyncio
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis

from probds import BloomFilter
from probds.remote import CacheGuard, RedisBloomFilter
from tests.remote.sites import eventually, paused, stopped
from tests.servers import free_port


class Database:
    """Rows behind a loader that records its calls, with a clock that moves only when told."""

    def __init__(self, **rows):
        self.rows = rows
        self.queries = []
        self.error = None
        self.now = 1_800_000_000.0

    def load(self, key):
        self.queries.append(key)
        if self.error:
            raise self.error
        return self.rows.get(key)

    def guard(self, site, loader=None, ttl=100, **options):
        return site.make(CacheGuard, loader or self.load, ttl, clock=lambda: self.now, **options)


@pytest.fixture
def db():
    return Database(a="old", b=[1, {"é": None}], zero=0)


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def counted(guard):
    return {name: count for name, count in guard.stats.items() if count}


def test_a_value_is_loaded_once_and_again_after_invalidation(site, db):
    guard, elsewhere = db.guard(site), db.guard(site)
    assert [guard.get("a"), guard.get("a"), elsewhere.get("a")] == ["old"] * 3
    assert [guard.get("b"), guard.get("zero", "default")] == [[1, {"é": None}], 0]
    db.rows["a"] = "new"
    elsewhere.invalidate("a")
    assert guard.get("a") == "new"
    assert db.queries == ["a", "b", "zero", "a"]
    assert counted(guard) == {"loads": 4, "hits": 1}
    assert site.stored() == [b"cache:a", b"cache:b", b"cache:zero"]
    assert 170 < site.plain.ttl("cache:a") <= 200


def test_not_found_is_remembered_briefly(site, db):
    guard = db.guard(site)
    assert [guard.get(42) for _ in range(100)] == [None] * 100
    assert guard.get(42, "default") == "default"
    assert db.queries == [42]
    assert site.plain.ttl("cache:42") <= 10
    db.now += 10
    guard.get(42)
    assert db.queries == [42, 42]
    assert counted(guard) == {"loads": 2, "missing_hits": 100}


def test_fifty_callers_of_a_cold_key_share_one_load(site, db):
    asking = []
    guard = CacheGuard(site.client, site.slow(db.load, until=lambda: len(asking) == 50), ttl=100)

    def get():
        asking.append(None)
        return guard.get("b")

    values = site.together([get] * 50)
    assert values == [db.rows["b"]] * 50
    assert db.queries == ["b"]
    assert len(set(map(id, values))) == 50  # nobody can change another caller's value


WORKER = """
import sys, time, redis
from probds.remote import CacheGuard
client = redis.Redis("127.0.0.1", int(sys.argv[1]))
def load(key):
    client.incr("loads")
    while int(client.get("asking")) < 3:
        time.sleep(0.01)
    time.sleep(0.1)
    return "value"
client.incr("asking")
print(CacheGuard(client, load, ttl=100, lease=60).get("key"))
"""


def test_processes_share_one_load(own_site):
    command = [sys.executable, "-c", WORKER, str(own_site.server.port)]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert [worker.communicate()[0].split() for worker in workers] == [[b"value"]] * 3
    assert own_site.plain.get("loads") == b"1"


def test_the_stale_value_is_served_while_one_caller_refreshes(site, db, background):
    finish = threading.Event()
    guard, slow = db.guard(site), db.guard(site, site.slow(db.load, until=finish.is_set))
    guard.get("a")
    db.rows["a"] = "new"
    db.now += 100
    refresh = background(slow.get, "a")
    eventually(lambda: len(db.queries) == 2)
    assert [guard.get("a"), slow.get("a")] == ["old", "old"]
    finish.set()
    assert [refresh.result(), guard.get("a")] == ["new", "new"]
    assert len(db.queries) == 2
    assert guard.stats["stale_hits"] == 1


@pytest.mark.parametrize("was_cached", [False, True])
def test_a_slow_load_cannot_undo_an_invalidation(site, db, background, was_cached):
    finish = threading.Event()
    loader = site.slow(db.load, until=lambda: finish.is_set() or len(db.queries) > 1)
    if was_cached:
        db.guard(site).get("a")
        db.queries.clear()
        db.now += 100
    guard, elsewhere = db.guard(site, loader), db.guard(site)
    early = background(guard.get, "a")
    eventually(lambda: db.queries)
    db.rows["a"] = "new"
    elsewhere.invalidate("a")
    assert guard.get("a") == "new"  # it does not join the load that is under way in this process
    assert early.result() == "old"
    assert elsewhere.get("a") == "new"
    assert guard.stats["discarded_loads"] == 1


def test_a_load_that_outlasts_its_lease_is_taken_over_and_can_still_store(site, db, background):
    finish = [threading.Event(), threading.Event()]
    first, second = (db.guard(site, site.slow(db.load, until=e.is_set)) for e in finish)
    loads = [background(first.get, "a")]
    eventually(lambda: len(db.queries) == 1)
    db.now += 10
    loads.append(background(second.get, "a"))
    eventually(lambda: len(db.queries) == 2)
    finish[0].set()
    assert loads[0].result() == db.guard(site).get("a") == "old"
    finish[1].set()
    assert len(db.queries) == 2


def test_keys_loaded_together_do_not_expire_together(own_site, db):
    db.rows = dict.fromkeys(range(300), "row")
    guard = db.guard(own_site)
    assert guard.warm(range(200)) == 200
    assert guard.warm(range(300)) == 100
    refreshed = []
    for step in (79, 6, 5, 5, 5):
        db.now += step
        refreshed.append(guard.warm(range(300)))
    assert refreshed[0] == 0
    assert sum(refreshed) == 300
    assert all(30 < count < 130 for count in refreshed[1:])


def test_a_failing_loader_leaves_the_stale_value_and_is_given_a_rest(site, db):
    guard, strict = db.guard(site), db.guard(site, on_error="raise")
    guard.get("a")
    db.now += 100
    db.error = redis.ConnectionError("the loader's own Redis is down")
    assert [guard.get("a") for _ in range(5)] == ["old"] * 5
    assert len(db.queries) == 2
    db.now += 1
    with pytest.raises(redis.ConnectionError):
        strict.get("a")
    db.now += 100
    with pytest.raises(redis.ConnectionError):
        guard.get("a")
    assert site.stored() == []
    db.error = None
    assert guard.get("a") == "old"
    assert counted(guard) == {"loads": 4, "load_errors": 2, "stale_hits": 5}


def test_a_cancelled_load_frees_the_key_for_its_waiters(real, real_server):
    async def scenario():
        started = asyncio.Event()

        async def load(key):
            if not started.is_set():
                started.set()
                await asyncio.Event().wait()
            return "value"

        async with redis.asyncio.Redis(host="127.0.0.1", port=real_server.port) as client:
            guard = CacheGuard(client, load, ttl=100, lease=1000)
            leader = asyncio.ensure_future(guard.get("a"))
            await started.wait()
            waiter = asyncio.ensure_future(guard.get("a"))
            await asyncio.sleep(0.05)
            leader.cancel()
            return await asyncio.wait_for(waiter, 20)

    assert asyncio.run(scenario()) == "value"


@pytest.mark.parametrize("shared", [False, True])
def test_a_filter_keeps_unknown_keys_from_the_loader(site, db, shared):
    known = RedisBloomFilter(site.client, "known", 99, 1e-6) if shared else BloomFilter(99, 1e-6)
    site.run(known.add("a"))
    guard = db.guard(site, known=known)
    assert [guard.get(n) for n in range(50)] == [None] * 50
    assert guard.get("a") == "old"
    db.rows[7] = "inserted"
    guard.invalidate(7)
    assert guard.warm(["b", "absent"]) == 2
    assert [guard.get(7), guard.get("b")] == ["inserted", db.rows["b"]]
    assert db.queries == ["a", "b", "absent", 7]
    assert guard.stats["filtered"] == 50


def test_a_shared_filter_that_is_not_there_rules_nothing_out(own_site, db):
    guard = db.guard(own_site, known=RedisBloomFilter(own_site.client, "known", 99))
    guard.invalidate("b")
    assert guard.get("a") == "old"


def test_only_the_hottest_keys_are_kept_in_the_process_and_only_briefly(site, db):
    db.rows = dict.fromkeys(range(100), "old")
    guard, elsewhere = db.guard(site, hot_keys=2, hot_ttl=1), db.guard(site)

    def served_locally(key):
        before = guard.stats["hot_hits"]
        guard.get(key)
        return guard.stats["hot_hits"] > before

    def traffic(seconds, *keys):
        for _ in range(seconds):
            db.now += 1
            for key in keys:
                guard.get(key)

    traffic(3, *[1] * 9, *[2] * 20, *[3] * 20, *range(10, 40))
    assert [served_locally(key) for key in (1, 2, 3, 10)] == [False, True, True, False]
    db.rows.update({2: "new", 3: "new"})
    guard.invalidate(2)
    elsewhere.invalidate(3)
    assert [guard.get(2), guard.get(3)] == ["new", "old"]
    db.now += 1
    assert guard.get(3) == "new"
    db.now += 30  # what was hot has faded
    traffic(2, *[4] * 9, *[5] * 9)
    assert [served_locally(key) for key in (2, 4, 5)] == [False, True, True]


def test_a_slow_load_of_a_hot_key_cannot_undo_an_invalidation(own_site, db, background):
    finish = threading.Event()
    finish.set()
    guard = db.guard(own_site, own_site.slow(db.load, until=finish.is_set), hot_keys=2)
    for _ in range(20):
        guard.get("a")
    guard.invalidate("a")
    finish.clear()
    early = background(guard.get, "a")
    eventually(lambda: len(db.queries) == 2)
    db.rows["a"] = "new"
    guard.invalidate("a")
    finish.set()
    assert [early.result(), guard.get("a")] == ["old", "new"]


@pytest.mark.parametrize("failing", [stopped, paused])
def test_an_outage_means_what_the_user_chose_and_ends_by_itself(own_site, db, failing):
    asking = []
    loader = own_site.slow(db.load, until=lambda: not asking or guard.stats["outages"] >= 20)
    guard = db.guard(own_site, loader, timeout=0.2)
    strict = db.guard(own_site, timeout=0.2, on_outage="raise")
    with failing(own_site.server):
        asking.append(True)
        assert own_site.together([lambda: guard.target.get("a")] * 20) == ["old"] * 20
        assert len(db.queries) <= 2  # the last caller may come just after the load has ended
        for attempt in (strict.get, guard.invalidate):
            with pytest.raises((redis.TimeoutError, redis.ConnectionError)):
                attempt("a")
    eventually(lambda: guard.get("a") and guard.stats["hits"])


def test_a_full_server_is_an_outage_and_a_wrong_type_is_not(own_site, db):
    guard = db.guard(own_site)
    own_site.plain.zadd("cache:b", {"member": 1})
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        guard.get("b")
    own_site.plain.config_set("maxmemory", 1)
    assert guard.get("a") == "old"
    assert counted(guard) == {"outages": 1, "loads": 1}


def test_nothing_is_unpickled_unless_asked(site, db):
    db.rows["a"] = {b"\xff", 2}
    assert db.guard(site, codec=pickle).get("a") == db.guard(site, codec=pickle).get("a")
    assert len(db.queries) == 1
    guard = db.guard(site)
    with pytest.raises(TypeError, match="not JSON serializable"):
        guard.get("a")
    site.plain.set("cache:b", pickle.dumps("planted"))
    assert guard.get("b") == guard.get("b") == db.rows["b"]
    assert guard.stats["unreadable"] == 2


def test_an_entry_in_the_first_format_is_read(own_site, db):
    own_site.plain.set("cache:a", b'1 - 1800000001000 1800000002000 0 v\n{"kept": true}')
    assert db.guard(own_site).get("a") == {"kept": True}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ttl": 0}, ValueError, "ttl must be"),
        ({"jitter": 1}, ValueError, "jitter must be"),
        ({"on_outage": "allow"}, ValueError, "on_outage must be 'load' or 'raise'"),
        ({"known": {"a"}}, TypeError, "known must be a Bloom filter"),
        ({"codec": str}, TypeError, "dumps and loads"),
        ({"loader": "load"}, TypeError, "loader must be a function"),
        ({"loader": asyncio.sleep}, TypeError, "needs a redis.asyncio client"),
    ],
)
def test_bad_arguments_are_named(server_named, options, error, message):
    with server_named("redis").client() as client, pytest.raises(error, match=message):
        CacheGuard(client, **{"loader": str, "ttl": 1, **options}).get("new")


def test_the_example_spares_its_database(server_named):
    example = Path(__file__).parents[2] / "examples" / "cache_guard.py"
    url = f"redis://127.0.0.1:{server_named('redis').port}"
    lines = subprocess.check_output([sys.executable, example, url], text=True).splitlines()
    flood, expiry = ([int(word) for word in line.split()[-2:]] for line in lines[1:])
    assert flood == [500, 0]
    assert expiry[0] > expiry[1] == 20


def test_a_second_loader_without_a_name_is_warned_of(caplog, monkeypatch):
    monkeypatch.setattr("probds.remote.cache._unnamed_loaders", set())
    with redis.Redis("127.0.0.1", free_port()) as client:
        for _ in range(2):
            CacheGuard(client, lambda key: "user", ttl=1)
        CacheGuard(client, lambda key: "order", ttl=1, name="order")
        assert caplog.text == ""
        CacheGuard(client, lambda key: "product", ttl=1)
    assert "share their keys" in caplog.text
