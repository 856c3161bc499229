"""Background work for blocking clients, built so that Ctrl-C at any point harms only the caller.

The standard executors and futures take locks in Python code, where an interrupt can leave one held
for good. Their threads also keep a process from exiting while a server does not answer.
"""

from __future__ import annotations

import contextlib
import math
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeAlias, TypeVar, cast

T = TypeVar("T")

_IDLE_SECONDS = 30


class ProcessLocal:
    """State that a forked child starts afresh, since the threads that had a part in it are gone."""

    def __init__(self) -> None:
        self._start_afresh()
        _process_locals.add(self)

    def _start_afresh(self) -> None:
        raise NotImplementedError


_process_locals: weakref.WeakSet[ProcessLocal] = weakref.WeakSet()


def _after_fork() -> None:
    for state in list(_process_locals):
        state._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Promise(Generic[T]):
    """A future for threads. The first outcome stands, and each wakes whoever waits."""

    def __init__(self) -> None:
        self._outcomes: list[tuple[T | None, BaseException | None]] = []
        self._waiters: set[queue.SimpleQueue[None]] = set()

    def done(self) -> bool:
        return bool(self._outcomes)

    def result(self) -> T:
        value, error = self._outcomes[0]
        if error is not None:
            raise error
        return cast(T, value)

    def settle(self, value: T | None, error: BaseException | None = None) -> None:
        self._outcomes.append((value, error))
        for waiter in self._waiters.copy():
            waiter.put(None)


def wait(
    promises: Collection[Promise[Any]], timeout: float, enough: Callable[[list[bool]], bool]
) -> None:
    deadline = time.monotonic() + timeout
    waiter: queue.SimpleQueue[None] = queue.SimpleQueue()
    try:
        for promise in promises:
            promise._waiters.add(waiter)
        with contextlib.suppress(queue.Empty):
            while not enough([promise.done() for promise in promises]):
                left = max(deadline - time.monotonic(), 0)
                waiter.get(timeout=None if left == math.inf else left)
    finally:
        for promise in promises:
            promise._waiters.discard(waiter)


_Inbox: TypeAlias = "queue.SimpleQueue[tuple[Callable[[], Any], Promise[Any]]]"


class Workers(ProcessLocal):
    """As many daemon threads as there are jobs at once."""

    def _start_afresh(self) -> None:
        self._idle: dict[_Inbox, None] = {}

    def start(self, job: Callable[[], T]) -> Promise[T]:
        promise: Promise[T] = Promise()
        try:
            inbox, _ = self._idle.popitem()
        except KeyError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._work, args=[inbox], name="probds", daemon=True).start()
        inbox.put((job, promise))
        return promise

    def _work(self, inbox: _Inbox) -> None:
        while True:
            try:
                self._finish(inbox, *inbox.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with contextlib.suppress(KeyError):  # a job for this thread is on its way
                    del self._idle[inbox]
                    return

    def _finish(self, inbox: _Inbox, job: Callable[[], Any], promise: Promise[Any]) -> None:
        value, failure = None, None
        try:
            value = job()
        except BaseException as error:
            failure = error
        self._idle[inbox] = None  # first, so that the waiter's next job finds this thread
        promise.settle(value, failure)
