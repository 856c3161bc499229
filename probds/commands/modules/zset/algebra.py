"""Unions, intersections and differences of sorted sets."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from probds.commands.command import GROWS
from probds.commands.context import Context
from probds.commands.grammar import Choice, Counted, Float, Int, Option, PerCounted
from probds.commands.modules.zset.common import (
    CHECKED_SOURCE,
    DESTINATION,
    PAGE,
    WITH_SCORES,
    find,
    listing,
    module,
    reserve_growing,
    store,
)
from probds.commands.replies import Reply
from probds.sortedset import Pages, Pair, SortedSet

SOURCES = Counted(
    Int("numkeys"),
    CHECKED_SOURCE,
    none="ERR at least 1 input key is needed for '{command}' command",
)
SCORING = (
    Option("WEIGHTS", PerCounted(Float("weight", error="ERR weight value is not a float"))),
    Option("AGGREGATE", Choice("aggregate", ["SUM", "MIN", "MAX", "COUNT"])),
)
COMPLEXITY = "O(all members + M log M)"


def pages_of(source: SortedSet, result: SortedSet) -> Iterator[list[Pair]]:
    return (source.range(start, start + PAGE) for start in range(0, len(source), PAGE))


def pages_while_room(db: Context, source: SortedSet, result: SortedSet) -> Iterator[list[Pair]]:
    for page in pages_of(source, result):
        reserve_growing(db, result)
        yield page


def with_scores_of_one(zset: SortedSet, pages: Pages) -> SortedSet:
    result = SortedSet()
    for page in pages(zset, result):
        result.update([(member, 1.0) for member, _ in page])
    return result


def combine(
    operation: Callable[..., SortedSet],
    db: Context,
    keys: list[bytes],
    pages: Pages,
    *,
    weights: Sequence[float] = (),
    aggregate: str = "sum",
) -> SortedSet:
    sets = {key: find(db, key) for key in keys}
    if aggregate == "count":
        sets = {key: with_scores_of_one(zset, pages) for key, zset in sets.items()}
        aggregate = "sum"
    first, *others = (sets[key] for key in keys)
    return operation(first, others, weights, aggregate, pages)


def subtract(db: Context, keys: list[bytes], pages: Pages) -> SortedSet:
    first, *others = (find(db, key) for key in keys)
    return first._difference(others, pages)


def declare(
    name: str, compute: Callable[..., SortedSet], options: Sequence[Option], members: str
) -> None:
    def read(db: Context, keys: list[bytes], *, withscores: bool = False, **scoring: Any) -> Reply:
        return listing(compute(db, keys, pages_of, **scoring).range(), withscores)

    def write(db: Context, destination: bytes, keys: list[bytes], **scoring: Any) -> Reply:
        return store(db, destination, compute(db, keys, partial(pages_while_room, db), **scoring))

    read.__doc__ = f"Return the members {members}."
    write.__doc__ = f"Store what {name} would return."
    module.command(
        name,
        args=[SOURCES],
        options=[*options, WITH_SCORES],
        reply="the members, perhaps with scores",
        complexity=COMPLEXITY,
    )(read)
    module.command(
        f"{name}STORE",
        flags=GROWS,
        args=[DESTINATION, SOURCES],
        options=options,
        reply="members stored",
        complexity=COMPLEXITY,
    )(write)


declare("ZUNION", partial(combine, SortedSet._union), SCORING, "of any of the sets")
declare("ZINTER", partial(combine, SortedSet._intersection), SCORING, "that all the sets have")
declare("ZDIFF", subtract, (), "that only the first set has")


@module.command(
    "ZINTERCARD",
    args=[SOURCES],
    options=[Int("LIMIT", least=0, error="ERR LIMIT can't be negative")],
    reply="a count",
    complexity="O(smallest set) a key",
)
def count_common(db: Context, keys: list[bytes], *, limit: int = 0) -> Reply:
    """Count the members that all the sets have, stopping at a LIMIT other than 0."""
    smallest, *others = sorted((find(db, key) for key in keys), key=len)
    common = (1 for member in smallest if all(member in other for other in others))
    return sum(islice(common, limit or None))
