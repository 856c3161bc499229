"""Commands of the module beside the server's own: keys, replies, transactions, scripts, ACL."""

import random
import time

import pytest
import redis

from probds import remote
from probds.commands import CommandError, CommandTable, Engine
from tests.conformance.replay import Connection
from tests.redis import probe_module
from tests.redis.harness import Client, eventually, module_server

HOUR = 3_600_000


def test_the_example_module_loads_unchanged(db):
    assert db("HIST.CREATE", "latency", 10) == b"OK"
    assert db("HIST.ADD", "latency", 3, 12, 14, 250) == 4
    assert db("HIST.QUANTILE", "latency", 0.5) == b"20"
    assert db.type("latency") == b"histogram"


def test_a_window_is_the_servers_own_zset_and_a_script_shares_it(db):
    scripted = remote.RedisLimiter(db, ["4/hour", "100/day"])  # several rates take the script
    db.config_resetstat()
    assert scripted.hit("api").remaining == 3
    assert "cmdstat_rl.hit" not in db.info("commandstats")
    (key,) = db.keys(f"*4/{HOUR}:*")
    assert db("RL.HIT", key, 4, HOUR, "COST", 2)[:2] == [1, 1]
    assert [bool(scripted.hit("api")), db("RL.HIT", key, 4, HOUR)[0]] == [True, 0]
    assert (db.type(key), db.zcard(key)) == (b"zset", 4)
    assert db.pexpiretime(key) == db.zrange(key, -1, -1, withscores=True)[0][1] + HOUR


@pytest.mark.parametrize("size", [1, 20, 100, 400])
def test_limits_answer_as_in_an_engine(db, size):
    """Hits in the future fix the time, since a limiter never goes back from its newest."""
    draw, engine = random.Random(size), Engine()
    start = int(time.time() * 1000) + 10 * HOUR
    for round_number in range(30):
        key = f"log:{round_number}"
        hits = [word for n in range(size) for word in (start + draw.randrange(50) * 100, f"m{n}")]
        limit, window = draw.randint(1, 2 * size), draw.randint(1, 6000)
        for request in (
            ("ZADD", key, *hits),
            ("RL.PEEK", key, limit, window),
            *[("RL.HIT", key, limit, window, "COST", draw.randint(0, size)) for _ in range(3)],
            ("ZRANGE", key, 0, -1),
        ):
            assert db(*request) == engine.execute(*request), request


def test_gcra_keeps_a_string_that_expires(db):
    assert [db("RL.GCRA", "api", 2, HOUR)[0] for _ in range(3)] == [1, 1, 0]
    assert db.type("api") == b"string"
    assert 0 < db.pttl("api") <= HOUR
    db.set("number", 7)
    with pytest.raises(redis.ResponseError, match="not a rate limiter's"):
        db("RL.GCRA", "number", 2, HOUR)
    assert db.incr("number") == 8


@pytest.mark.parametrize("settings", [(), (0.01, 5), (0.25, 20, "NONSCALING")], ids=repr)
def test_one_item_at_a_time_equals_a_list_of_one(db, settings):
    draw, engine = random.Random(0), Engine()
    if settings:
        db.many([("BF.RESERVE", key, *settings) for key in ("single", "plural")])
        engine.execute("BF.RESERVE", "single", *settings)

    def outcome(execute, *request):
        try:
            reply = execute(*request)
        except (redis.ResponseError, CommandError) as error:
            reply = error
        reply = reply[0] if isinstance(reply, list) else reply
        return str(reply).removeprefix("ERR ") if isinstance(reply, Exception) else reply

    for turn in range(600):
        name, item = draw.choice(["ADD", "EXISTS"]), b"\0" * draw.randrange(400)
        expected = outcome(db, f"BF.M{name}", "plural", item)
        assert outcome(db, f"BF.{name}", "single", item) == expected
        assert outcome(engine.execute, f"BF.{name}", "single", item) == expected
        if turn % 100 == 99:  # a filter that was just loaded copies its bits on the first write
            db.restore("single", 0, db.dump("single"), replace=True)
    assert db.dump("single") == db.dump("plural")


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("settings", [(0.01, 5), (0.01, 900), (0.01, 700, "NONSCALING")], ids=repr)
def test_a_list_by_its_step_equals_the_list_in_python(server, db, settings, protocol):
    """BF.INSERT takes no step. Lists repeat items, and cross the end of a layer and of a block."""
    draw, engine = random.Random(0), Engine()
    engine.execute("BF.RESERVE", "step", *settings)
    db.many([("BF.RESERVE", key, *settings) for key in ("step", "python")])
    with Client(server, protocol=protocol) as speaker:
        for size in [1, 2, 10, 300, 3, 10, 600] * 4:
            items = [b"%d" % n if n else b"" for n in draw.choices(range(4000), k=size)]
            items += items[:2]
            found = db.many([("BF.EXISTS", "python", item) for item in items])
            assert speaker("BF.MEXISTS", "step", *items) == found
            assert engine.execute("BF.MEXISTS", "step", *items) == found
            expected = speaker("BF.INSERT", "python", "ITEMS", *items)
            assert repr(speaker("BF.MADD", "step", *items)) == repr(expected)
            in_engine = engine.execute("BF.MADD", "step", *items)
            assert [one is True for one in in_engine] == [one == 1 for one in expected]
    assert db.dump("step") == db.dump("python")
    assert engine.execute("BF.CARD", "step") == db("BF.CARD", "step") > 600


@pytest.mark.parametrize("lookup", ["BF.EXISTS", "BF.MEXISTS"])
def test_a_lookup_is_one_hit_or_miss_whether_or_not_its_step_decides(db, lookup):
    db.many([("BF.ADD", "seen", "ann"), ("SET", "text", "")])
    db.config_resetstat()
    db.many([(lookup, key, "bo") for key in ("missing", "seen", "text")])
    stats = db.info("stats")
    assert (stats["keyspace_misses"], stats["keyspace_hits"]) == (1, 2)


def test_rebuild_reads_the_servers_own_zset(db):
    members = [f"user:{n}" for n in range(2500)]
    db.zadd("history", dict.fromkeys(members, 0))
    db("BF.ADD", "seen", "forgotten")
    db.expire("seen", 1000)
    assert db("BF.REBUILD", "seen", "history", "ERROR", 1e-6) == b"OK"
    assert db("BF.MEXISTS", "seen", "forgotten", *members) == [0] + [1] * 2500
    assert db("BF.INFO", "seen", "FILTERS") == [1]
    assert db.ttl("seen") > 900


def test_modules_for_native_types_run_behind_a_prefix(flavour, tmp_path):
    settings = {"modules": ["hll", "zset", "geo", "bloom"], "prefix": "PY."}
    with module_server(flavour, tmp_path, **settings) as server, Client(server) as db:
        for key, prefix in (("ours", "PY."), ("theirs", "")):
            db(f"{prefix}PFADD", f"{key}:hll", *range(500))
            assert 490 < db(f"{prefix}PFCOUNT", f"{key}:hll") < 510
            db(f"{prefix}GEOADD", f"{key}:geo", 2.2945, 48.8584, "tower", 2.35, 48.85, "isle")
            db.expire(f"{key}:geo", 1000)
            db(f"{prefix}ZREM", f"{key}:geo", "isle")
        assert db.get("ours:hll") == db.get("theirs:hll")
        assert db.dump("ours:geo") == db.dump("theirs:geo")
        assert db.ttl("ours:geo") > 900
        assert db("PY.BF.ADD", "seen", "ann") == 1
        assert db.type("seen") == b"probds-py"
        with pytest.raises(redis.ResponseError, match="unknown command"):
            db("BF.ADD", "seen", "ann")


REPLIES = [
    ("-2**63", -(2**63), ...),
    ("True", 1, True),
    ("1.5", "1.5", {"double": "1.5"}),
    ("float('-inf')", "-inf", {"double": "-inf"}),
    ("b'a\\r\\n'", {"hex": "610d0a"}, ...),
    ("'é'", "é", ...),
    ("Status('two\\nlines')", {"status": "two lines"}, ...),
    ("None", None, ...),
    ("NULL_ARRAY", {"null": "*-1"}, None),
    ("[1, (2, []), CommandError('ERR inner')]", [1, [2, []], {"error": "ERR inner"}], ...),
    ("{7}", [7], {"set": [7]}),
    ("{'a': 1}", ["a", 1], {"map": [["a", 1]]}),
    ("Fields(a=1)", [1], {"map": [["a", 1]]}),
    ("Pairs([(b'm', 2.0)])", ["m", "2"], [["m", {"double": "2"}]]),
]


@pytest.mark.parametrize("protocol", [2, 3])
def test_every_kind_of_reply(server, protocol):
    link = Connection("127.0.0.1", server.port, protocol, 60)
    try:
        link.call(["HELLO", str(protocol)])
        for code, old, new in REPLIES:
            got = link.call(["PROBE.READ", "key", f"reply = {code}"])
            assert repr(got) == repr(old if protocol == 2 or new is ... else new)
    finally:
        link.close()


def aborts_a_watcher(db, key, *request):
    with Client(db.server) as watcher, watcher.pipeline() as transaction:
        transaction.watch(key)
        db(*request)
        transaction.multi()
        try:
            transaction.ping().execute()
        except redis.WatchError:
            return True
        return False


@pytest.mark.parametrize(
    ("request_", "changes"),
    [
        (("BF.ADD", "seen", "new"), True),
        (("BF.ADD", "seen", "ann"), False),
        (("BF.EXISTS", "seen", "new"), False),
        (("BF.MADD", "seen", "ann", "new"), True),
        (("BF.MADD", "seen", "ann", "ann"), False),
        (("BF.MEXISTS", "seen", "ann", "new"), False),
        (("RL.HIT", "log", 2, HOUR), True),
        (("RL.HIT", "log", 1, HOUR), False),
        (("RL.GCRA", "bucket", 1, HOUR), True),
    ],
)
def test_just_changes_trip_watch_and_count_towards_a_save(db, request_, changes):
    db.many([("BF.ADD", "seen", "ann"), ("RL.HIT", "log", 1, HOUR)])
    before = db.info("persistence")["rdb_changes_since_last_save"]
    assert aborts_a_watcher(db, request_[1], *request_) is changes
    assert (db.info("persistence")["rdb_changes_since_last_save"] > before) is changes


def test_a_change_is_a_keyspace_event(db):
    db.config_set("notify-keyspace-events", "Kd")
    with db.pubsub(ignore_subscribe_messages=True) as listener:
        listener.subscribe("__keyspace@0__:seen")
        eventually(lambda: db.pubsub_numsub("__keyspace@0__:seen")[0][1])
        db.many([("BF.ADD", "seen", item) for item in ("ann", "ann", "bo")])
        db("BF.MADD", "seen", "cy")
        events = [eventually(listener.get_message)["data"] for _ in range(3)]
    db.config_set("notify-keyspace-events", "")
    assert events == [b"bf.add", b"bf.add", b"bf.madd"]


def test_multi_queues_and_checks_arity(db):
    transaction = db.pipeline().execute_command("BF.ADD", "seen", "ann")
    assert transaction.execute_command("BF.CARD", "seen").execute() == [1, 1]
    transaction.execute_command("BF.ADD", "seen", "bo").execute_command("RL.HIT", "api")
    with pytest.raises(redis.ResponseError, match="wrong number of arguments"):
        transaction.execute()
    assert db("BF.CARD", "seen") == 1


def test_scripts_call_the_commands(db):
    script = """
        if redis.call('RL.HIT', KEYS[1], 2, 3600000)[1] == 0 then return -1 end
        return redis.call('BF.ADD', KEYS[2], ARGV[1])
    """
    assert [db.eval(script, 2, "api", "seen", "ann") for _ in range(3)] == [1, 0, -1]
    assert db.eval_ro("return redis.call('BF.EXISTS', KEYS[1], 'ann')", 1, "seen") == 1
    with pytest.raises(redis.ResponseError, match="Write commands are not allowed"):
        db.eval_ro("return redis.call('BF.ADD', KEYS[1], 'bo')", 1, "seen")


def test_expiry_rename_move_and_copy(db):
    db("BF.ADD", "seen", "ann")
    db.expire("seen", 1000)
    assert db.copy("seen", "copied")
    db("BF.ADD", "copied", "bo")
    assert [db("BF.CARD", key) for key in ("seen", "copied")] == [1, 2]
    assert db.ttl("copied") > 900
    db.rename("copied", "renamed")
    assert db.move("renamed", 1)
    with Client(db.server, db=1) as other:
        assert other("BF.EXISTS", "renamed", "bo") == 1
    db.pexpire("seen", 1)
    eventually(lambda: db("BF.CARD", "seen") == 0)
    assert db.figure("values") == 1


def test_command_info_is_the_declaration(db):
    for name, command in CommandTable(["bloom", "limit", probe_module.module]).items():
        (info,) = db("COMMAND", "INFO", name.replace(" ", "|"))
        flags = {flag.decode() for flag in info[2]}
        assert info[1] == command.arity
        assert ("write" in flags, "readonly" in flags) == (command.writes, not command.writes)
        assert ("denyoom" in flags, "movablekeys" in flags) == (command.grows, command.movable_keys)
        if not command.movable_keys:
            assert tuple(info[3:6]) == command.key_range
    assert b"Look an item up." in db("COMMAND", "DOCS", "BF.EXISTS")[1]


@pytest.mark.parametrize(
    ("request_", "keys"),
    [
        ("BF.EXISTS a item", {b"a": b"RO"}),
        ("BF.REBUILD a b", {b"a": b"RW", b"b": b"RO"}),
        ("NOTE.COUNT a b c", {b"a": b"RO", b"b": b"RO", b"c": b"RO"}),
        ("NOTE ADD a note", {b"a": b"RW"}),
        ("NOTE.COPY a TO b", {b"a": b"RW", b"b": b"RW"}),
    ],
)
def test_key_specs(db, request_, keys):
    found = db("COMMAND", "GETKEYSANDFLAGS", *request_.split())
    assert {key: flags[0] for key, flags in found} == keys


def test_acl_rules_apply_to_keys_and_commands(db, flavour):
    db("ACL", "SETUSER", "app", "reset", "on", ">secret", "+@all", "~own:*", "%R~shared:*")
    with Client(db.server, username="app", password="secret") as app:
        assert app("BF.REBUILD", "own:seen", "shared:history") == b"OK"
        assert app("BF.EXISTS", "shared:seen", "ann") == 0
        for request in ("BF.ADD shared:seen ann", "BF.CARD other", "NOTE.COPY own:a TO other"):
            with pytest.raises(redis.exceptions.NoPermissionError):
                app(*request.split())
        # Redis 7.0 lets no module command into a category.
        db("ACL", "SETUSER", "app", "-bf.add" if flavour == "redis7" else "-@write")
        assert app("BF.CARD", "own:seen") == 0
        with pytest.raises(redis.exceptions.NoPermissionError):
            app("BF.ADD", "own:seen", "ann")


def test_clients_cannot_call_the_internal_commands(db):
    for request in ("PROBDS.REPLAY k 1 limit/RL.HIT k 1 1000", "PROBDS.LOAD k histogram {}"):
        with pytest.raises(redis.ResponseError, match="only for replication and the AOF"):
            db(*request.split())
    assert db.keys() == []
