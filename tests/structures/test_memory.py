import gc
import os
import pickle
import sys

import pytest

from probds._native import memory
from tests.models import Clock
from tests.structures.samples import SAMPLES, SUBJECTS, state
from tests.structures.subject import Batch

pytestmark = pytest.mark.usefixtures("quick_collections")

# One leaked block a cycle of any one kind would show at the default.
CYCLES = int(os.environ.get("PROBDS_LEAK_CYCLES", 22_000))


def runs_out(successes, step, *arguments):
    memory.fail_after(successes)
    try:
        step(*arguments)
    except MemoryError:
        assert memory.fail_after(None), "no allocation had failed"
        return True
    finally:
        memory.fail_after(None)
    return False


def failures_of_a_step(step, structure):
    before, failures = state(structure), 0
    while runs_out(failures, step, structure):
        assert state(structure) == before, f"it changed, though allocation {failures} failed"
        failures += 1
    return failures


def failures_of_a_batch(batch, structure):
    """After each failure, a twin takes single rows until it has caught up. The rest is retried."""
    twin, done, failures = structure.copy(), 0, 0
    while runs_out(failures, batch, structure, slice(done, None)):
        reached = state(structure)
        while state(twin) != reached:
            assert done < len(batch.columns[0]), "what stayed is not the first rows of the batch"
            batch(twin, slice(done, done := done + 1))
        failures += 1
    return failures


@pytest.mark.parametrize("cls", SUBJECTS)
def test_each_allocation_may_fail_and_the_step_can_then_be_repeated(cls):
    subject, clock = SUBJECTS[cls], Clock()
    gc.collect()
    before, failures = memory.allocated(), 0
    structure, undisturbed = subject.start(clock), subject.start(clock)
    for step in subject.workout:
        clock.sleep(0.01)
        fail = failures_of_a_batch if isinstance(step, Batch) else failures_of_a_step
        failures += fail(step, structure)
        step(undisturbed)
        assert state(structure) == state(undisturbed)
        assert cls.from_bytes(structure.to_bytes()) == structure
    del structure, undisturbed
    gc.collect()
    assert failures > 10, "the workout is too short to have reached every allocation"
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
