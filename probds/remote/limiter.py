"""A rate limit that all processes share, decided in one atomic round trip on the server's clock.

Keys  "<name>:<w|g><limit>/<window ms>:{:<key>}", one for each rate, where w is the sliding window
      and g is GCRA. The braces keep a key's rates in one cluster slot, and the colon inside keeps
      them doing so for a key that is empty or starts with a brace.
"""

from __future__ import annotations

import asyncio
import functools
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

from probds._native.arguments import whole
from probds._native.items import item_bytes
from probds._native.limiter import MAX_COST_IN_REDIS, MAX_IN_REDIS, NEVER
from probds._types import Item
from probds.rates import Deadline, Decision, Limits, Rate, parse_rates, throttled
from probds.remote import _limit_scripts
from probds.remote._arguments import milliseconds, one_of, seconds
from probds.remote._client.link import Argv, Link
from probds.remote._client.outage import Outage, Supervisor
from probds.remote._client.transaction import Transaction, watch
from probds.remote._concurrency.backoff import backoff
from probds.remote._concurrency.driven import ClientT, Driven, driven
from probds.remote._concurrency.runtime import Coro
from probds.remote._errors import CLIENT_ERRORS, is_unsupported
from probds.remote._keys import prefix_bytes

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
# Allowed, remaining, retry after (or NEVER) and reset after, the last two in milliseconds.
_LimitReply: TypeAlias = Sequence[int]

_log = logging.getLogger("probds")

_OUTAGE_RETRY = 1.0  # seconds that a caller refused by an outage is told to wait


class _Rule(NamedTuple):
    """One rate, in the terms of the RL.* commands. Each algorithm is a subclass."""

    limit: int
    window_ms: int
    burst: int


class _SlidingWindow(_Rule):
    command = "RL.HIT"
    script = _limit_scripts.SLIDING_WINDOW
    letter = b"w"
    max_cost = MAX_COST_IN_REDIS

    def hit(self, key: bytes, cost: int) -> Argv:
        return self.command, key, self.limit, self.window_ms, "COST", cost

    async def peek(self, server: Link | Transaction, key: bytes, cost: int) -> _LimitReply:
        return list(await server.call("RL.PEEK", *self.hit(key, cost)[1:]))


class _Gcra(_Rule):
    command = "RL.GCRA"
    script = _limit_scripts.GCRA
    letter = b"g"
    max_cost = MAX_IN_REDIS

    def hit(self, key: bytes, cost: int) -> Argv:
        return self.command, key, self.limit, self.window_ms, "BURST", self.burst, "COST", cost

    async def peek(self, server: Link | Transaction, key: bytes, cost: int) -> _LimitReply:
        _, remaining, _, reset_after = await server.call(*self.hit(key, 0))
        if cost <= remaining:
            return 1, remaining, 0, reset_after
        if cost >= self.burst:
            return 0, remaining, reset_after if cost == self.burst else NEVER, reset_after
        # The hit fits once what is in use would fit a burst that is smaller by its cost.
        smaller = self._replace(burst=self.burst - cost)
        _, _, retry_after, _ = await server.call(*smaller.hit(key, 0))
        return 0, remaining, max(retry_after, 1), reset_after


_ALGORITHMS: dict[str, type[_SlidingWindow | _Gcra]] = {"sliding": _SlidingWindow, "gcra": _Gcra}


def _rule_fields(rate: Rate, burst: int | None) -> tuple[int, int, int]:
    window = seconds(rate.window, "window")
    burst = rate.limit if burst is None else whole(burst, "burst", 1, MAX_IN_REDIS - 1)
    seconds(window * burst / rate.limit, "the time that a burst takes to refill", least=0)
    return whole(rate.limit, "limit", 1, MAX_IN_REDIS - 1), milliseconds(window), burst


def _decision(replies: Sequence[_LimitReply]) -> Decision:
    allowed, remaining, retry_after, reset_after = zip(*replies, strict=True)
    wait = math.inf if NEVER in retry_after else max(retry_after) / 1000
    return Decision(all(allowed), min(remaining), wait, max(reset_after) / 1000)


class RedisLimiter(Driven[ClientT]):
    """The methods and Decision of the local limiters, with one limit for every process.

        limiter = RedisLimiter(client, "100/minute", name="api", timeout=0.1, on_outage="allow")
        if not limiter.allow(user_id): ...

    Rates are written as for SlidingWindowLimiter, and windows are rounded up to milliseconds.
    Limiters with the same `name`, algorithm and rate count together. A hit costs one round trip,
    and making a limiter none.

    `on_outage` is what happens to a hit when the server fails, or is silent for `timeout`:
    "allow", "refuse", or "raise" the client's error. Without a `timeout`, the client's own
    timeouts and retries decide how long that takes. Waiting for the client's pool or for a busy
    process is no outage, and `timeout` does not cut it short.
    """

    def __init__(
        self,
        client: ClientT,
        limit: Limits,
        window: float | timedelta | None = None,
        *,
        algorithm: Literal["sliding", "gcra"] = "sliding",
        burst: int | None = None,
        name: str | bytes = "limit",
        timeout: float | timedelta | None = None,
        on_outage: Literal["allow", "refuse", "raise"] = "raise",
    ) -> None:
        self._link = Link(client)
        self._runtime = self._link.runtime
        self._rates = parse_rates(limit, window)
        kind = _ALGORITHMS[one_of(algorithm, "algorithm", *_ALGORITHMS)]
        if burst is not None and (algorithm != "gcra" or len(self._rates) > 1):
            raise ValueError('burst needs algorithm="gcra" and a single rate')
        self._rules = list(dict.fromkeys(kind(*_rule_fields(rate, burst)) for rate in self._rates))
        self._script, self._max_cost = kind.script, kind.max_cost
        self._packed_rules = b"".join(_limit_scripts.RULE.pack(*rule) for rule in self._rules)
        prefix = b"%b:%b" % (prefix_bytes(name), kind.letter)
        self._prefixes = [b"%b%d/%d:{:" % (prefix, *rule[:2]) for rule in self._rules]
        strategies = [(kind.command, self._by_commands), ("EVALSHA", self._by_script)]
        # A command is faster than a script, but only a script decides several rates in one trip.
        self._strategies = dict(strategies if len(self._rules) == 1 else reversed(strategies))
        self._strategy: Callable[..., Coro[Decision]] = self._negotiate
        self._supervisor = Supervisor(self._link, timeout)
        self._on_outage = one_of(on_outage, "on_outage", "allow", "refuse", "raise")
        self._is_supervised = timeout is not None or on_outage != "raise"
        self._is_degraded = False

    @property
    def rates(self) -> tuple[Rate, ...]:
        """The (limit, window) pairs that a hit must all fit. Asks no server."""
        return self._rates

    @property
    def degraded(self) -> bool:
        """Whether the latest answer came from `on_outage` instead of the server. Asks none."""
        return self._is_degraded

    @driven
    async def allow(self, key: Item, cost: int = 1) -> bool:
        """Return True, and charge the key, if a hit of that cost fits.

        A refusal charges nothing. It costs the round trips of `hit`: usually one.
        """
        return (await self._decide(key, cost, charge=True)).allowed

    @driven
    async def hit(self, key: Item, cost: int = 1) -> Decision:
        """Like `allow`, but return a Decision, which also says what is left and when to retry.

        It costs one round trip; a few for several rates on a server that runs no scripts.
        """
        return await self._decide(key, cost, charge=True)

    @driven
    async def peek(self, key: Item, cost: int = 1) -> Decision:
        """Return a Decision on whether a hit would pass, without charging the key.

        It costs the round trips of `hit`, and one more if RL.GCRA is used and refuses.
        """
        return await self._decide(key, cost, charge=False)

    @driven
    async def reset(self, key: Item, /) -> None:
        """Forget a key's hits, in one round trip. An outage always raises here."""
        keys = self._keys(key)
        await self._supervisor.run_or_raise(keys[0], lambda: self._link.call("UNLINK", *keys))

    @driven
    async def clear(self) -> None:
        """Forget every key's hits. `timeout` does not apply.

        It walks the whole keyspace for each rate, at a round trip for every 1,000 keys.
        """
        for prefix in self._prefixes:
            await self._link.delete_prefixed(prefix)

    @driven
    async def wait(
        self,
        key: Item,
        cost: int = 1,
        *,
        timeout: float | timedelta | None = None,
        sleep: Callable[[float], object] | None = None,
    ) -> Decision:
        """Sleep until the hit passes. If it cannot within `timeout`, return the refusal at once.

        Returns the last Decision. Each try is a `hit`, and it sleeps for that one's `retry_after`.
        """

        async def pause(length: float) -> None:
            await (self._runtime.resolve(sleep(length)) if sleep else self._runtime.sleep(length))

        return await _wait(lambda: self._decide(key, cost, charge=True), pause, timeout)

    async def wait_async(
        self,
        key: Item,
        cost: int = 1,
        *,
        timeout: float | timedelta | None = None,
        sleep: Callable[[float], Awaitable[object]] | None = None,
    ) -> Decision:
        """Like `wait`, with either kind of client. A blocking one is used from a thread.

        Returns the last Decision, and costs a `hit` for each try.
        """

        def hit() -> Awaitable[Decision]:
            if self._runtime.blocking:
                return asyncio.to_thread(self.hit, key, cost)
            return self._decide(key, cost, charge=True)

        return await _wait(hit, sleep or asyncio.sleep, timeout)

    def throttle(
        self,
        key: Item | Callable[..., Item] | None = None,
        *,
        cost: int = 1,
        timeout: float | timedelta | None = 0,
    ) -> Callable[[FunctionT], FunctionT]:
        """Return a decorator that makes each call of a function a `hit`, with its round trip.

        `key` is fixed, or a function of the call's arguments, or by default the function's name.
        A refused call waits up to `timeout`, for ever with None, then raises RateLimitExceeded.
        """

        def wait(*args: Any, **options: Any) -> Decision:
            self._require(blocking=True, instead="it to throttle async functions only")
            return cast(Decision, self.wait(*args, **options))

        return throttled(wait, self.wait_async, key, cost, timeout)

    def _keys(self, key: Item) -> list[bytes]:
        ending = item_bytes(key) + b"}"
        return [prefix + ending for prefix in self._prefixes]

    def _checked(self, cost: int) -> int:
        cost = min(whole(cost, "cost", 1, 2**63 - 1), MAX_IN_REDIS)
        if cost > self._max_cost and all(cost <= rule.limit for rule in self._rules):
            raise ValueError(
                f"a sliding window stores each unit of cost, so a hit can cost at most "
                f'{MAX_COST_IN_REDIS:,}, not {cost:,}; use algorithm="gcra"'
            )
        return cost

    async def _decide(self, key: Item, cost: int, charge: bool) -> Decision:
        keys, cost, strategy = self._keys(key), self._checked(cost), self._strategy
        try:
            if self._is_supervised:
                work = functools.partial(strategy, keys, cost, charge)
                decision = await self._supervisor.run(keys[0], work)
            else:
                decision = await strategy(keys, cost, charge)
        except Outage as outage:
            if self._on_outage == "raise":
                raise outage.error from None
            return self._fallback(cost, outage.error)
        except CLIENT_ERRORS as error:
            if not is_unsupported(error) or strategy == self._negotiate:
                raise
            self._strategy = self._negotiate  # another kind of server has taken over
            return await self._decide(key, cost, charge)
        if self._is_degraded:
            self._is_degraded = False
            _log.warning("the rate limiter's server is back")
        return decision

    def _fallback(self, cost: int, error: Exception) -> Decision:
        if not self._is_degraded:
            self._is_degraded = True
            _log.warning("the rate limiter will %s every hit for now: %s", self._on_outage, error)
        if any(cost > rule.burst for rule in self._rules):
            return Decision(False, 0, math.inf, 0)
        if self._on_outage == "allow":
            return Decision(True, 0, 0, 0)
        return Decision(False, 0, _OUTAGE_RETRY, _OUTAGE_RETRY)

    async def _negotiate(self, keys: list[bytes], cost: int, charge: bool) -> Decision:
        """Find the strategy that works, and take it directly from now on."""

        async def attempt(strategy: Callable[..., Coro[Decision]]) -> Decision:
            decision = await strategy(keys, cost, charge)
            self._strategy = strategy
            return decision

        attempts = {name: functools.partial(attempt, s) for name, s in self._strategies.items()}
        return await self._link.state.capabilities.first_supported(attempts)

    async def _by_script(self, keys: list[bytes], cost: int, charge: bool) -> Decision:
        request = _limit_scripts.REQUEST.pack(charge, cost) + self._packed_rules
        reply = await self._link.run(self._script, keys, request)
        allowed, remaining, retry_after, reset_after = _limit_scripts.REPLY.unpack(reply)
        return Decision(allowed, int(remaining), retry_after / 1000, reset_after / 1000)

    async def _by_commands(self, keys: list[bytes], cost: int, charge: bool) -> Decision:
        link, pairs = self._link, list(zip(self._rules, keys, strict=True))
        if not charge:
            return _decision([await rule.peek(link, key, cost) for rule, key in pairs])
        hits = [rule.hit(key, cost) for rule, key in pairs]
        if len(hits) == 1:
            return _decision([await link.call(*hits[0])])
        delays = backoff(0.001, 0.05)
        while True:  # time only ever makes room, so hits that fit now still fit at the commit
            async with watch(link, *keys) as txn:
                decision = _decision([await rule.peek(txn, key, cost) for rule, key in pairs])
                if not decision:
                    return decision
                if replies := await txn.commit(*hits):
                    return _decision(replies)
            await link.runtime.sleep(next(delays))


async def _wait(
    hit: Callable[[], Awaitable[Decision]],
    sleep: Callable[[float], Awaitable[object]],
    timeout: float | timedelta | None,
) -> Decision:
    deadline = Deadline(timeout, time.monotonic)
    while (pause := deadline.pause_after(decision := await hit())) is not None:
        await sleep(pause)
    return decision
