import gc
import itertools
import os
import pickle
import sys

import pytest

from probds import GeoIndex, SortedSet
from probds._native import memory
from tests.structures.samples import SAMPLES
from tests.structures.workouts import WORKOUTS

# One leaked block a cycle of any one kind would show at the default.
CYCLES = int(os.environ.get("PROBDS_LEAK_CYCLES", 22_000))


def fingerprint(structure):
    if isinstance(structure, SortedSet | GeoIndex):
        getattr(structure, "sorted_set", structure)._check()
    if hasattr(structure, "allow"):  # its state moves with the clock, so it only has to be valid
        return type(structure).from_bytes(structure.to_bytes()).rates
    return structure.to_bytes()


@pytest.mark.parametrize("name", WORKOUTS)
def test_each_allocation_may_fail_and_the_step_can_then_be_repeated(name):
    make, steps = WORKOUTS[name]
    gc.collect()
    before, failures = memory.allocated(), 0
    structure, undisturbed = make(), make()
    for step in steps:
        for successes in itertools.count():
            memory.fail_after(successes)
            try:
                step(structure)
            except MemoryError:
                failures += 1
            else:
                break
            finally:
                memory.fail_after(None)
            fingerprint(structure)
        step(undisturbed)
        assert fingerprint(structure) == fingerprint(undisturbed)
    del structure, undisturbed
    gc.collect()
    assert failures > 10
    assert memory.allocated() == before


def test_create_pickle_and_drop_cycles_leak_nothing():
    pickles = [pickle.dumps(make()) for make in SAMPLES.values()]

    def cycle(rounds):
        for _ in range(rounds):
            for data in pickles:
                pickle.dumps(pickle.loads(data))
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # of attribute names
        return memory.allocated(), sys.getallocatedblocks()

    kernel_bytes, python_blocks = cycle(10)
    after = cycle(CYCLES // len(pickles))
    assert after[0] == kernel_bytes
    assert after[1] - python_blocks < 200
