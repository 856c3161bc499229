"""Sets that answer "certainly not" or "very probably", in about ten bits an item."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from probds import _scandump
from probds._native.arguments import number, whole
from probds._native.bloom import BloomFilterBase
from probds._native.calls import direct_calls
from probds.hyperloglog import HyperLogLog
from probds.storage import Section, Stored

if TYPE_CHECKING:
    import numpy as np
    from bitarray import bitarray
    from numpy.typing import NDArray
    from typing_extensions import Self

    from probds._types import Batch, Bytes

Layout = Literal["blocked", "redis"]

_MAX_CAPACITY = 2**63 - 1
_MAX_GROWTH = 32768
_MIN_BLOCKED_RATE = 1e-30  # below it, collisions of the 128-bit hash would break the promise
_MAX_REDIS_RATE = 0.25
_HEADROOM = 1.1  # of a rebuilt filter, over the estimated number of distinct items
_SETTINGS = struct.Struct("<?IQd")  # is blocked, growth, least capacity, error rate
_LAYER = struct.Struct("<QQIdd")  # capacity, count, probes, error rate, bits per item


def _checked_rate(error_rate: float, layout: str) -> float:
    error_rate = number(error_rate, "error_rate")
    if not 0 < error_rate < 1:
        raise ValueError(f"error_rate must be above 0 and below 1, not {error_rate}")
    if layout == "blocked" and error_rate < _MIN_BLOCKED_RATE:
        raise ValueError(f"error_rate must be at least {_MIN_BLOCKED_RATE}, not {error_rate}")
    return min(error_rate, _MAX_REDIS_RATE) if layout == "redis" else error_rate


def checked_settings(capacity: int, error_rate: float, layout: str) -> tuple[bool, int, float]:
    """Return whether the layout is the blocked one, the capacity and the error rate."""
    if layout not in ("blocked", "redis"):
        raise ValueError(f'layout must be "blocked" or "redis", not {layout!r}')
    capacity = whole(capacity, "capacity", 1, _MAX_CAPACITY)
    return layout == "blocked", capacity, _checked_rate(error_rate, layout)


def _fitting_capacity(distinct: HyperLogLog, least: int) -> int:
    return max(least, int(distinct.count() * _HEADROOM) + 4)


class _Bloom(BloomFilterBase, Stored):
    __slots__ = ("__weakref__",)
    _grows: ClassVar[bool]

    def _start(self, capacity: int, error_rate: float, growth: int, layout: str) -> Self:
        is_blocked, capacity, error_rate = checked_settings(capacity, error_rate, layout)
        self._set_up(is_blocked, self._grows, growth, capacity, error_rate)
        return self

    def add_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Add the items in order, and return what `add` would have for each. O(n).

        >>> BloomFilter(1000).add_many(["/a", "/b", "/a"]).tolist()
        [True, True, False]
        """
        import numpy as np

        return np.frombuffer(self._answers(batch, True), dtype=np.bool_)

    def contains_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Return `item in self` for each item. A null is absent. O(n), on all cores."""
        import numpy as np

        return np.frombuffer(self._answers(batch, False), dtype=np.bool_)

    def rebuild(
        self, batch: Batch, /, *, capacity: int | None = None, error_rate: float | None = None
    ) -> None:
        """Replace the contents by the items of `batch`, in one layer, at one stroke.

        Until then readers see the old contents. What other threads add meanwhile is kept, and if
        `batch` raises, nothing changes. Without `capacity`, the layer fits the batch and a tenth
        more, but no less than was last asked for; finding that size spools 16 bytes an item to a
        temporary file. O(n), with both sets of bits in memory meanwhile.
        """
        rate = self.error_rate if error_rate is None else _checked_rate(error_rate, self.layout)
        least = self._least_capacity if capacity is None else capacity
        least = whole(least, "capacity", 1, _MAX_CAPACITY)
        fill = self._fitted_to if capacity is None else self._filled_with
        self._rebuild(lambda: fill(batch, least, rate), least)

    def _rebuild_in_two_passes(self, items: Callable[[], Batch], error_rate: float | None) -> None:
        """`rebuild` with no capacity and no temporary file, for items that can be read twice."""
        rate = self.error_rate if error_rate is None else _checked_rate(error_rate, self.layout)
        distinct, least = HyperLogLog(), self._least_capacity
        self._hash(items(), lambda halves, _: distinct.update(memoryview(halves).cast("Q")))
        capacity = _fitting_capacity(distinct, least)
        self._rebuild(lambda: self._filled_with(items(), capacity, rate), least)

    def _empty(self, capacity: int, error_rate: float) -> _Bloom:
        kind = ScalableBloomFilter if self._grows else BloomFilter
        return kind.__new__(kind)._start(capacity, error_rate, self._growth, self.layout)

    def _filled_with(self, batch: Batch, capacity: int, error_rate: float) -> _Bloom:
        fresh = self._empty(capacity, error_rate)
        fresh.update(batch)
        return fresh

    def _fitted_to(self, batch: Batch, least_capacity: int, error_rate: float) -> _Bloom:
        from tempfile import SpooledTemporaryFile

        distinct = HyperLogLog()
        with SpooledTemporaryFile(max_size=32 << 20) as spool:

            def keep(first_halves: bytes, second_halves: bytes) -> None:
                distinct.update(memoryview(first_halves).cast("Q"))
                spool.write(len(first_halves).to_bytes(8, "little") + first_halves + second_halves)
                spool.flush()  # or a forked child would write the buffer's copy into the same file

            self._hash(batch, keep)
            fresh = self._empty(_fitting_capacity(distinct, least_capacity), error_rate)
            spool.seek(0)
            while prefix := spool.read(8):
                size = int.from_bytes(prefix, "little")
                fresh._add_digests(spool.read(size), spool.read(size))
        return fresh

    def to_redis(self) -> Iterator[tuple[int, bytes]]:
        """Return the (cursor, bytes) pairs of BF.SCANDUMP, for BF.LOADCHUNK. O(nbytes)."""
        if self.layout != "redis":
            raise ValueError(
                'Redis cannot read the blocked layout; make the filter with layout="redis"'
            )
        layers = self._layers()
        header = _scandump.write_header(self._grows, self._growth, layers)
        return _scandump.all_chunks(header, layers)

    @classmethod
    def from_redis(cls, chunks: Iterable[tuple[int, Bytes]]) -> BloomFilter | ScalableBloomFilter:
        """Return the filter in the replies of BF.SCANDUMP, given in order. O(nbytes).

        A NONSCALING filter comes back as a BloomFilter and any other as a ScalableBloomFilter.
        """
        header, arrived = _scandump.gather_chunks(chunks, _scandump.read_header, "BF.SCANDUMP")
        bloom = cls._from_header(header)
        layers = bloom._layers()
        while arrived:
            _scandump.write_chunk(layers, *arrived.pop())
        return bloom

    @staticmethod
    def _from_header(header: _scandump.Header) -> BloomFilter | ScalableBloomFilter:
        """Return the filter that a header describes, with no bit set yet."""
        kind = ScalableBloomFilter if header.grows else BloomFilter
        _, capacity, _, _, rate, _ = header.shapes[0]
        rate = min(2 * rate, 0.999) if header.grows else rate
        bloom = cast("BloomFilter | ScalableBloomFilter", kind.__new__(kind))
        layers = header.empty_layers()
        bloom._set_up(False, header.grows, header.growth, capacity, rate, layers)
        return bloom

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Bloom):
            return NotImplemented
        return self._settings() == other._settings() and self._has_bits_of(other)

    def _settings(self) -> tuple[Any, ...]:
        return self._grows and self._growth, self.capacity, self.error_rate

    def _describe(self: Any) -> dict[str, object]:
        return {
            "count": self.count(),
            "capacity": self.capacity,
            "error rate": f"{self.error_rate:g} (now {self.estimated_error_rate:.2g})",
            "layout": self.layout,
            "layers": len(self._layers()),
            "needs rebuild": "yes" if self.needs_rebuild else "no",
        }

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} count={self.count()} capacity={self.capacity} "
            f"error_rate={self.error_rate} layout={self.layout!r}>"
        )

    def _dump(self) -> Sequence[Section]:
        layers = self._layers()
        settings = _SETTINGS.pack(
            self.layout == "blocked", self._growth, self._least_capacity, self.error_rate
        )
        settings += b"".join(_LAYER.pack(*layer[1:]) for layer in layers)
        return [settings, *(layer[0] for layer in layers)]

    @classmethod
    def _restore(cls, sections: Sequence[Section]) -> Self:
        settings, *bits = sections
        is_blocked, growth, capacity, error_rate = _SETTINGS.unpack_from(settings)
        stated = _LAYER.iter_unpack(memoryview(settings)[_SETTINGS.size :])
        shapes: list[Any] = [(len(part), *shape) for part, shape in zip(bits, stated, strict=True)]
        layers: list[Any] = [
            (part, *_scandump.checked_shape(shape, is_blocked=is_blocked)[1:])
            for part, shape in zip(bits, shapes, strict=True)
        ]
        whole(capacity, "capacity", 1, _MAX_CAPACITY)
        _checked_rate(error_rate, "blocked" if is_blocked else "redis")
        if (cls._grows and error_rate / 2 == 0) or (not cls._grows and len(layers) > 1):
            raise ValueError("its layers contradict its settings")
        bloom = cls.__new__(cls)
        bloom._set_up(is_blocked, cls._grows, growth, capacity, error_rate, layers)
        return bloom


@direct_calls
class BloomFilter(
    _Bloom,
    kind=2,
    plural="BloomFilters of fixed size",
    merges=True,
    redis_type="bloom",
    mappable=True,
):
    """A Bloom filter of fixed size.

    An added item is always found. Up to `capacity` items, an absent one is found with probability
    at most `error_rate`; past that the filter warns once, and the rate rises. The "blocked" layout
    is the fast one, and "redis" has the bits of BF.RESERVE ... NONSCALING.

    >>> seen = BloomFilter(1000)
    >>> seen.add("/about"), seen.add("/about"), "/contact" in seen
    (True, False, False)
    """

    __slots__ = ()
    _grows = False

    def __init__(
        self, capacity: int, error_rate: float = 0.01, *, layout: Layout = "blocked"
    ) -> None:
        self._start(capacity, error_rate, 2, layout)

    @property
    def needs_rebuild(self) -> bool:
        """Whether the filter holds more than its capacity."""
        return self.count() > self.capacity

    @property
    def bits(self) -> bitarray:
        """A read-only view of the bits, without a copy. It shows later adds, until a rebuild."""
        from bitarray import bitarray

        is_mapped = isinstance(self._layers()[0][0], memoryview)
        bits = self._layers(writable=not is_mapped)[0][0]
        return bitarray(buffer=memoryview(bits).toreadonly(), endian="little")

    def merge(self, *others: BloomFilter) -> None:
        """Add everything that the others hold. O(nbytes) for each.

        They must have been made with the same capacity, error rate and layout.
        """
        for other in others:
            self._require_like(other)
        for other in others:
            self._combined(other, intersect=False)

    def _require_like(self, other: BloomFilter) -> None:
        if not isinstance(other, BloomFilter):
            raise TypeError(f"can only combine with a BloomFilter, not {type(other).__name__}")
        shapes = [(bloom.layout, bloom.nbytes, bloom._layers()[0][3]) for bloom in (self, other)]
        if shapes[0] != shapes[1]:
            raise self._mismatch(other)

    def _mismatch(self, other: BloomFilter) -> ValueError:
        return ValueError(
            f"cannot combine {self!r} with {other!r}; "
            "make both with the same capacity, error rate and layout"
        )

    def _combined(self, other: BloomFilter, *, intersect: bool) -> Self:
        if not self._combine(other, intersect):
            raise self._mismatch(other)
        return self

    def __or__(self, other: BloomFilter) -> Self:
        if not isinstance(other, BloomFilter):
            return NotImplemented
        return self.copy()._combined(other, intersect=False)

    def __ior__(self, other: BloomFilter) -> Self:
        if not isinstance(other, BloomFilter):
            return NotImplemented
        return self._combined(other, intersect=False)

    def __and__(self, other: BloomFilter) -> Self:
        if not isinstance(other, BloomFilter):
            return NotImplemented
        return self.copy()._combined(other, intersect=True)

    def __iand__(self, other: BloomFilter) -> Self:
        if not isinstance(other, BloomFilter):
            return NotImplemented
        return self._combined(other, intersect=True)


@direct_calls
class ScalableBloomFilter(_Bloom, kind=3, redis_type="bloom", mappable=True):
    """A Bloom filter that adds a layer, `growth` times as large, whenever it is full.

    An added item is always found. At every size, an absent one is found with probability at most
    `error_rate`. The "blocked" layout is the fast one, and "redis" has the bits of BF.RESERVE.

    >>> seen = ScalableBloomFilter(capacity=100)
    >>> seen.update(range(10_000))
    >>> 9_999 in seen
    True
    """

    __slots__ = ()
    _grows = True

    def __init__(
        self,
        capacity: int = 1000,
        error_rate: float = 0.01,
        *,
        growth: int = 2,
        layout: Layout = "blocked",
    ) -> None:
        self._start(capacity, error_rate, whole(growth, "growth", 1, _MAX_GROWTH), layout)

    @property
    def growth(self) -> int:
        """How many times as many items each layer holds as the one before."""
        return self._growth

    @property
    def layers(self) -> int:
        """The number of layers. A lookup of an absent item visits each."""
        return len(self._layers())

    @property
    def needs_rebuild(self) -> bool:
        """Whether there are three layers or more, so that one would be clearly faster."""
        return self.layers >= 3
