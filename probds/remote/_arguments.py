"""Checks of what callers pass, and lengths of time as servers take them."""

import math
import numbers
from datetime import timedelta

_LONGEST = 100 * 365 * 86400.0  # keeps milliseconds exact in a script's doubles


def one_of(choice: str, what: str, *choices: str) -> str:
    if choice not in choices:
        raise ValueError(f"{what} must be {' or '.join(map(repr, choices))}, not {choice!r}")
    return choice


def seconds(duration: float | timedelta, what: str, *, least: float = 0.001) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if isinstance(duration, bool) or not isinstance(duration, numbers.Real):
        raise TypeError(f"{what} must be seconds or a timedelta, not {type(duration).__name__}")
    if not least <= float(duration) <= _LONGEST:
        raise ValueError(f"{what} must be from {least:g} seconds to 100 years, not {duration!r}")
    return float(duration)


def wait_limit(timeout: float | timedelta | None) -> float:
    """A timeout in seconds, where None has no end."""
    if timeout is None or timeout == math.inf:
        return math.inf
    return seconds(timeout, "timeout", least=0)


def milliseconds(duration: float) -> int:
    """Rounded up, though not for a float's last digit: 1.1 s is 1100 ms."""
    return math.ceil(round(duration * 1000, 6))
