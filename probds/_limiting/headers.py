"""A Decision as HTTP headers, by draft-ietf-httpapi-ratelimit-headers-06."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import AnyStr

from probds.rates import UNCOUNTED, Decision, Rate

_LARGEST_INTEGER = 999_999_999_999_999  # of a structured field (RFC 8941)


def limit_headers(rates: tuple[Rate, ...], decision: Decision) -> list[tuple[str, str]]:
    """The figures are those of the rate that binds. In an outage there are none to give."""
    policy, limit = _policy(rates)
    reset, headers = decision.reset_after, []
    if not decision and decision.retry_after < math.inf:
        reset = decision.retry_after  # the draft would have both name the same moment
        headers.append(("retry-after", _whole_seconds(reset)))
    if decision._binding_limit > 0:
        limit, reset = min(decision._binding_limit, _LARGEST_INTEGER), decision._binding_reset
    if decision._binding_limit == UNCOUNTED:
        return headers
    return [
        ("ratelimit-policy", policy),
        ("ratelimit-limit", str(limit)),
        ("ratelimit-remaining", str(min(decision.remaining, limit))),  # a burst may be larger
        ("ratelimit-reset", _whole_seconds(reset)),
        *headers,
    ]


@functools.lru_cache(256)
def _policy(rates: tuple[Rate, ...]) -> tuple[str, int]:
    """Return the header, and the least limit. Of two equal limits, the longer window binds."""
    windows: dict[int, float] = {}
    for limit, window in rates:
        limit = min(limit, _LARGEST_INTEGER)
        windows[limit] = max(window, windows.get(limit, 0))
    policies = (f"{limit};w={_whole_seconds(window)}" for limit, window in windows.items())
    return ", ".join(policies), min(windows)


def _whole_seconds(seconds: float) -> str:
    # Rounded up, so that a retry passes; but not for the last digits of a float.
    return str(math.ceil(min(seconds - min(seconds * 1e-9, 1e-6), _LARGEST_INTEGER)))


def merged(
    response: Iterable[tuple[AnyStr, AnyStr]], ours: list[tuple[AnyStr, AnyStr]], *, passed: bool
) -> list[tuple[AnyStr, AnyStr]]:
    """Add our headers. Each may appear once, so of two limits the tighter one is reported."""
    headers, figures = list(response), dict(ours)
    theirs = {_text(name).lower(): value for name, value in headers if name.lower() in figures}
    if not theirs:
        return headers + ours
    their_remaining = _text(theirs.get("ratelimit-remaining", ""))
    if passed and their_remaining.isdecimal():
        is_refusal = any(_text(name).lower() == "retry-after" for name, _ in headers)
        if is_refusal or float(their_remaining) <= float(ours[2][1]):
            return headers
    return [(name, value) for name, value in headers if name.lower() not in figures] + ours


def _text(word: str | bytes) -> str:
    return word if isinstance(word, str) else word.decode("latin-1")
