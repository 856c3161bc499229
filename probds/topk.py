"""The most frequent items of a stream, in fixed memory."""

from __future__ import annotations

import heapq
import itertools
import math
import struct
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import TYPE_CHECKING, Any

from probds._arrays import PART, weights
from probds._native.arguments import whole
from probds._native.calls import direct_calls
from probds._native.items import Spelling, item_bytes, spelling_of
from probds._native.topk import TopKBase
from probds._native.values import item_value
from probds.rates import Seconds, seconds
from probds.storage import PIECE_SIZE, Section, Stored, encode, read_next

if TYPE_CHECKING:
    from io import BufferedReader

    from typing_extensions import Self

    from probds._types import Batch, Item, Member, Value

    _Triples = list[tuple[Member | Spelling, float, float]]  # item, count, slack

_SETTINGS = struct.Struct("<IIdddd")  # k, counters, half-life, total, floor, wall time of ageing
_COUNTER = struct.Struct("<ddIB")  # count, slack, the item's size and type
_MOST_TOTAL = 2.0**900  # far enough from infinity that no sum reaches it
_TUPLE = 8  # its type; those of its parts, above the low four bits, are in a section of their own


@direct_calls
class TopK(TopKBase, Stored, kind=8, merges=True):
    """The k most frequent items, and their counts.

    Counts are exact until there are more distinct items than `counters`, by default 32 k and at
    least 2,048. After that a count is never too high, and too low by at most `max_error`. With
    `half_life`, in seconds, counts fade, so that the top is what has been frequent lately.

    >>> hot = TopK(2)
    >>> hot.update(["a"] * 100 + ["b"] * 50 + ["c"])
    >>> hot.top()
    [('a', 100), ('b', 50)]
    """

    __slots__ = ("__weakref__",)

    def __init__(
        self,
        k: int,
        *,
        counters: int | None = None,
        half_life: Seconds | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if counters is None:
            counters = max(2048, 32 * whole(k, "k", 1, 1 << 22))
        if half_life is not None and not seconds(half_life, "half_life") > 0:
            raise ValueError(f"half_life must be above 0 seconds, not {half_life}")
        self._set_up(k, counters, seconds(half_life or 0, "half_life"), clock)

    def update(self, batch: Batch, /, *, counts: Iterable[int] | None = None) -> None:
        """Count each item of a batch once, or as often as `counts`, a column beside it, says.

        A `collections.Counter` brings its own counts. Any other mapping is a batch of its keys.
        O(n), on one core.
        """
        if isinstance(batch, Counter):
            if counts is not None:
                raise TypeError("a Counter has its own counts; leave out counts, or pass its keys")
            counts = batch.values()
        if counts is None:
            return self._update(batch, None)
        checked = weights(counts)
        if isinstance(batch, Iterator) and len(checked) <= PART:  # short enough to measure first
            items = itertools.islice(batch, len(checked) + 1)
            batch = [bytes(i) if isinstance(i, bytearray | memoryview) else i for i in items]
        if isinstance(batch, Sized) and len(batch) != len(checked):
            raise ValueError(
                f"the batch must have one item for each of the {len(checked):,} counts"
            )
        return self._update(batch, checked)

    def top(self, n: int | None = None) -> list[tuple[Value, int]]:
        """Return the k, or n, most frequent (item, count), highest first and ties by bytes.

        It reads every counter.
        """
        n = self.k if n is None else whole(n, "n", 0, sys.maxsize)
        parts = self._clone()[3]._export_parts(PIECE_SIZE)
        counted = ((item, count) for *_, part in parts for item, count, _ in part if count > 0.5)
        best = heapq.nsmallest(n, counted, key=lambda pair: (-pair[1], item_bytes(pair[0])))
        return [(_value(item), round(count)) for item, count in best]

    def bounds(self, item: Item, /) -> tuple[int, int]:
        """Return the least and the most that an item's true count can be. O(1)."""
        low, high = self._bounds(item)
        return round(low), round(high)

    def merge(self, *others: TopK) -> None:
        """Add the others' counts. The errors add up too. O(counters) for each."""
        for other in others:
            if not isinstance(other, TopK):
                raise TypeError(f"can only merge a TopK, not {type(other).__name__}")
        faded = [other._faded() for other in others]
        if self.total + sum(total for total, _ in faded) > _MOST_TOTAL:
            raise OverflowError("the merged counts would be too large; decay them first")
        self._merge(*(clone for _, clone in faded))

    def _faded(self) -> tuple[float, TopKBase]:
        """The counts as of now. Those of the latest step, merged often enough, would never fade."""
        total, _, age, clone = self._clone()
        if self._half_life:
            clone.decay(fade := math.pow(0.5, age / self._half_life))
            total *= fade
        return total, clone

    def _copy(self) -> Self:
        *_, age, clone = self._clone(aged=False)
        twin = type(self).__new__(type(self))
        twin._set_up(self.k, self.counters, self._half_life, self._clock)
        twin._merge(clone)
        twin._backdate(age)
        return twin

    def _state(self) -> tuple[Any, ...]:
        total, floor, _, triples = self._export()
        counts = {item_bytes(item): counter for item, *counter in triples}
        return self.k, self.counters, self._half_life, total, floor, counts

    def __eq__(self, other: object) -> bool:
        return self._state() == other._state() if isinstance(other, TopK) else NotImplemented

    def _describe(self) -> dict[str, object]:
        top = ", ".join(f"{item!r} ({count})" for item, count in self.top(5))
        return {"total": self.total, "max error": self.max_error, "top": top}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} k={self.k} total={self.total}>"

    def _dump(self) -> Sequence[Section]:
        total, floor, age, triples = self._export(aged=False)
        return self._sections(total, floor, triples, time.time() - age if self._half_life else 0)

    def _sections(
        self, total: float, floor: float, triples: _Triples, aged_at: float = 0
    ) -> Sequence[Section]:
        items = [spelling_of(item) for item, _, _ in triples]
        tuples = [item.type for item in items if item.type & 15 == _TUPLE]
        return (
            _SETTINGS.pack(self.k, self.counters, self._half_life, total, floor, aged_at),
            b"".join(
                _COUNTER.pack(count, slack, len(item.text), item.type & 15)
                for item, (_, count, slack) in zip(items, triples, strict=True)
            ),
            b"".join(item.text for item in items),
            *([struct.pack(f"<{len(tuples)}Q", *tuples)] if tuples else []),
        )

    @classmethod
    def _restore(cls, sections: Sequence[Section]) -> Self:
        triples = _read_triples(sections)
        k, capacity, half_life, total, floor, aged_at = _SETTINGS.unpack(sections[0])
        sketch = cls.__new__(cls)
        sketch._set_up(k, capacity, half_life, time.monotonic)
        sketch._merge((total, floor, triples))
        if half_life:
            sketch._backdate(max(0.0, time.time() - aged_at))
        return sketch

    def _pieces(self) -> Iterator[bytes]:
        if self._half_life:  # a mere read may age it between two parts
            yield from super()._pieces()
            return
        for part in self._export_parts(PIECE_SIZE // 2):
            yield from encode(self._kind, self._sections(*part), PIECE_SIZE)

    @classmethod
    def _from_pieces(cls, stream: BufferedReader) -> Self:
        sketch = super()._from_pieces(stream)
        while stream.peek(1):
            sketch._extend(_read_triples(read_next(stream)[1]))
        return sketch


def _value(item: Member | Spelling) -> Value:
    return item_value(item.text, item.type) if isinstance(item, Spelling) else item


def _read_triples(sections: Sequence[Section]) -> _Triples:
    settings, counters, items, tuples = map(
        bytes, [*sections, b""] if len(sections) < 4 else sections
    )
    *_, total, floor, _ = _SETTINGS.unpack(settings)
    tuple_types = (code for (code,) in struct.iter_unpack("<Q", tuples))
    triples: _Triples = []
    at, most = 0, 2 * total  # no bound exceeds the total, but for rounding
    for count, slack, size, item_type in _COUNTER.iter_unpack(counters):
        if not (0 <= count <= count + slack <= most and slack >= 0 and item_type <= _TUPLE):
            raise ValueError("a counter is out of range")
        code = next(tuple_types, _TUPLE) if item_type == _TUPLE else item_type
        item_value(text := items[at : at + size], code)  # raises unless it is of that type
        triples.append((Spelling(text, code), count, slack))
        at += size
    if at != len(items) or not (total <= _MOST_TOTAL and 0 <= floor <= most):
        raise ValueError("its totals are out of range")
    return triples
