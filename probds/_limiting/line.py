"""The line in which a process's threads, tasks and greenlets wait for one key of a limiter.

Only the first tries its hit and sleeps. The others are parked, and each is woken by the one before.
What blocks is looked up at each use, so that gevent may patch it after this module is imported.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from probds._wakeup import LONGEST_SLEEP, Wakeup

if TYPE_CHECKING:
    import asyncio

_LOOP_CHECK = 1.0  # seconds for which another thread's event loop may stall and keep its places
_REFUND_CHECK = 0.1  # seconds between looks at whether another process has made a refund


def _is_patched(function: object) -> bool:
    module = getattr(function, "__module__", None)
    return module not in (None, "time", "_thread", "asyncio.tasks")


class Waiter:
    """A blocking caller. `sleep` is the user's, which takes each of its pauses whole."""

    loop: asyncio.AbstractEventLoop | None = None
    cost = 0

    def __init__(self, sleep: Callable[[float], object] | None) -> None:
        self.thread, self.has_turn, self.sleep = threading.get_ident(), False, sleep
        self._wakeup = Wakeup()

    def wake(self) -> None:
        self._wakeup.wake()

    async def park(self, seconds: float) -> None:
        self._wakeup.sleep(seconds)

    async def pause(self, seconds: float, *, polls: bool) -> None:
        """Wait as the first in line: for so long, or until there may have been a refund."""
        nap = min(seconds, _REFUND_CHECK) if polls else seconds
        if self.sleep is not None:
            self.sleep(seconds)
        elif _is_patched(time.sleep) and not _is_patched(self._wakeup.lock.acquire):
            time.sleep(nap)  # gevent was told to leave threads alone, so a lock would stop it
        else:
            await self.park(nap)


class AsyncWaiter(Waiter):
    loop: asyncio.AbstractEventLoop

    def __init__(self, sleep: Callable[[float], Awaitable[object]] | None) -> None:
        import asyncio

        self.thread, self.has_turn, self._sleep = threading.get_ident(), False, sleep
        self.loop, self._event = asyncio.get_running_loop(), asyncio.Event()

    def wake(self) -> None:
        with suppress(RuntimeError):  # its loop is closed
            self.loop.call_soon_threadsafe(self._event.set)

    async def park(self, seconds: float) -> None:
        timer = self.loop.call_later(min(seconds, LONGEST_SLEEP), self._event.set)
        try:
            await self._event.wait()
        finally:
            timer.cancel()
            self._event.clear()

    async def pause(self, seconds: float, *, polls: bool) -> None:
        import asyncio

        nap = min(seconds, _REFUND_CHECK) if polls else seconds
        if self._sleep is not None:
            await self._sleep(seconds)
        else:  # a test may have replaced it, to run on a clock of its own
            await (asyncio.sleep if _is_patched(asyncio.sleep) else self.park)(nap)


class Line:
    def __init__(self) -> None:
        self.was_held_up = False  # whether anyone in it has been refused
        self.has_failed = False  # whether anyone's try has raised
        self._waiters: OrderedDict[Waiter, None] = OrderedDict()
        self._threads: Counter[int] = Counter()
        self._loops: Counter[object] = Counter()
        self._pinged_at: dict[object, float] = {}  # the loops that have yet to answer

    @property
    def first(self) -> Waiter | None:
        with _lock:
            return next(iter(self._waiters), None)

    def fail(self) -> None:
        """Wake everyone, once, to see whether they would fail too."""
        with _lock:
            if not self.has_failed:
                self.has_failed = True
                for waiter in self._waiters:
                    waiter.wake()

    async def park(self, waiter: Waiter, seconds: float) -> None:
        """Return when it is woken, at the latest after so long."""
        with _lock:
            has_other_loops = any(loop not in (None, waiter.loop) for loop in self._loops)
        await waiter.park(min(seconds, _LOOP_CHECK) if has_other_loops else seconds)
        with _lock:
            self._advance()
            first = self.first
            if first and first.loop not in (None, waiter.loop, *self._pinged_at):
                self._ping(cast("asyncio.AbstractEventLoop", first.loop))

    def _ping(self, loop: asyncio.AbstractEventLoop) -> None:
        """A loop that is blocked may be waiting for the very thread that is behind its task."""
        self._pinged_at[loop] = time.monotonic()
        with suppress(RuntimeError):  # it is closed
            loop.call_soon_threadsafe(self._pinged_at.pop, loop, None)

    def _has_stalled(self, loop: asyncio.AbstractEventLoop) -> bool:
        pinged_at = self._pinged_at.get(loop, math.inf)
        return not loop.is_running() or time.monotonic() - pinged_at >= _LOOP_CHECK

    def _would_deadlock(self, waiter: Waiter) -> bool:
        """Whether parking it would stop one that is ahead, on its own thread."""
        return self._threads[waiter.thread] > (self._loops[waiter.loop] if waiter.loop else 0)

    def _count(self, waiter: Waiter, change: int) -> None:
        self._threads[waiter.thread] += change
        self._loops[waiter.loop] += change
        if not self._threads[waiter.thread]:
            del self._threads[waiter.thread]
        if not self._loops[waiter.loop]:
            del self._loops[waiter.loop]

    def _remove(self, waiter: Waiter) -> None:
        if waiter in self._waiters:
            del self._waiters[waiter]
            self._count(waiter, -1)

    def _advance(self) -> None:
        """Give the first its turn. One whose loop has stalled has it outside the line."""
        while first := self.first:
            if not first.has_turn:
                first.has_turn = True
                first.wake()
            if first.loop is None or not self._has_stalled(first.loop):
                return
            self._remove(first)


LINES: dict[Hashable, Line] = {}
_open: dict[Hashable, dict[PossibleRefund, object]] = {}
_lock = threading.RLock()  # a signal's handler may wait too


def join(name: Hashable, waiter: Waiter) -> Line:
    with _lock:
        if line := LINES.get(name):
            line._advance()
        if line is None or not line._waiters:
            line = LINES[name] = Line()
        elif line._would_deadlock(waiter):
            line = Line()
        waiter.has_turn = not line._waiters
        line._count(waiter, 1)
        line._waiters[waiter] = None
        return line


def leave(name: Hashable, waiter: Waiter) -> None:
    with _lock:
        if line := LINES.get(name):
            line._remove(waiter)
            line._advance()
            if not line._waiters:
                del LINES[name]


def wake_first(name: Hashable) -> None:
    """Have the first try again now, since there may be room."""
    with _lock:
        if (line := LINES.get(name)) and (first := line.first):
            first.wake()


class PossibleRefund:
    """A reservation, as the chance of a refund that it gives those who wait while it is open."""

    def __init__(self, name: Hashable, owner: object) -> None:
        self._name, self._owner = name, owner

    def open(self) -> None:
        with _lock:
            _open.setdefault(self._name, {})[self] = self._owner

    def close(self) -> None:
        with _lock:
            if (refunds := _open.get(self._name)) and self in refunds:
                del refunds[self]
                if not refunds:
                    del _open[self._name]
                wake_first(self._name)

    def has_others(self) -> bool:
        """Its own thread or task cannot settle while it waits."""
        with _lock:
            return any(owner != self._owner for owner in _open.get(self._name, {}).values())


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    LINES.clear()
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
