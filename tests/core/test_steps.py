"""The member table resizes and drops its garbage in steps, and is whole between any two."""

import platform
import random
import subprocess
import sys

import pytest

from probds import GCRALimiter, SlidingWindowLimiter, SortedSet
from probds._native import memory
from tests.models import Clock

LIMITERS = pytest.mark.parametrize("kind", [SlidingWindowLimiter, GCRALimiter])


def on_glibc(test):
    """Where realloc moves a block to shorten it, as ASan's does, old slots are freed at one go."""
    is_other = platform.libc_ver()[0] != "glibc"
    return pytest.mark.unsanitized(pytest.mark.skipif(is_other, reason="it needs glibc")(test))


def name(number):
    return b"%d" % number + b"." * (number % 7 * 5 if number % 97 else 3000)


def in_order(model):
    return sorted(model.items(), key=lambda pair: (pair[1], pair[0]))


def tides(rng, largest):
    """Whether to remove, and a number, as a collection swells and ebbs."""
    for removals in (0.1, 0.9, 0.5, 0.2, 0.97):
        for _ in range(4 * largest):
            yield rng.random() < removals, rng.randrange(largest)


@pytest.mark.parametrize("scores", [2, 10**6])
@pytest.mark.parametrize("fails", [False, True])
def test_a_sorted_set_matches_a_dict_after_every_step(small_leaves, scores, fails):
    rng, zset, model = random.Random(scores), SortedSet(), {}
    for removes, number in tides(rng, 500):
        member = name(number)
        if removes:
            memory.fail_after(rng.randrange(2) if fails else None)
            try:
                assert zset.pop(member, None) == model.pop(member, None)
            finally:
                memory.fail_after(None)
        else:
            zset[member] = model[member] = rng.randrange(scores)
        zset._check()
    assert zset.range() == in_order(model)
    assert zset.nbytes < 4 * zset.copy().nbytes


def test_scores_that_keep_changing_do_not_hold_up_a_compaction(small_leaves):
    rng, zset = random.Random(0), SortedSet((number, number) for number in range(4000))
    full = zset.nbytes
    for number in range(4000):
        if number % 5 < 3:
            del zset[number]
        for _ in range(5):
            zset[rng.randrange(800) * 5 + 4] = rng.random() * 4000
    zset._check()
    assert zset.nbytes < 0.75 * full


def test_a_scan_finds_what_stays_while_the_table_grows_and_shrinks(small_leaves):
    staying = {b"stays %d" % number for number in range(40)}
    zset, cursor, seen, scans = SortedSet(dict.fromkeys(staying, 0)), 0, [], 0
    for removes, number in tides(random.Random(0), 1500):
        zset.discard(number) if removes else zset.add(number, 1)
        cursor, pairs = zset.scan(cursor, 20)
        seen += [member for member, score in pairs if not score]
        if not cursor:
            assert sorted(seen) == sorted(staying)
            seen, scans = [], scans + 1
    assert scans > 100


@on_glibc
def test_no_one_call_moves_a_large_set_or_gives_its_memory_back():
    zset, size, sizes = SortedSet(), 700_000, []
    for number in range(size):
        zset[number] = number
        sizes.append(zset.nbytes)
    fell = max(at for at in range(1, size) if sizes[at] < sizes[at - 1])
    rose = max(at for at in range(1, fell) if sizes[at] > sizes[at - 1] + 4 * at)
    assert fell - rose > 1000, "the old slots and the new stand side by side for many calls"
    for number in range(size - 1):
        del zset[number * 7_368_787 % size]
        sizes.append(zset.nbytes)
    assert max(map(int.__sub__, sizes, sizes[1:])) < 5 << 20
    assert sizes[-1] < 10_000


@LIMITERS
def test_a_limiter_keeps_its_busy_keys_while_the_others_are_swept(small_leaves, kind):
    rng, clock, admitted = random.Random(0), Clock(), {}
    limiter = kind(1, 256, clock=clock)
    for is_quiet, number in tides(rng, 3000):
        clock.sleep(1 / 16)
        key = name(number % 10 if is_quiet else number)
        if rng.random() < 0.02:
            limiter.reset(key)
            admitted.pop(key, None)
        is_due = clock() >= admitted.get(key, -256) + 256
        assert limiter.allow(key) == is_due
        if is_due:
            admitted[key] = clock()
    assert limiter.key_count < 300
    assert limiter.nbytes < 4 * limiter.copy().nbytes


@LIMITERS
@on_glibc
def test_no_one_hit_gives_a_limiters_memory_back(kind):
    limiter, size = kind(10, 60, clock=(clock := Clock())), 600_000
    for number in range(size):
        limiter.allow(number)
    clock.sleep(3600)
    sizes = [limiter.nbytes]
    for _ in range(size // 4):
        limiter.allow("the last")
        sizes.append(limiter.nbytes)
    assert max(map(int.__sub__, sizes, sizes[1:])) < 5 << 20
    assert sizes[-1] < 10_000


@on_glibc
def test_a_large_sets_pages_go_back_before_its_last_members_do():
    program = """if True:
        from probds import SortedSet

        def resident():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1])

        zset, idle = SortedSet(), resident()
        for number in range(2_000_000):
            zset[number] = number
        full = resident()
        while len(zset) > 100:
            zset.remove_range(0, 50)
        print((resident() - idle) / (full - idle))
    """
    assert float(subprocess.check_output([sys.executable, "-c", program])) < 0.1
