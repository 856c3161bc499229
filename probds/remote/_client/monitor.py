"""Whether a server can serve, as seen from a connection of its own.

A late call does not show that: it may be waiting for the pool, for a busy event loop or for the
GIL, or the client may be retrying a wrong password. So while calls are in doubt, a probe connects
with the client's settings, but outside its pool and without its retries, and sends a write that
changes nothing. The server is silent only if no call is answered and the probe gets no further
within a window, which is stretched by how late this process is waking up.
"""

from __future__ import annotations

import asyncio
import ipaddress
import math
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from probds.remote import _errors
from probds.remote._concurrency.runtime import BackgroundLoop, Future, Runtime

_Listeners: TypeAlias = "dict[Future[Exception | None], bool]"  # whether each wants a success too

_LINGER = 20  # windows for which an overdue probe waits on, to see a recovery at once
_MAX_IDLE = 0.5  # seconds after which it gives up sooner, if no call has asked
_A_DAY = 86400  # sockets refuse much longer timeouts
_SILENT_TICK = 0.003
_PROBE_INTERVAL = 0.05  # between two probes that pass
_TICKS = 10  # looks at a probe in one window
_TIMER_SLACK = 0.0015  # an idle loop wakes this late
_CONNECTING = 0.5  # the shortest window for the first step, which includes DNS, TLS and credentials
# Wake-ups that one step may need. A thread needs the GIL back after each of dozens of system calls.
_WAKE_UPS, _TASK_WAKE_UPS = 64, 4


class Probe:
    """One health check of the server behind `pool`, which may also be an asyncio cluster's node."""

    def __init__(self, runtime: Runtime, pool: Any, absent_key: bytes, window: float) -> None:
        self._runtime, self._pool, self._absent_key = runtime, pool, absent_key
        self.window, self.linger = window, _LINGER * window
        self.steps = 0
        self.silent_at = math.inf  # while a thread looks for a reply, when it last found none
        self.is_wanted = True  # a thread cannot be cancelled

    async def await_resolver(self) -> None:
        """asyncio looks names up in its default executor, which may be busy with other work."""
        host = getattr(self._pool, "connection_kwargs", {}).get("host")
        if host and not self._runtime.blocking:
            try:
                ipaddress.ip_address(host)
            except ValueError:
                await asyncio.to_thread(int)

    async def run(self) -> Exception | None:
        try:
            await self._check_sentinels()
            await self._send(self._pool, "UNLINK", self._absent_key)
        except _errors.CLIENT_ERRORS as error:
            # Any other reply, such as MOVED or NOPERM, comes from a server that is serving.
            return error if _errors.is_temporary(error) or _errors.is_auth_error(error) else None
        except Exception as error:
            return _errors.ConnectionError(f"the server could not be reached: {error!r}")
        return None

    async def _check_sentinels(self) -> None:
        """Their clients would retry a wrong password too, and then only say "no master found"."""
        failures = []
        for sentinel in getattr(getattr(self._pool, "sentinel_manager", None), "sentinels", ()):
            try:
                await self._send(sentinel.connection_pool, "PING")
            except _errors.CLIENT_ERRORS as error:
                failures.append(error)
            else:
                return
        if failures:
            raise max(failures, key=_errors.is_auth_error)

    async def _send(self, pool: Any, *command: str | bytes) -> None:
        # A thread's sockets must give up by themselves. A task's would do so on a busy loop.
        timeout = min(self.window + self.linger, _A_DAY) if self._runtime.blocking else None
        settings = {
            **pool.connection_kwargs,
            "retry": None,
            "retry_on_error": [],
            "retry_on_timeout": False,
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
        }
        connection, resolve = pool.connection_class(**settings), self._runtime.resolve
        read_response = connection.read_response

        def read_as_a_step(*args: Any, **options: Any) -> Any:
            self.steps += 1  # a handshake is several round trips, and each gets a whole window
            if self._runtime.blocking:
                self._look_for_reply(connection)
            return read_response(*args, **options)

        connection.read_response = read_as_a_step
        try:
            await resolve(connection.connect())
            await resolve(connection.send_command(*command))
            await resolve(connection.read_response())
        finally:
            del connection.read_response
            await resolve(connection.disconnect())

    def _look_for_reply(self, connection: Any) -> None:
        """To others, a thread that waits for a reply looks like one that waits to run."""
        self.silent_at = -math.inf
        try:
            while self.is_wanted:
                looked_at = time.monotonic()
                if connection.can_read():
                    return
                self.silent_at = looked_at
                time.sleep(_SILENT_TICK)
            raise _errors.no_answer(self.window)
        finally:
            self.steps += 1
            self.silent_at = math.inf


class Monitor:
    """Probes one server for as long as any call wants to know."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._loop = BackgroundLoop(runtime)
        self._listeners: _Listeners = {}
        self.has_failed = False  # at the latest probe
        self.passes = 0
        self.answered_at = self.late_answer_at = -math.inf  # of any call, and of a late one

    def listen(
        self, status: Future[Exception | None], probe: Callable[[], Probe], *, only_failure: bool
    ) -> None:
        """Settle `status` with the next probe's error, or None."""
        self._listeners[status] = not only_failure
        self._loop.ensure(lambda: self._listeners, lambda: self._round(probe()))

    def forget(self, status: Future[Exception | None]) -> None:
        self._listeners.pop(status, None)

    def note_answer(self) -> None:
        self.answered_at, self.has_failed = time.monotonic(), False

    def _report(self, error: Exception | None, listeners: _Listeners) -> None:
        self.has_failed = error is not None
        self.passes += error is None
        for status, wants_success in listeners.items():
            if error is not None or wants_success:
                self.forget(status)
                self._runtime.settle(status, error)

    async def _round(self, probe: Probe) -> None:
        await probe.await_resolver()
        began, task = time.monotonic(), self._runtime.start(probe.run())
        try:
            while not await self._makes_progress(probe, task) and self.answered_at < began:
                if not await self._report_silence(probe, task):
                    return
            error = task.result() if task.done() else None
        finally:
            task.cancel()
            probe.is_wanted = False
        # A probe that finds no room for its connection says nothing against those in use.
        is_serving = self.answered_at > time.monotonic() - probe.window
        if error and _errors.is_unanswered(error) and (is_serving or _errors.is_pool_full(error)):
            error = None
        self._report(error, self._listeners.copy())
        if self._listeners and not self.has_failed:
            await self._runtime.sleep(_PROBE_INTERVAL)

    async def _makes_progress(self, probe: Probe, task: Future[Any]) -> bool:
        """Wait for the probe to end, or return False if one of its steps takes too long."""
        tick, steps = probe.window / _TICKS, -1
        while not task.done():
            if probe.steps != steps:
                steps, since, delays = probe.steps, time.monotonic(), list[float]()
                window = probe.window if steps else max(probe.window, _CONNECTING)
                wake_ups = _TASK_WAKE_UPS if steps and not self._runtime.blocking else _WAKE_UPS
            else:
                allowance = max(delays) + wake_ups * sum(delays) / len(delays)
                if time.monotonic() - since >= window + allowance:
                    return False
            due = time.monotonic() + tick + _TIMER_SLACK
            await self._runtime.wait([task], tick)
            delays.append(max(time.monotonic() - due, 0))
        return True

    async def _report_silence(self, probe: Probe, task: Future[Any]) -> bool:
        """Answer those who ask while the probe is overdue. Return whether it has moved on.

        Each waits one tick first, and until the probe has found nothing since it asked, so that a
        burst does not overtake the report of a recovery.
        """
        steps, began = probe.steps, time.monotonic()
        asked_at, waiting = began, self._listeners.copy()
        while True:
            silent_at, now = probe.silent_at, time.monotonic()  # a reply changes it last
            if probe.steps != steps or task.done():
                return True
            if self.answered_at > began or now - asked_at > _MAX_IDLE or now - began > probe.linger:
                return False
            if silent_at >= asked_at:
                self._report(_errors.no_answer(probe.window), waiting)
                if waiting := self._listeners.copy():
                    asked_at = time.monotonic()
            await self._runtime.wait([task], _SILENT_TICK)
