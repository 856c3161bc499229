"""One rate limit for all the processes of a machine."""

from __future__ import annotations

import struct
import time
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Literal

from probds._limiting.local import LocalLimiter
from probds._native.calls import direct_calls
from probds._native.items import item_bytes
from probds._native.limiter import check_clock
from probds._native.shared_limiter import SharedLimiterBase
from probds.limiter import GCRALimiter, SlidingWindowLimiter
from probds.rates import Limits, Rate, Seconds, parse_rates, with_bursts
from probds.shared._header import Header
from probds.shared._table import USUAL_MAX_SIZE, Table
from probds.storage import FilePath

if TYPE_CHECKING:
    from probds._types import Item

_RATE = struct.Struct("<QdQ")  # limit, window, burst; after a byte that is 1 for GCRA


def _unpacked(settings: bytes) -> tuple[bool, list[tuple[int, float, int]]]:
    return settings[:1] == b"\1", list(_RATE.iter_unpack(settings[1:]))


@direct_calls
class SharedLimiter(SharedLimiterBase, LocalLimiter, Table, kind=1):
    """The plain limiters' methods and answers, with one limit for every process that opens `path`.

    Rates are written as for SlidingWindowLimiter, and `burst` is GCRALimiter's. The file grows with
    the keys, up to `max_size` bytes, and idle keys' room is used again. A new file gets the
    permissions `mode`. A `clock` of your own must be the same in every process.

    >>> here, there = SharedLimiter("limits", "2/minute"), SharedLimiter("limits", "2/minute")
    >>> here.allow("ann"), there.allow("ann"), here.allow("ann")
    (True, True, False)
    """

    _is_shared = True

    def __init__(
        self,
        path: FilePath,
        limit: Limits,
        window: Seconds | None = None,
        *,
        algorithm: Literal["sliding", "gcra"] = "sliding",
        burst: int | None = None,
        max_size: int = USUAL_MAX_SIZE,
        mode: int = 0o600,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if algorithm not in ("sliding", "gcra"):
            raise ValueError(f'algorithm must be "sliding" or "gcra", not {algorithm!r}')
        if burst is not None and algorithm != "gcra":
            raise ValueError('burst needs algorithm="gcra"')
        is_gcra, rates = algorithm == "gcra", with_bursts(parse_rates(limit, window), burst)
        self._check_rates(is_gcra, rates)
        check_clock(clock)
        self._set_options(max_size, clock)
        self._open(path, bytes([is_gcra]) + b"".join(_RATE.pack(*rate) for rate in rates), mode)

    @classmethod
    def _least_size(cls, settings: bytes) -> int:
        cls._check_rates(*_unpacked(settings))
        return super()._least_size(settings)

    @classmethod
    def _spelt(cls, settings: bytes) -> str:
        is_gcra, rates = _unpacked(settings)
        spelt = (
            f"{limit}/{repr(window).removesuffix('.0')}s" + f" burst {burst}" * (burst != limit)
            for limit, window, burst in sorted(set(rates))
        )
        return f"{'gcra' if is_gcra else 'sliding'} {'; '.join(spelt)}"

    def _start(self, header: Header, is_alone: bool) -> None:
        self._set_rates(*_unpacked(header.settings))
        super()._start(header, is_alone)

    def _line(self, key: Item) -> Hashable:
        return self.path, item_bytes(key)

    def _describe(self) -> dict[str, object]:
        return {"rates": self._spelt(self._settings), "keys": self.key_count}

    @property
    def rates(self) -> tuple[Rate, ...]:
        """The (limit, window) pairs that a hit must all fit."""
        return tuple(Rate(limit, window) for limit, window, _ in self._rates)

    def copy(
        self, *, clock: Callable[[], float] | None = None
    ) -> SlidingWindowLimiter | GCRALimiter:
        """Return a plain limiter with every key as it is now, on the same clock or on another.

        O(nbytes). Other processes wait only while the file's bytes are copied.
        """
        now, states = self._export()
        twin = GCRALimiter if _unpacked(self._settings)[0] else SlidingWindowLimiter
        return twin._resumed(self._rates, states, now, now, clock or self._clock)
