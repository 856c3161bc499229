"""The most frequent items, on probds.TopK.

RedisBloom's TOPK.* is another algorithm with other settings and replies, so these are TOP.*.
A value has no half-life, because a handler may read no clock of its own; TOP.DECAY ages it.
"""

from dataclasses import replace

from probds._native.items import item_bytes
from probds.commands.command import FAST, GROWS, WRITE, Module
from probds.commands.context import Context, ValueType
from probds.commands.grammar import Float, Int, Key, Many, Text
from probds.commands.replies import OK, CommandError, Reply
from probds.storage import FormatError
from probds.topk import TopK

DEFAULT_K = 10
MAX_K = 2**16
MAX_COUNTERS = 2**22
MAX_TOTAL = 2**53
"""Counts are doubles, which are exact up to here."""

KEY = Key("key")
ITEM = Text("item")


def checked(sketch: TopK) -> TopK:
    if sketch._half_life or sketch.total > MAX_TOTAL:
        raise FormatError(f"a key's TopK has no half-life, and a total of at most {MAX_TOTAL}")
    return sketch


TOP = replace(
    ValueType.of("topk", TopK),
    _acyclic=(TopK,),
    load=lambda data: checked(TopK.from_bytes(data)),
    dump_pieces=TopK._pieces,
    load_stream=lambda stream: checked(TopK._from_pieces(stream)),
    _scratch=1,
)

module = Module("topk", "The most frequent items, in a fixed number of counters.", types=[TOP])


def existing(db: Context, key: bytes) -> TopK:
    if (sketch := db.get(key, TOP)) is None:
        raise CommandError("ERR no such key")
    return sketch


def find_for_increase(db: Context, key: bytes, more: int) -> TopK:
    """Return the key's sketch, or a new one, if its total can rise by that much."""
    sketch = db.get(key, TOP) or TopK(DEFAULT_K)
    if sketch.total + more > MAX_TOTAL:
        raise CommandError(f"ERR the total count would exceed {MAX_TOTAL}")
    return sketch


@module.command(
    "TOP.RESERVE",
    flags=GROWS | FAST,
    args=[KEY, Int("k", least=1, most=MAX_K)],
    options=[Int("COUNTERS", least=2, most=MAX_COUNTERS)],
    reply="OK",
)
def reserve(db: Context, key: bytes, k: int, *, counters: int | None = None) -> Reply:
    """Create an empty sketch at a key not yet in use.

    Counts are exact until there are more distinct items than COUNTERS, by default 32 k and at
    least 2,048. After that a count is never too high, and too low by at most 2 total / COUNTERS.
    """
    if counters is not None and counters < 2 * k:
        raise CommandError("ERR counters must be at least twice k")
    if db.get(key, TOP) is not None:
        raise CommandError("ERR the key exists")
    db.put(key, TOP, TopK(k, counters=counters))
    return OK


@module.command(
    "TOP.ADD",
    flags=GROWS,
    args=[KEY, Many(ITEM)],
    reply="the count that each item has at least",
    complexity="O(1) an item, amortised",
)
def add(db: Context, key: bytes, items: list[bytes]) -> Reply:
    """Count items, first creating a sketch with a k of 10 if there is none."""
    return increase(db, key, [(item, 1) for item in items])


@module.command(
    "TOP.INCRBY",
    flags=GROWS,
    args=[KEY, Many(ITEM, Int("count", least=1, most=MAX_TOTAL))],
    reply="as TOP.ADD",
    complexity="O(1) an item, amortised",
)
def increase(db: Context, key: bytes, pairs: list[tuple[bytes, int]]) -> Reply:
    """Count each item that many times."""
    sketch = find_for_increase(db, key, sum(count for _, count in pairs))
    counts = []
    try:
        for item, count in pairs:
            counts.append(sketch.add(item, count))
    finally:  # even out of memory, the host must hear of what did change
        if counts:
            db.put(key, TOP, sketch, keep_expiry=True)
    return counts


@module.command(
    "TOP.LIST",
    args=[KEY],
    options=[Int("COUNT", least=0)],
    reply="items and their counts, highest first",
    complexity="O(counters)",
)
def list_top(db: Context, key: bytes, *, count: int | None = None) -> Reply:
    """Return the k, or COUNT, most frequent items."""
    sketch = db.get(key, TOP)
    top = [] if sketch is None else sketch.top(count)
    # One that was saved in Python may have dates and the like.
    return {item if isinstance(item, str | int) else item_bytes(item): n for item, n in top}


@module.command("TOP.BOUNDS", flags=FAST, args=[KEY, ITEM], reply="the least and the most")
def bounds(db: Context, key: bytes, item: bytes) -> Reply:
    """Return the range that holds an item's true count."""
    sketch = db.get(key, TOP)
    return [0, 0] if sketch is None else list(sketch.bounds(item))


@module.command("TOP.INFO", flags=FAST, args=[KEY], reply="k, counters, total and max-error")
def info(db: Context, key: bytes) -> Reply:
    """Describe a sketch. No count is too low by more than max-error."""
    sketch = existing(db, key)
    return {
        "k": sketch.k,
        "counters": sketch.counters,
        "total": sketch.total,
        "max-error": sketch.max_error,
    }


@module.command(
    "TOP.DECAY",
    flags=WRITE,
    args=[KEY, Float("factor", above=0, below=1)],
    reply="OK",
    complexity="O(counters)",
)
def decay(db: Context, key: bytes, factor: float) -> Reply:
    """Multiply every count by a factor below 1, so that what comes later weighs more."""
    existing(db, key).decay(factor)
    db.changed(key)
    return OK


@module.command(
    "TOP.MERGE",
    flags=GROWS,
    args=[Key("destination"), Many(Key("source", read_only=True))],
    reply="OK",
    complexity="O(counters) a key",
)
def merge(db: Context, destination: bytes, sources: list[bytes]) -> Reply:
    """Add the counts of other sketches, each once. Their errors add up too."""
    found = [db.get(key, TOP) for key in dict.fromkeys(sources) if key != destination]
    others = [other for other in found if other is not None]
    sketch = find_for_increase(db, destination, sum(other.total for other in others))
    # A copy of each source, and then all of them and the destination in a new table.
    db.reserve(sketch.nbytes + 2 * sum(other.nbytes for other in others))
    sketch.merge(*others)
    db.put(destination, TOP, sketch, keep_expiry=True)
    return OK
