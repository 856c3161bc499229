"""Work in other processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
FORKING = multiprocessing.get_context("fork")


def fork(job, *arguments):
    """Return the id of a child that runs `job`, and exits with 1 if it raises."""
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
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill(child):
    os.kill(child, signal.SIGKILL)
    assert exit_code(child) == -signal.SIGKILL, "the worker had failed by itself"


@contextmanager
def running(job, *arguments):
    child = fork(job, *arguments)
    try:
        yield child
    finally:
        kill(child)


def together(job, processes=4, threads=1):
    """Return what `job(n)` gives in each of so many threads, which all start at once."""
    barrier = FORKING.Barrier(processes * threads)
    pipes = [FORKING.Pipe(duplex=False) for _ in range(processes)]

    def started(number):
        barrier.wait(60)
        return job(number)

    def work(process):
        sys.setswitchinterval(1e-5)
        results = None
        try:
            with ThreadPoolExecutor(threads) as pool:
                results = list(pool.map(started, range(process * threads, (process + 1) * threads)))
        finally:
            pipes[process][1].send(results)

    children = [fork(work, process) for process in range(processes)]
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
