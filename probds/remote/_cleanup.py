"""Undoing, in the background, what a failed or interrupted call may have left on a server."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable

from probds.remote._errors import CLIENT_ERRORS, is_temporary
from probds.remote._runtime import BackgroundLoop, Future, Runtime, Steps

_REST = 0.2
_IN_FLIGHT = 2.0  # seconds for which a command may still arrive after its connection was closed


class _Chore:
    def __init__(
        self, undo: Callable[[], Steps[bool]], lifetime: float, may_be_early: bool
    ) -> None:
        self._undo = undo
        self.until = time.monotonic() + lifetime
        self._look_until = math.inf if may_be_early else 0.0
        self.is_done = False

    async def attempt(self) -> bool:
        """Return whether the server could be reached."""
        try:
            has_found = await self._undo()
        except CLIENT_ERRORS as error:
            self.is_done = not is_temporary(error)
            return self.is_done
        self._look_until = min(self._look_until, time.monotonic() + _IN_FLIGHT)
        self.is_done = has_found or time.monotonic() >= self._look_until
        return True


class Cleanup:
    """One client's chores. Those that must be repeated share a thread or task, however many."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._chores: deque[_Chore] = deque()
        self._loop = BackgroundLoop(runtime)

    def start(
        self, undo: Callable[[], Steps[bool]], lifetime: float, *, may_be_early: bool = False
    ) -> Future[None]:
        """Repeat `undo` until it gets through, for up to `lifetime`. Returns its first try.

        It returns whether it found anything to undo. If it `may_be_early`, ahead of a command
        whose reply never came, finding nothing is not final.
        """
        return self._runtime.start(self._first_try(_Chore(undo, lifetime, may_be_early)))

    async def _first_try(self, chore: _Chore) -> None:
        await chore.attempt()
        if not chore.is_done:
            self._chores.append(chore)
            self._loop.ensure(lambda: self._chores, self._round)

    async def _round(self) -> None:
        await self._runtime.sleep(_REST)
        is_reachable = True
        for _ in range(len(self._chores)):
            chore = self._chores.popleft()
            if time.monotonic() < chore.until:
                is_reachable = is_reachable and await chore.attempt()
                if not chore.is_done:
                    self._chores.append(chore)
        self._chores.rotate(-1)  # in a cluster, the next one's node may be up
