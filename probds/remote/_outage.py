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
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from probds.remote import _errors, _pool
from probds.remote._keys import unique_sibling
from probds.remote._link import Link
from probds.remote._monitor import Monitor, Probe, no_answer
from probds.remote._runtime import Future, Steps

T = TypeVar("T")

_TRIES = 3
_SHORTEST_WINDOW = 0.1  # a healthy server on a busy machine can be silent for about this long
_LONGEST_WINDOW = 1.0  # without a timeout, when the client has already given up on a call
_SCOUT_EVERY = 0.5
_LOST_AFTER, _LOST_AFTER_PROBES = 0.5, 3  # then a call that is out must be on a dead connection


class Outage(Exception):
    """The server cannot serve. `error` is for a caller who asked to have it raised."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


class _Lost(Exception):
    """A call seems to be on a dead connection."""


class _Stuck(Exception):
    """A call has waited too long inside the client, perhaps for a connection that is in use."""


class Supervisor:
    """Runs work that is safe to repeat. `key` picks a cluster's node, and None means all."""

    def __init__(self, link: Link, timeout: float | None) -> None:
        self._link, self._runtime, self._known = link, link.runtime, link.known
        self._timeout = timeout
        self._scout_at = 0.0

    async def run(self, key: bytes | None, work: Callable[[], Steps[T]]) -> T:
        timeout, tries, failing_since = self._timeout, 0, None
        while tries < _TRIES:
            if self._known.monitors and self._should_ask_first(key):
                await self._require_service(key)
            try:
                result = await (work() if timeout is None else self._in_time(key, work, timeout))
            except _Lost:
                failure, is_doubtful = no_answer(timeout or 0), False
            except _Stuck:
                raise _errors.TimeoutError("the server is up, but no call gets through") from None
            except _errors.CLIENT_ERRORS as error:
                if _errors.is_refusal(error):
                    raise Outage(error) from None
                if not _errors.is_unanswered(error):
                    raise
                failing_since = failing_since or time.monotonic()
                await self._require_service(key, error)
                if _errors.is_pool_full(error) or time.monotonic() - failing_since > _pool.PATIENCE:
                    raise
                failure, is_doubtful = error, self._may_be_load(key, error, failing_since)
            else:
                for monitor in self._monitors(key) if self._known.monitors else ():
                    monitor.note_answer()
                return result
            tries += not is_doubtful
        raise Outage(failure)

    def _may_be_load(self, key: bytes | None, error: Exception, since: float) -> bool:
        """Whether other calls get through, or an asyncio client's timer may have won a race."""
        if not self._runtime.blocking and isinstance(error, _errors.TIMEOUTS):
            return True
        return any(monitor.answered_at > since for monitor in self._monitors(key))

    async def run_or_raise(self, key: bytes | None, work: Callable[[], Steps[T]]) -> T:
        try:
            return await (work() if self._timeout is None else self.run(key, work))
        except Outage as outage:
            raise outage.error from None

    def _monitors(self, key: bytes | None) -> list[Monitor]:
        found = (self._known.monitors.get((node, self._timeout)) for node in self._link.nodes(key))
        return [monitor for monitor in found if monitor]

    def _should_ask_first(self, key: bytes | None) -> bool:
        """After a failure, calls wait for a probe, so that they do not pile up.

        One goes ahead now and then: a pooled connection may work where a new one is slow, and a
        cluster client learns of a failover only by failing.
        """
        if not any(monitor.has_failed for monitor in self._monitors(key)):
            return False
        if time.monotonic() < self._scout_at:
            return True
        self._scout_at = time.monotonic() + _SCOUT_EVERY
        return False

    async def _require_service(self, key: bytes | None, seen: Exception | None = None) -> None:
        with self._verdicts(key, only_failure=False) as verdicts:
            for _ in verdicts:
                _raise_any(verdicts, seen)
                if pending := [verdict for verdict in verdicts if not verdict.done()]:
                    await self._runtime.wait(pending, _pool.PATIENCE, first=True)
            _raise_any(verdicts, seen)

    async def _in_time(self, key: bytes | None, work: Callable[[], Steps[T]], timeout: float) -> T:
        call = self._runtime.start(work())
        try:
            await self._runtime.wait([call], max(timeout, _SHORTEST_WINDOW) / 4)
            if not call.done():
                await self._wait_while_served(key, call, max(timeout, _LOST_AFTER))
        except Outage:  # the call runs on, since it may be about to get a connection
            raise
        except BaseException:
            self._runtime.cancel(call)
            raise
        return call.result()

    async def _wait_while_served(
        self, key: bytes | None, call: Future[Any], lost_after: float
    ) -> None:
        """Raise _Lost if probes keep passing, and the call does not seem to await its turn."""
        with self._verdicts(key, only_failure=True) as verdicts:
            monitors, since, began = self._monitors(key), -math.inf, time.monotonic()
            while not call.done():
                _raise_any(verdicts)
                is_backlog = any(monitor.late_answer_at >= since for monitor in monitors)
                if since == -math.inf or is_backlog or self._link.may_have_queued(since):
                    since = time.monotonic()
                    enough = [monitor.passes + _LOST_AFTER_PROBES for monitor in monitors]
                elif all(m.passes >= n for m, n in zip(monitors, enough, strict=True)):
                    raise _Lost
                waited = time.monotonic() - max(began, self._known.queue.served_at)
                if waited > _pool.PATIENCE + lost_after:
                    raise _Stuck
                await self._runtime.wait([call, *verdicts], lost_after, first=True)
            for monitor in monitors:
                monitor.late_answer_at = time.monotonic()

    @contextlib.contextmanager
    def _verdicts(
        self, key: bytes | None, *, only_failure: bool
    ) -> Iterator[list[Future[Exception | None]]]:
        listening = {}
        try:
            for node in self._link.nodes(key):
                monitor = self._monitor_of(node)
                listening[verdict := self._runtime.future()] = monitor
                monitor.listen(verdict, self._prober(node, key), only_failure=only_failure)
            yield list(listening)
        finally:
            for verdict, monitor in listening.items():
                monitor.forget(verdict)

    def _monitor_of(self, node: str | None) -> Monitor:
        monitors, name = self._known.monitors, (node, self._timeout)
        return monitors.get(name) or monitors.setdefault(name, Monitor(self._runtime))

    def _prober(self, node: str | None, key: bytes | None) -> Callable[[], Probe]:
        def probe() -> Probe:
            pool = self._link.pool_of(node)
            patience = getattr(pool, "connection_kwargs", {}).get("socket_timeout")
            window = self._timeout or min(patience or _LONGEST_WINDOW, _LONGEST_WINDOW)
            absent_key = unique_sibling(key or b"probds", b"probe")
            return Probe(self._runtime, pool, absent_key, max(window, _SHORTEST_WINDOW))

        return probe


def _raise_any(verdicts: list[Future[Exception | None]], seen: Exception | None = None) -> None:
    for verdict in verdicts:
        if verdict.done() and (error := verdict.result()):
            error = copy.copy(error)  # many callers raise it, and each adds to its traceback
            raise error if _errors.is_denial(error) else Outage(seen or error)
