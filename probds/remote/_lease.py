"""Taking, extending and releasing a lease on a majority of servers.

Keys   `name` holds the owner's random token and expires with the lease. A counter in the same
       slot gives fencing tokens. It starts from the clock, in microseconds, so it can expire when
       idle, or be lost in a restart, and still go on from a higher number.
Time   A lease is counted from before it was asked for, less an allowance for clock drift, so the
       holder gives it up before any server does.
Fence  A holder takes the highest counter among the servers that granted the lease, and makes
       sure a majority stand at least there. The next majority shares a server with that one.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from probds.remote import _errors
from probds.remote._arguments import milliseconds, seconds
from probds.remote._client.cas import delete_if, replace_if
from probds.remote._client.link import Link
from probds.remote._client.quorum import broadcast
from probds.remote._concurrency.runtime import Coro, Future, T
from probds.remote._keys import key_bytes, sibling

_DRIFT = 0.01  # of the lease, for clocks that run at different speeds
_EXPIRY_PRECISION = 0.002
_SHORTEST_TTL = 0.01
_FENCE_IDLE_MS = 24 * 3600 * 1000


class LockNotHeld(_errors.LockNotOwnedError):
    """The lock was never acquired, was already released, or its lease was lost."""

    __module__ = "probds.remote.lock"


class NoQuorum(_errors.ConnectionError):
    """Too few of a Redlock's servers answered to tell whether the lock is free."""

    __module__ = "probds.remote.lock"

    def __init__(self, *args: Any, **details: Any) -> None:  # for `inspect.signature`
        super().__init__(*args, **details)


@dataclass(eq=False)
class Lease:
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


def _valid_until(ttl: float) -> float:
    return time.monotonic() + ttl * (1 - _DRIFT) - _EXPIRY_PRECISION


def checked_ttl(ttl: float | timedelta) -> float:
    return seconds(ttl, "ttl", least=_SHORTEST_TTL)


class LeaseManager:
    """One lock's key on its servers. Who owns which lease is the lock's business."""

    def __init__(self, links: Sequence[Link], name: str | bytes, ttl: float | timedelta) -> None:
        self.name, self._key = name, key_bytes(name, "name")
        self._fence_key = sibling(self._key, b"fence")
        self.ttl = checked_ttl(ttl)
        self.server_timeout: float | None = None
        self._links, self.runtime = links, links[0].runtime
        self._quorum = len(links) // 2 + 1

    def not_acquired(self) -> LockNotHeld:
        return LockNotHeld(f"lock {self.name!r} has not been acquired")

    def _mark_lost(self, lease: Lease) -> LockNotHeld:
        lease.lost = True
        return LockNotHeld(f"lock {self.name!r} was lost: someone else may have held it since")

    async def _ask(
        self, work: Callable[[Link], Coro[T]], timeout: float | None
    ) -> list[T | Exception]:
        if timeout is None:
            return [await work(link) for link in self._links]
        return await broadcast(self._links, timeout, self._key, work)

    def _no_quorum(self, answers: Sequence[object]) -> NoQuorum:
        errors = [answer for answer in answers if isinstance(answer, Exception)]
        failure = NoQuorum(
            f"lock {self.name!r} needs {self._quorum} of its {len(answers)} servers, "
            f"and {len(errors)} failed; the first: {errors[0]}"
        )
        failure.__cause__ = errors[0]
        return failure

    async def attempt(self, lease: Lease) -> bool:
        lease.valid_until, lease.longest_ttl = _valid_until(self.ttl), self.ttl
        seed = time.time_ns() // 1000
        answers = await self._ask(lambda link: self._claim(link, lease, seed), self.server_timeout)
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

    async def _claim(self, link: Link, lease: Lease, seed: int) -> int | None:
        """Ask one server for the lease. Returns its fence counter if it grants it."""
        ttl_ms = milliseconds(self.ttl)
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
            self.abandon(lease, [link])
        return int(counter)

    async def _agree_on_fence(self, lease: Lease, counters: dict[Link, int]) -> None:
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

        answers = await self._ask(catch_up, self.server_timeout)
        with contextlib.suppress(LockNotHeld):  # which marks the lease lost
            self._require_majority(lease, answers)

    def abandon(self, lease: Lease | None, links: Sequence[Link] = ()) -> list[Future[None]]:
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

    def _end(self, lease: Lease) -> None:
        if lease.held_to_the_end is None:
            lease.held_to_the_end = lease.remaining > 0
        self.runtime.settle(lease.ended)

    async def _remove(self, lease: Lease) -> list[object]:
        async def remove(link: Link) -> None:
            if (has_answered := lease.asked.get(link)) is not None:
                has_found = await delete_if(link, self._key, lease.token)
                if has_answered or has_found:
                    lease.asked.pop(link, None)

        self._end(lease)
        return list(await self._ask(remove, self.server_timeout)) if lease.asked else []

    async def roll_back(self, lease: Lease) -> None:
        with contextlib.suppress(*_errors.CLIENT_ERRORS):
            await self._remove(lease)
        self.abandon(lease)

    async def release(self, lease: Lease | None) -> None:
        """Look first: a deletion that finds nothing may have been sent twice, so proves no loss."""

        async def is_owner(link: Link) -> bool:
            return bool(await link.call("GET", self._key) == token)

        if lease is None or lease.is_released:
            raise self.not_acquired()
        token, may_stand = lease.token, not lease.lost and not lease.ended.done()
        self._end(lease)
        if may_stand:
            answers = await self._ask(is_owner, self.server_timeout)
            if answers.count(True) >= self._quorum:
                lease.held_to_the_end = True
            elif len(answers) - answers.count(False) < self._quorum:
                lease.held_to_the_end = False
        removals = await self._remove(lease)
        failures = sum(isinstance(removal, Exception) for removal in removals)
        if lease.held_to_the_end and len(self._links) - failures < self._quorum:
            raise self._no_quorum(removals)
        self.abandon(lease)
        lease.is_released = True
        if not lease.held_to_the_end:
            raise self._mark_lost(lease)

    async def extend(self, lease: Lease, ttl: float, timeout: float | None) -> None:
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

    def _require_majority(self, lease: Lease, answers: Sequence[bool | Exception]) -> None:
        if len(answers) - answers.count(False) < self._quorum:
            raise self._mark_lost(lease)
        if answers.count(True) < self._quorum:
            raise self._no_quorum(answers)
