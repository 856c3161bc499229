from typing import Literal, TypeAlias, TypeVar, overload

from typing_extensions import disjoint_base

from probds._native.staging import Staged
from probds._types import Item, Member

_Default = TypeVar("_Default")
_Pairs: TypeAlias = list[tuple[Member, float]]

@disjoint_base
class SortedSetBase:
    def __len__(self) -> int: ...
    def __contains__(self, member: object, /) -> bool: ...
    def __getitem__(self, member: Item, /) -> float: ...
    def __setitem__(self, member: Item, score: float, /) -> None: ...
    def __delitem__(self, member: Item, /) -> None: ...
    @overload
    def get(self, member: Item, /) -> float | None:
        """Return the member's score, or `default`. O(1)."""
    @overload
    def get(self, member: Item, default: _Default, /) -> float | _Default: ...
    def add(
        self,
        member: Item,
        score: float,
        *,
        nx: bool = False,
        xx: bool = False,
        gt: bool = False,
        lt: bool = False,
    ) -> bool:
        """Set a member's score, and return True if the member is new. O(log n).

        As in ZADD: `nx` only adds, `xx` only updates, and `gt` or `lt` updates only to a greater
        or a lesser score.

        >>> best = SortedSet()
        >>> best.add("ann", 30), best.add("ann", 12, gt=True), best["ann"]
        (True, False, 30.0)
        """
    def incr(self, member: Item, by: float = 1) -> float:
        """Add `by` to a member's score, which starts at 0, and return the new score. O(log n).

        >>> votes = SortedSet()
        >>> votes.incr("ann"), votes.incr("ann", 2)
        (1.0, 3.0)
        """
    def discard(self, member: Item, /) -> bool:
        """Remove a member, and return True if it was there. O(log n)."""
    def clear(self) -> None:
        """Remove every member. O(n)."""
    def rank(self, member: Item, *, reverse: bool = False, ties: bool = False) -> int:
        """Return how many members come before this one, or raise KeyError. O(log n).

        `reverse` counts from the highest score. With `ties`, equal scores share the best rank.

        >>> board = SortedSet(ann=30, bo=30, cy=12)
        >>> board.rank("ann", reverse=True), board.rank("ann", reverse=True, ties=True)
        (1, 0)
        """
    def range(
        self, start: int | None = 0, stop: int | None = None, *, reverse: bool = False
    ) -> _Pairs:
        """Return (member, score) for the ranks [start:stop], as a slice takes them. O(log n + k).

        With `reverse`, rank 0 is the highest score.

        >>> SortedSet(ann=30, bo=20, cy=12).range(0, 2, reverse=True)
        [('ann', 30.0), ('bo', 20.0)]
        """
    def around(self, member: Item, n: int, *, reverse: bool = False) -> _Pairs:
        """Return (member, score) for a member and up to n on each side, or raise KeyError.

        They are in rank order, highest first with `reverse`, and of one instant. O(log size + n).

        >>> SortedSet(ann=30, bo=20, cy=12, di=9).around("ann", 2, reverse=True)
        [('ann', 30.0), ('bo', 20.0), ('cy', 12.0)]
        """
    def remove_range(
        self, start: int | None = 0, stop: int | None = None, *, reverse: bool = False
    ) -> int:
        """Remove what `range` would return, and return how many members that was. O(log n + k).

        >>> board = SortedSet(ann=30, bo=20, cy=12)
        >>> board.remove_range(2, reverse=True), list(board)
        (1, ['bo', 'ann'])
        """
    @property
    def nbytes(self) -> int:
        """The bytes that members, scores and both indexes take. O(1)."""
    @property
    def _version(self) -> int: ...
    def _take(self, member: Item, /) -> float | None: ...
    def _pop(self, count: int, reverse: bool, /) -> _Pairs: ...
    @overload
    def _between(
        self,
        by_member: bool,
        low: object,
        high: object,
        with_low: bool,
        with_high: bool,
        read: Literal[True],
        remove: bool = False,
        reverse: bool = False,
        offset: int = 0,
        count: int | None = None,
    ) -> _Pairs: ...
    @overload
    def _between(
        self,
        by_member: bool,
        low: object,
        high: object,
        with_low: bool,
        with_high: bool,
        read: Literal[False] = False,
        remove: bool = False,
    ) -> int: ...
    def _scan(self, cursor: int, count: int, /) -> tuple[int, _Pairs]: ...
    def _merge_staged(self, staged: Staged, /) -> int: ...
    def _export(self, start: int = 0, most: int = ..., /) -> tuple[bytes, bytes, bytes]: ...
    def _check(self) -> None: ...
