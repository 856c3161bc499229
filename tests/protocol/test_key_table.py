"""The keyspace's index against a dict."""

import gc
import random

import pytest

from fuzz.keys import FILL
from probds._native import memory
from probds.commands import STRING, CommandError, Engine
from probds.commands.keyspace import KEYS_PER_STEP, Keyspace, memory_of


def test_it_holds_what_a_dict_does_as_it_grows_and_shrinks():
    chance, keyspace, model, idle = random.Random(1), Keyspace(), {}, memory.allocated()
    for span, share_of_puts in (20, 0.5), (3000, 0.9), (3000, 0.02), (300, 0.5), (3000, 0):
        for step in range(15_000):
            key = b"%d" % chance.randrange(span)
            assert keyspace.get(key, STRING) == model.get(key)
            if chance.random() < share_of_puts:
                keyspace.put(key, STRING, model.setdefault(key, b"%d" % step))
            else:
                assert keyspace.delete(key) == (model.pop(key, None) is not None)
        _, found = keyspace.scan(0, 2**62)
        assert {key: entry.value for key, entry in found} == model
        assert len(found) == len(keyspace) == len(model)
        assert keyspace.used_memory == sum(memory_of(*pair) for pair in found)
    for key in model:
        keyspace.delete(key)
    assert memory.allocated() - idle < 1000


def filled(count, value=b""):
    keyspace = Keyspace()
    for number in range(count):
        keyspace.put(b"%d" % number, STRING, value)
    return keyspace


def test_slots_are_used_again_and_a_scan_passes_over_released_pages():
    keyspace = filled(40_000)
    full, kept = memory.allocated(), {b"%d" % n for n in (*range(0, 8000, 7), 39_999)}
    for key in {b"%d" % n for n in range(40_000)} - kept:
        keyspace.delete(key)
    assert memory.allocated() < full - 500_000
    cursor, found = keyspace.scan(0, 100)
    while cursor:
        cursor, more = keyspace.scan(cursor, 100)
        found += more
    assert sorted(key for key, _ in found) == sorted(kept)
    table = keyspace._table
    assert [table.nth(rank) for rank in range(len(kept))] == [entry for _, entry in found]
    for number in range(40_000 - len(kept)):
        keyspace.put(b"new %d" % number, STRING, b"")
    assert len(keyspace.scan(0, 2**62)[1]) == 40_000 <= table.slot_count <= 5 * 8192


def test_keys_expire_in_the_order_of_their_deadlines():
    chance, idle = random.Random(2), memory.allocated()
    keyspace, model = filled(20_000), {}
    for _ in range(60_000):
        key, at = b"%d" % chance.randrange(20_000), chance.randrange(5000)
        if at < 200:
            keyspace.delete(key)
            keyspace.put(key, STRING, b"")
        else:
            keyspace.expire(key, None if at < 400 else at)
        model[key] = at
    due = sorted((at, key) for key, at in model.items() if at >= 400)
    assert keyspace.expiring == len(due) > 4 * 4096
    for now in range(0, 5100, 100):
        keyspace.now, going = now, [pair for pair in due if now - 100 <= pair[0] < now]
        assert keyspace.sweep(len(going) // 2) == len(going) // 2
        is_left = sorted((at, keyspace.peek(key) is not None) for at, key in going)
        assert [left for _, left in is_left] == sorted(left for _, left in is_left)
        assert keyspace.sweep() == len(going) - len(going) // 2
        assert not any(keyspace.peek(key) for _, key in going)
    assert (len(keyspace), keyspace.expiring) == (20_000 - len(due), 0)
    keyspace.clear()
    assert memory.allocated() <= idle


@pytest.mark.parametrize("successes", [0, 1])
def test_an_expiry_that_finds_no_memory_changes_nothing(successes):
    keyspace = filled(1)
    used = keyspace.used_memory
    memory.fail_after(successes)
    try:
        with pytest.raises(MemoryError):
            keyspace.expire(b"0", 5)
    finally:
        memory.fail_after(None)
    assert (keyspace.peek(b"0").expiry, keyspace.expiring, keyspace.used_memory) == (None, 0, used)


@pytest.mark.parametrize(
    ("value", "at_once"), [(b"", KEYS_PER_STEP), (bytes(2**19), 2)], ids=["small", "large"]
)
def test_flushed_keys_are_gone_at_once_and_freed_in_steps(value, at_once):
    idle = memory.allocated()
    keyspace = filled(1000, value)
    keyspace.frees_in_steps, used = True, keyspace.used_memory
    keyspace.expire(b"0", 5)
    keyspace.clear()
    assert (len(keyspace), keyspace.expiring, keyspace.used_memory) == (0, 0, 0)
    assert keyspace.flushed_memory > used
    assert sum(iter(keyspace.tidy, False)) == pytest.approx(1000 / at_once, abs=1)
    assert (keyspace.flushed_memory, keyspace.expired) == (0, 0)
    assert memory.allocated() <= idle


def test_flushed_keys_count_against_the_limit_until_a_write_needs_their_room():
    db = Engine(max_memory=10**6)
    keyspace = db.keyspace
    keyspace.frees_in_steps, counts = True, []
    for _ in range(3):
        with pytest.raises(CommandError, match=r"^OOM"):  # noqa: PT012
            for number in range(10**6):
                db.execute("SET", number, "v")
                assert keyspace.used_memory + keyspace.flushed_memory < 1.001e6
        counts.append(len(keyspace))
        db.execute("FLUSHALL")
        assert keyspace.flushed_memory > 0.99e6
    assert counts[0] == counts[1] == counts[2]


@pytest.mark.parametrize("request_", FILL, ids=lambda request: request.split()[0])
def test_the_collector_does_not_visit_the_values(request_):
    db, (name, _, *words) = Engine(clock=lambda: 0), request_.split()
    db.execute(name, "first", *words)
    gc.collect()
    tracked = len(gc.get_objects())
    for key in range(500):
        db.execute(name, key, *words)
    assert len(db.keyspace) == 501
    assert len(gc.get_objects()) < tracked + 250


@pytest.mark.parametrize("successes", [0, 1])
def test_a_key_that_finds_no_memory_changes_nothing(successes):
    keyspace, failures = Keyspace(), 0
    for number in range(100):
        memory.fail_after(successes)
        try:
            keyspace.put(b"%d" % number, STRING, b"")
        except MemoryError:
            failures += 1
        finally:
            memory.fail_after(None)
        assert len(keyspace) == number + (b"%d" % number in keyspace)
        keyspace.put(b"%d" % number, STRING, b"")
    assert failures


def test_a_key_whose_comparison_empties_the_table_is_an_error():
    class Meddler(bytes):
        __hash__ = bytes.__hash__

        def __eq__(self, other):
            keyspace.delete(b"k")
            return False

    keyspace = Keyspace()
    keyspace.put(b"k", STRING, b"")
    with pytest.raises(RuntimeError, match="keys changed"):
        keyspace.get(Meddler(b"k"), STRING)
