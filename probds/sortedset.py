"""Members in the order of their scores, with ranks."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from collections.abc import (
    Callable,
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
    ValuesView,
)
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from probds._arrays import PART, doubles, lists, score_parts
from probds._native.arguments import number, whole
from probds._native.calls import direct_calls
from probds._native.sortedset import SortedSetBase
from probds._native.staging import Staged
from probds._types import Batch, Item, Member
from probds.storage import PIECE_SIZE, Section, Stored, encode, read_next

if TYPE_CHECKING:
    from io import BufferedReader

    from _typeshed import SupportsKeysAndGetItem
    from typing_extensions import Self

Pair: TypeAlias = tuple[Member, float]
Scores: TypeAlias = "SupportsKeysAndGetItem[Any, float] | Iterable[tuple[Item, float]]"
Ends: TypeAlias = bool | tuple[bool, bool]
Aggregate: TypeAlias = Literal["sum", "min", "max"]
Pages: TypeAlias = Callable[["SortedSet", "SortedSet"], Iterable[list[Pair]]]
"""How set algebra reads an input, given that and the result so far."""

_BOTH = (True, True)
_PAGE = 256  # members that an iterator reads at a time
_AGGREGATES: dict[str, Callable[[float, float], float]] = {
    "sum": operator.add,
    "min": min,
    "max": max,
}


def _size(value: int, name: str) -> int:
    return whole(value, name, 0, sys.maxsize)


def _ends(inclusive: Ends) -> tuple[bool, bool]:
    match inclusive:
        case bool():
            return inclusive, inclusive
        case (with_low, with_high):
            return with_low, with_high
    raise TypeError(f"inclusive must be a bool, or a pair for the two ends, not {inclusive!r}")


def _or_zero(score: float) -> float:
    return 0.0 if math.isnan(score) else score


def _at_once(source: SortedSet, result: SortedSet) -> Iterable[list[Pair]]:
    """Another thread may be changing the source, so this takes it as of one instant."""
    return [source.range()]


def _columns(scores: Any) -> Iterable[tuple[list[Item], list[float]]]:
    """The members and their scores, a part at a time."""
    if type(scores) is dict and len(scores) <= PART:
        return [(list(scores), list(scores.values()))]
    if type(scores) is dict:
        return zip(lists(scores), lists(scores.values()), strict=True)
    if callable(getattr(scores, "items", None)):
        return _unzipped(iter(scores.items()))
    if hasattr(scores, "keys"):
        return _unzipped((member, scores[member]) for member in scores.keys())  # noqa: SIM118
    return _unzipped(iter(scores))


def _unzipped(pairs: Iterator[Any]) -> Iterator[tuple[list[Item], list[float]]]:
    while True:
        members, values = [], []
        for member, score in itertools.islice(pairs, PART):
            members.append(member)
            values.append(score)
        if not members:
            return
        yield members, values


class _Items(ItemsView[Member, float]):
    _mapping: SortedSet

    def __iter__(self) -> Iterator[Pair]:
        return self._mapping._pairs()

    def __reversed__(self) -> Iterator[Pair]:
        return self._mapping._pairs(reverse=True)


class _Values(ValuesView[float]):
    _mapping: SortedSet

    def __iter__(self) -> Iterator[float]:
        return (score for _, score in self._mapping._pairs())


@direct_calls
class SortedSet(SortedSetBase, MutableMapping[Member, float], Stored, kind=4, redis_type="zset"):
    """A mapping of member to score, ordered by score and then by the member's bytes.

    Scores are doubles, so an int past 2**53 is rounded, as in Redis. NaN is refused. Changing the
    set while iterating over it raises RuntimeError.

    >>> board = SortedSet({"ann": 30, "bo": 12})
    >>> board.incr("bo", 20)
    32.0
    >>> board.range(0, 1, reverse=True), board.rank("ann", reverse=True)
    ([('bo', 32.0)], 1)
    """

    __slots__ = ("__weakref__",)

    def __init__(self, /, mapping_or_pairs: Scores = (), **named: float) -> None:
        if named or not isinstance(mapping_or_pairs, tuple) or mapping_or_pairs:
            self.update(mapping_or_pairs, **named)

    def update(self, scores: Scores = (), /, **named: float) -> None:
        """Set many scores, from whatever `dict.update` takes. If any is bad, none is set.

        It costs what `add_many` does.
        """
        staged = Staged(operator.length_hint(scores) + len(named))
        for source in (scores, named) if named else (scores,):
            for members, values in _columns(source):
                staged.add(members, [doubles(values)])
        self._merge_staged(staged)

    def add_many(self, members: Batch, scores: Iterable[float]) -> int:
        """Set each member's score, and return how many were new. If any is bad, none is set.

        Members are any batch. Filling an empty set this way takes one sort instead of n seeks.
        """
        return self._add_parts(members, score_parts(scores), operator.length_hint(scores))

    def _add_parts(self, members: Batch, scores: Iterable[memoryview], rows: int) -> int:
        staged = Staged(rows)
        staged.add(members, scores)
        return self._merge_staged(staged)

    def _pairs(self, *, reverse: bool = False) -> Iterator[Pair]:
        def pages(version: int) -> Iterator[Pair]:
            for start in range(0, len(self), _PAGE):
                for pair in self.range(start, start + _PAGE, reverse=reverse):
                    if self._version != version:
                        break
                    yield pair
                if self._version != version:
                    break
            if self._version != version:
                raise RuntimeError("the sorted set changed during iteration")

        return pages(self._version)

    def __iter__(self) -> Iterator[Member]:
        return (member for member, _ in self._pairs())

    def __reversed__(self) -> Iterator[Member]:
        return (member for member, _ in self._pairs(reverse=True))

    def items(self) -> _Items:
        """Return a view of the (member, score) pairs, from the lowest score up. O(1)."""
        return _Items(self)

    def values(self) -> _Values:
        """Return a view of the scores, from the lowest up. O(1)."""
        return _Values(self)

    def scan(self, cursor: int = 0, count: int = 10) -> tuple[int, list[Pair]]:
        """Return the next cursor and about `count` pairs, in no order. Start and end at cursor 0.

        The set may change between calls: a member that stays throughout comes exactly once.
        O(count).
        """
        if isinstance(cursor, int) and cursor > sys.maxsize:  # Redis's cursors are unsigned
            return 0, []
        return self._scan(_size(cursor, "cursor"), whole(count, "count", 1, sys.maxsize))

    def range_by_score(
        self,
        low: float | None = None,
        high: float | None = None,
        *,
        inclusive: Ends = _BOTH,
        reverse: bool = False,
        offset: int = 0,
        count: int | None = None,
    ) -> list[Pair]:
        """Return the pairs with scores from `low` to `high`. O(log n + k).

        `inclusive` says if both ends, or each, belong. Of the result, highest first if `reverse`,
        `offset` pairs are skipped and at most `count` returned.

        >>> SortedSet(ann=30, bo=20, cy=12).range_by_score(12, 30, inclusive=(False, True))
        [('bo', 20.0), ('ann', 30.0)]
        """
        return self._read(False, low, high, inclusive, reverse, offset, count)

    def range_by_member(
        self,
        low: Item | None = None,
        high: Item | None = None,
        *,
        inclusive: Ends = _BOTH,
        reverse: bool = False,
        offset: int = 0,
        count: int | None = None,
    ) -> list[Pair]:
        """Like `range_by_score`, by the members' bytes, for a set whose scores are all equal."""
        return self._read(True, low, high, inclusive, reverse, offset, count)

    def _read(
        self,
        by_member: bool,
        low: object,
        high: object,
        inclusive: Ends,
        reverse: bool,
        offset: int,
        count: int | None,
    ) -> list[Pair]:
        offset, count = _size(offset, "offset"), None if count is None else _size(count, "count")
        with_low, with_high = _ends(inclusive)
        return self._between(
            by_member, low, high, with_low, with_high, True, False, reverse, offset, count
        )

    def count_by_score(
        self, low: float | None = None, high: float | None = None, *, inclusive: Ends = _BOTH
    ) -> int:
        """Return how many pairs `range_by_score` would. O(log n)."""
        with_low, with_high = _ends(inclusive)
        return self._between(False, low, high, with_low, with_high)

    def count_by_member(
        self, low: Item | None = None, high: Item | None = None, *, inclusive: Ends = _BOTH
    ) -> int:
        """Return how many pairs `range_by_member` would. O(log n)."""
        with_low, with_high = _ends(inclusive)
        return self._between(True, low, high, with_low, with_high)

    def remove_by_score(
        self, low: float | None = None, high: float | None = None, *, inclusive: Ends = _BOTH
    ) -> int:
        """Remove what `range_by_score` would return, and return how many. O(log n + k)."""
        with_low, with_high = _ends(inclusive)
        return self._between(False, low, high, with_low, with_high, False, True)

    def remove_by_member(
        self, low: Item | None = None, high: Item | None = None, *, inclusive: Ends = _BOTH
    ) -> int:
        """Remove what `range_by_member` would return, and return how many. O(log n + k)."""
        with_low, with_high = _ends(inclusive)
        return self._between(True, low, high, with_low, with_high, False, True)

    @overload
    def pop_min(self) -> Pair: ...
    @overload
    def pop_min(self, count: int) -> list[Pair]: ...
    def pop_min(self, count: int | None = None) -> Pair | list[Pair]:
        """Remove and return the first pair, or raise KeyError; with `count`, a list of so many.

        O(log n + count).
        """
        return self._pop_end(count, reverse=False)

    @overload
    def pop_max(self) -> Pair: ...
    @overload
    def pop_max(self, count: int) -> list[Pair]: ...
    def pop_max(self, count: int | None = None) -> Pair | list[Pair]:
        """Like `pop_min`, from the highest score down."""
        return self._pop_end(count, reverse=True)

    def _pop_end(self, count: int | None, *, reverse: bool) -> Pair | list[Pair]:
        if count is not None:
            return self._pop(_size(count, "count"), reverse)
        if not (pairs := self._pop(1, reverse)):
            raise KeyError("the sorted set is empty")
        return pairs[0]

    def popitem(self) -> Pair:
        """Remove and return the last pair, as a dict does. O(log n)."""
        return self.pop_max()

    def pop(self, member: Item, /, *default: Any) -> Any:
        """Remove a member and return its score, or the default, or raise KeyError. O(log n)."""
        if (score := self._take(member)) is None and not default:
            raise KeyError(member)
        return default[0] if score is None else score

    def setdefault(self, member: Item, score: float, /) -> float:
        """Add the member if it is absent, and return its score. O(log n)."""
        self.add(member, score, nx=True)
        return self.get(member, float(score))

    def union(
        self, *others: SortedSet, weights: Sequence[float] = (), aggregate: Aggregate = "sum"
    ) -> SortedSet:
        """Return the members of any of the sets, as ZUNION does.

        Each set's scores are multiplied by its weight, and a member's are then aggregated, from
        the smallest set to the largest. A result that would be NaN is 0. O(m log m) for
        m members in all.
        """
        return self._union(others, weights, aggregate, _at_once)

    def _union(
        self, others: Sequence[SortedSet], weights: Sequence[float], aggregate: str, pages: Pages
    ) -> SortedSet:
        combine, inputs = self._weighted(others, weights, aggregate)
        result = SortedSet()
        for scores, weight in inputs:
            for page in pages(scores, result):
                for member, score in page:
                    score, old = _or_zero(weight * score), result.get(member)
                    if old == 0:  # or the set, to which -0 equals 0, would keep the old sign
                        del result[member]
                    result[member] = score if old is None else _or_zero(combine(old, score))
        return result

    def intersection(
        self, *others: SortedSet, weights: Sequence[float] = (), aggregate: Aggregate = "sum"
    ) -> SortedSet:
        """Return the members of all of the sets, as ZINTER does, scored as by `union`.

        It looks each member of the smallest set up in the others.
        """
        return self._intersection(others, weights, aggregate, _at_once)

    def _intersection(
        self, others: Sequence[SortedSet], weights: Sequence[float], aggregate: str, pages: Pages
    ) -> SortedSet:
        combine, ((smallest, first_weight), *rest) = self._weighted(others, weights, aggregate)
        result = SortedSet()
        for page in pages(smallest, result):
            common = []
            for member, total in page:
                total = _or_zero(first_weight * total)
                for scores, weight in rest:
                    if (score := scores.get(member)) is None:
                        break
                    total = _or_zero(combine(total, weight * score))  # min and max skip a NaN
                else:
                    common.append((member, total))
            result.update(common)
        return result

    def difference(self, *others: SortedSet) -> SortedSet:
        """Return this set's pairs whose members are in none of the others, as ZDIFF does.

        It looks each member up in the others.
        """
        return self._difference(others, _at_once)

    def _difference(self, others: Sequence[SortedSet], pages: Pages) -> SortedSet:
        self._require_sets(others)
        result = SortedSet()
        for page in pages(self, result):
            for other in others:
                page = [pair for pair in page if pair[0] not in other]
            result.update(page)
        return result

    @staticmethod
    def _require_sets(others: Sequence[SortedSet]) -> None:
        for other in others:
            if not isinstance(other, SortedSet):
                raise TypeError(f"can only combine with a SortedSet, not {type(other).__name__}")

    def _weighted(
        self, others: Sequence[SortedSet], weights: Sequence[float], aggregate: str
    ) -> tuple[Callable[[float, float], float], list[tuple[SortedSet, float]]]:
        self._require_sets(others)
        sets = [self, *others]
        if aggregate not in _AGGREGATES:
            raise ValueError(f'aggregate must be "sum", "min" or "max", not {aggregate!r}')
        factors = [number(weight, "a weight") for weight in weights] or [1.0] * len(sets)
        if len(factors) != len(sets) or any(map(math.isnan, factors)):
            raise ValueError(f"weights must be {len(sets)} numbers, the first for this set")
        inputs = sorted(zip(sets, factors, strict=True), key=lambda pair: len(pair[0]))
        return _AGGREGATES[aggregate], inputs

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        if len(self) != len(other):
            return False
        try:
            pairs = other.range() if isinstance(other, SortedSet) else SortedSet(other).range()
        except (TypeError, ValueError):
            return False
        return len(pairs) == len(self) and all(self.get(member) == score for member, score in pairs)

    def _describe(self) -> dict[str, object]:
        return {"members": len(self)}

    def __repr__(self) -> str:
        shown = ", ".join(f"{member!r}: {score!r}" for member, score in self.range(0, 10))
        return f"{type(self).__name__}({{{shown}{', ...' if len(self) > 10 else ''}}})"

    def _to_zset(self) -> SortedSet:
        return self

    @classmethod
    def _from_zset(cls, members: SortedSet) -> SortedSet:
        return members

    def _dump(self) -> Sequence[Section]:
        return self._export()

    @classmethod
    def _restore(cls, sections: Sequence[Section]) -> Self:
        restored = cls.__new__(cls)
        restored._add_sections(sections)
        return restored

    def _add_sections(self, sections: Sequence[Section]) -> None:
        scores, headers, members = map(bytes, sections)
        staged = Staged(0)
        staged.add_exported(scores, headers, members)
        self._merge_staged(staged)

    def _pieces(self) -> Iterator[bytes]:
        rank, length = 0, len(self)
        while True:
            sections = self._export(rank, PIECE_SIZE)
            yield from encode(self._kind, sections, PIECE_SIZE)
            rank += len(sections[0]) // 8
            if rank >= length or not sections[0]:
                return

    @classmethod
    def _from_pieces(cls, stream: BufferedReader) -> Self:
        restored = super()._from_pieces(stream)
        while stream.peek(1):
            restored._add_sections(read_next(stream)[1])
        return restored
