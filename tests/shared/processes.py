"""Work in other processes. Windows spawns them, and gives each a pickle of its job."""

import mmap
import multiprocessing
import os
import pickle
import signal
import struct
import subprocess
import sys
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
CAN_FORK = hasattr(os, "fork")
STARTING = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
spawned = {}


class Numbers:
    """Numbers that a parent and its children all see, in `view`."""

    def __init__(self, count, form="Q", name=None):
        self._made_with = count, form, name or os.urandom(8).hex()
        options = {} if CAN_FORK else {"tagname": self._made_with[2]}
        self.view = memoryview(mmap.mmap(-1, count * struct.calcsize(form), **options)).cast(form)

    def __reduce__(self):
        return Numbers, self._made_with


def run_pickled(job, *arguments):
    pickle.loads(job)(*arguments)


def fork(job, *arguments):
    """Return the id of a child that runs `job`, and exits with 1 if it raises."""
    if not CAN_FORK:
        import cloudpickle

        process = STARTING.Process(target=run_pickled, args=(cloudpickle.dumps(job), *arguments))
        process.start()
        spawned[process.pid] = process
        return process.pid
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        child = os.fork()
    if child:
        return child
    try:
        job(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def exit_code(child):
    if not CAN_FORK:
        (process := spawned.pop(child)).join()
        return process.exitcode
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill(child):
    os.kill(child, number := signal.SIGKILL if CAN_FORK else 99)  # Windows's is an exit code
    assert exit_code(child) == (-number if CAN_FORK else number), "the worker had failed by itself"


def suspend(child):
    if CAN_FORK:
        os.kill(child, signal.SIGSTOP)
        os.waitpid(child, os.WUNTRACED)
    else:
        import psutil

        psutil.Process(child).suspend()
        time.sleep(0.02)  # nothing tells when it has stopped


def resume(child):
    if CAN_FORK:
        os.kill(child, signal.SIGCONT)
    else:
        import psutil

        psutil.Process(child).resume()


@contextmanager
def running(job, *arguments):
    child = fork(job, *arguments)
    try:
        yield child
    finally:
        kill(child)


def together(job, processes=4, threads=1):
    """Return what `job(n)` gives in each of so many threads, which all start at once."""
    barrier = STARTING.Barrier(processes * threads)
    pipes = [STARTING.Pipe(duplex=False) for _ in range(processes)]

    def work(process, barrier, sender):
        def started(number):
            barrier.wait(60)
            return job(number)

        sys.setswitchinterval(1e-5)
        results = None
        try:
            with ThreadPoolExecutor(threads) as pool:
                results = list(pool.map(started, range(process * threads, (process + 1) * threads)))
        finally:
            sender.send(results)

    children = [fork(work, process, barrier, sender) for process, (_, sender) in enumerate(pipes)]
    for _, sender in pipes:
        sender.close()
    results = [receiver.recv() for receiver, _ in pipes]
    assert [exit_code(child) for child in children] == [0] * processes
    return [result for part in results for result in part]


def program(code, *arguments, prefix=()):
    """Start another Python, with pipes to talk to it."""
    command = [*prefix, sys.executable, "-c", code, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)


def output(code, *arguments, prefix=()):
    with program(code, *arguments, prefix=prefix) as process:
        text = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    return text.strip()


def unshared(*flags):
    """The start of a command that runs in namespaces of its own, as a container's do."""
    import pytest

    prefix = ["unshare", "--user", "--map-root-user", *flags]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this system gives no such namespaces")
    return prefix
