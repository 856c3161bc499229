"""Whatever a client sends or a handler does, the server answers and lives."""

import random

import pytest
import redis

from probds.commands import CommandTable, Engine
from tests.redis import probe_module
from tests.redis.harness import Client, module_server, wait_for_child


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("1 / 0", "'probe.write' failed: ZeroDivisionError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise MemoryError", "not allowed when used memory"),
        ("raise CommandError('ERR one\\r\\n+two')", r"^one  \+two$"),
        ("class E(Exception): __str__ = None\nraise E", "see the server's log"),
        ("reply = [1, object()]", "object is not a reply type"),
        ("reply = [2**64]", "cannot send the reply"),
        ("reply = []; reply.append(reply)", "nested too deeply"),
        ("db.get('text', STRING)", "a key is bytes, not str"),
        ("db.get(None, STRING)", "a key is bytes, not NoneType"),
        ("db.put(key, ValueType('stray', bytes, bytes, len), b'')", "not among the types"),
        ("db.put(key, NOTES, object())", "not JSON serializable"),
        ("db.put(key, ZSET, {'text': 1})", "TypeError"),
        ("db.zset(key).add(b'member', float('nan'))", "cannot be NaN"),
        ("db.zset(key).score_at(0)", "has no rank 0"),
        ("db.expire(key, 2**70)", "OverflowError"),
        ("db.replicate('text')", "as bytes"),
        ("type(db)().get(key, STRING)", "only during its command"),
        ("len(type(db.zset(key))())", "failed"),
        (
            "from concurrent.futures import ThreadPoolExecutor\n"
            "with ThreadPoolExecutor() as pool: pool.submit(db.get, key, STRING).result()",
            "in its thread",
        ),
    ],
)
def test_a_failing_handler_gives_an_error_and_changes_nothing(db, code, complaint):
    with pytest.raises(redis.ResponseError, match=complaint):
        db("PROBE.WRITE", "key", code)
    assert db.keys() == []


def test_the_traceback_is_in_the_servers_log(db):
    with pytest.raises(redis.ResponseError):
        db("PROBE.READ", "key", "raise ValueError('100%s of it')")
    log = db.server.log.read_text()
    assert "probds: Traceback (most recent call last):" in log
    assert "probds: ValueError: 100%s of it" in log


def test_a_kernel_step_leaves_alone_what_only_claims_to_be_a_filter(db):
    db("BF.ADD", "key", "ann")
    db("PROBE.WRITE", "key", "db.recode(key, memoryview(b''))")
    assert db("BF.EXISTS", "key", "ann") == 0
    with pytest.raises(redis.ResponseError, match="AttributeError"):
        db("BF.ADD", "key", "ann")


def test_a_context_ends_with_its_command(db):
    db("PROBE.WRITE", "key", "kept = db.zset(key)")
    with pytest.raises(redis.ResponseError, match="only during its command"):
        db("PROBE.WRITE", "key", "kept.add(b'member', 1)")


@pytest.mark.parametrize("code", ["db.put(key, STRING, b'')", "db.zset(key).add(b'member', 1)"])
def test_a_command_that_is_not_declared_a_write_cannot_write(db, code):
    with pytest.raises(redis.ResponseError, match="must be declared WRITE"):
        db("PROBE.READ", "key", code)
    assert db.keys() == []


def test_any_order_of_calls_on_a_context_does_what_it_does_in_an_engine(db):
    engine = Engine(CommandTable(["keys", probe_module.module]))
    calls = [
        "db.put(k, STRING, b'7')",
        "db.put(k, STRING, b'text', keep_expiry=True)",
        "db.put(k, NOTES, ['a'])",
        "db.put(k, NOTES, ['b'], keep_expiry=True)",
        "db.get(k, STRING)",
        "db.get(k, NOTES)",
        "len(db.get(k, ZSET) or ())",
        "db.delete(k)",
        "db.expire(k, 4_000_000_000_000)",
        "db.expire(k, None)",
        "db.expire(k, 5)",
        "db.zset(k).add(b'%d' % len(reply), len(reply))",
        "db.zset(k).remove_lowest(2)",
        "list(db.zset(k).members())",
        "db.zset(k).count(2, 9)",
    ]
    draw = random.Random(0)
    for _ in range(60):
        steps = [(b"k%d" % draw.randrange(3), draw.choice(calls)) for _ in range(25)]
        code = (
            f"reply = []\nfor k, call in {steps}:\n"
            "  try: reply.append(repr(eval(call)).encode())\n"
            "  except CommandError as error: reply.append(str(error).encode())"
        )
        assert db("PROBE.WRITE", "k0", code) == engine.execute("PROBE.WRITE", "k0", code)
        for key in ("k0", "k1", "k2"):
            assert min(db.pttl(key), 0) == min(engine.execute("PTTL", key), 0)


def test_a_command_may_touch_very_many_keys(db):
    assert db("NOTE.COUNT", *range(200_000)) == 0


def test_random_requests_get_replies_and_no_traceback(db):
    db.config_set("maxmemory", "64mb")
    draw = random.Random(0)
    names = [*CommandTable(["bloom", "limit"]), "HIST.CREATE", "HIST.ADD", "HIST.QUANTILE"]
    keys = ["a", "b", "", "string", "zset", "list"]
    words = [
        *(0, 1, 2, 100, -1, 2**30, 2**52, 2**63, 0.01, 1e-300, "nan", "inf", b"\0\xff\r\n", *keys),
        *("COST", "BURST", "ITEMS", "CAPACITY", "ERROR", "EXPANSION", "NONSCALING", "NOCREATE"),
    ]
    natives = [("SET", "string", "1 nan"), ("ZADD", "zset", "inf", "m"), ("LPUSH", "list", 1)]
    for _ in range(10):
        requests = [
            (draw.choice(names), draw.choice(keys), *draw.choices(words, k=draw.randrange(6)))
            for _ in range(500)
        ]
        replies = db.many([("FLUSHALL",), *natives, *requests])
        assert [reply for reply in replies if "failed" in str(reply)] == []


def test_a_filter_larger_than_the_machine_is_refused(db):
    huge = ("BF.RESERVE", "huge", 1e-300, 2**30)  # 193 GB
    if db.info("memory")["total_system_memory"] > 2 * 193e9:
        pytest.skip("this machine has room for the largest filter")
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        db(*huge)


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("NOTES", "['unsavable']", "these notes cannot be saved"),
        ("STRING", "'text'", "TypeError"),
        ("STRING", "5", "cannot save this int"),
        ("ValueType('unlisted', bytes, bytes, len)", "b'x'", "unlisted is not among the types"),
    ],
)
def test_storing_what_cannot_be_saved_is_an_error_that_changes_nothing(db, kind, value, message):
    db("NOTE", "ADD", "notes", "first")
    with pytest.raises(redis.ResponseError, match=message):
        db("PROBE.WRITE", "notes", f"db.put(key, {kind}, {value})")
    assert db("NOTE", "LIST", "notes") == [b"first"]


def test_a_value_that_cannot_be_saved_costs_no_other_key(flavour, tmp_path):
    with module_server(flavour, tmp_path) as server, Client(server) as db:
        db.many([("BF.ADD", "seen", "ann"), ("NOTE", "ADD", "notes", "first")])
        db("PROBE.WRITE", "notes", "db.get(key, NOTES).append('unsavable'); db.changed(key)")
        db.bgsave()
        assert wait_for_child(db)["rdb_last_bgsave_status"] == "err"
        assert not (tmp_path / "dump.rdb").exists()
        for request in (("COPY", "notes", "copy"), ("RESTORE", "copy", 0, db.dump("notes"))):
            with pytest.raises(redis.ResponseError):
                db(*request)
        db("DEBUG", "RELOAD")
        assert db("BF.EXISTS", "seen", "ann") == 1
        with pytest.raises(redis.ResponseError, match="the value was lost"):
            db("NOTE", "LIST", "notes")
        assert "these notes cannot be saved" in server.log.read_text()
