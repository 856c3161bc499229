"""The keyspace's index against a dict."""

import random

import pytest

from probds._native import memory
from probds.commands import STRING
from probds.commands.keyspace import Keyspace, memory_of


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
