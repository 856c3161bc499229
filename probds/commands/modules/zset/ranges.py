"""Reading, counting and removing ranges of a sorted set: by rank, by score and by member."""

from __future__ import annotations

from itertools import chain, takewhile
from typing import Any

from probds._native.numbers import parse_float
from probds.commands.command import FAST, GROWS, WRITE
from probds.commands.context import Context, zset_changed
from probds.commands.grammar import Flag, Int, OneOf, Option, Text
from probds.commands.modules.zset.common import (
    DESTINATION,
    KEY,
    PAGE,
    SOURCE,
    WITH_SCORES,
    collect,
    find,
    listing,
    module,
    store,
)
from probds.commands.replies import CommandError, Reply
from probds.sortedset import Pair, SortedSet

Limit = tuple[int, int]

NO_LIMIT = (0, -1)
RANK = Int("rank")
LIMIT = Option("LIMIT", Int("offset"), Int("count"))
START_STOP = (Text("start"), Text("stop"))
MIN_MAX = (Text("min"), Text("max"))
RANGE_OPTIONS = (
    OneOf("by", Flag("BYSCORE", once=True), Flag("BYLEX", once=True)),
    Flag("REV", once=True),
    LIMIT,
)
LISTED = "the members, perhaps with scores"
LINEAR = "O(log N + M)"


class ByRank:
    """From one rank to another, both included. Negative ranks count from the end."""

    def __init__(self, start: bytes, stop: bytes) -> None:
        self.start = RANK.convert(start)
        self.stop = None if (last := RANK.convert(stop)) in (-1, RANK.most) else last + 1

    def read(self, zset: SortedSet, reverse: bool, offset: int, count: int | None) -> list[Pair]:
        """Return up to `count` members and scores after `offset`."""
        if not offset and count is None:
            return zset.range(self.start, self.stop, reverse=reverse)
        ranks = range(len(zset))[self.start : self.stop][offset:][:count]
        return zset.range(ranks.start, ranks.stop, reverse=reverse) if ranks else []

    def remove(self, zset: SortedSet) -> int:
        """Remove the members, and return how many."""
        return zset.remove_range(self.start, self.stop)


class ByScore:
    """From one score to another. "(" before a score leaves it out."""

    def __init__(self, low: bytes, high: bytes) -> None:
        self.ends = self.parse(low), self.parse(high)
        self.inclusive = not low.startswith(b"("), not high.startswith(b"(")

    @staticmethod
    def parse(word: bytes) -> float:
        """Return the score of one end, or raise CommandError."""
        text = word.removeprefix(b"(")
        score = parse_float(text.lstrip(), True) if text else 0.0
        if score is None:
            raise CommandError("ERR min or max is not a float")
        return score

    def read(self, zset: SortedSet, reverse: bool, offset: int, count: int | None) -> list[Pair]:
        """Return up to `count` members and scores after `offset`."""
        return zset.range_by_score(
            *self.ends, inclusive=self.inclusive, reverse=reverse, offset=offset, count=count
        )

    def count(self, zset: SortedSet) -> int:
        """Count the members, in O(log N)."""
        return zset.count_by_score(*self.ends, inclusive=self.inclusive)

    def remove(self, zset: SortedSet) -> int:
        """Remove the members, and return how many."""
        return zset.remove_by_score(*self.ends, inclusive=self.inclusive)


class ByMember:
    """From one member to another, each after "[" or "("; "-" and "+" are beyond all members."""

    def __init__(self, low: bytes, high: bytes) -> None:
        if not all(word in (b"-", b"+") or word[:1] in (b"(", b"[") for word in (low, high)):
            raise CommandError("ERR min or max not valid string range item")
        if low == b"+" or high == b"-":
            low = high = b"("
        self.ends = None if low == b"-" else low[1:], None if high == b"+" else high[1:]
        self.inclusive = not low.startswith(b"("), not high.startswith(b"(")

    def read(self, zset: SortedSet, reverse: bool, offset: int, count: int | None) -> list[Pair]:
        """Return up to `count` members and scores after `offset`."""
        return zset.range_by_member(
            *self.ends, inclusive=self.inclusive, reverse=reverse, offset=offset, count=count
        )

    def count(self, zset: SortedSet) -> int:
        """Count the members, in O(log N)."""
        return zset.count_by_member(*self.ends, inclusive=self.inclusive)

    def remove(self, zset: SortedSet) -> int:
        """Remove the members, and return how many."""
        return zset.remove_by_member(*self.ends, inclusive=self.inclusive)


Range = ByRank | ByScore | ByMember
"""A part of a sorted set, between two ends that a client gave."""


def parse_range(
    first: bytes,
    last: bytes,
    *,
    by: tuple[str, bool] | None = None,
    rev: bool = False,
    limit: Limit = NO_LIMIT,
) -> tuple[Range, bool, int, int | None]:
    """Return the range, whether it is reversed, how many to skip, and the most to take."""
    offset, count = limit
    span: Range
    if by is not None:
        kind = ByScore if by[0] == "byscore" else ByMember
        span = kind(last, first) if rev else kind(first, last)
    elif count == -1:
        span, offset = ByRank(first, last), 0
    else:
        raise CommandError(
            "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX"
        )
    return (span, rev, 0, 0) if offset < 0 else (span, rev, offset, None if count < 0 else count)


@module.command(
    "ZRANGE",
    args=[KEY, *START_STOP],
    options=[*RANGE_OPTIONS, WITH_SCORES],
    reply=LISTED,
    complexity=LINEAR,
)
def read_range(
    db: Context, key: bytes, first: bytes, last: bytes, *, withscores: bool = False, **options: Any
) -> Reply:
    """Return the members from one rank, score or member to another, both included.

    Negative ranks count from the end. `(` before a score leaves it out. With BYLEX, for a set of
    equal scores, an end is `[member`, `(member`, `-` or `+`. REV starts at the high end.
    """
    if withscores and options.get("by") == ("bylex", True):
        raise CommandError("ERR syntax error, WITHSCORES not supported in combination with BYLEX")
    span, rev, offset, count = parse_range(first, last, **options)
    return listing(span.read(find(db, key), rev, offset, count), withscores)


@module.command(
    "ZRANGESTORE",
    flags=GROWS,
    args=[DESTINATION, SOURCE, *START_STOP],
    options=RANGE_OPTIONS,
    reply="members stored",
    complexity="O(log N + M log M)",
)
def store_range(
    db: Context, destination: bytes, source: bytes, first: bytes, last: bytes, **options: Any
) -> Reply:
    """Store what ZRANGE would return."""
    span, rev, offset, most = parse_range(first, last, **options)
    zset = find(db, source)
    stop = len(zset) if most is None else min(len(zset), offset + most)
    pages = (span.read(zset, rev, at, min(PAGE, stop - at)) for at in range(offset, stop, PAGE))
    return store(db, destination, collect(db, chain.from_iterable(takewhile(bool, pages))))


def declare_shorthand(name: str, by: str | None, *, rev: bool) -> None:
    def shorthand(db: Context, key: bytes, first: bytes, last: bytes, **options: Any) -> Reply:
        mode = (by.lower(), True) if by else None
        return read_range(db, key, first, last, by=mode, rev=rev, **options)

    shorthand.__doc__ = f"ZRANGE with {' '.join(filter(None, [by, 'REV' if rev else None]))}."
    ends = START_STOP if by is None else MIN_MAX[::-1] if rev else MIN_MAX
    # Redis knows both options everywhere, and explains why one does not apply.
    options = [
        WITH_SCORES.hidden() if by == "BYLEX" else WITH_SCORES,
        LIMIT.hidden() if by is None else LIMIT,
    ]
    module.command(name, args=[KEY, *ends], options=options, reply=LISTED, complexity=LINEAR)(
        shorthand
    )


declare_shorthand("ZREVRANGE", None, rev=True)
declare_shorthand("ZRANGEBYSCORE", "BYSCORE", rev=False)
declare_shorthand("ZREVRANGEBYSCORE", "BYSCORE", rev=True)
declare_shorthand("ZRANGEBYLEX", "BYLEX", rev=False)
declare_shorthand("ZREVRANGEBYLEX", "BYLEX", rev=True)


@module.command("ZCOUNT", flags=FAST, args=[KEY, *MIN_MAX], reply="a count", complexity="O(log N)")
def count_by_score(db: Context, key: bytes, low: bytes, high: bytes) -> Reply:
    """Count the members in a range of scores."""
    return ByScore(low, high).count(find(db, key))


@module.command(
    "ZLEXCOUNT", flags=FAST, args=[KEY, *MIN_MAX], reply="a count", complexity="O(log N)"
)
def count_by_member(db: Context, key: bytes, low: bytes, high: bytes) -> Reply:
    """Count the members in a range of members."""
    return ByMember(low, high).count(find(db, key))


def declare_removal(name: str, kind: type[Range], what: str) -> None:
    def remove(db: Context, key: bytes, first: bytes, last: bytes) -> Reply:
        span, zset = kind(first, last), find(db, key)
        if removed := span.remove(zset):
            zset_changed(db, key, zset)
        return removed

    remove.__doc__ = f"Remove the members in a range of {what}."
    args = [KEY, *(START_STOP if kind is ByRank else MIN_MAX)]
    module.command(name, flags=WRITE, args=args, reply="members removed", complexity=LINEAR)(remove)


declare_removal("ZREMRANGEBYRANK", ByRank, "ranks")
declare_removal("ZREMRANGEBYSCORE", ByScore, "scores")
declare_removal("ZREMRANGEBYLEX", ByMember, "members")
