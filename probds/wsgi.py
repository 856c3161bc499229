"""Rate limiting for any WSGI application, with a local limiter or a shared one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

from probds._coroutines import finished
from probds._limiting.headers import merged
from probds._limiting.requests import REFUSAL, REFUSAL_HEADERS, RequestLimits, address_key
from probds._types import Item
from probds.rates import Rate

__all__ = ["RateLimitMiddleware", "client_address"]

_Environ: TypeAlias = dict[str, Any]
_Application: TypeAlias = Callable[[_Environ, Any], Iterable[bytes]]


class _AnyLimiter(Protocol):
    @property
    def rates(self) -> tuple[Rate, ...]: ...
    @property
    def hit(self) -> Callable[..., Any]: ...


def client_address(environ: _Environ) -> str:
    """Return the peer's address as the server reports it, which no request header can change.

    IPv6 addresses count by their /64, since one subscriber has all of one to choose from.

    >>> client_address({"REMOTE_ADDR": "2001:db8::7"})
    '2001:db8::/64'
    """
    return address_key(environ.get("REMOTE_ADDR"))


class RateLimitMiddleware:
    """Counts each request as a hit, and answers 429 to a refused one.

        app.wsgi_app = RateLimitMiddleware(app.wsgi_app, SharedLimiter("limits", "100/minute"))

    `key` is a function of the WSGI environ that says whose request it is. `limiter` and `cost` may
    be such functions too. None, or a cost of 0, leaves a request unlimited. `on_refused` is an
    application that answers in place of the plain 429, such as a Flask response. With a
    RedisLimiter, a request costs one round trip.
    """

    def __init__(
        self,
        app: _Application,
        limiter: _AnyLimiter | Callable[[_Environ], _AnyLimiter | None],
        *,
        key: Callable[[_Environ], Item | None] = client_address,
        cost: int | Callable[[_Environ], int] = 1,
        on_refused: _Application | None = None,
    ) -> None:
        self._limits = RequestLimits(limiter, key, cost, on_refused, blocking=True)
        self._app, self._on_refused = app, on_refused or _refuse

    def __call__(self, environ: _Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        """Pass the request on, or refuse it, and add RateLimit headers to the response."""
        if (verdict := finished(self._limits.judge(environ))) is None:
            return self._app(environ, start_response)
        decision, ours = verdict

        def start(status: str, headers: list[tuple[str, str]], *error: Any, **named: Any) -> Any:
            headers = merged(headers, ours, passed=decision.allowed)
            return start_response(status, headers, *error, **named)

        return (self._app if decision else self._on_refused)(environ, start)


def _refuse(environ: _Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
    start_response("429 Too Many Requests", REFUSAL_HEADERS)
    return [] if environ.get("REQUEST_METHOD") == "HEAD" else [REFUSAL]
