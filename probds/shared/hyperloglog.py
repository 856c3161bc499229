"""One count of distinct items for all the processes of a machine."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from probds._native.arguments import whole
from probds._native.calls import direct_calls
from probds._native.shared_hll import SharedHyperLogLogBase
from probds.hyperloglog import HyperLogLog, Overlap
from probds.shared._file import Shared
from probds.shared._header import PAGE, TAIL, Header
from probds.storage import FilePath

if TYPE_CHECKING:
    from typing_extensions import Self

_SETTINGS = struct.Struct("<B")  # precision


def _plain(sketch: HyperLogLog | SharedHyperLogLog) -> HyperLogLog:
    return sketch.copy() if isinstance(sketch, SharedHyperLogLog) else sketch


@direct_calls
class SharedHyperLogLog(SharedHyperLogLogBase, Shared, kind=3):
    """A HyperLogLog's methods and registers, for the items of every process that opens `path`.

    A new file gets the permissions `mode`.

    >>> here, there = SharedHyperLogLog("visitors"), SharedHyperLogLog("visitors")
    >>> here.update(["ann", "bo"])
    >>> there.update(["bo", "cy"])
    >>> here.count()
    3
    """

    def __init__(self, path: FilePath, precision: int = 14, *, mode: int = 0o600) -> None:
        self._open(path, _SETTINGS.pack(whole(precision, "precision", 4, 18)), mode)

    @classmethod
    def _least_size(cls, settings: bytes) -> int:
        return PAGE + (1 << whole(_SETTINGS.unpack(settings)[0], "precision", 4, 18)) + TAIL

    @classmethod
    def _spelt(cls, settings: bytes) -> str:
        return "precision={}".format(*_SETTINGS.unpack(settings))

    def _start(self, header: Header, is_alone: bool) -> None:
        self._set_precision(*_SETTINGS.unpack(header.settings))
        self._map(header.identity, header.size, PAGE + self.nbytes)
        self.count()  # which checks the registers

    @property
    def nbytes(self) -> int:
        """The bytes that the registers take. O(1)."""
        return 1 << self.precision

    @property
    def is_sparse(self) -> bool:
        """False: the file has every register from the start. A `copy` is sparse if it can be."""
        return False

    def copy(self) -> HyperLogLog:
        """Return a plain sketch with the registers as they are now. O(registers)."""
        sketch = HyperLogLog(self.precision)
        sketch._merge_registers(self.registers)
        return sketch

    def merge(self, *others: HyperLogLog | SharedHyperLogLog) -> None:
        """Add everything that the others, plain or shared, have seen. O(registers) for each.

        A higher precision folds to the file's, and a lower one is refused.
        """
        union = HyperLogLog(self.precision)
        union.merge(*map(_plain, others))
        if union.precision < self.precision:
            raise ValueError(
                f"cannot merge precision {union.precision} into a shared file of precision "
                f"{self.precision}; merge both into a plain HyperLogLog"
            )
        self._merge_registers(union.registers)

    def bounds(self, confidence: float = 0.95) -> tuple[int, int]:
        """Return a range that holds the true count with that probability. It costs a `copy`."""
        return self.copy().bounds(confidence)

    def overlap(self, other: HyperLogLog | SharedHyperLogLog, confidence: float = 0.95) -> Overlap:
        """Estimate how many items both sketches have seen, as a plain one does, on a `copy`."""
        return self.copy().overlap(_plain(other), confidence)

    def to_redis(self) -> bytes:
        """Return the string that Redis keeps for these registers. It costs a `copy`."""
        return self.copy().to_redis()

    def __or__(self, other: HyperLogLog | SharedHyperLogLog) -> HyperLogLog:
        if not isinstance(other, HyperLogLog | SharedHyperLogLog):
            return NotImplemented
        return self.copy() | _plain(other)

    def __ior__(self, other: HyperLogLog | SharedHyperLogLog) -> Self:
        if not isinstance(other, HyperLogLog | SharedHyperLogLog):
            return NotImplemented
        self.merge(other)
        return self
