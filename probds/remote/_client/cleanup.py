"""Undoing, in the background, what a failed or interrupted call may have left on a server."""

from __future__ import annotations

import math
import time
from collections import deque

from probds.remote._concurrency.runtime import BackgroundLoop, Future, Runtime, Work
from probds.remote._errors import CLIENT_ERRORS, is_temporary

_RETRY_INTERVAL = 0.2
_IN_FLIGHT = 2.0  # seconds for which a command may still arrive after its connection was closed


class _Task:
    def __init__(self, undo: Work[bool], lifetime: float, may_be_in_flight: bool) -> None:
        self._undo = undo
        self.deadline = time.monotonic() + lifetime
        self._recheck_until = math.inf if may_be_in_flight else 0.0
        self.is_done = False

    async def attempt(self) -> bool:
        """Return whether the server could be reached."""
        try:
            has_found = await self._undo()
        except CLIENT_ERRORS as error:
            self.is_done = not is_temporary(error)
            return self.is_done
        self._recheck_until = min(self._recheck_until, time.monotonic() + _IN_FLIGHT)
        self.is_done = has_found or time.monotonic() >= self._recheck_until
        return True


class Cleanup:
    """One client's undo tasks. Those that must be retried share one background loop."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._tasks: deque[_Task] = deque()
        self._loop = BackgroundLoop(runtime)

    def start(
        self, undo: Work[bool], lifetime: float, *, may_be_in_flight: bool = False
    ) -> Future[None]:
        """Repeat `undo` until it gets through, for up to `lifetime`. Returns its first try.

        It returns whether it found anything to undo. If a command whose reply never came
        `may_be_in_flight`, finding nothing is not final.
        """
        return self._runtime.start(self._first_try(_Task(undo, lifetime, may_be_in_flight)))

    async def _first_try(self, task: _Task) -> None:
        await task.attempt()
        if not task.is_done:
            self._tasks.append(task)
            self._loop.ensure(lambda: self._tasks, self._round)

    async def _round(self) -> None:
        await self._runtime.sleep(_RETRY_INTERVAL)
        is_reachable = True
        for _ in range(len(self._tasks)):
            task = self._tasks.popleft()
            if time.monotonic() < task.deadline:
                is_reachable = is_reachable and await task.attempt()
                if not task.is_done:
                    self._tasks.append(task)
        self._tasks.rotate(-1)  # in a cluster, the next one's node may be up
