"""A rate limit that all processes share, decided in one atomic round trip on the server's clock."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, Literal, cast

from probds._coroutines import finished
from probds._limiting.reservation import Reservation
from probds._limiting.throttle import FunctionT, throttled
from probds._types import Item
from probds.rates import Decision, Limits, Rate, parse_rates
from probds.remote._concurrency.driven import ClientT, driven
from probds.remote._limit_calls import LimitCalls, holds_of
from probds.remote._limit_waits import RedisReservation, Wait


class RedisLimiter(LimitCalls[ClientT]):
    """The methods and Decision of the local limiters, with one limit for every process.

        limiter = RedisLimiter(client, "100/minute", name="api", timeout=0.1, on_outage="allow")
        if not limiter.allow(user_id): ...

    Rates are written as for SlidingWindowLimiter, and windows are rounded up to milliseconds.
    Limiters with the same `name`, algorithm and rate count together. A hit costs one round trip,
    and making a limiter none. "sliding" stores each unit of cost; "weighted" has the same rule with
    one entry a hit, for costs such as tokens or bytes.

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
        algorithm: Literal["sliding", "weighted", "gcra"] = "sliding",
        burst: int | None = None,
        name: str | bytes = "limit",
        timeout: float | timedelta | None = None,
        on_outage: Literal["allow", "refuse", "raise"] = "raise",
    ) -> None:
        rates = parse_rates(limit, window)
        super().__init__(client, rates, algorithm, burst, name, timeout, on_outage)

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
        keys += holds_of(keys)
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

        Returns the last Decision. A key's waiters in this process pass in their order of arrival,
        one round trip at a time, and only the first of them sleeps.
        """
        wait = Wait(self, key, cost, timeout)

        async def pause(length: float) -> None:
            await self._runtime.resolve(sleep and sleep(length))

        if not self._runtime.blocking:
            return await wait.in_loop(sleep and pause)
        return await wait.blocking(sleep and (lambda length: finished(pause(length))))

    async def wait_async(
        self,
        key: Item,
        cost: int = 1,
        *,
        timeout: float | timedelta | None = None,
        sleep: Callable[[float], Awaitable[object]] | None = None,
    ) -> Decision:
        """Like `wait`, with either kind of client. A blocking one is used from a thread.

        If it is cancelled, a hit that was on its way is given back.
        """
        return await Wait(self, key, cost, timeout).in_loop(sleep)

    def reserve(
        self,
        key: Item,
        cost: int = 1,
        *,
        timeout: float | timedelta | None = 0,
        sleep: Callable[[float], Any] | None = None,
    ) -> Reservation:
        """Return a context that charges a cost, which its `settle` may then correct.

        Entering it waits up to `timeout`, for ever with None, then raises RateLimitExceeded. `with`
        needs a blocking client, and `async with` takes either. Each step costs a round trip.
        """
        return RedisReservation(self, key, cost, timeout, sleep)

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
