"""Adding, looking up, removing and picking the members of a sorted set."""

import math
import random
from collections.abc import Collection

from probds.commands.command import FAST, GROWS, WRITE
from probds.commands.context import Context, zset_changed
from probds.commands.grammar import Choice, Counted, Flag, Float, Int, Many, Maybe, Option, Switches
from probds.commands.modules.zset.common import (
    CHECKED_SOURCE,
    KEY,
    MEMBER,
    WITH_SCORES,
    allows,
    find,
    listing,
    module,
    set_scores,
)
from probds.commands.replies import NULL_ARRAY, CommandError, Pairs, Reply, format_double
from probds.commands.scanning import CURSOR, SCAN_OPTIONS, Matcher
from probds.sortedset import Pair

MAX_REPEATS = 1_000_000
SMALL_SET = 128
"""Redis scans a set of up to this many members in one call, and prints its scores shorter."""


@module.command(
    "ZADD",
    flags=GROWS | FAST,
    args=[KEY, Switches("NX", "XX", "GT", "LT", "CH", "INCR"), Many(Float("score"), MEMBER)],
    reply="members added, or with CH also those changed; with INCR the new score, or null",
    complexity="O(log N) a member",
)
def add(db: Context, key: bytes, switches: set[str], pairs: list[tuple[float, bytes]]) -> Reply:
    """Set members' scores: with NX only new ones, XX only old ones, GT or LT only up or down."""
    if not switches:
        return set_scores(db, key, pairs)
    if switches >= {"nx", "xx"}:
        raise CommandError("ERR XX and NX options at the same time are not compatible")
    if len(switches & {"nx", "gt", "lt"}) > 1:
        raise CommandError("ERR GT, LT, and/or NX options at the same time are not compatible")
    if "incr" not in switches:
        return set_scores(db, key, pairs, switches)
    if len(pairs) > 1:
        raise CommandError("ERR INCR option supports a single increment-element pair")
    return increment(db, key, *pairs[0], switches)


@module.command(
    "ZINCRBY",
    flags=GROWS | FAST,
    args=[KEY, Float("increment"), MEMBER],
    reply="the new score",
    complexity="O(log N)",
)
def increment(
    db: Context, key: bytes, amount: float, member: bytes, conditions: Collection[str] = ()
) -> Reply:
    """Add to a member's score, which starts at 0."""
    old = find(db, key).get(member)
    score = amount if old is None else old + amount
    if math.isnan(score) and "nx" not in conditions:
        raise CommandError("ERR resulting score is not a number (NaN)")
    if not allows(conditions, old, score):
        return None
    set_scores(db, key, [(score, member)])
    return score


@module.command(
    "ZREM",
    flags=WRITE | FAST,
    args=[KEY, Many(MEMBER)],
    reply="members removed",
    complexity="O(log N) a member",
)
def remove(db: Context, key: bytes, members: list[bytes]) -> Reply:
    """Remove members."""
    zset = find(db, key)
    if removed := sum(map(zset.discard, members)):
        zset_changed(db, key, zset)
    return removed


@module.command("ZCARD", flags=FAST, args=[KEY], reply="a count")
def size(db: Context, key: bytes) -> Reply:
    """Count the members."""
    return len(find(db, key))


@module.command("ZSCORE", flags=FAST, args=[KEY, MEMBER], reply="the score, or null")
def score(db: Context, key: bytes, member: bytes) -> Reply:
    """Return a member's score."""
    return find(db, key).get(member)


@module.command(
    "ZMSCORE",
    flags=FAST,
    args=[KEY, Many(MEMBER)],
    reply="the scores, null for absent members",
    complexity="O(1) a member",
)
def scores(db: Context, key: bytes, members: list[bytes]) -> Reply:
    """Return several members' scores."""
    return list(map(find(db, key).get, members))


def declare_rank(name: str, end: str, *, reverse: bool) -> None:
    def rank(db: Context, key: bytes, member: bytes, *, withscore: bool = False) -> Reply:
        zset = find(db, key)
        if member not in zset:
            return NULL_ARRAY if withscore else None
        position = zset.rank(member, reverse=reverse)
        return [position, zset[member]] if withscore else position

    rank.__doc__ = f"Return a member's position, counting from 0 at the {end} score."
    module.command(
        name,
        flags=FAST,
        args=[KEY, MEMBER],
        options=[Flag("WITHSCORE")],
        most=3,
        reply="the rank, perhaps with the score, or null",
        complexity="O(log N)",
    )(rank)


declare_rank("ZRANK", "lowest", reverse=False)
declare_rank("ZREVRANK", "highest", reverse=True)


def take(db: Context, key: bytes, end: str, count: int) -> list[Pair]:
    zset = find(db, key)
    if pairs := zset.pop_min(count) if end == "min" else zset.pop_max(count):
        zset_changed(db, key, zset)
    return pairs


def declare_pop(end: str, adjective: str) -> None:
    def pop(db: Context, key: bytes, count: int | None) -> Reply:
        if count is None:
            return [part for pair in take(db, key, end, 1) for part in pair]
        return Pairs(take(db, key, end, count))

    pop.__doc__ = f"Remove and return the members with the {adjective} scores."
    count = Int("count", least=0, error="ERR value is out of range, must be positive")
    module.command(
        f"ZPOP{end}",
        flags=WRITE | FAST,
        args=[KEY, Maybe(count)],
        reply="members and scores",
        complexity="O(log N + M)",
    )(pop)


declare_pop("min", "lowest")
declare_pop("max", "highest")


@module.command(
    "ZMPOP",
    flags=WRITE,
    args=[
        Counted(Int("numkeys", least=1, error="ERR numkeys should be greater than 0"), KEY),
        Choice("end", ["MIN", "MAX"]),
    ],
    options=[
        Option(
            "COUNT", Int("count", least=1, error="ERR count should be greater than 0"), once=True
        )
    ],
    reply="the key and its removed members with scores, or null",
    complexity="O(log N + M)",
)
def pop_from_first(db: Context, keys: list[bytes], end: str, *, count: int = 1) -> Reply:
    """Pop from the first of these sets that is not empty."""
    for key in keys:
        if pairs := take(db, key, end, count):
            return [key, pairs]
    return NULL_ARRAY


@module.command(
    "ZRANDMEMBER",
    args=[KEY, Maybe(Int("count", least=-MAX_REPEATS))],
    options=[Flag(WITH_SCORES.name, once=True)],
    reply="a member or null; with a count, members and perhaps scores",
    complexity="O(log N) a member",
)
def pick(db: Context, key: bytes, count: int | None, *, withscores: bool = False) -> Reply:
    """Pick members at random. A negative count, down to -1,000,000, allows repeats."""
    zset = find(db, key)
    ranks = range(len(zset))
    if not ranks:
        return None if count is None else []
    if count is None or count < 0:
        picked = random.choices(ranks, k=-(count or -1))
    else:
        picked = random.sample(ranks, min(count, len(ranks)))
    pairs = {rank: zset.range(rank, rank + 1)[0] for rank in set(picked)}
    if count is None:
        return pairs[picked[0]][0]
    return listing([pairs[rank] for rank in picked], withscores)


@module.command(
    "ZSCAN",
    args=[CHECKED_SOURCE, CURSOR],
    options=SCAN_OPTIONS,
    reply="the next cursor, 0 at the end, and some members with scores",
    complexity="O(count)",
)
def scan(
    db: Context, key: bytes, cursor: int, *, match: Matcher | None = None, count: int = 10
) -> Reply:
    """List members a few at a time. One that stays throughout is listed at least once."""
    zset = find(db, key)
    small = len(zset) <= SMALL_SET
    cursor, pairs = (0, zset.range()) if small else zset.scan(cursor, count)
    found: list[object] = []
    for member, score in pairs:
        if match is None or (isinstance(member, bytes) and match(member)):
            found += (member, format_double(score) if small else b"%.17g" % score)
    return [b"%d" % cursor, found]
