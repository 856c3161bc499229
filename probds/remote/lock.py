"""Locks on one server (Lock) and on a majority of independent servers (Redlock).

Owner  A thread or task that has called `acquire` sees only its own lease; any other, the latest.
Undo   A call that fails or is interrupted releases, in the background, whatever it may have
       taken. Each server is asked until it answers or the lease runs out.
"""

from __future__ import annotations

import logging
import os
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from probds.remote import _errors
from probds.remote._arguments import seconds, wait_limit
from probds.remote._client.link import Link
from probds.remote._concurrency.backoff import backoff
from probds.remote._concurrency.driven import ClientT, Driven, driven, self_driven
from probds.remote._concurrency.runtime import Coro, Future, T
from probds.remote._lease import Lease, LeaseManager, checked_ttl
from probds.remote._lease import LockNotHeld as LockNotHeld
from probds.remote._lease import NoQuorum as NoQuorum

LockT = TypeVar("LockT", bound="_LeaseLock[Any]")

_log = logging.getLogger("probds")

_QUORUM_TIMEOUT = 2.0  # seconds for which a waiting acquire rides out a missing majority


@dataclass
class _Acquisition:
    """One call of `acquire`, and its latest attempt."""

    caller: object
    lease: Lease | None = None


class _LeaseLock(Driven[ClientT]):
    """What Lock and Redlock share: a Lock is a majority of one."""

    def __init__(
        self,
        manager: LeaseManager,
        timeout: float | timedelta | None,
        renew: bool,
        on_lost: Callable[[], object] | None,
    ) -> None:
        self._manager, self._runtime = manager, manager.runtime
        self._timeout = wait_limit(timeout)
        self._renew, self._on_lost = renew, on_lost
        self._leases: weakref.WeakKeyDictionary[Any, Lease | None] = weakref.WeakKeyDictionary()
        self._latest: Lease | None = None

    @property
    def held(self) -> bool:
        """Whether the lease still stands, as far as this process knows. Asks no server."""
        return self.remaining > 0

    @property
    def remaining(self) -> float:
        """Seconds for which the lease is still good; 0 if it is not held. Asks no server."""
        lease = self._own_lease()
        return lease.remaining if lease else 0.0

    @property
    def fence(self) -> int:
        """A number above that of every earlier holder. Send it with each protected write.

        Asks no server. Raises LockNotHeld before `acquire` and after `release`.
        """
        return self._acquired(self._own_lease()).fence

    @self_driven
    def acquire(self, timeout: float | timedelta | None = None) -> Coro[bool]:
        """Return True with the lock taken, or False if someone else held it for all of `timeout`.

        0 tries once. None uses the lock's own timeout, which by default has no end.

        A try costs one round trip, to all servers at once. A Redlock takes another if their fences
        differ, or to give back a minority.
        """
        limit = self._timeout if timeout is None else wait_limit(timeout)
        return self._acquiring(lambda call: self._acquire(call, limit))

    @self_driven
    def release(self) -> Coro[None]:
        """Give the lock up. Raises LockNotHeld, and frees nobody else's, if it was lost.

        After any other error it may be called again. It costs two round trips.
        """
        return self._releasing(self._manager.release)

    @driven
    def extend(self, ttl: float | timedelta | None = None) -> Coro[None]:
        """Make the lease last `ttl` from now, in one round trip. Raises LockNotHeld if lost."""
        ttl = self._manager.ttl if ttl is None else checked_ttl(ttl)
        return self._extend_own(self._own_lease(), ttl)

    def __enter__(self: LockT) -> LockT:
        self._require(blocking=True, instead="`async with`")
        # Not a cast, which is a call: an interrupt there would come after the undo is out of reach.
        return self._acquiring(self._enter)  # type: ignore[return-value]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._releasing(lambda lease: self._exit(lease, error))  # type: ignore[unused-coroutine]
        except BaseException as interrupt:
            lease = self._leases.get(self._runtime.caller())
            if lease and not lease.ended.done():  # it came before the release began
                self._runtime.drive(self._exit(lease, interrupt))
            raise

    def __aenter__(self: LockT) -> Coro[LockT]:
        self._require(blocking=False, instead="`with`")
        return self._acquiring(self._enter)

    def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> Coro[None]:
        return self._releasing(lambda lease: self._exit(lease, error))

    # These two note the caller at once: `wait_for` may run the coroutine in a task of its own.
    def _acquiring(self, work: Callable[[_Acquisition], Coro[T]]) -> Coro[T]:
        call = _Acquisition(self._runtime.caller())
        earlier = self._leases.get(call.caller)
        if not (earlier and earlier.remaining):  # asking for it twice does not lose a lease
            self._leases[call.caller] = None

        def undo(_: BaseException) -> list[Future[None]]:
            if call.lease:
                call.lease.is_released = True
            return self._manager.abandon(call.lease)

        return self._runtime.drive_with_undo(lambda: work(call), undo)

    def _releasing(self, work: Callable[[Lease | None], Coro[None]]) -> Coro[None]:
        lease = self._own_lease()
        return self._runtime.drive_with_undo(
            lambda: work(lease), lambda _: self._manager.abandon(lease)
        )

    async def _enter(self: LockT, call: _Acquisition) -> LockT:
        if not await self._acquire(call, self._timeout):
            raise TimeoutError(
                f"lock {self._manager.name!r} was still held after {self._timeout:g} s"
            )
        return self

    async def _exit(self, lease: Lease | None, error: BaseException | None) -> None:
        if lease and lease.process != os.getpid():  # a forked child is leaving its parent's block
            return
        try:
            await self._manager.release(lease)
        except _errors.CLIENT_ERRORS:
            if error is None:  # the body's error comes first
                raise
            self._manager.abandon(lease)

    def _own_lease(self) -> Lease | None:
        return self._leases.get(self._runtime.caller(), self._latest)

    def _acquired(self, lease: Lease | None) -> Lease:
        if lease is None or lease.ended.done():
            raise self._manager.not_acquired()
        return lease

    async def _acquire(self, call: _Acquisition, timeout: float) -> bool:
        answered_at = time.monotonic()
        deadline = answered_at + timeout
        delays = backoff(0.005, 0.1)
        while True:
            pause = next(delays)
            lease = call.lease = Lease(self._runtime.future())
            try:
                is_granted = await self._manager.attempt(lease)
            except NoQuorum:
                await self._manager.roll_back(lease)
                next_answer = time.monotonic() + pause + (self._manager.server_timeout or 0)
                if next_answer > min(deadline, answered_at + _QUORUM_TIMEOUT):
                    raise
            else:
                if is_granted:
                    break
                await self._manager.roll_back(lease)
                answered_at = time.monotonic()
                if answered_at >= deadline:
                    return False
            await self._runtime.sleep(max(min(pause, deadline - time.monotonic()), 0))
        self._latest = self._leases[call.caller] = lease
        if self._renew or self._on_lost:
            self._runtime.start(self._watchdog(lease))
        return True

    async def _extend_own(self, lease: Lease | None, ttl: float) -> None:
        await self._manager.extend(self._acquired(lease), ttl, self._manager.server_timeout)

    async def _watchdog(self, lease: Lease) -> None:
        """Renew the lease, if asked to, until it is released; report its loss."""
        manager, ttl = self._manager, self._manager.ttl
        margin = ttl * 2 / 3 if self._renew else 0
        while remaining := lease.remaining:
            if remaining > margin:
                await self._runtime.wait([lease.ended], min(remaining - margin, ttl / 3))
                continue
            try:
                await manager.extend(lease, ttl, min(manager.server_timeout or margin, remaining))
            except _errors.CLIENT_ERRORS:
                await self._runtime.wait([lease.ended], min(ttl / 10, lease.remaining))
        if lease.ended.done():
            return
        lease.lost = True
        _log.warning("lock %r was lost", self._manager.name)
        if self._on_lost:
            try:
                await self._runtime.resolve(self._on_lost())
            except Exception:
                _log.exception("on_lost of lock %r failed", self._manager.name)


class Lock(_LeaseLock[ClientT]):
    """A lease on `name` in one Redis or cluster, which ends by itself after `ttl` seconds.

        with Lock(client, "report", ttl=30, renew=True) as lock:
            storage.write(report, fence=lock.fence)

    `timeout` is how long `with` and `acquire()` wait; `with` then raises TimeoutError. `renew`
    extends the lease in the background until it is released. `on_lost` is called there if the
    lease ends first. The lock is not reentrant. Taking it costs one round trip, each renewal
    one, and releasing it two.

    A lease cannot stop a holder that was paused past its end. Only storage that checks `fence` can.
    """

    def __init__(
        self,
        client: ClientT,
        name: str | bytes,
        ttl: float | timedelta,
        *,
        timeout: float | timedelta | None = None,
        renew: bool = False,
        on_lost: Callable[[], object] | None = None,
    ) -> None:
        super().__init__(LeaseManager([Link(client)], name, ttl), timeout, renew, on_lost)


class Redlock(_LeaseLock[ClientT]):
    """A Lock that is held on a majority of independent servers, so a minority may fail.

    All servers are asked at once and each gets `server_timeout` seconds: by default a quarter of
    `ttl`, and 0.25 at most. If too few answer, NoQuorum is raised; False always means "held".
    Each round trip of a Lock goes to every server, and lasts as long as the slowest takes.
    """

    def __init__(
        self,
        clients: Iterable[ClientT],
        name: str | bytes,
        ttl: float | timedelta,
        *,
        timeout: float | timedelta | None = None,
        renew: bool = False,
        on_lost: Callable[[], object] | None = None,
        server_timeout: float | timedelta | None = None,
    ) -> None:
        if hasattr(clients, "execute_command"):
            raise TypeError("clients must be a list, one for each server; use Lock for one server")
        clients = list(clients)
        if not clients or len(set(map(id, clients))) < len(clients):
            raise ValueError("clients must hold one client for each server, and none twice")
        links = [Link(client) for client in clients]
        if len({link.runtime for link in links}) > 1:
            raise TypeError("clients must be all blocking or all asyncio")
        super().__init__(manager := LeaseManager(links, name, ttl), timeout, renew, on_lost)
        if server_timeout is None:
            server_timeout = min(manager.ttl / 4, 0.25)
        manager.server_timeout = seconds(server_timeout, "server_timeout")
        if manager.server_timeout >= manager.ttl / 2:
            raise ValueError(
                f"server_timeout must be under half of ttl ({manager.ttl:g} s), "
                f"not {manager.server_timeout:g}: waiting for a dead server uses up the lease"
            )
