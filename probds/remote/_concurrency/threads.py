"""Background work for blocking clients, built so that Ctrl-C at any point harms only the caller.

The standard executors and futures take locks in Python code, where an interrupt can leave one held
for good. Their threads also keep a process from exiting while a server does not answer.
"""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeAlias, TypeVar, cast

from probds._wakeup import Wakeup
from probds.remote._concurrency.fork import ProcessLocal

T = TypeVar("T")

_IDLE_SECONDS = 30


class ThreadFuture(Generic[T]):
    """A future for threads. The first outcome stands, and each wakes whoever waits."""

    def __init__(self) -> None:
        self._outcomes: list[tuple[T | None, BaseException | None]] = []
        self._waiters: set[Wakeup] = set()

    def done(self) -> bool:
        return bool(self._outcomes)

    def result(self) -> T:
        value, error = self._outcomes[0]
        if error is not None:
            raise error
        return cast(T, value)

    def cancel(self) -> None:
        """Unlike a task, a thread has to run on."""

    def settle(self, value: T | None, error: BaseException | None = None) -> None:
        self._outcomes.append((value, error))
        for waiter in self._waiters.copy():
            waiter.wake()


def wait(
    futures: Collection[ThreadFuture[Any]], timeout: float, enough: Callable[[list[bool]], bool]
) -> None:
    deadline = time.monotonic() + timeout
    waiter = Wakeup()
    try:
        for future in futures:
            future._waiters.add(waiter)
        while not enough([future.done() for future in futures]):
            left = deadline - time.monotonic()
            if left <= 0:
                return
            waiter.sleep(left)
    finally:
        for future in futures:
            future._waiters.discard(waiter)


_JobQueue: TypeAlias = "queue.SimpleQueue[tuple[Callable[[], Any], ThreadFuture[Any]]]"


class Workers(ProcessLocal):
    """As many daemon threads as there are jobs at once."""

    def _reset_process_state(self) -> None:
        self._idle: dict[_JobQueue, None] = {}

    def start(self, job: Callable[[], T]) -> ThreadFuture[T]:
        future: ThreadFuture[T] = ThreadFuture()
        try:
            # One from before gevent patched is a real thread, which cannot wake a greenlet.
            while type(jobs := self._idle.popitem()[0]) is not queue.SimpleQueue:
                pass
        except KeyError:
            jobs = queue.SimpleQueue()
            threading.Thread(target=self._work, args=[jobs], name="probds", daemon=True).start()
        jobs.put((job, future))
        return future

    def _work(self, jobs: _JobQueue) -> None:
        while True:
            try:
                self._finish(jobs, *jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with contextlib.suppress(KeyError):  # a job for this thread is on its way
                    del self._idle[jobs]
                    return

    def _finish(self, jobs: _JobQueue, job: Callable[[], Any], future: ThreadFuture[Any]) -> None:
        value, failure = None, None
        try:
            value = job()
        except BaseException as error:
            failure = error
        self._idle[jobs] = None  # first, so that the waiter's next job finds this thread
        future.settle(value, failure)
