"""Filters whose items expire, on probds.ExpiringFilter.

A key's filter keeps Unix time, and ages only when a write tells it the time. A read works out what
has expired and changes nothing. So the same writes at the same times give the same bytes anywhere.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from probds._filter_tables import checked_settings
from probds._native.expiring import planned_size
from probds._native.filter_tables import MAX_CAPACITY
from probds._native.memory import Block
from probds.commands.command import FAST, GROWS, OVERRIDABLE, TIMED, Module
from probds.commands.context import Context, ValueType
from probds.commands.grammar import Flag, Float, Int, Key, Many, Text
from probds.commands.replies import OK, CommandError, Reply, Status
from probds.expiring import ExpiringFilter
from probds.storage import PIECE_SIZE, Section, encode

MAX_TTL = 2**48  # milliseconds, which are then exact as seconds too

KEY = Key("key")
ITEM = Text("item")


class KeptFilter(ExpiringFilter):
    """It has no clock. It is saved as of the start of its newest generation, so no byte varies."""

    __slots__ = ()

    def _dump(self) -> Sequence[Section]:
        return self.copy()._sections(0.0, *self._times)

    def _pieces(self) -> Iterator[bytes]:
        return encode(self._kind, self._sections(0.0, *self._times), PIECE_SIZE)

    @staticmethod
    def _resumed(age: float, wall_time: float, behind_since: float) -> tuple[None, float, float]:
        return None, wall_time - age, behind_since


EXPIRING = replace(ValueType.of("expiring", KeptFilter), _overhead=768, _acyclic=(KeptFilter,))

module = Module("expiring", "Filters whose items expire.", types=[EXPIRING])


def existing(db: Context, key: bytes) -> KeptFilter:
    if (recent := db.get(key, EXPIRING)) is None:
        raise CommandError("ERR not found; an expiring filter is made by EF.RESERVE")
    return recent


def require_room(db: Context, recent: KeptFilter, absent: set[bytes]) -> None:
    """Memory must not run out half way, or a replica that has more would add more."""
    if size := recent._growth_size(len(absent), db.now / 1000):
        db.reserve(size)
        Block(size)  # the system may refuse what the server's limit allows


@module.command(
    "EF.RESERVE",
    flags=GROWS | TIMED | OVERRIDABLE,
    args=[
        KEY,
        Float("error-rate", above=0, below=1),
        Int("capacity", least=1, most=MAX_CAPACITY),
        Int("ttl-ms", least=1, most=MAX_TTL),
    ],
    options=[Flag("REFRESH")],
    reply="OK",
    complexity="O(capacity)",
)
def reserve(
    db: Context, key: bytes, error_rate: float, capacity: int, ttl: int, *, refresh: bool = False
) -> Reply:
    """Create an empty filter at a key not yet in use.

    It finds an item for at least the ttl, and not after 1.25 times that. The capacity is the
    distinct items in one ttl; past it the filter grows. With REFRESH, adding an item that is
    present starts its time again.
    """
    try:
        checked_settings(capacity, error_rate)
    except ValueError as error:
        raise CommandError(f"ERR {error}") from None
    if db.get(key, EXPIRING) is not None:
        raise CommandError("ERR item exists")
    db.reserve(planned_size(capacity, error_rate))
    recent = KeptFilter.__new__(KeptFilter)
    recent._set_up(capacity, error_rate, ttl / 1000, refresh, None, db.now / 1000, math.inf)
    db.put(key, EXPIRING, recent)
    return OK


@module.command(
    "EF.ADD",
    flags=GROWS | FAST | TIMED | OVERRIDABLE,
    args=[KEY, ITEM],
    reply="whether the item was absent",
)
def add(db: Context, key: bytes, item: bytes) -> Reply:
    """Add an item to a filter that exists."""
    if isinstance(answer := add_many(db, key, [item])[0], CommandError):
        raise answer
    return answer


@module.command(
    "EF.MADD",
    flags=GROWS | TIMED | OVERRIDABLE,
    args=[KEY, Many(ITEM)],
    reply="whether each item was absent",
    complexity="O(1) an item",
)
def add_many(db: Context, key: bytes, items: list[bytes]) -> list[Reply]:
    """Add items as EF.ADD does. Unless there is memory for all, none is added."""
    recent, now = existing(db, key), db.now / 1000
    if recent._growth_size(len(items), now):
        require_room(db, recent, {item for item in items if not recent._has_at(item, now)})
    has_aged = recent._advance(now)
    answers: list[Reply] = []
    try:
        for item in items:
            try:
                answers.append(recent.add(item))
            except OverflowError as error:
                answers.append(CommandError(f"ERR {error}"))
    finally:  # even out of memory, the host must hear of what did change
        if has_aged or recent.refresh or True in answers:
            db.changed(key)
    return answers


@module.command(
    "EF.EXISTS", flags=FAST | OVERRIDABLE, args=[KEY, ITEM], reply="whether it may be present"
)
def contains(db: Context, key: bytes, item: bytes) -> Reply:
    """Look an item up. This never starts its time again."""
    recent = db.get(key, EXPIRING)
    return recent is not None and recent._has_at(item, db.now / 1000)


@module.command(
    "EF.MEXISTS",
    flags=OVERRIDABLE,
    args=[KEY, Many(ITEM)],
    reply="whether each may be present",
    complexity="O(1) an item",
)
def contains_many(db: Context, key: bytes, items: list[bytes]) -> Reply:
    """Look items up."""
    recent, now = db.get(key, EXPIRING), db.now / 1000
    return [recent is not None and recent._has_at(item, now) for item in items]


@module.command("EF.INFO", flags=FAST | OVERRIDABLE, args=[KEY], reply="figures by name")
def info(db: Context, key: bytes) -> Reply:
    """Describe a filter. Its size is in bytes, and its TTL in milliseconds."""
    recent = existing(db, key)
    figures = {
        "Capacity": recent.capacity,
        "Size": recent.nbytes,
        "Number of filters": recent._table_count,
        "Number of items": recent._count_at(db.now / 1000),
        "Error rate": recent.error_rate,
        "TTL": round(min(recent.ttl * 1000, MAX_TTL)),
        "Refresh": recent.refresh,
    }
    return {Status(label): figure for label, figure in figures.items()}
