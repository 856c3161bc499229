"""Reading and storing sorted sets as Redis does. The geo commands use these too."""

import math
from collections.abc import Collection, Iterable
from itertools import islice

from probds.commands.command import Module
from probds.commands.context import ZSET, Context
from probds.commands.grammar import Flag, Key, Text
from probds.commands.replies import Pairs, Reply
from probds.sortedset import Pair, SortedSet

module = Module("zset", "Sorted sets.")

KEY = Key("key")
SOURCE = Key("source", read_only=True)
CHECKED_SOURCE = Key("key", read_only=True, checked_as=ZSET)
DESTINATION = Key("destination")
MEMBER = Text("member")
WITH_SCORES = Flag("WITHSCORES")
PAGE = 4096
"""Members that are Python objects at a time, while a result is built. Those take far more room."""


def find(db: Context, key: bytes) -> SortedSet:
    """Return the sorted set at a key, or an empty one that is not stored."""
    return db.get(key, ZSET) or SortedSet()


def listing(pairs: list[Pair], with_scores: bool) -> Reply:
    return Pairs(pairs) if with_scores else [member for member, _ in pairs]


def reserve_growing(db: Context, result: SortedSet) -> None:
    """Raise OOM unless a set that is not stored yet has room, and could grow its table."""
    if len(result) >= PAGE:
        db.reserve(int(result.nbytes * (1 + ZSET._scratch)))


def collect(db: Context, pairs: Iterable[Pair]) -> SortedSet:
    result, remaining = SortedSet(), iter(pairs)
    while page := list(islice(remaining, PAGE)):
        reserve_growing(db, result)
        result.update(page)
    return result


def store(db: Context, key: bytes, result: SortedSet) -> int:
    """Replace whatever a key holds, or remove it if the result is empty."""
    if not result:
        db.delete(key)
        return 0
    db.reserve(result.nbytes)
    for offset in range(0, result.count_by_score(0, 0), PAGE):
        for member, score in result.range_by_score(0, 0, offset=offset, count=PAGE):
            if math.copysign(1, score) < 0:  # -0 is stored as 0
                del result[member]
                result[member] = 0.0
    db.put(key, ZSET, result)
    return len(result)


def allows(conditions: Collection[str], old: float | None, new: float) -> bool:
    if old is None:
        return "xx" not in conditions
    if "gt" in conditions:
        return new > old
    return new < old if "lt" in conditions else "nx" not in conditions


def set_scores(
    db: Context, key: bytes, pairs: Iterable[tuple[float, bytes]], switches: Collection[str] = ()
) -> int:
    """Do what ZADD does, and return its count."""
    zset = find(db, key)
    before, changed = len(zset), 0
    try:
        for score, member in pairs:
            old = zset.get(member)
            if old != score and (not switches or allows(switches, old, score)):
                zset[member] = score + 0.0  # -0 is stored as 0
                changed += 1
    finally:  # even out of memory, the host must hear of what did change
        if changed and before:
            db.changed(key)
        elif changed:
            db.put(key, ZSET, zset)
    return changed if "ch" in switches else len(zset) - before
