"""The work between requests: expiry, flushed keys, compaction, backups and the memory limit.

It runs on a timer, and also between two clients' batches, since under load one turn of the loop
can last for seconds. While it has work, it gets as much time as the clients do.
"""

from __future__ import annotations

import asyncio
from time import perf_counter
from typing import Any

from probds.hosts.server.memory import ResidentLimit
from probds.hosts.server.state import ServerState

IDLE_INTERVAL = 0.05
BUSY_INTERVAL = 0.002
LEAST_SHARE, MOST_SHARE = 0.001, 0.025


class Housekeeping:
    """Only the event loop's thread may use this."""

    def __init__(self, state: ServerState[Any], resident_limit: ResidentLimit | None) -> None:
        self._state = state
        self._keyspace = state.engine.keyspace
        self._keyspace.frees_in_steps = True
        self._resident_limit = resident_limit
        self._timer: asyncio.TimerHandle | None = None
        self._delay = IDLE_INTERVAL
        self._second = perf_counter(), 0

    def between_batches(self) -> None:
        """Take a share, and bring the timer forward if there is more."""
        if (delay := self._work()) < self._delay:
            self._come_back(delay)

    def on_timer(self) -> None:
        """Take a share, and come back the sooner the more is left."""
        delay = IDLE_INTERVAL
        try:
            delay = self._work()
        finally:  # the loop logs what was raised, but nothing else would sync or sweep again
            self._come_back(delay)

    def stop(self) -> None:
        """Cancel the timer."""
        if self._timer is not None:
            self._timer.cancel()

    def _come_back(self, delay: float) -> None:
        self.stop()
        self._delay, self._timer = delay, self._state.loop.call_later(delay, self.on_timer)

    def _work(self) -> float:
        """Return how long the next share can wait."""
        state, keyspace, directory = self._state, self._keyspace, self._state.directory
        now = perf_counter()
        engine = state.engine
        until = now + min(max(engine._seconds_serving, LEAST_SHARE), MOST_SHARE)
        if directory is not None:
            directory.replay_seconds += engine._seconds_writing
        engine._seconds_serving = engine._seconds_writing = 0
        engine.tick()
        state.hot_keys.adjust_sampling()
        if keyspace.expiries_set:  # whatever time it takes, so that no load outruns it
            keyspace.sweep(2 * keyspace.expiries_set)
            keyspace.expiries_set = 0
        if directory is not None:
            state.commit()
            directory.maintain()
        while (has_more := self._step()) and perf_counter() < until:
            pass
        if is_new_second := now - self._second[0] >= 1:
            commands = engine._requests_served - self._second[1]
            state.counts.commands_per_second = round(commands / (now - self._second[0]))
            self._second = now, engine._requests_served
        if self._resident_limit is not None:
            self._resident_limit.adjust(is_due=is_new_second)
        state.update_holds()
        state.release_held()
        if has_more:
            return 0
        return BUSY_INTERVAL if directory and directory.is_compacting else IDLE_INTERVAL

    def _step(self) -> bool:
        directory = self._state.directory
        has_more = self._keyspace.tidy()
        has_more |= directory is not None and directory.step()
        return self._state.backups.step() or has_more
