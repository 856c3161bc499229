import asyncio
import errno
import random

import pytest
from hypothesis import given

from probds import GCRALimiter, SlidingWindowLimiter
from probds.shared import SharedLimiter
from tests.models import Clock
from tests.platforms import not_on_windows
from tests.shared.processes import exit_code, fork, together
from tests.structures.limiter.ledgers import Driver, random_steps, rates, steps
from tests.structures.limiter.test_reservations import reserved

TWINS = {"sliding": SlidingWindowLimiter, "gcra": GCRALimiter}
algorithms = pytest.mark.parametrize("algorithm", TWINS)


def compare(path, algorithm, limits, calls):
    shared = SharedLimiter(path, limits, algorithm=algorithm, clock=(clock := Clock()))
    ours, plain = Driver(shared), Driver(TWINS[algorithm](limits, clock=clock))
    for pause, *call in calls:
        clock.sleep(pause)
        assert ours.step(*call) == plain.step(*call)
        shared._check()
        if call[0] == "reset" and algorithm == "sliding":  # which tells hits apart by their time
            clock.sleep(0.25)
    assert shared.key_count <= 1


@algorithms
@given(rates, steps)
def test_settling_answers_as_in_a_plain_limiter(new_path, algorithm, limits, calls):
    compare(new_path(), algorithm, limits, calls)


@algorithms
def test_a_log_that_is_longer_than_the_undo_log_is_settled_in_place(path, algorithm):
    calls = random_steps(random.Random(1), 12_000, [0, 2**-6])
    calls = [call for call in calls if call[1] != "reset"]
    calls.sort(key=lambda call: call[1] == "settle")
    compare(path, algorithm, [(9000, 64)], calls)


@algorithms
def test_a_debt_outlasts_sweeps_and_a_reopening(path, algorithm):
    def opened():
        return SharedLimiter(path, 10, 1, algorithm=algorithm, clock=clock)

    clock = Clock()
    with opened() as limiter:
        reserved(limiter, 1).settle(100)
    with opened() as limiter:
        admitted_at = next(clock.now for clock.now in range(20) if limiter.allow("key", 10))
    assert admitted_at == (1 if algorithm == "sliding" else 10)


@algorithms
def test_racing_processes_are_charged_just_what_they_settle(path, algorithm):
    limiter = SharedLimiter(path, 10**6, 10**12, algorithm=algorithm, clock=lambda: 0)

    def calls(_):
        holds = [reserved(limiter, 5) for _ in range(300)]
        for number, held in enumerate(holds):
            held.settle(number % 3 * 4)
        return 100 * (0 + 4 + 8)

    assert sum(together(calls)) == 10**6 - limiter.peek("key").remaining


@not_on_windows("a reservation reaches another process only by a fork")
@algorithms
def test_another_process_may_reset_a_key_or_make_room_for_a_waiter(path, algorithm):
    limiter = SharedLimiter(path, "10/day", algorithm=algorithm)
    stale = reserved(limiter, 10)
    assert exit_code(fork(limiter.reset, "key")) == 0
    held = reserved(limiter, 10)
    stale.settle(0)
    assert not limiter.allow("key")

    async def wait():
        async with limiter.reserve("key", 4, timeout=None) as second:
            return second.decision.remaining

    async def scenario():
        waiting = asyncio.ensure_future(wait())
        await asyncio.sleep(0)
        assert exit_code(fork(held.settle, 1)) == 0
        return await asyncio.wait_for(waiting, 60)

    assert asyncio.run(scenario()) == 5


def test_a_full_file_refunds_and_an_excess_without_room_can_be_settled_again(path):
    limiter = SharedLimiter(path, 10, 60, max_size=1 << 14, clock=(clock := Clock()))
    late = reserved(limiter, 1, "late")
    clock.sleep(61)
    limiter.reset("late")
    held = reserved(limiter, 10)
    with pytest.raises(OSError, match="max_size"):
        all(map(limiter.allow, range(10_000)))
    held.settle(3)
    with pytest.raises(OSError, match="max_size") as failure:
        late.settle(5)
    assert failure.value.errno == errno.EFBIG
    limiter.reset(0)
    late.settle(5)
    assert [limiter.peek(key).remaining for key in ("key", "late")] == [7, 6]
