"""One rate limit for all the processes of a machine."""

from __future__ import annotations

import struct
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from probds._native.arguments import whole
from probds._native.calls import direct_calls
from probds._native.limiter import check_clock
from probds._native.shared_limiter import SharedLimiterBase
from probds._native.shared_table import BEFORE_ALL_TIME, EMPTY_SIZE
from probds.limiter import GCRALimiter, SlidingWindowLimiter
from probds.rates import Limits, Rate, Seconds, Waiting, parse_rates, with_bursts
from probds.shared._file import Shared
from probds.shared._header import Header
from probds.storage import FilePath

_RATE = struct.Struct("<QdQ")  # limit, window, burst; after a byte that is 1 for GCRA
_LEAST_MAX_SIZE, _USUAL_MAX_SIZE, _MOST_MAX_SIZE = 1 << 14, 1 << 30, 1 << 37


def _clock_id() -> int:
    """A number that processes with the same monotonic clock have in common, or 0 if unknown."""
    names = [b"", b""]
    with suppress(OSError):
        names[0] = Path("/proc/sys/kernel/random/boot_id").read_bytes()
        names[1] = Path("/proc/self/timens_offsets").read_bytes()
    return zlib.crc32(names[0]) << 32 | zlib.crc32(names[1])


def _unpacked(settings: bytes) -> tuple[bool, list[tuple[int, float, int]]]:
    return settings[:1] == b"\1", list(_RATE.iter_unpack(settings[1:]))


@direct_calls
class SharedLimiter(SharedLimiterBase, Waiting, Shared, kind=1):
    """The plain limiters' methods and answers, with one limit for every process that opens `path`.

    Rates are written as for SlidingWindowLimiter, and `burst` is GCRALimiter's. The file grows with
    the keys, up to `max_size` bytes, and idle keys' room is used again. A new file gets the
    permissions `mode`. A `clock` of your own must be the same in every process.

    >>> here, there = SharedLimiter("limits", "2/minute"), SharedLimiter("limits", "2/minute")
    >>> here.allow("ann"), there.allow("ann"), here.allow("ann")
    (True, True, False)
    """

    _empty_state = struct.pack("<d", BEFORE_ALL_TIME)  # the latest time
    _has_tail = False
    # For `probds info`, which cannot know the users' clock, and must not move their time on.
    _options: tuple[int, Callable[[], float] | None] = _USUAL_MAX_SIZE, None

    def __init__(
        self,
        path: FilePath,
        limit: Limits,
        window: Seconds | None = None,
        *,
        algorithm: Literal["sliding", "gcra"] = "sliding",
        burst: int | None = None,
        max_size: int = _USUAL_MAX_SIZE,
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
        self._require_new()
        self._options = whole(max_size, "max_size", _LEAST_MAX_SIZE, _MOST_MAX_SIZE), clock
        self._open(path, bytes([is_gcra]) + b"".join(_RATE.pack(*rate) for rate in rates), mode)

    @classmethod
    def _least_size(cls, settings: bytes) -> int:
        cls._check_rates(*_unpacked(settings))
        return EMPTY_SIZE

    @classmethod
    def _spelt(cls, settings: bytes) -> str:
        is_gcra, rates = _unpacked(settings)
        spelt = (
            f"{limit}/{repr(window).removesuffix('.0')}s" + f" burst {burst}" * (burst != limit)
            for limit, window, burst in sorted(set(rates))
        )
        return f"{'gcra' if is_gcra else 'sliding'} {'; '.join(spelt)}"

    def _start(self, header: Header, is_alone: bool) -> None:
        self._set_table(header.secret, *self._options)
        self._set_rates(*_unpacked(header.settings))
        self._map(header.identity, header.size)
        if self._join(_clock_id(), is_alone):
            import logging

            logging.getLogger("probds").warning(
                "%s was not whole after a restart of the machine; %d keys were kept",
                self.path,
                self.key_count,
            )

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
