"""Rate limits per key, within one process. probds.shared and probds.remote share a limit."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from probds._limiting.local import LocalLimiter
from probds._native.calls import direct_calls
from probds._native.gcra import GCRALimiterBase
from probds._native.limiter import LimiterBase
from probds._native.window import SlidingWindowLimiterBase
from probds.rates import Limits, Rate, Seconds, parse_rates, with_bursts
from probds.storage import Section, Stored

if TYPE_CHECKING:
    from typing_extensions import Self

_TIMES = struct.Struct("<dd")  # the limiter's time, and the wall clock's
_RATE = struct.Struct("<QdQ")  # limit, window, burst
_SIZES = struct.Struct("<IQ")  # of a key, and of its state


class _Limiter(LimiterBase, LocalLimiter, Stored):
    __slots__ = ()

    @property
    def rates(self) -> tuple[Rate, ...]:
        """The (limit, window) pairs that a hit must all fit."""
        return tuple(Rate(limit, window) for limit, window, _ in self._rates)

    def copy(self, *, clock: Callable[[], float] | None = None) -> Self:
        """Return an independent copy, on the same clock or carrying on from now on another.

        A clock is not saved, so this is how a loaded limiter gets one other than time.monotonic.
        O(nbytes).
        """
        now, states = self._export()
        twin = self._resumed(self._rates, states, now, now, clock or self._clock)
        return self._with_attributes(twin)

    @classmethod
    def _resumed(
        cls,
        rates: Sequence[tuple[int, float, int]],
        states: dict[bytes, bytes],
        then: float,
        now: float,
        clock: Callable[[], float],
    ) -> Self:
        limiter = cls.__new__(cls)
        limiter._set_up(rates, clock, now)
        for key, state in states.items():
            limiter._import(key, state, then)
        return limiter

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Limiter):
            return NotImplemented
        same_rules = (self._kind, self._rates) == (other._kind, other._rates)
        return same_rules and self._export()[1] == other._export()[1]

    def _describe(self) -> dict[str, object]:
        rates = "; ".join(f"{limit}/{window:g}s" for limit, window in self.rates)
        return {"rates": rates, "keys": self.key_count}

    def __repr__(self) -> str:
        return "<{} {rates} keys={keys}>".format(type(self).__name__, **self._describe())

    def _dump(self) -> Sequence[Section]:
        now, states = self._export()
        return (
            _TIMES.pack(now, time.time()) + b"".join(_RATE.pack(*rate) for rate in self._rates),
            b"".join(_SIZES.pack(len(key), len(state)) for key, state in states.items()),
            b"".join(key + state for key, state in states.items()),
        )

    @classmethod
    def _restore(cls, sections: Sequence[Section]) -> Self:
        settings, sizes, data = map(bytes, sections)
        then, saved_at = _TIMES.unpack_from(settings)
        states, at = {}, 0
        for key_size, state_size in _SIZES.iter_unpack(sizes):
            start, at = at + key_size, at + key_size + state_size
            states[data[start - key_size : start]] = data[start:at]
        if at != len(data) or not math.isfinite(then + saved_at):
            raise ValueError("its keys or its times are damaged")
        # A monotonic clock means nothing after a restart, so the wall clock says how long it took.
        now = then + max(0.0, time.time() - saved_at)
        rates = list(_RATE.iter_unpack(settings[_TIMES.size :]))
        return cls._resumed(rates, states, then, now, time.monotonic)


@direct_calls
class SlidingWindowLimiter(SlidingWindowLimiterBase, _Limiter, kind=6):
    """An exact limit per key: a hit at t passes if what (t - window, t] admitted leaves room.

    The rate is a limit and a window, in seconds or as a timedelta; or text such as "10/minute";
    or several, as "2/second; 100/hour" or a list, which a hit must all fit. Each admitted hit
    takes 12 bytes until it leaves the longest window.

    >>> limiter = SlidingWindowLimiter(2, 60, clock=lambda: 0)
    >>> limiter.allow("ann"), limiter.allow("ann"), limiter.hit("ann").retry_after
    (True, True, 60.0)
    """

    __slots__ = ("__weakref__",)

    def __init__(
        self,
        limit: Limits,
        window: Seconds | None = None,
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._set_up(with_bursts(parse_rates(limit, window), None), clock)


@direct_calls
class GCRALimiter(GCRALimiterBase, _Limiter, kind=7):
    """A limit per key in constant memory: an allowance that refills at `limit` per `window`.

    The allowance holds at most `burst`, by default the limit. So one window can admit up to
    burst + limit, while the long-run rate is exact. Rates are written as for SlidingWindowLimiter.

    >>> limiter = GCRALimiter(2, 60, clock=lambda: 0)
    >>> limiter.allow("ann"), limiter.allow("ann"), limiter.hit("ann").retry_after
    (True, True, 30.0)
    """

    __slots__ = ("__weakref__",)

    def __init__(
        self,
        limit: Limits,
        window: Seconds | None = None,
        *,
        burst: int | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._set_up(with_bursts(parse_rates(limit, window), burst), clock)
