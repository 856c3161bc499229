"""One Bloom filter for all the processes of a machine."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from probds import _scandump
from probds._native.bloom import planned_shape
from probds._native.calls import direct_calls
from probds._native.memory import Block
from probds._native.shared_bloom import SharedBloomFilterBase
from probds.bloom import BloomFilter, Layout, checked_settings
from probds.shared._file import Shared
from probds.shared._header import PAGE, TAIL, Header
from probds.storage import FilePath

if TYPE_CHECKING:
    import numpy as np
    from bitarray import bitarray
    from numpy.typing import NDArray
    from typing_extensions import Self

    from probds._types import Batch

_SETTINGS = struct.Struct("<?QdQId")


class _Settings(NamedTuple):
    is_blocked: bool
    capacity: int
    error_rate: float
    size: int
    probes: int
    bits_per_item: float

    @classmethod
    def read(cls, settings: bytes) -> _Settings:
        return cls(*_SETTINGS.unpack(settings))

    @property
    def layout(self) -> Layout:
        return "blocked" if self.is_blocked else "redis"

    def shape(self, count: int) -> _scandump.Shape:
        shape = self.size, self.capacity, count, self.probes, self.error_rate, self.bits_per_item
        return _scandump.checked_shape(shape, is_blocked=self.is_blocked)


def _plain(bloom: BloomFilter | SharedBloomFilter) -> BloomFilter:
    return bloom.copy() if isinstance(bloom, SharedBloomFilter) else bloom


@direct_calls
class SharedBloomFilter(SharedBloomFilterBase, Shared, kind=2):
    """A BloomFilter's methods and bits, for the items of every process that opens `path`.

    Of all those that add an item, at most one is told that it is new. A new file gets the
    permissions `mode`.

    >>> here, there = SharedBloomFilter("seen", 1000), SharedBloomFilter("seen", 1000)
    >>> here.add("/about"), there.add("/about"), "/jobs" in there
    (True, False, False)
    """

    def __init__(
        self,
        path: FilePath,
        capacity: int,
        error_rate: float = 0.01,
        *,
        layout: Layout = "blocked",
        mode: int = 0o600,
    ) -> None:
        chosen = checked_settings(capacity, error_rate, layout)
        self._open(path, _SETTINGS.pack(*chosen, *planned_shape(*chosen)), mode)

    @classmethod
    def _least_size(cls, settings: bytes) -> int:
        found = _Settings.read(settings)
        checked_settings(found.capacity, found.error_rate, found.layout)
        cls._check_layer(found.is_blocked, found.size, found.probes)
        return PAGE + found.shape(0)[0] + TAIL

    @classmethod
    def _spelt(cls, settings: bytes) -> str:
        found = _Settings.read(settings)
        return f"capacity={found.capacity} error_rate={found.error_rate} layout={found.layout!r}"

    def _start(self, header: Header, is_alone: bool) -> None:
        self._set_layer(*_Settings.read(header.settings)[:5])
        self._map(header.identity, header.size, PAGE + self.nbytes)
        self.__contains__(b"")  # which checks that the file has the area in use

    @property
    def capacity(self) -> int:
        """How many items fit before the filter gets worse. O(1)."""
        return _Settings.read(self._settings).capacity

    @property
    def error_rate(self) -> float:
        """The rate of false positives that was asked for. O(1)."""
        return _Settings.read(self._settings).error_rate

    @property
    def layout(self) -> Layout:
        """Either "blocked" or "redis". O(1)."""
        return _Settings.read(self._settings).layout

    @property
    def nbytes(self) -> int:
        """The bytes that the bits take. After a `rebuild` the file has twice as many. O(1)."""
        return _Settings.read(self._settings).size

    @property
    def needs_rebuild(self) -> bool:
        """Whether the filter holds more than its capacity. O(1)."""
        return self.count() > self.capacity

    @property
    def bits(self) -> bitarray:
        """The bits of a `copy`, read-only. They do not show later adds."""
        return self.copy().bits

    def add_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Add the items in order, and return what `add` would have for each. O(n)."""
        import numpy as np

        return np.frombuffer(self._answers(batch, True), dtype=np.bool_)

    def contains_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Return `item in self` for each item. A null is absent. O(n), on all cores."""
        import numpy as np

        return np.frombuffer(self._answers(batch, False), dtype=np.bool_)

    def copy(self) -> BloomFilter:
        """Return a plain filter with every item that was added before the call. O(nbytes)."""
        found, bits = _Settings.read(self._settings), self._copy_bits()
        bloom, layer = BloomFilter.__new__(BloomFilter), (bits, *found.shape(self.count())[1:])
        bloom._set_up(found.is_blocked, False, 2, found.capacity, found.error_rate, [layer])
        return bloom

    def rebuild(
        self, batch: Batch, /, *, capacity: int | None = None, error_rate: float | None = None
    ) -> None:
        """Replace the contents by the items of `batch`, at one stroke, for every process.

        Until then all see the old contents. What they add while `batch` is read is kept, and if it
        raises or this process dies, nothing changes. The file keeps its capacity and error rate.
        O(n + nbytes), and it waits for the disk. One rebuild runs at a time.
        """
        if capacity not in (None, self.capacity) or error_rate not in (None, self.error_rate):
            raise ValueError(
                f"a shared file keeps its {self._spelt(self._settings)}; fill a new one instead"
            )
        self._rebuild(lambda: self._refill(batch))

    def merge(self, *others: BloomFilter | SharedBloomFilter) -> None:
        """Add everything that the others, plain or shared, hold. O(nbytes) for each.

        They must have been made with the same capacity, error rate and layout.
        """
        for other in others:
            self._require_like(other)
        for other in others:
            self._merge_bits(_bits_of(_plain(other)), False)

    def _require_like(self, other: BloomFilter | SharedBloomFilter) -> None:
        if isinstance(other, SharedBloomFilter):
            probes = _Settings.read(other._settings).probes
        elif isinstance(other, BloomFilter):
            probes = other._layers()[0][3]
        else:
            raise TypeError(f"can only combine with a BloomFilter, not {type(other).__name__}")
        ours = _Settings.read(self._settings)
        if (other.layout, other.nbytes, probes) != (ours.layout, ours.size, ours.probes):
            raise ValueError(
                f"cannot combine {self!r} with {other!r}; "
                "make both with the same capacity, error rate and layout"
            )

    def to_redis(self) -> Iterator[tuple[int, bytes]]:
        """Return the (cursor, bytes) pairs of BF.SCANDUMP, for BF.LOADCHUNK. It costs a `copy`."""
        return self.copy().to_redis()

    def __or__(self, other: BloomFilter | SharedBloomFilter) -> BloomFilter:
        if not isinstance(other, BloomFilter | SharedBloomFilter):
            return NotImplemented
        return self.copy() | _plain(other)

    def __and__(self, other: BloomFilter | SharedBloomFilter) -> BloomFilter:
        if not isinstance(other, BloomFilter | SharedBloomFilter):
            return NotImplemented
        return self.copy() & _plain(other)

    def __ior__(self, other: BloomFilter | SharedBloomFilter) -> Self:
        if not isinstance(other, BloomFilter | SharedBloomFilter):
            return NotImplemented
        self.merge(other)
        return self

    def __iand__(self, other: BloomFilter | SharedBloomFilter) -> Self:
        if not isinstance(other, BloomFilter | SharedBloomFilter):
            return NotImplemented
        self._require_like(other)
        self._rebuild(lambda: self._merge_bits(_bits_of(self & other), True))
        return self


def _bits_of(bloom: BloomFilter) -> Block:
    bits = bloom._layers()[0][0]
    if isinstance(bits, Block):
        return bits
    memoryview(block := Block(len(bits)))[:] = bits
    return block
