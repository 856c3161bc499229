"""How rates are written, and what a limiter says to a hit."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

from probds._native.arguments import in_seconds, whole
from probds._native.limiter import MAX_COUNT, Decision

if TYPE_CHECKING:
    from datetime import timedelta

__all__ = ["Decision", "Rate", "RateLimitExceeded"]

Seconds: TypeAlias = "float | timedelta"
Limits: TypeAlias = "int | str | Iterable[str | tuple[int, Seconds]]"

UNCOUNTED = (
    -1
)  # as a Decision's binding limit: it was made in an outage, and its figures are not real

_RATE = r"\s*(\d{1,18})\s*(?:/|per)\s*(\d{1,18}(?:\.\d{1,18})?)?\s*([a-z]*)\s*"
_UNITS = {
    name: seconds
    for seconds, names in [
        (0.001, "ms millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
        (30 * 86400, "mo month months"),  # these two are as long as in the `limits` package
        (360 * 86400, "y yr yrs year years"),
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
    """A reservation, or a call of a throttled function, was refused. See its `decision`."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return f"rate limit exceeded; retry after {self.decision.retry_after:.3g} s"


def seconds(value: Seconds, name: str) -> float:
    if isinstance(value, str):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {value!r:.40}")
    return in_seconds(value.total_seconds() if hasattr(value, "total_seconds") else value, name)


def parse_rates(limit: Limits, window: Seconds | None = None) -> tuple[Rate, ...]:
    """Read a limit and a window; or text such as "10/minute; 100/day"; or a list of either."""
    if window is not None:
        if isinstance(limit, str):
            raise TypeError(f"limit must be an int when there is a window, not {limit!r}")
        return (_rate(cast(int, limit), window),)
    if isinstance(limit, str):
        return _parse_text(limit)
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


def _parse_text(text: str) -> tuple[Rate, ...]:
    import re

    rates = []
    for part in re.split("[;,|]", " ".join(text.lower().split())):
        match = re.fullmatch(_RATE, part)
        if not match or not (match[3] in _UNITS if match[3] else match[2]):
            raise ValueError(
                'a rate looks like "10/minute", "5/10s" or "1000 per 2 hours", and a comma or a '
                f"semicolon starts another; not {text[:60]!r}"
            )
        rates.append(_rate(int(match[1]), float(match[2] or 1) * _UNITS[match[3] or "s"]))
    return tuple(rates)
