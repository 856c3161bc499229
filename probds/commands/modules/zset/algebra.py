"""Unions, intersections and differences of sorted sets."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from probds.commands.command import GROWS
from probds.commands.context import Context
from probds.commands.grammar import Choice, Counted, Float, Int, Option, PerCounted
from probds.commands.modules.zset.common import (
    CHECKED_SOURCE,
    DESTINATION,
    WITH_SCORES,
    find,
    listing,
    module,
    store,
)
from probds.commands.replies import Reply
from probds.sortedset import SortedSet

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


def combine(
    operation: Callable[..., SortedSet],
    db: Context,
    keys: list[bytes],
    *,
    weights: Sequence[float] = (),
    aggregate: str = "sum",
) -> SortedSet:
    sets = {key: find(db, key) for key in keys}
    if aggregate == "count":
        sets = {key: SortedSet(dict.fromkeys(zset, 1.0)) for key, zset in sets.items()}
        aggregate = "sum"
    return operation(*(sets[key] for key in keys), weights=weights, aggregate=aggregate)


def subtract(db: Context, keys: list[bytes]) -> SortedSet:
    return SortedSet.difference(*(find(db, key) for key in keys))


def declare(
    name: str, compute: Callable[..., SortedSet], options: Sequence[Option], members: str
) -> None:
    def read(db: Context, keys: list[bytes], *, withscores: bool = False, **scoring: Any) -> Reply:
        return listing(compute(db, keys, **scoring).range(), withscores)

    def write(db: Context, destination: bytes, keys: list[bytes], **scoring: Any) -> Reply:
        return store(db, destination, compute(db, keys, **scoring))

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


declare("ZUNION", partial(combine, SortedSet.union), SCORING, "of any of the sets")
declare("ZINTER", partial(combine, SortedSet.intersection), SCORING, "that all the sets have")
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
