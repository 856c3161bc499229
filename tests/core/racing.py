"""Jobs for many threads at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import probds


@contextmanager
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def race(writers, *others):
    """Run each writer once, and the others over and over until the writers are done."""
    done = threading.Event()

    def repeat(job):
        job()
        while not done.is_set():
            job()

    with eager_switching(), ThreadPoolExecutor(len(writers) + len(others)) as pool:
        background = [pool.submit(repeat, job) for job in others]
        try:
            results = [future.result(120) for future in [pool.submit(job) for job in writers]]
        finally:
            done.set()
        for future in background:
            future.result(120)
    return results


def saving(structure, path):
    def save_and_load():
        structure.save(path)
        probds.load(path)

    return save_and_load
