"""Leases on one server (Lock) and on a majority of independent servers (Redlock).

Keys   `name` holds the owner's random token and expires with the lease. A counter in the same
       slot gives fencing tokens. It starts from the clock, in microseconds, so it can expire when
       idle, or be lost in a restart, and still go on from a higher number.
Time   A lease is counted from before it was asked for, less an allowance for clock drift, so the
       holder gives it up before any server does.
Fence  A holder takes the highest counter among the servers that granted the lease, and makes
       sure a majority stand at least there. The next majority shares a server with that one.
Owner  A thread or task that has called `acquire` sees only its own lease; any other, the latest.
Undo   A call that fails or is interrupted releases, in the background, whatever it may have
       taken. Each server is asked until it answers or the lease runs out.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import os
import secrets
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

from probds.remote import _errors
from probds.remote._arguments import milliseconds, seconds, wait_limit
from probds.remote._backoff import backoff
from probds.remote._cas import delete_if, replace_if
from probds.remote._driven import ClientT, Driven, driven, self_driven
from probds.remote._keys import key_bytes, sibling
from probds.remote._link import Link
from probds.remote._quorum import broadcast
from probds.remote._runtime import Coro, Future, T

LockT = TypeVar("LockT", bound="_LeaseLock[Any]")

_log = logging.getLogger("probds")

_DRIFT = 0.01  # of the lease, for clocks that run at different speeds
_EXPIRY_PRECISION = 0.002
_SHORTEST_TTL = 0.01
_FENCE_IDLE_MS = 24 * 3600 * 1000
_QUORUM_TIMEOUT = 2.0  # seconds for which a waiting acquire rides out a missing majority


class LockNotHeld(_errors.LockNotOwnedError):
    """The lock was never acquired, was already released, or its lease was lost."""


class NoQuorum(_errors.ConnectionError):
    """Too few of a Redlock's servers answered to tell whether the lock is free."""


@dataclass(eq=False)
class _Lease:
    ended: Future[None]
    token: bytes = field(default_factory=lambda: secrets.token_hex(16).encode())
    valid_until: float = -math.inf
    fence: int = 0
    lost: bool = False
    longest_ttl: float = 0.0
    # The servers that may hold the token, and whether each has answered the claim.
    asked: dict[Link, bool] = field(default_factory=dict)
    held_to_the_end: bool | None = None  # as the first try to release it found
    is_released: bool = False
    process: int = field(default_factory=os.getpid)

    @property
    def remaining(self) -> float:
        if self.lost or self.ended.done():
            return 0.0
        return max(self.valid_until - time.monotonic(), 0.0)


@dataclass
class _Acquisition:
    """One call of `acquire`, and its latest attempt."""

    caller: object
    lease: _Lease | None = None


def _valid_until(ttl: float) -> float:
    return time.monotonic() + ttl * (1 - _DRIFT) - _EXPIRY_PRECISION


def _checked_ttl(ttl: float | timedelta) -> float:
    return seconds(ttl, "ttl", least=_SHORTEST_TTL)


class _LeaseLock(Driven[ClientT]):
    """What Lock and Redlock share: a Lock is a majority of one."""

    _server_timeout: float | None = None

    def __init__(
        self,
        links: Sequence[Link],
        name: str | bytes,
        ttl: float | timedelta,
        timeout: float | timedelta | None,
        renew: bool,
        on_lost: Callable[[], object] | None,
    ) -> None:
        self._name = name
        self._key = key_bytes(name, "name")
        self._fence_key = sibling(self._key, b"fence")
        self._ttl = _checked_ttl(ttl)
        self._timeout = wait_limit(timeout)
        self._renew = renew
        self._on_lost = on_lost
        self._links = links
        self._runtime = links[0].runtime
        self._quorum = len(links) // 2 + 1
        self._leases: weakref.WeakKeyDictionary[Any, _Lease | None] = weakref.WeakKeyDictionary()
        self._latest: _Lease | None = None

    @property
    def held(self) -> bool:
        """Whether the lease still stands, as far as this process knows. Asks no server."""
        return self.remaining > 0

    @property
    def remaining(self) -> float:
        """Seconds for which the lease is still good; 0 if it is not held."""
        lease = self._own_lease()
        return lease.remaining if lease else 0.0

    @property
    def fence(self) -> int:
        """A number above that of every earlier holder. Send it with each protected write."""
        return self._acquired(self._own_lease()).fence

    @self_driven
    def acquire(self, timeout: float | timedelta | None = None) -> Coro[bool]:
        """Take the lock, or return False if someone else held it for all of `timeout`.

        0 tries once. None uses the lock's own timeout, which by default has no end.
        """
        limit = self._timeout if timeout is None else wait_limit(timeout)
        return self._acquiring(lambda call: self._acquire(call, limit))

    @self_driven
    def release(self) -> Coro[None]:
        """Give the lock up. Raises LockNotHeld, and frees nobody else's, if it was lost.

        After any other error it may be called again.
        """
        return self._releasing(self._release)

    @driven
    def extend(self, ttl: float | timedelta | None = None) -> Coro[None]:
        """Make the lease last `ttl` from now. Raises LockNotHeld if it was lost."""
        return self._extend_own(self._own_lease(), self._ttl if ttl is None else _checked_ttl(ttl))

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
            return self._abandon(call.lease)

        return self._runtime.drive_with_undo(lambda: work(call), undo)

    def _releasing(self, work: Callable[[_Lease | None], Coro[None]]) -> Coro[None]:
        lease = self._own_lease()
        return self._runtime.drive_with_undo(lambda: work(lease), lambda _: self._abandon(lease))

    async def _enter(self: LockT, call: _Acquisition) -> LockT:
        if not await self._acquire(call, self._timeout):
            raise TimeoutError(f"lock {self._name!r} was still held after {self._timeout:g} s")
        return self

    async def _exit(self, lease: _Lease | None, error: BaseException | None) -> None:
        if lease and lease.process != os.getpid():  # a forked child is leaving its parent's block
            return
        try:
            await self._release(lease)
        except _errors.CLIENT_ERRORS:
            if error is None:  # the body's error comes first
                raise
            self._abandon(lease)

    def _own_lease(self) -> _Lease | None:
        return self._leases.get(self._runtime.caller(), self._latest)

    def _acquired(self, lease: _Lease | None) -> _Lease:
        if lease is None or lease.ended.done():
            raise self._not_acquired()
        return lease

    def _not_acquired(self) -> LockNotHeld:
        return LockNotHeld(f"lock {self._name!r} has not been acquired")

    def _mark_lost(self, lease: _Lease) -> LockNotHeld:
        lease.lost = True
        return LockNotHeld(f"lock {self._name!r} was lost: someone else may have held it since")

    async def _ask(
        self, work: Callable[[Link], Coro[T]], timeout: float | None
    ) -> list[T | Exception]:
        if timeout is None:
            return [await work(link) for link in self._links]
        return await broadcast(self._links, timeout, self._key, work)

    def _no_quorum(self, answers: Sequence[object]) -> NoQuorum:
        errors = [answer for answer in answers if isinstance(answer, Exception)]
        failure = NoQuorum(
            f"lock {self._name!r} needs {self._quorum} of its {len(answers)} servers, "
            f"and {len(errors)} failed; the first: {errors[0]}"
        )
        failure.__cause__ = errors[0]
        return failure

    async def _acquire(self, call: _Acquisition, timeout: float) -> bool:
        answered_at = time.monotonic()
        deadline = answered_at + timeout
        delays = backoff(0.005, 0.1)
        while True:
            pause = next(delays)
            lease = call.lease = _Lease(self._runtime.future())
            try:
                is_granted = await self._attempt(lease)
            except NoQuorum:
                await self._roll_back(lease)
                next_answer = time.monotonic() + pause + (self._server_timeout or 0)
                if next_answer > min(deadline, answered_at + _QUORUM_TIMEOUT):
                    raise
            else:
                if is_granted:
                    break
                await self._roll_back(lease)
                answered_at = time.monotonic()
                if answered_at >= deadline:
                    return False
            await self._runtime.sleep(max(min(pause, deadline - time.monotonic()), 0))
        self._latest = self._leases[call.caller] = lease
        if self._renew or self._on_lost:
            self._runtime.start(self._watchdog(lease))
        return True

    async def _attempt(self, lease: _Lease) -> bool:
        lease.valid_until, lease.longest_ttl = _valid_until(self._ttl), self._ttl
        seed = time.time_ns() // 1000
        answers = await self._ask(lambda link: self._claim(link, lease, seed), self._server_timeout)
        if sum(not isinstance(answer, Exception) for answer in answers) < self._quorum:
            raise self._no_quorum(answers)
        counters = {
            link: answer
            for link, answer in zip(self._links, answers, strict=True)
            if isinstance(answer, int)
        }
        if len(counters) < self._quorum:
            return False
        await self._agree_on_fence(lease, counters)
        return lease.remaining > 0

    async def _claim(self, link: Link, lease: _Lease, seed: int) -> int | None:
        """Ask one server for the lease. Returns its fence counter if it grants it."""
        ttl_ms = milliseconds(self._ttl)
        lease.asked[link] = False
        taken, _, counter, _, owner = await link.pipeline(
            ("SET", self._key, lease.token, "NX", "PX", ttl_ms),
            ("SET", self._fence_key, seed, "NX", "PX", _FENCE_IDLE_MS),
            ("INCR", self._fence_key),
            ("PEXPIRE", self._fence_key, ttl_ms + _FENCE_IDLE_MS),
            ("GET", self._key),  # a SET that is sent twice is refused the second time
        )
        if not taken and owner != lease.token:
            lease.asked.pop(link, None)
            return None
        lease.asked[link] = True
        if lease.ended.done():  # granted after the attempt was given up
            self._abandon(lease, [link])
        return int(counter)

    async def _agree_on_fence(self, lease: _Lease, counters: dict[Link, int]) -> None:
        lease.fence = max(counters.values())
        if sum(counter == lease.fence for counter in counters.values()) >= self._quorum:
            return

        async def catch_up(link: Link) -> bool:
            if link not in counters:
                return False
            _, owner = await link.pipeline(
                ("INCRBY", self._fence_key, lease.fence - counters[link]), ("GET", self._key)
            )
            return bool(owner == lease.token)

        answers = await self._ask(catch_up, self._server_timeout)
        with contextlib.suppress(LockNotHeld):  # which marks the lease lost
            self._require_majority(lease, answers)

    def _abandon(self, lease: _Lease | None, links: Sequence[Link] = ()) -> list[Future[None]]:
        """End the lease, and remove its token in the background from wherever it may still be."""
        if lease is None:
            return []
        self._end(lease)
        return [
            link.state.cleanup.start(
                functools.partial(delete_if, link, self._key, lease.token),
                lease.longest_ttl,
                may_be_in_flight=not has_answered,
            )
            for link, has_answered in lease.asked.copy().items()
            if link in (links or self._links)
        ]

    def _end(self, lease: _Lease) -> None:
        if lease.held_to_the_end is None:
            lease.held_to_the_end = lease.remaining > 0
        self._runtime.settle(lease.ended)

    async def _remove(self, lease: _Lease) -> list[object]:
        async def remove(link: Link) -> None:
            if (has_answered := lease.asked.get(link)) is not None:
                has_found = await delete_if(link, self._key, lease.token)
                if has_answered or has_found:
                    lease.asked.pop(link, None)

        self._end(lease)
        return list(await self._ask(remove, self._server_timeout)) if lease.asked else []

    async def _roll_back(self, lease: _Lease) -> None:
        with contextlib.suppress(*_errors.CLIENT_ERRORS):
            await self._remove(lease)
        self._abandon(lease)

    async def _release(self, lease: _Lease | None) -> None:
        """Look first: a deletion that finds nothing may have been sent twice, so proves no loss."""

        async def is_owner(link: Link) -> bool:
            return bool(await link.call("GET", self._key) == token)

        if lease is None or lease.is_released:
            raise self._not_acquired()
        token, may_stand = lease.token, not lease.lost and not lease.ended.done()
        self._end(lease)
        if may_stand:
            answers = await self._ask(is_owner, self._server_timeout)
            if answers.count(True) >= self._quorum:
                lease.held_to_the_end = True
            elif len(answers) - answers.count(False) < self._quorum:
                lease.held_to_the_end = False
        removals = await self._remove(lease)
        failures = sum(isinstance(removal, Exception) for removal in removals)
        if lease.held_to_the_end and len(self._links) - failures < self._quorum:
            raise self._no_quorum(removals)
        self._abandon(lease)
        lease.is_released = True
        if not lease.held_to_the_end:
            raise self._mark_lost(lease)

    async def _extend_own(self, lease: _Lease | None, ttl: float) -> None:
        await self._extend(self._acquired(lease), ttl, self._server_timeout)

    async def _extend(self, lease: _Lease, ttl: float, timeout: float | None) -> None:
        if lease.lost:
            raise self._mark_lost(lease)
        valid_until, lease.longest_ttl = _valid_until(ttl), max(lease.longest_ttl, ttl)
        lease.valid_until = min(lease.valid_until, valid_until)  # a shorter ttl may half succeed
        answers = await self._ask(
            lambda link: replace_if(link, self._key, lease.token, lease.token, milliseconds(ttl)),
            timeout,
        )
        self._require_majority(lease, answers)
        lease.valid_until = valid_until

    def _require_majority(self, lease: _Lease, answers: Sequence[bool | Exception]) -> None:
        if len(answers) - answers.count(False) < self._quorum:
            raise self._mark_lost(lease)
        if answers.count(True) < self._quorum:
            raise self._no_quorum(answers)

    async def _watchdog(self, lease: _Lease) -> None:
        """Renew the lease, if asked to, until it is released; report its loss."""
        margin = self._ttl * 2 / 3 if self._renew else 0
        while remaining := lease.remaining:
            if remaining > margin:
                await self._runtime.wait([lease.ended], min(remaining - margin, self._ttl / 3))
                continue
            try:
                await self._extend(lease, self._ttl, min(self._server_timeout or margin, remaining))
            except _errors.CLIENT_ERRORS:
                await self._runtime.wait([lease.ended], min(self._ttl / 10, lease.remaining))
        if lease.ended.done():
            return
        lease.lost = True
        _log.warning("lock %r was lost", self._name)
        if self._on_lost:
            try:
                await self._runtime.resolve(self._on_lost())
            except Exception:
                _log.exception("on_lost of lock %r failed", self._name)


class Lock(_LeaseLock[ClientT]):
    """A lease on `name` in one Redis or cluster, which ends by itself after `ttl` seconds.

        with Lock(client, "report", ttl=30, renew=True) as lock:
            storage.write(report, fence=lock.fence)

    `timeout` is how long `with` and `acquire()` wait; `with` then raises TimeoutError. `renew`
    extends the lease in the background until it is released. `on_lost` is called there if the
    lease ends first. The lock is not reentrant.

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
        super().__init__([Link(client)], name, ttl, timeout, renew, on_lost)


class Redlock(_LeaseLock[ClientT]):
    """A Lock that is held on a majority of independent servers, so a minority may fail.

    All servers are asked at once and each gets `server_timeout` seconds: by default a quarter of
    `ttl`, and 0.25 at most. If too few answer, NoQuorum is raised; False always means "held".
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
        super().__init__(links, name, ttl, timeout, renew, on_lost)
        if server_timeout is None:
            server_timeout = min(self._ttl / 4, 0.25)
        self._server_timeout = seconds(server_timeout, "server_timeout")
        if self._server_timeout >= self._ttl / 2:
            raise ValueError(
                f"server_timeout must be under half of ttl ({self._ttl:g} s), "
                f"not {self._server_timeout:g}: waiting for a dead server uses up the lease"
            )
