"""Killing workers. These run in a small process of their own, which forks faster than pytest."""

import ctypes
import itertools
import os
import random
import signal
import time
from pathlib import Path

from probds import BloomFilter, HyperLogLog
from probds.shared import SharedBloomFilter, SharedHyperLogLog, SharedLimiter
from tests.shared.processes import CAN_FORK, Numbers, fork, kill

LIMIT, WORKERS = 10**9, 3
ROUND = 50 if CAN_FORK else 10  # kills in one file, which grows for as long as a spawn takes


def kill_at_random(work, kills, seed, after_kill=lambda: None):
    """Keep workers at `work(slot, progress)`, and kill one after another once it is under way."""
    rng, numbers = random.Random(seed), Numbers(WORKERS)
    started, progress = [0] * WORKERS, numbers.view

    def start(slot):
        return fork(lambda: work(slot, numbers.view))

    children = [start(slot) for slot in range(WORKERS)]
    try:
        for _ in range(kills):
            slot, deadline = rng.randrange(WORKERS), time.monotonic() + 60
            while progress[slot] == started[slot]:
                assert time.monotonic() < deadline, "a worker is wedged"
                time.sleep(0.0001)
            time.sleep(rng.random() / 5000)
            kill(children.pop(slot))
            started[slot] = progress[slot]
            after_kill()
            children.insert(slot, start(slot))
    finally:
        for child in children:
            kill(child)
    return list(progress)


def limiter_round(path, algorithm, kills, seed):
    """In a new file, so that it grows. Each worker counts the hits on a key of its own."""
    path.unlink(missing_ok=True)
    keys = Numbers(1)

    def opened():
        return SharedLimiter(path, LIMIT, 10**12, algorithm=algorithm, clock=lambda: 0)

    def work(slot, progress):
        own, rng = limiter if slot else opened(), random.Random()
        while True:
            assert own.allow(f"worker {slot}")
            progress[slot] += 1
            key = b"%d" % rng.randrange(keys.view[0] + 50) * rng.choice([1, 1, 30])
            own.allow(key) if rng.random() < 0.7 else own.reset(key)

    def after_kill():
        keys.view[0] += 300

    limiter = opened()
    counted = kill_at_random(work, kills, seed, after_kill)
    limiter._check()
    charged = [LIMIT - limiter.peek(f"worker {slot}").remaining for slot in range(WORKERS)]
    assert all(map(int.__ge__, charged, counted)), "a hit was lost"
    assert sum(charged) - sum(counted) <= kills + WORKERS, "a kill cost more than one hit"
    with limiter:
        return limiter.nbytes


def limiters(path, algorithm, kills):
    """Return the size of the largest file."""
    return max(limiter_round(Path(path), algorithm, ROUND, seed) for seed in range(kills // ROUND))


def sketches(path, kills):
    """Every worker adds the same items, in batches or singly, and marks those that are new."""
    size = 10_000 * kills
    bloom, sketch = SharedBloomFilter(path, size, 1e-6), SharedHyperLogLog(path + ".hll")
    told = [Numbers(size, "B") for _ in range(WORKERS)]

    def work(slot, progress):
        while (start := max(progress)) < size - 1000:
            batch = range(start, start + (200 if slot else 1))
            answers = bloom._answers(batch, True) if slot else [bloom.add(start)]
            for item in itertools.compress(batch, answers):
                told[slot].view[item] += 1
            sketch.update(batch)
            progress[slot] = batch.stop
        while True:
            progress[slot] += 1

    done = min(max(kill_at_random(work, kills, 0)), size - 1000)
    import numpy as np

    winners = sum(np.frombuffer(marks.view, np.uint8)[:done] for marks in told)
    assert winners.max() == 1, "two were told that an item was new"
    assert (winners == 0).sum() <= 200 * (kills + WORKERS)
    assert bloom.contains_many(np.arange(done)).all()
    everything = np.arange(min(done + 1200, size))
    for shared, plain in [(bloom, BloomFilter(size, 1e-6)), (sketch, HyperLogLog())]:
        plain.update(everything)
        shared.update(everything[done:])
        assert shared == plain
    return done


def at_every_instruction(path, algorithm):
    """Step through calls with ptrace, and open the file as each instruction has left it.

    It must hold the keys from before the call or from after it. Return how many files there were.
    """
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    trace_me, single_step = 0, 9
    path, scene = Path(path), Path(path + ".killed")
    now, finished = Numbers(1).view, Numbers(1).view

    def opened(where, clock):
        return SharedLimiter(where, "9/minute; 50/hour", algorithm=algorithm, clock=clock)

    def holdings(data):
        scene.write_bytes(data)
        with opened(scene, lambda: now[0]) as survivor:  # alone, so it checks the whole file
            answers = [survivor.peek(key, 9) for key in keys]
            assert survivor.allow("survivor")
            survivor._check()
        return answers

    keys = ["ann", "bo", "cy" * 2500, "di", "ed" * 2000]
    calls = [(0, "allow", key) for key in keys[:2] + ["ann"] * 2]  # new keys, and a log that moves
    calls += [(3000, "allow", key) for key in keys]  # the file grows; chains split
    calls += [(3000, "reset", keys[2]), (3600, "allow", "bo")]  # a merge; a full ring turns
    calls += [(7000, "allow", "ann"), (7000, "peek", "di")]  # a sweep
    calls += [(7000 + n, "reserve", "di") for n in range(3)] + [(7003, "allow", "di")]
    calls += [(7004, "settle", actual) for actual in (0, 4, 1)]  # the oldest first
    limiter, holds = opened(path, lambda: now[0]), []

    def traced(method, key):
        if ptrace(trace_me, 0, 0, 0):
            os._exit(0)
        call, arguments = getattr(limiter, method, None), [key]
        if method == "settle":
            call, arguments = limiter._settle, ["di", holds[0], key]
        os.kill(os.getpid(), signal.SIGSTOP)
        call(*arguments)
        finished[0] = 1
        os._exit(0)

    files = 0
    for now[0], method, key in calls:
        if method == "reserve":
            holds.append(limiter._reserve(key, 2)[1])
            continue
        child, finished[0] = fork(traced, method, key), 0
        if not os.WIFSTOPPED(os.waitpid(child, 0)[1]):
            return 0
        states = [path.read_bytes()]
        with path.open("rb", buffering=0) as file:
            while not finished[0]:
                ptrace(single_step, child, 0, 0)
                assert os.WIFSTOPPED(os.waitpid(child, 0)[1])
                if (data := os.pread(file.fileno(), 1 << 16, 0)) != states[-1]:
                    states.append(data)
        kill(child)
        answers = [holdings(data) for data in states]
        assert (answers[0] != answers[-1]) == (method != "peek")
        if method == "settle":  # the change may rest on a later hit, which moves the waits
            answers = [[decision.remaining for decision in answer] for answer in answers]
            del holds[0]
        assert all(answer in (answers[0], answers[-1]) for answer in answers), (method, key)
        files += len(states)
    return files
