"""A worker may die anywhere. PROBDS_KILLS sets how many are killed in each test of random kills."""

import ast
import os
import signal
import sys
import time
from contextlib import ExitStack

import pytest

from probds._native.shared_file import use_longest_wait
from probds.shared import SharedBloomFilter, SharedLimiter
from tests.platforms import forks, sends_signals
from tests.server.harness import until
from tests.shared import layout
from tests.shared.processes import (
    CAN_FORK,
    STARTING,
    Numbers,
    fork,
    kill,
    output,
    resume,
    running,
    suspend,
)

KILLS = int(os.environ.get("PROBDS_KILLS", 700 if CAN_FORK else 10))
algorithms = pytest.mark.parametrize("algorithm", ["sliding", "gcra"])


def result_of(call):
    return ast.literal_eval(output(f"from tests.shared.kills import *; print({call})"))


@pytest.mark.unsanitized
@algorithms
def test_random_kills_cost_a_limiter_one_hit_each_at_most(path, algorithm):
    assert result_of(f"limiters({str(path)!r}, {algorithm!r}, {KILLS})") > 100_000


@pytest.mark.unsanitized
def test_random_kills_lose_no_item_and_tell_none_new_twice(path):
    assert result_of(f"sketches({str(path)!r}, {KILLS})") > KILLS
    path.unlink()


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's ptrace")
@algorithms
def test_a_kill_at_any_instruction_leaves_a_hit_whole_or_undone(path, algorithm):
    if not (files := result_of(f"at_every_instruction({str(path)!r}, {algorithm!r})")):
        pytest.skip("this system does not let a process trace its child")
    assert files > 400


def stop_with_the_lock(child, path):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        suspend(child)
        if layout.read(path, layout.HOLDER):
            return
        resume(child)
        time.sleep(0.001)
    raise AssertionError("the worker never had the lock")


@pytest.fixture
def short_waits():
    use_longest_wait(0.05)
    yield
    use_longest_wait()


@forks
def test_a_stopped_holder_keeps_the_lock_and_a_dead_one_does_not(path, short_waits):
    """Nor does its child keep it alive, or its closing another descriptor make it look dead."""
    limiter, (receiver, sender) = SharedLimiter(path, "1/hour"), STARTING.Pipe(duplex=False)

    def worker():
        sender.send(fork(signal.pause))
        path.read_bytes()
        while True:
            limiter.hit("busy")

    with ExitStack() as stack:
        with running(worker) as child:
            stack.callback(os.kill, receiver.recv(), signal.SIGKILL)
            stop_with_the_lock(child, path)
            with pytest.raises(TimeoutError, match="alive, and may be stopped"):
                limiter.allow("ann")
        assert limiter.allow("ann")


def test_a_holder_that_is_killed_frees_the_lock(path, short_waits):
    limiter = SharedLimiter(path, "1/hour")

    def worker():
        while True:
            limiter.hit("busy")

    with running(worker) as child:
        until(lambda: layout.read(path, layout.HOLDER))
        stop_with_the_lock(child, path)
        with pytest.raises(TimeoutError, match="alive, and may be stopped"):
            limiter.allow("ann")
    assert layout.read(path, layout.HOLDER)
    assert limiter.allow("ann")


def test_a_stopped_opener_makes_others_time_out_and_a_dead_one_does_not(path, short_waits):
    readings = Numbers(1)

    def stuck_clock():
        readings.view[0] += 1
        time.sleep(600)

    with running(lambda: SharedLimiter(path, "1/hour", clock=stuck_clock)) as child:
        until(lambda: readings.view[0])
        suspend(child)
        with pytest.raises(TimeoutError, match="alive, and may be stopped"):
            SharedLimiter(path, "1/hour")
    assert SharedLimiter(path, "1/hour").allow("ann")


def test_a_rebuild_that_cannot_end_lets_another_begin(path, short_waits):
    bloom, other = (SharedBloomFilter(path, 10**7) for _ in "ab")

    def history():
        stop_with_the_lock(stack.enter_context(running(other.update, iter(range(10**9)))), path)
        yield from ()

    with ExitStack() as stack, pytest.raises(TimeoutError):
        bloom.rebuild(history())
    other.rebuild(["new"])
    assert bloom.count() == 1


@sends_signals
def test_a_signal_interrupts_a_wait_and_lookups_do_not_wait(path):
    bloom = SharedBloomFilter(path, 10**7)
    bloom.add("known")

    def worker():
        bloom.update(iter(range(10**9)))

    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    child = fork(worker)
    try:
        stop_with_the_lock(child, path)
        assert "known" in bloom
        assert not bloom.add("known")
        for call in (bloom.add, bloom.update):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            with pytest.raises(KeyboardInterrupt):
                call(("new", "newer"))
    finally:
        signal.signal(signal.SIGALRM, earlier)
        kill(child)
    assert bloom.add_many(["new", "known"]).tolist() == [True, False]
