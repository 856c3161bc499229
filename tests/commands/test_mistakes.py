"""What each host does about a handler's mistakes, and what the checking mode finds."""

from contextlib import suppress

import fakeredis
import pytest
import redis

from probds.commands import CommandError, CommandTable, Engine
from probds.hosts.fakeredis import mount
from probds.hosts.server import Server
from tests.commands import slips
from tests.conformance import cases
from tests.conformance.replay import unpack
from tests.server.harness import Clock, client, files_in, opened, run

UNSAVABLE = {
    "db.put(key, UNLISTED, b'x')": "no loaded module lists the type unlisted",
    "db.put(key, ValueType('json', bytes, bytes, len), b'x')": "lists the type json",
    "db.put(key, STRING, 'x')": "the type string cannot save this str",
    "db.put(key, STRING, HyperLogLog(10))": "cannot save this HyperLogLog",
    "db.put(key, ZSET, TopK(1))": "it holds a SortedSet",
    "db.put(key, JSON, [{1}])": "set is not JSON serializable",
    "db.put('k', STRING, b'x')": "a key is bytes, not str",
    "db.get(key, JSON).append({1}); db.changed(key)": "set is not JSON serializable",
    "(value := db.get(key, JSON)).append({1}); db.put(key, JSON, value)": "not JSON serializable",
}
unsavable = pytest.mark.parametrize(("code", "message"), UNSAVABLE.items())
FILL = "SLIP", "k", "s", "db.put(key, JSON, [1]); db.expire(key, db.now + 5000)"
SHOW = "SLIP.READ", "k", "s", "reply = db.get(key, JSON)"


@unsavable
@pytest.mark.parametrize(
    "earlier", ["", "db.put(b'new', STRING, b''); db.delete(b'old'); db.expire(key, None); "]
)
def test_a_server_that_saves_refuses_it_and_nothing_changes(tmp_path, code, message, earlier):
    clock = Clock()

    def check(db):
        assert db.execute_command(*SHOW) == [1]
        assert run(db, "PTTL k\nGET old\nPTTL old\nDBSIZE") == [5000, b"v", 900, 2]

    with opened(tmp_path, table=slips.table(), clock=clock) as db:
        db.execute_command(*FILL)
        db.set("old", "v", px=900)
        before, size = files_in(tmp_path), db.memory_usage("k")
        with pytest.raises(redis.ResponseError, match=message):
            db.execute_command("SLIP", "k", "s", earlier + code)
        check(db)
        assert (files_in(tmp_path), db.memory_usage("k")) == (before, size)
        db.save()
    with opened(tmp_path, table=slips.table(), clock=clock) as db:
        check(db)


def test_a_change_that_cannot_be_put_back_is_journaled_and_replayed_alike(tmp_path):
    code = "db.zset(b'z').add(b'new', 2); db.put(key, STRING, 'x')"
    with opened(tmp_path, table=slips.table()) as db:
        db.zadd("z", {"old": 1})
        with pytest.raises(redis.ResponseError, match="cannot save this str"):
            db.execute_command("SLIP", "k", "s", code)
        assert db.zcard("z") == 2
    with opened(tmp_path, table=slips.table()) as db:
        assert (db.zcard("z"), db.exists("k")) == (2, 0)


@pytest.mark.parametrize(("change", "length"), [("", 1000), (".pop()", 999)])
def test_a_large_value_that_was_moving_is_put_back_and_kept(tmp_path, change, length):
    count = "SLIP.READ", "k", "s", "reply = len(db.get(key, JSON))"
    with opened(tmp_path, table=slips.table()) as db:
        db.execute_command("SLIP", "k", "s", "db.put(key, JSON, [0] * 1000)")
        code = f"db.get(key, JSON){change}; db.delete(key); db.put(b'new', STRING, 'x')"
        with pytest.raises(redis.ResponseError, match="cannot save this str"):
            db.execute_command("SLIP", "k", "s", code)
        assert db.execute_command(*count) == length
    with opened(tmp_path, table=slips.table()) as db:
        assert db.execute_command(*count) == length


def test_a_large_value_is_not_dumped_at_each_change_and_a_failed_save_names_it(tmp_path):
    with opened(tmp_path, table=slips.table()) as db:
        db.execute_command("SLIP", "k", "s", "db.put(key, JSON, [0] * 1000)")
        slips.dumped.clear()
        db.execute_command("SLIP", "k", "s", "db.get(key, JSON).append({1}); db.changed(key)")
        assert slips.dumped == []
        with pytest.raises(redis.ResponseError, match="the key b'k' cannot be saved"):
            db.save()
        db.set("later", 1)
    with opened(tmp_path, table=slips.table()) as db:
        assert run(db, "GET later\nDEL k\nSAVE") == [b"1", 1, b"OK"]


@unsavable
def test_a_plain_engine_warns_once_and_goes_on(code, message):
    db = Engine(slips.table())
    db.execute(*FILL)
    with pytest.warns(RuntimeWarning, match=message) as caught:
        assert db.execute("SLIP", "k", "s", code) == db.execute("SLIP", "k", "s", code) == "OK"
    assert [warning.filename for warning in caught] == [__file__]


def test_hosts_that_save_nothing_warn_and_go_on(caplog):
    request = "SLIP", "k", "s", "db.put(key, UNLISTED, b'x')"
    with Server(table=slips.table()) as server, client(server) as db:
        assert db.execute_command(*request) == b"OK"
    assert "lists the type unlisted" in caplog.text
    with mount(slips.module), pytest.warns(RuntimeWarning, match="lists the type unlisted"):
        assert fakeredis.FakeRedis().execute_command(*request)


BROKEN_RULES = {
    **UNSAVABLE,
    "db.get(b'other', STRING)": "used the key b'other', which its arguments do not declare",
    "db.put(source, STRING, b'')": "changed the key b's', which it declares read_only",
    "db.delete(key); raise CommandError('ERR no')": "changed keys and then failed",
    "db.delete(key); reply = CommandError('ERR no')": "changed keys and then failed",
    "db.get(key, JSON).append(2); 1 / 0": "changed keys and then failed",
    "db.get(key, JSON).append(2)": "in place, and did not call db.changed",
    "db.put(key, JSON, {1: 2})": r"does not survive saving: .* is \{'1': 2\}, not \{1: 2\}",
    "db.put(key, TALLY, Tally(1, [2]))": "does not survive saving",
    "db.put(key, PLAIN, Plain(1, 2))": "does not survive saving",
    "db.put(key, UNLOADABLE, b'x')": "does not survive saving: JSONDecodeError",
    "db.delete(key); db.replicate(b'SLIPP', key)": "replicated a request that cannot run",
    "db.delete(key); db.replicate(b'SLIP', key)": "cannot run: ERR wrong number",
}


@pytest.fixture
def checked():
    engine = Engine(slips.table(), checking=True)
    engine.execute(*FILL)
    return engine


@pytest.mark.parametrize(("code", "message"), BROKEN_RULES.items())
def test_checking_raises_for_a_broken_rule_also_in_a_transaction(checked, code, message):
    with pytest.raises(AssertionError, match=message):
        checked.execute("SLIP", "k", "s", code)
    for request in ["DEL", "k", "s"], FILL, ["MULTI"], ["SLIP", "k", "s", code]:
        checked.execute(*request)
    with pytest.raises(AssertionError, match=message):
        checked.execute("EXEC")


@pytest.mark.parametrize(
    "code",
    ["db.delete(key)", "db.expire(key, None)", "db.get(key, JSON).clear()", FILL[-1]],
)
def test_checking_raises_for_a_write_without_the_flag(checked, code):
    with pytest.raises(AssertionError, match="neither WRITE nor GROWS"):
        checked.execute("SLIP.READ", "k", "s", code)


@pytest.mark.parametrize(
    "code",
    [
        "db.get(source, JSON); db.get(key, JSON).append(float('nan')); db.changed(key)",
        "db.put(key, TALLY, Tally(1))",
        "db.put(key, PLAIN, Plain(1))",
        "db.put(key, STRING, bytearray(b'x')); db.replicate(b'slip', key, source, b'pass')",
    ],
)
def test_checking_passes_a_careful_handler(checked, code):
    assert checked.execute("SLIP", "k", "s", code) == "OK"
    with pytest.raises(CommandError, match="ERR no"):
        checked.execute("SLIP", "k", "s", "db.delete(source); raise CommandError('ERR no')")


@pytest.mark.parametrize("family", ["keyspace", "hll", "bloom", "zset", "geo"])
def test_our_modules_keep_the_rules_through_the_recorded_conversations(family):
    table, ran = CommandTable(), 0
    for case in cases(family):
        db = Engine(table, checking=True, max_memory=2**22)
        for step in case["steps"][:200]:
            with suppress(CommandError):
                db.execute(*map(unpack, step["cmd"]))
                ran += 1
    assert ran > 200


def test_the_example_module_keeps_the_rules(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "examples")
    db = Engine(CommandTable(["histogram_module"]), checking=True)
    db.execute("HIST.CREATE", "latency", 10)
    assert db.execute("HIST.ADD", "latency", 3, 12, 14) == 3
    assert db.execute("HIST.QUANTILE", "latency", 0.5) == 20
