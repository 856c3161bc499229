"""Counting distinct items in a few kilobytes."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from probds._native.arguments import number
from probds._native.calls import direct_calls
from probds._native.hll import HyperLogLogBase
from probds._native.overlap import shared_items
from probds.storage import FormatError, Section, Stored

if TYPE_CHECKING:
    from typing_extensions import Self

    from probds._types import Bytes

_REDIS_PRECISION = 14
_REDIS_HEADER = struct.Struct("<4sB3sQ")  # HYLL, is sparse, reserved, cached count
_STALE = 1 << 63
_SETTINGS = struct.Struct("<B?")  # precision, is sparse


class Overlap(NamedTuple):
    """How many items two sketches share: an estimate, and a range around it."""

    count: int  # type: ignore[assignment]  # in place of tuple's method
    low: int
    high: int


def _deviations(confidence: float) -> float:
    """How many standard deviations to each side of the mean hold that much of a normal law."""
    from statistics import NormalDist

    confidence = number(confidence, "confidence")
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be above 0 and below 1, not {confidence}")
    return -NormalDist().inv_cdf((1 - confidence) / 2)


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
        count, registers = self.count(), 1 << self.precision
        # With few registers the error is larger than its limit, and skewed like a log-normal.
        error = 1.04 / math.sqrt(registers) * (1 + 2 / registers)
        factor = math.exp(_deviations(confidence) * error)
        return max(math.floor(count / factor), min(count, 1)), math.ceil(count * factor)

    def overlap(self, other: HyperLogLog, confidence: float = 0.95) -> Overlap:
        """Estimate how many items both sketches have seen, as `(count, low, high)`.

        The range holds the true number with that probability. Mixed precisions fold to the lower.
        It reads both sketches' registers, and takes about a millisecond.

        >>> monday, tuesday = HyperLogLog(), HyperLogLog()
        >>> monday.update(range(40_000))
        >>> tuesday.update(range(38_000, 90_000))
        >>> monday.overlap(tuesday)
        Overlap(count=2178, low=1770, high=2600)
        """
        if not isinstance(other, HyperLogLog):
            raise TypeError(f"other must be a HyperLogLog, not {type(other).__name__}")
        deviations, precision = _deviations(confidence), min(self.precision, other.precision)
        one, two = HyperLogLog(precision), HyperLogLog(precision)
        one.merge(self)
        two.merge(other)
        if not (most := min(counts := (one.count(), two.count()))):
            return Overlap(0, 0, 0)
        count, low, high = map(
            round, shared_items(one.registers, two.registers, counts, deviations)
        )
        count = most if one == two else min(count, most)
        return Overlap(count, min(low, count), max(high, count))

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

    @classmethod
    def _from_string(cls, string: bytes) -> Self:
        """Read a map's sketch, which has its precision in a reserved byte unless that is 14."""
        _, is_sparse, reserved, _ = _REDIS_HEADER.unpack_from(string)
        precision, body = reserved[0] or _REDIS_PRECISION, string[_REDIS_HEADER.size :]
        return cls._import(precision, is_sparse, b"", _STALE, body)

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
