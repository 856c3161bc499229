"""The threads and futures on which a blocking client's background work runs."""

import math
import threading

import pytest

from probds.remote._concurrency.threads import ThreadFuture, Workers, wait


@pytest.mark.parametrize("timeout", [0, 1e-6, 2e-6, 4e-6])
def test_a_wait_ends_although_its_time_runs_out_as_it_begins(timeout):
    """On a busy machine that happens to a timeout of any length."""
    never = ThreadFuture()

    def wait_often():
        for _ in range(10_000):
            wait([never], timeout, all)

    waiting = threading.Thread(target=wait_often, daemon=True)
    waiting.start()
    waiting.join(60)
    is_stuck = waiting.is_alive()
    never.settle(None)
    assert not is_stuck


@pytest.mark.parametrize("timeout", [60, 1e18, math.inf])
def test_jobs_that_end_together_wake_their_waiter(timeout):
    workers = Workers()
    for _ in range(200):
        jobs = [workers.start(lambda n=n: n) for n in range(4)]
        wait(jobs, timeout, all)
        assert [job.result() for job in jobs] == [0, 1, 2, 3]


def test_a_wait_for_any_leaves_the_rest_pending():
    never, job = ThreadFuture(), Workers().start(int)
    wait([never, job], math.inf, any)
    assert (never.done(), job.result()) == (False, 0)
