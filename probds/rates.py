"""What all limiters share, local or remote: how rates are written, waiting, and the decorator."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, cast

from probds._native.arguments import number, whole
from probds._native.limiter import MAX_COUNT, Decision

if TYPE_CHECKING:
    from datetime import timedelta

    from probds._types import Item

__all__ = ["Decision", "Rate", "RateLimitExceeded"]

Seconds: TypeAlias = "float | timedelta"
Limits: TypeAlias = "int | str | Iterable[str | tuple[int, Seconds]]"
_Function = TypeVar("_Function", bound=Callable[..., Any])

_RATE = r"\s*(\d{1,18})\s*(?:/|per\b)\s*(\d{1,18}(?:\.\d{1,18})?)?\s*([a-z]*)\s*"
_UNITS = {
    name: seconds
    for seconds, names in [
        (0.001, "ms millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    ]
    for name in names.split()
}


class Rate(NamedTuple):
    """At most `limit` in any `window` seconds.

    >>> parse_rates("10/minute")
    (Rate(limit=10, window=60.0),)
    """

    limit: int
    window: float


class RateLimitExceeded(Exception):
    """A throttled function was refused. `decision` says when to retry."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return f"rate limit exceeded; retry after {self.decision.retry_after:.3g} s"


def seconds(value: Seconds, name: str) -> float:
    return number(value.total_seconds() if hasattr(value, "total_seconds") else value, name)


def parse_rates(limit: Limits, window: Seconds | None = None) -> tuple[Rate, ...]:
    """Read a limit and a window; or text such as "10/minute; 100/day"; or a list of either."""
    if window is not None:
        if isinstance(limit, str):
            raise TypeError(f"limit must be an int when there is a window, not {limit!r}")
        return (_rate(cast(int, limit), window),)
    if isinstance(limit, str):
        return tuple(map(_parse_rate, limit.split(";")))
    if not isinstance(limit, Iterable):
        raise TypeError('window is missing; pass it in seconds, or a limit such as "10/minute"')
    rates: list[Rate] = []
    for part in limit:
        if not isinstance(part, str) and not (isinstance(part, tuple | list) and len(part) == 2):
            raise TypeError(f'a rate is text such as "10/minute" or (limit, window), not {part!r}')
        rates += parse_rates(part) if isinstance(part, str) else [_rate(*part)]
    if not rates:
        raise ValueError("a limiter needs at least one rate")
    return tuple(rates)


def with_bursts(rates: tuple[Rate, ...], burst: int | None) -> list[tuple[int, float, int]]:
    """Return each rate's limit, window and burst, as the kernels take them."""
    if burst is not None and len(rates) > 1:
        raise ValueError("burst needs a single rate; with several, each one's is its limit")
    return [(*rate, rate.limit if burst is None else burst) for rate in rates]


def _rate(limit: int, window: Seconds) -> Rate:
    limit, window = whole(limit, "limit", 1, MAX_COUNT), seconds(window, "window")
    if not 0 < window < math.inf:
        raise ValueError(f"window must be above 0 seconds and finite, not {window}")
    return Rate(limit, window)


def _parse_rate(text: str) -> Rate:
    import re

    match = re.fullmatch(_RATE, " ".join(text.lower().split()))
    if not match or not (match[3] in _UNITS if match[3] else match[2]):
        raise ValueError(f'a rate looks like "10/minute" or "5/10s", not {text[:40]!r}')
    return _rate(int(match[1]), float(match[2] or 1) * _UNITS[match[3] or "s"])


class Deadline:
    """When a caller stops waiting for a hit. It does no I/O, so sync and async waits share it."""

    def __init__(self, timeout: Seconds | None, clock: Callable[[], float]) -> None:
        allowed = math.inf if timeout is None else seconds(timeout, "timeout")
        if not allowed >= 0:
            raise ValueError(f"timeout must be at least 0 seconds, not {allowed}")
        self._clock, self._expires_at = clock, clock() + allowed

    def pause_after(self, decision: Decision) -> float | None:
        """Return the seconds to sleep, or None if `decision` is final."""
        pause = decision.retry_after
        if decision or pause == math.inf or self._clock() + pause > self._expires_at:
            return None
        return pause


class Waiting:
    """Waiting and the decorator, for a class that has `hit` and `_clock`."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def _clock(self) -> Callable[[], float]: ...
        def hit(self, key: Item, cost: int = 1) -> Decision: ...

    def wait(
        self,
        key: Item,
        cost: int = 1,
        *,
        timeout: Seconds | None = None,
        sleep: Callable[[float], object] = time.sleep,
    ) -> Decision:
        """Sleep until the hit passes. If it cannot within `timeout`, return the refusal at once.

        Returns the last Decision. Each try is a `hit`, and it sleeps for that one's `retry_after`.
        """
        deadline = Deadline(timeout, self._clock)
        while (pause := deadline.pause_after(decision := self.hit(key, cost))) is not None:
            sleep(pause)
        return decision

    async def wait_async(
        self,
        key: Item,
        cost: int = 1,
        *,
        timeout: Seconds | None = None,
        sleep: Callable[[float], Awaitable[object]] | None = None,
    ) -> Decision:
        """Return what `wait` would, sleeping in asyncio.sleep unless another `sleep` is given."""
        import asyncio

        deadline = Deadline(timeout, self._clock)
        while (pause := deadline.pause_after(decision := self.hit(key, cost))) is not None:
            await (sleep or asyncio.sleep)(pause)
        return decision

    def throttle(
        self,
        key: Item | Callable[..., Item] | None = None,
        *,
        cost: int = 1,
        timeout: Seconds | None = 0,
    ) -> Callable[[_Function], _Function]:
        """Return a decorator that makes each call of a function, plain or async, a hit.

        `key` is fixed, or a function of the call's arguments, or by default the function's name.
        A refused call waits up to `timeout`, for ever with None, then raises RateLimitExceeded.
        """
        return throttled(self.wait, self.wait_async, key, cost, timeout)


def throttled(
    wait: Callable[..., Decision],
    wait_async: Callable[..., Awaitable[Decision]],
    key: Item | Callable[..., Item] | None,
    cost: int,
    timeout: Seconds | None,
) -> Callable[[_Function], _Function]:
    from inspect import iscoroutinefunction

    def decorate(function: _Function) -> _Function:
        if not callable(function):
            raise TypeError("throttle needs its parentheses: write @limiter.throttle()")
        chosen = f"{function.__module__}.{function.__qualname__}" if key is None else key
        key_of = chosen if callable(chosen) else lambda *args, **kwargs: chosen

        def call(*args: Any, **kwargs: Any) -> Any:
            if not (decision := wait(key_of(*args, **kwargs), cost, timeout=timeout)):
                raise RateLimitExceeded(decision)
            return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            if not (decision := await wait_async(key_of(*args, **kwargs), cost, timeout=timeout)):
                raise RateLimitExceeded(decision)
            return await function(*args, **kwargs)

        wrapper = call_async if iscoroutinefunction(function) else call
        return cast(_Function, functools.update_wrapper(wrapper, function))

    return decorate
