"""Rate limiting for any ASGI application, with a local limiter or a shared one."""

from __future__ import annotations

import inspect
import ipaddress
import math
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, Protocol, TypeAlias

from probds._types import Item
from probds.rates import Decision, Rate

__all__ = ["RateLimitMiddleware", "client_address"]

_Scope: TypeAlias = MutableMapping[str, Any]
_Message: TypeAlias = MutableMapping[str, Any]
_Receive: TypeAlias = Callable[[], Awaitable[_Message]]
_Send: TypeAlias = Callable[[_Message], Awaitable[None]]
_Headers: TypeAlias = list[tuple[bytes, bytes]]

_REFUSAL = b"Too Many Requests\n"


class _AnyLimiter(Protocol):
    @property
    def rates(self) -> tuple[Rate, ...]: ...
    async def wait_async(self, key: Item, cost: int = 1, *, timeout: float) -> Decision: ...


def client_address(scope: _Scope) -> str:
    """Return the peer's address as the server reports it, which no request header can change.

    IPv6 addresses count by their /64, since one subscriber has all of one to choose from.

    >>> client_address({"client": ("2001:db8::7", 443)})
    '2001:db8::/64'
    """
    host: str = (scope.get("client") or ["unknown"])[0]
    if ":" not in host:
        return host
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


class RateLimitMiddleware:
    """Counts each HTTP request and WebSocket handshake as a hit, and answers 429 to a refused one.

        app.add_middleware(RateLimitMiddleware, limiter=SlidingWindowLimiter("100/minute"))

    `key` maps the ASGI scope to whose request it is, or to None for one that is not limited.
    It may be async. A request costs one hit: with a RedisLimiter, one round trip.
    """

    def __init__(
        self,
        app: Callable[[_Scope, _Receive, _Send], Awaitable[None]],
        limiter: _AnyLimiter,
        *,
        key: Callable[[_Scope], Item | Awaitable[Item | None] | None] = client_address,
    ) -> None:
        if not hasattr(limiter, "wait_async"):
            raise TypeError(
                "limiter must be a SlidingWindowLimiter, a GCRALimiter, a SharedLimiter "
                f"or a RedisLimiter, not {type(limiter).__name__}"
            )
        self._app, self._limiter, self._key = app, limiter, key
        policies = (b"%d;w=%d" % (limit, math.ceil(window)) for limit, window in limiter.rates)
        self._policy_headers = [
            (b"ratelimit-policy", b", ".join(policies)),
            (b"ratelimit-limit", b"%d" % min(limiter.rates).limit),
        ]

    async def __call__(self, scope: _Scope, receive: _Receive, send: _Send) -> None:
        """Pass the request on, adding RateLimit headers to its response, or refuse it."""
        key: Any = self._key(scope) if scope["type"] in ("http", "websocket") else None
        if inspect.isawaitable(key):
            key = await key
        if key is None:
            return await self._app(scope, receive, send)
        decision = await self._limiter.wait_async(key, timeout=0)
        headers = [
            *self._policy_headers,
            (b"ratelimit-remaining", b"%d" % decision.remaining),
            (b"ratelimit-reset", _whole_seconds(decision.reset_after)),
        ]
        if not decision:
            headers.append((b"retry-after", _whole_seconds(decision.retry_after)))
            return await _refuse(scope, send, headers)

        async def send_with_headers(message: _Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *headers]}
            await send(message)

        return await self._app(scope, receive, send_with_headers)


def _whole_seconds(seconds: float) -> bytes:
    # Rounded up, so that a retry passes; but not for the last digit of a float.
    return b"%d" % math.ceil(seconds * (1 - 1e-9))


async def _refuse(scope: _Scope, send: _Send, headers: _Headers) -> None:
    response = "http.response"
    if scope["type"] == "websocket":
        response = "websocket.http.response"
        if response not in (scope.get("extensions") or ()):
            return await send({"type": "websocket.close"})  # the server answers 403
    headers.append((b"content-type", b"text/plain; charset=utf-8"))
    headers.append((b"content-length", b"%d" % len(_REFUSAL)))
    await send({"type": f"{response}.start", "status": 429, "headers": headers})
    return await send({"type": f"{response}.body", "body": _REFUSAL})
