"""What the WSGI and the ASGI middleware share: whose hit a request is, and what it is told."""

from __future__ import annotations

import inspect
import ipaddress
from collections.abc import Awaitable, Callable
from typing import Any

from probds._limiting.headers import limit_headers
from probds._limiting.reservation import LARGEST_COST
from probds._native.arguments import whole
from probds.rates import Decision

DECISION = "probds.decision"  # where an application finds it in its request
REFUSAL = b"Too Many Requests\n"
REFUSAL_HEADERS = [
    ("content-type", "text/plain; charset=utf-8"),
    ("content-length", str(len(REFUSAL))),
]


def address_key(host: str | None) -> str:
    """An IPv6 address counts by its /64, since one subscriber has all of one to choose from."""
    if not host or ":" not in host:
        return host or "unknown"
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


class RequestLimits:
    """A middleware's options. With `blocking`, `judge` never suspends."""

    def __init__(
        self, limiter: Any, key: Any, cost: Any, on_refused: Any, *, blocking: bool
    ) -> None:
        self._is_blocking, self._method = blocking, "hit" if blocking else "wait_async"
        self._is_chosen = callable(limiter) and not hasattr(limiter, self._method)
        self._limiter, self._key = limiter, key
        self._rates = None if self._is_chosen else self._checked(limiter).rates
        self._cost = cost if callable(cost) else whole(cost, "cost", 1, LARGEST_COST)
        if not callable(key):
            raise TypeError(f"key must be a function of the request, not {type(key).__name__}")
        if on_refused is not None and not callable(on_refused):
            raise TypeError(
                f"on_refused must be {'a WSGI' if blocking else 'an ASGI'} application, such as a "
                f"response of {'Flask' if blocking else 'Starlette'}, "
                f"not {type(on_refused).__name__}"
            )

    def _checked(self, limiter: Any) -> Any:
        if not hasattr(limiter, self._method) or isinstance(limiter, type):
            raise TypeError(
                "limiter must be a SlidingWindowLimiter, a GCRALimiter, a SharedLimiter, a "
                f"RedisLimiter or a function that returns one, not {type(limiter).__name__}"
            )
        if self._is_blocking and hasattr(limiter, "_require"):
            limiter._require(blocking=True, instead="a blocking one under WSGI")
        return limiter

    async def _answer(self, function: Callable[[Any], Any], request: Any) -> Any:
        answer = function(request)
        if not isinstance(answer, Awaitable):
            return answer
        if self._is_blocking:
            if inspect.iscoroutine(answer):
                answer.close()
            raise TypeError(f"{function!r} is async, which only the ASGI middleware can await")
        return await answer

    async def judge(self, request: Any) -> tuple[Decision, list[tuple[str, str]]] | None:
        """Return None for a request that is not limited."""
        limiter, cost = self._limiter, self._cost
        if (key := await self._answer(self._key, request)) is None:
            return None
        if self._is_chosen:
            if (limiter := await self._answer(limiter, request)) is None:
                return None
            self._checked(limiter)
        if callable(cost):
            cost = whole(await self._answer(cost, request), "cost", 0, LARGEST_COST)
            if not cost:
                return None
        if self._is_blocking:
            decision = limiter.hit(key, cost)
        else:
            decision = await limiter.wait_async(key, cost, timeout=0)
        request[DECISION] = decision
        return decision, limit_headers(self._rates or tuple(limiter.rates), decision)
