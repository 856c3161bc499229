"""Counting distinct items in a few kilobytes."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from probds._native.arguments import number
from probds._native.calls import direct_calls
from probds._native.hll import HyperLogLogBase
from probds.storage import FormatError, Section, Stored

if TYPE_CHECKING:
    from typing_extensions import Self

    from probds._types import Bytes

_REDIS_PRECISION = 14
_REDIS_HEADER = struct.Struct("<4sB3sQ")  # HYLL, is sparse, reserved, cached count
_STALE = 1 << 63
_SETTINGS = struct.Struct("<B?")  # precision, is sparse


@direct_calls
class HyperLogLog(HyperLogLogBase, Stored, kind=1, merges=True, redis_type="hll"):
    """An estimate of how many distinct items were added.

    The standard error is 1.04 / sqrt(2 ** precision): 0.81% in 16 KiB at the default, where the
    count and the bytes equal Redis's. Precision runs from 4 to 18.

    >>> visitors = HyperLogLog()
    >>> visitors.update(["ann", "bo", "ann"])
    >>> visitors.count()
    2
    """

    __slots__ = ()

    def bounds(self, confidence: float = 0.95) -> tuple[int, int]:
        """Return a range that holds the true count with that probability. It costs a `count`.

        >>> visitors = HyperLogLog()
        >>> visitors.update(range(1000))
        >>> visitors.bounds()
        (985, 1018)
        """
        from statistics import NormalDist

        confidence = number(confidence, "confidence")
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must be above 0 and below 1, not {confidence}")
        count, registers = self.count(), 1 << self.precision
        # With few registers the error is larger than its limit, and skewed like a log-normal.
        error = 1.04 / math.sqrt(registers) * (1 + 2 / registers)
        factor = math.exp(-NormalDist().inv_cdf((1 - confidence) / 2) * error)
        return max(math.floor(count / factor), min(count, 1)), math.ceil(count * factor)

    def to_redis(self) -> bytes:
        """Return the string that Redis keeps for these items, to SET under a key. O(registers)."""
        if self.precision != _REDIS_PRECISION:
            way_out = "fold it with `sketch | HyperLogLog()`" if self.precision > 14 else "use that"
            raise ValueError(f"Redis has only precision 14, not {self.precision}; {way_out}")
        _, is_sparse, reserved, cached, body = self._export()
        return _REDIS_HEADER.pack(b"HYLL", is_sparse, reserved, cached) + body

    @classmethod
    def from_redis(cls, data: Bytes) -> Self:
        """Return the sketch in what GET gives for a key that PFADD made. O(registers)."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(
                f"data must be bytes, not {type(data).__name__}; "
                "GET an existing key with decode_responses off"
            )
        data = bytes(data)
        if len(data) < _REDIS_HEADER.size or data[:5] not in (b"HYLL\0", b"HYLL\1"):
            raise FormatError("the data is not a Redis HyperLogLog")
        _, is_sparse, reserved, cached = _REDIS_HEADER.unpack_from(data)
        body = data[_REDIS_HEADER.size :]
        try:
            return cls._import(_REDIS_PRECISION, is_sparse, reserved, cached, body)
        except ValueError as error:
            raise FormatError(f"the Redis HyperLogLog is damaged: {error}") from None

    def _copy(self) -> Self:
        return self._import(*self._export())

    def __or__(self, other: HyperLogLog) -> Self:
        if not isinstance(other, HyperLogLog):
            return NotImplemented
        (union := self.copy()).merge(other)
        return union

    def __ior__(self, other: HyperLogLog) -> Self:
        if not isinstance(other, HyperLogLog):
            return NotImplemented
        self.merge(other)
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, HyperLogLog):
            return NotImplemented
        return self.registers == other.registers

    def _describe(self) -> dict[str, object]:
        return {
            "count": self.count(),
            "95% bounds": "{} to {}".format(*self.bounds()),
            "precision": self.precision,
            "form": "sparse" if self.is_sparse else "dense",
        }

    def __repr__(self) -> str:
        return f"<{type(self).__name__} precision={self.precision} count={self._copy().count()}>"

    def _dump(self) -> Sequence[Section]:
        precision, is_sparse, _, _, body = self._export()
        return _SETTINGS.pack(precision, is_sparse), body

    @classmethod
    def _restore(cls, sections: Sequence[Section]) -> Self:
        settings, body = sections
        precision, is_sparse = _SETTINGS.unpack(settings)
        return cls._import(precision, is_sparse, b"", _STALE, bytes(body))
