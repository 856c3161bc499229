"""Modules mounted in fakeredis."""

import asyncio
import time

import fakeredis
import pytest
import redis

from probds import HyperLogLog, remote
from probds.commands import Engine
from probds.hosts.fakeredis import mount
from tests.conformance import cases
from tests.conformance.replay import is_bulk, unpack
from tests.redis import probe_module
from tests.redis.harness import EXAMPLES

STANDARD = ("bloom", "limit", "cuckoo", "expiring")


@pytest.fixture
def clock(monkeypatch):
    now = [1_800_000_000.0]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def fake(request, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    with (
        mount(*STANDARD, "histogram_module", probe_module.module, replace=True),
        fakeredis.FakeRedis(server=fakeredis.FakeServer(), protocol=request.param) as client,
    ):
        client.protocol = request.param
        yield client


def test_limits_follow_the_clock_that_fakeredis_reads(fake, clock):
    engine = Engine(clock=time.time)
    for step in range(120):
        clock[0] += step % 7 * 0.0625 + 0.125
        clock[0] = round(clock[0], 3)
        for name in ("RL.HIT", "RL.PEEK", "RL.GCRA"):
            request = name, "bucket" if name == "RL.GCRA" else "log", 5, 2000, "COST", step % 3
            assert fake.execute_command(*request) == engine.execute(*request)
    assert fake.zrange("log", 0, -1) == engine.execute("ZRANGE", "log", 0, -1) != []
    clock[0] += 3
    assert fake.keys() == []


def test_items_expire_by_the_clock_that_fakeredis_reads(fake, clock):
    fake.execute_command("EF.RESERVE", "recent", 0.01, 100, 8000)
    assert fake.execute_command("EF.MADD", "recent", "a", "a") == [1, 0]
    fake.copy("recent", "twin")
    for wait, is_there in [(8, 1), (2, 0)]:
        clock[0] += wait
        assert fake.execute_command("EF.EXISTS", "twin", "a") == is_there


def as_received(recorded):
    """Return a recorded reply in the terms of redis-py, with an error as its text."""
    if is_bulk(recorded):
        return unpack(recorded)
    if isinstance(recorded, list):
        return [as_received(part) for part in recorded]
    if not isinstance(recorded, dict):
        return recorded
    ((tag, content),) = recorded.items()
    if tag == "null":
        return None
    if tag == "map":
        return dict(as_received(content))
    return content.removeprefix("ERR ") if tag == "error" else content.encode()


def errors_as_text(reply):
    if isinstance(reply, list):
        return [errors_as_text(part) for part in reply]
    return str(reply) if isinstance(reply, redis.ResponseError) else reply


@pytest.mark.parametrize(("family", "prefix"), [("bloom", "BF."), ("cuckoo", "CF.")])
def test_replies_equal_the_recording(fake, family, prefix):
    compared = 0
    link = fake.connection_pool.get_connection()
    for case in cases(family):
        if case["protocol"] != fake.protocol or "lenient-parsing" in case["name"]:
            continue
        fake.flushall()
        for step in case["steps"]:
            link.send_command(*map(unpack, step["cmd"]))
            try:
                reply = link.read_response()
            except redis.ResponseError as error:
                reply = error
            if step["cmd"][0].startswith(prefix):
                assert errors_as_text(reply) == as_received(step["reply"]), case["name"]
                compared += 1
    assert compared > {"bloom": 500, "cuckoo": 140}[family]


def test_redis_py_reads_a_filter(fake):
    fake.zadd("history", {"ann": 1, "bo": 2})
    assert fake.execute_command("BF.REBUILD", "seen", "history") == b"OK"
    assert fake.bf().mexists("seen", "ann", "cy") == [1, 0]
    assert fake.bf().card("seen") == 2


def test_a_custom_type_is_a_key_like_any_other(fake):
    fake.execute_command("HIST.CREATE", "latency", 10)
    fake.expire("latency", 100)
    assert fake.execute_command("HIST.ADD", "latency", 3, 12, 14) == 3
    assert (fake.type("latency"), fake.ttl("latency")) == (b"histogram", 100)
    fake.restore("restored", 0, fake.dump("latency"))
    fake.copy("latency", "copied")
    assert fake.execute_command("HIST.ADD", "copied", 1) == 4
    assert fake.execute_command("HIST.ADD", "latency", 1, 2) == 5
    assert float(fake.execute_command("HIST.QUANTILE", "restored", 0.5)) == 20
    for request in (("GET", "latency"), ("RL.HIT", "latency", 1, 1), ("BF.ADD", "latency", 1)):
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            fake.execute_command(*request)


def test_restore_checks_a_custom_types_payload_and_options_before_it_writes(fake, monkeypatch):
    fake.execute_command("BF.ADD", "seen", "ann")
    fake.set("taken", "text")
    payload = fake.dump("seen")
    with pytest.raises(redis.ResponseError, match="already exists"):
        fake.restore("taken", 0, payload)
    with pytest.raises(redis.ResponseError, match="checksum"):
        fake.restore("taken", 0, payload[:-1], replace=True)
    with monkeypatch.context() as patch:
        patch.setattr("probds.hosts.fakeredis._kinds", {})
        with pytest.raises(redis.ResponseError, match="Bad data format"):
            fake.restore("taken", 0, payload, replace=True)
    fake.restore("plain", 0, fake.dump("taken"))
    assert fake.mget("taken", "plain") == [b"text", b"text"]
    fake.restore("taken", 100_000, payload, replace=True)
    assert (fake.bf().mexists("taken", "ann", "bo"), fake.ttl("taken")) == ([1, 0], 100)


def test_watch_multi_and_lua(fake):
    fake.execute_command("BF.ADD", "seen", "ann")
    with fake.pipeline() as transaction:
        transaction.watch("seen")
        fake.execute_command("BF.ADD", "seen", "bo")
        transaction.multi()
        with pytest.raises(redis.WatchError):
            transaction.ping().execute()
    replies = fake.pipeline().execute_command("RL.HIT", "api", 2, 60_000).zcard("api").execute()
    assert replies == [[1, 1, 0, 60_000], 1]
    assert fake.eval("return redis.call('RL.HIT', KEYS[1], 2, 60000)[2]", 1, "api") == 0


def test_a_shared_limiter_works(fake):
    limiter = remote.RedisLimiter(fake, 2, 60)
    assert [limiter.allow("ann") for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize("algorithm", ["sliding", "weighted", "gcra"])
def test_a_shared_limiter_reserves_and_waits(fake, clock, algorithm):
    limiter = remote.RedisLimiter(fake, "20/minute; 99/hour", algorithm=algorithm)
    for actual in (0, 12, 3):
        with limiter.reserve("ann", 5) as held:
            held.settle(actual)
    assert asyncio.run(limiter.wait_async("ann")).remaining == 4


def test_asyncio(fake):
    async def hits():
        async with fakeredis.FakeAsyncRedis(server=fakeredis.FakeServer()) as client:
            return [(await client.execute_command("RL.HIT", "k", 2, 60_000))[0] for _ in range(3)]

    assert asyncio.run(hits()) == [1, 1, 0]


def test_mistakes_and_exceptions_are_error_replies(fake):
    with pytest.raises(redis.ResponseError, match="wrong number of arguments"):
        fake.execute_command("RL.HIT", "api")
    with pytest.raises(redis.ResponseError, match="limit must be from 1"):
        fake.execute_command("RL.HIT", "api", 0, 1)
    with pytest.raises(redis.ResponseError, match="ZeroDivisionError"):
        fake.execute_command("PROBE.READ", "key", "1 / 0")
    assert fake.execute_command("NOTE", "ADD", "notes", "a subcommand") == 1


def test_prefixed_modules_work_on_native_strings_and_sorted_sets(fake):
    with mount("hll", "zset", prefix="PY."):
        fake.execute_command("PY.PFADD", "visitors", "ann", "bo")
        assert fake.get("visitors").startswith(b"HYLL")
        assert fake.execute_command("PY.PFCOUNT", "visitors") == 2
        fake.zadd("board", {"ann": 1})
        fake.execute_command("PY.ZINCRBY", "board", 2, "ann")
        assert fake.zscore("board", "ann") == 3
        fake.execute_command("PY.ZREM", "board", "ann")
        assert not fake.exists("board")


def test_a_taken_name_is_refused_and_closing_puts_everything_back():
    with fakeredis.FakeRedis(server=fakeredis.FakeServer()) as client:
        with pytest.raises(ValueError, match="already has a command named PFADD; pass a prefix"):
            mount("limit", "hll")
        with mount("limit", "hll", replace=True):
            client.pfadd("ours", "ann")
        client.pfadd("theirs", "ann")
        assert HyperLogLog.from_redis(client.get("ours")).count() == 1
        assert client.pfcount("theirs") == 1
        with pytest.raises(redis.ResponseError, match="unknown command"):
            client.execute_command("RL.HIT", "api", 1, 1)
