"""Calls that tell an outage from load, for objects that carry on without their server.

Promise  Outage is raised only if the server says that it cannot serve, a probe finds it silent or
         unreachable, or it fails a call three times while it answers no other.
         Never for a wrong password.
Time     With a timeout, a call runs in the background, and a probe starts once a quarter of the
         time is gone. While probes pass, the call is only held up here, so it is waited for.
"""

from __future__ import annotations

import contextlib
import copy
import math
import time
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any

from probds.remote import _errors
from probds.remote._arguments import seconds
from probds.remote._client import pool
from probds.remote._client.link import Link
from probds.remote._client.monitor import Monitor, Probe
from probds.remote._client.nodes import may_have_queued, nodes_of, pool_of
from probds.remote._concurrency.runtime import Future, T, Work
from probds.remote._keys import unique_sibling

_TRIES = 3
_SHORTEST_WINDOW = 0.1  # a healthy server on a busy machine can be silent for about this long
_LONGEST_WINDOW = 1.0  # without a timeout, when the client has already given up on a call
_HALF_OPEN_INTERVAL = 0.5
_DEAD_AFTER, _DEAD_AFTER_PROBES = 0.5, 3  # then a call that is out must be on a dead connection


class Outage(Exception):
    """The server cannot serve. `error` is for a caller who asked to have it raised."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


class _DeadConnection(Exception):
    """A call seems to be on a dead connection."""


class _QueueTimeout(Exception):
    """A call has waited too long inside the client, perhaps for a connection that is in use."""


class Supervisor:
    """Runs work that is safe to repeat. `key` picks a cluster's node, and None means all."""

    def __init__(self, link: Link, timeout: float | timedelta | None) -> None:
        self._link, self._runtime, self._state = link, link.runtime, link.state
        self._timeout = None if timeout is None else seconds(timeout, "timeout")
        self._half_open_at = 0.0

    async def run(self, key: bytes | None, work: Work[T]) -> T:
        timeout, tries, failing_since = self._timeout, 0, None
        while tries < _TRIES:
            if self._state.monitors and self._is_circuit_open(key):
                await self._check_health(key)
            try:
                result = await (work() if timeout is None else self._timed(key, work, timeout))
            except _DeadConnection:
                failure, is_doubtful = _errors.no_answer(timeout or 0), False
            except _QueueTimeout:
                raise _errors.TimeoutError("the server is up, but no call gets through") from None
            except _errors.CLIENT_ERRORS as error:
                if _errors.is_unavailable(error):
                    raise Outage(error) from None
                if not _errors.is_unanswered(error):
                    raise
                failing_since = failing_since or time.monotonic()
                await self._check_health(key, error)
                failing_for = time.monotonic() - failing_since
                if _errors.is_pool_full(error) or failing_for > pool.POOL_TIMEOUT:
                    raise
                failure, is_doubtful = error, self._may_be_load(key, error, failing_since)
            else:
                for monitor in self._monitors(key) if self._state.monitors else ():
                    monitor.note_answer()
                return result
            tries += not is_doubtful
        raise Outage(failure)

    def _may_be_load(self, key: bytes | None, error: Exception, since: float) -> bool:
        """Whether other calls get through, or an asyncio client's timer may have won a race."""
        if not self._runtime.blocking and isinstance(error, _errors.TIMEOUTS):
            return True
        return any(monitor.answered_at > since for monitor in self._monitors(key))

    async def run_or_raise(self, key: bytes | None, work: Work[T]) -> T:
        try:
            return await (work() if self._timeout is None else self.run(key, work))
        except Outage as outage:
            raise outage.error from None

    def _monitors(self, key: bytes | None) -> list[Monitor]:
        monitors = self._state.monitors
        found = (monitors.get((node, self._timeout)) for node in nodes_of(self._link, key))
        return [monitor for monitor in found if monitor]

    def _is_circuit_open(self, key: bytes | None) -> bool:
        """A circuit breaker: after a failure, calls wait for a probe, so that they do not pile up.

        Now and then it is half open, and one goes ahead: a pooled connection may work where a new
        one is slow, and a cluster client learns of a failover only by failing.
        """
        if not any(monitor.has_failed for monitor in self._monitors(key)):
            return False
        if time.monotonic() < self._half_open_at:
            return True
        self._half_open_at = time.monotonic() + _HALF_OPEN_INTERVAL
        return False

    async def _check_health(self, key: bytes | None, seen: Exception | None = None) -> None:
        with self._statuses(key, only_failure=False) as statuses:
            for _ in statuses:
                _raise_any(statuses, seen)
                if pending := [status for status in statuses if not status.done()]:
                    await self._runtime.wait(pending, pool.POOL_TIMEOUT, first=True)
            _raise_any(statuses, seen)

    async def _timed(self, key: bytes | None, work: Work[T], timeout: float) -> T:
        call = self._runtime.start(work())
        try:
            await self._runtime.wait([call], max(timeout, _SHORTEST_WINDOW) / 4)
            if not call.done():
                await self._wait_probing(key, call, max(timeout, _DEAD_AFTER))
        except Outage:  # the call runs on, since it may be about to get a connection
            raise
        except BaseException:
            call.cancel()
            raise
        return call.result()

    async def _wait_probing(self, key: bytes | None, call: Future[Any], dead_after: float) -> None:
        """Raise _DeadConnection if probes keep passing and the call does not seem to be queued."""
        with self._statuses(key, only_failure=True) as statuses:
            monitors, since, began = self._monitors(key), -math.inf, time.monotonic()
            while not call.done():
                _raise_any(statuses)
                is_backlog = any(monitor.late_answer_at >= since for monitor in monitors)
                if since == -math.inf or is_backlog or may_have_queued(self._link, since):
                    since = time.monotonic()
                    enough = [monitor.passes + _DEAD_AFTER_PROBES for monitor in monitors]
                elif all(m.passes >= n for m, n in zip(monitors, enough, strict=True)):
                    raise _DeadConnection
                waited = time.monotonic() - max(began, self._state.queue.served_at)
                if waited > pool.POOL_TIMEOUT + dead_after:
                    raise _QueueTimeout
                await self._runtime.wait([call, *statuses], dead_after, first=True)
            for monitor in monitors:
                monitor.late_answer_at = time.monotonic()

    @contextlib.contextmanager
    def _statuses(
        self, key: bytes | None, *, only_failure: bool
    ) -> Iterator[list[Future[Exception | None]]]:
        listening = {}
        try:
            for node in nodes_of(self._link, key):
                monitor = self._monitor_of(node)
                listening[status := self._runtime.future()] = monitor
                monitor.listen(status, partial(self._probe, node, key), only_failure=only_failure)
            yield list(listening)
        finally:
            for status, monitor in listening.items():
                monitor.forget(status)

    def _monitor_of(self, node: str | None) -> Monitor:
        monitors, name = self._state.monitors, (node, self._timeout)
        return monitors.get(name) or monitors.setdefault(name, Monitor(self._runtime))

    def _probe(self, node: str | None, key: bytes | None) -> Probe:
        node_pool = pool_of(self._link, node)
        socket_timeout = getattr(node_pool, "connection_kwargs", {}).get("socket_timeout")
        window = self._timeout or min(socket_timeout or _LONGEST_WINDOW, _LONGEST_WINDOW)
        absent_key = unique_sibling(key or b"probds", b"probe")
        return Probe(self._runtime, node_pool, absent_key, max(window, _SHORTEST_WINDOW))


def _raise_any(statuses: list[Future[Exception | None]], seen: Exception | None = None) -> None:
    for status in statuses:
        if status.done() and (error := status.result()):
            error = copy.copy(error)  # many callers raise it, and each adds to its traceback
            raise error if _errors.is_auth_error(error) else Outage(seen or error)
