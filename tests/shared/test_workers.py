"""However workers start, they have one state."""

import copy
import multiprocessing
import os
import pickle
import time
from contextlib import ExitStack
from operator import methodcaller

import pytest

from probds.shared import SharedBloomFilter, SharedHyperLogLog, SharedLimiter
from tests.core.racing import race
from tests.platforms import IS_WINDOWS, forks
from tests.shared.processes import exit_code, fork, program, together, unshared

HITS = """
import sys
from probds.shared import SharedLimiter
limiter = SharedLimiter(sys.argv[1], "30000/hour")
print(flush=True)
input()
print(sum(limiter.allow("ann") for _ in range(25_000)))
"""


class Named(SharedLimiter):
    def __init__(self, path, name):
        super().__init__(path, "2/hour", max_size=50_000, mode=0o640, clock=time.time)
        self.name = name


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", multiprocessing.get_all_start_methods())
def test_objects_can_be_passed_to_a_pool(tmp_path, monkeypatch, start):
    with multiprocessing.get_context(start).Pool(2) as pool:
        monkeypatch.chdir(tmp_path)  # the workers stay where they were
        limiter, bloom = SharedLimiter("limits", "7/hour"), SharedBloomFilter("seen", 100)
        sketch = SharedHyperLogLog("visitors")
        assert sum(pool.map(methodcaller("allow", "ann"), [limiter] * 20, 1)) == 7
        assert sum(pool.map(bloom.add, [1, 2, 3] * 5, 1)) == 3
        pool.map(sketch.update, [range(10), range(5, 20)])
    assert (limiter.allow("ann"), bloom.count(), sketch.count()) == (False, 3, 20)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_clone_has_the_same_file_and_options(path, clone):
    twin = clone(limiter := Named(path, "logins"))
    assert [twin.allow("ann"), limiter.allow("ann"), twin.allow("ann")] == [True, True, False]
    assert (type(twin), twin.name, twin.max_size, twin._clock) == (
        Named,
        "logins",
        50_000,
        time.time,
    )
    if IS_WINDOWS:  # which removes no file that is open, and has no modes
        return
    path.unlink()
    assert clone(limiter).allow("ann")
    assert path.stat().st_mode & 0o777 == 0o640


def test_racing_to_create_a_file_is_safe(tmp_path):
    def first_calls(_):
        return sum(
            SharedLimiter(tmp_path / f"limits{n}", "1/hour").allow("ann")
            + SharedBloomFilter(tmp_path / f"seen{n}", 1000).add("ann")
            + SharedHyperLogLog(tmp_path / f"visitors{n}").add("ann")
            for n in range(40)
        )

    assert sum(together(first_calls, threads=2)) == 3 * 40


@pytest.mark.parametrize("in_containers", [False, True])
def test_separate_programs_share_a_limit(path, in_containers):
    """Each container's program has the process id 1, and a monotonic clock of its own."""
    prefixes = [()] * 3
    if in_containers:
        flags = "--pid", "--fork", "--time", "--monotonic"
        prefixes = [unshared(*flags, str(shift)) for shift in (0, 86_400, 10**7)]
    with ExitStack() as stack:
        programs = [stack.enter_context(program(HITS, path, prefix=one)) for one in prefixes]
        for one in programs:
            one.stdout.readline()
        for one in programs:
            print(file=one.stdin, flush=True)
        assert sum(int(one.stdout.read()) for one in programs) == 30_000
    assert 3500 < SharedLimiter(path, "30000/hour").hit("ann").retry_after <= 3600.001


@forks
def test_a_child_forked_amid_other_threads_calls_carries_on(path):
    limiter = SharedLimiter(path, "40/week")
    bloom = SharedBloomFilter(path.with_name("seen"), 10**6)

    def child(number):
        assert limiter.allow("children")
        assert bloom.add(f"child {number}")

    def forks():
        return [exit_code(fork(child, number)) for number in range(20)]

    assert race([forks], lambda: limiter.hit("busy"), lambda: bloom.update(range(9000))) == [
        [0] * 20
    ]
    assert limiter.peek("children").remaining == 20


@pytest.mark.skipif(IS_WINDOWS or os.geteuid() != 0, reason="only root can become another user")
def test_a_worker_may_give_up_its_rights_after_the_fork(path):
    limiter = SharedLimiter(path, "1/hour")

    def worker():
        os.setuid(65534)
        assert all(map(limiter.allow, range(5000)))
        assert exit_code(fork(grandchild)) == 0

    def grandchild():
        with pytest.raises(PermissionError, match="child of a fork"):
            limiter.allow("ann")

    assert exit_code(fork(worker)) == 0
    assert limiter.key_count == 5000
