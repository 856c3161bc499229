"""Rate limiting for any ASGI application, with a local limiter or a shared one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, Protocol, TypeAlias, TypeVar

from probds._limiting.headers import merged
from probds._limiting.requests import REFUSAL, REFUSAL_HEADERS, RequestLimits, address_key
from probds._types import Item
from probds.rates import Decision, Rate

__all__ = ["RateLimitMiddleware", "client_address"]

_T = TypeVar("_T")
_Scope: TypeAlias = MutableMapping[str, Any]
_Message: TypeAlias = MutableMapping[str, Any]
_Receive: TypeAlias = Callable[[], Awaitable[_Message]]
_Send: TypeAlias = Callable[[_Message], Awaitable[None]]
_Application: TypeAlias = Callable[[_Scope, _Receive, _Send], Awaitable[None]]
_OfScope: TypeAlias = Callable[[_Scope], _T | Awaitable[_T]]

_RESPONSE_STARTS = "http.response.start", "websocket.http.response.start"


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
    return address_key((scope.get("client") or [None])[0])


class RateLimitMiddleware:
    """Counts each HTTP request and WebSocket handshake as a hit, and answers 429 to a refused one.

        app.add_middleware(RateLimitMiddleware, limiter=SlidingWindowLimiter("100/minute"))

    `key` is a function of the ASGI scope that says whose request it is. `limiter` and `cost` may
    be such functions too, and any may be async. None, or a cost of 0, leaves a request unlimited.
    `on_refused` is an application that answers in place of the plain 429, such as a Starlette
    response. With a RedisLimiter, a request costs one round trip.
    """

    def __init__(
        self,
        app: _Application,
        limiter: _AnyLimiter | _OfScope[_AnyLimiter | None],
        *,
        key: _OfScope[Item | None] = client_address,
        cost: int | _OfScope[int] = 1,
        on_refused: _Application | None = None,
    ) -> None:
        self._limits = RequestLimits(limiter, key, cost, on_refused, blocking=False)
        self._app, self._on_refused = app, on_refused or _refuse

    async def __call__(self, scope: _Scope, receive: _Receive, send: _Send) -> None:
        """Pass the request on, or refuse it, and add RateLimit headers to the response."""
        is_request = scope["type"] in ("http", "websocket")
        if not is_request or (verdict := await self._limits.judge(scope)) is None:
            return await self._app(scope, receive, send)
        decision, headers = verdict

        async def send_with_headers(message: _Message) -> None:
            if message["type"] in _RESPONSE_STARTS:
                own, ours = message.get("headers", ()), _encoded(headers)
                message = {**message, "headers": merged(own, ours, passed=decision.allowed)}
            await send(message)

        refuse = self._on_refused if scope["type"] == "http" else _refuse
        return await (self._app if decision else refuse)(scope, receive, send_with_headers)


def _encoded(headers: list[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers]


async def _refuse(scope: _Scope, receive: _Receive, send: _Send) -> None:
    response = "http.response"
    if scope["type"] == "websocket":
        response = "websocket.http.response"
        if response not in (scope.get("extensions") or ()):
            return await send({"type": "websocket.close"})  # the server answers 403
    await send({"type": f"{response}.start", "status": 429, "headers": _encoded(REFUSAL_HEADERS)})
    return await send({"type": f"{response}.body", "body": REFUSAL})
