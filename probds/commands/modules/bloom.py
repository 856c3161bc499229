"""Bloom filters with the bits, replies and error texts of RedisBloom."""

from dataclasses import replace
from functools import partial
from typing import TypeAlias, cast

from probds import _scandump
from probds._native.bloom import AddStep, LookupStep, planned_size
from probds._native.item_handler import tries_all_first, tries_first
from probds._native.numbers import parse_int
from probds.bloom import BloomFilter, ScalableBloomFilter
from probds.commands import errors
from probds.commands.command import FAST, GROWS, Module
from probds.commands.context import Context, ValueType
from probds.commands.grammar import Flag, Float, Int, Key, Many, Maybe, Option, Text
from probds.commands.replies import OK, CommandError, Fields, Reply, Status
from probds.storage import FormatError, Section, read_next, read_whole

Filter: TypeAlias = BloomFilter | ScalableBloomFilter

DEFAULT_CAPACITY = 100
DEFAULT_ERROR_RATE = 0.01
DEFAULT_EXPANSION = 2
MAX_EXPANSION = 32768
MAX_ERROR_RATE = 0.25
FILTER_OVERHEAD = 32  # these two make BF.INFO's Size what RedisBloom reports
LAYER_OVERHEAD = 64

NOT_FOUND = "ERR not found"
BAD_DATA = "ERR received bad data"
FULL = "ERR non scaling filter is full"
CANNOT_GROW = "ERR problem inserting into filter"

KEY = Key("key")
ITEM = Text("item")
ERROR_RATE = Float(
    "error-rate",
    above=0,
    below=1,
    error="ERR bad error rate",
    range_error="ERR error rate must be in the range (0.000000, 1.000000)",
)
CAPACITY = Int(
    "capacity",
    least=1,
    most=2**30,
    error="ERR bad capacity",
    range_error=f"ERR capacity must be in the range [1, {2**30}]",
)
INFO_LABELS = {
    b"capacity": Status("Capacity"),
    b"size": Status("Size"),
    b"filters": Status("Number of filters"),
    b"items": Status("Number of items inserted"),
    b"expansion": Status("Expansion rate"),
}


def restore_filter(kind: int, sections: list[Section]) -> Filter:
    saved_as = ScalableBloomFilter if kind == ScalableBloomFilter._kind else BloomFilter
    bloom = saved_as._from_sections(kind, sections)
    if bloom.layout != "redis":
        raise FormatError('a key can only hold a filter with layout="redis"')
    return bloom


# Both classes of filter are saved, sized and copied by the same inherited methods.
BLOOM = replace(
    ValueType[Filter].of("MBbloom--", BloomFilter),
    load=lambda data: restore_filter(*read_whole(data)),
    dump_pieces=BloomFilter._pieces,
    load_stream=lambda stream: restore_filter(*read_next(stream)),
    _overhead=512,
    _acyclic=(BloomFilter, ScalableBloomFilter),
)

module = Module("bloom", "Bloom filters, with RedisBloom's bits.", types=[BLOOM])


def reserve_layer(db: Context, grows: bool, capacity: int, error_rate: float) -> None:
    try:
        db.reserve(planned_size(False, grows, capacity, min(error_rate, MAX_ERROR_RATE)))
    except OverflowError:
        raise CommandError("ERR could not create filter") from None


def new_filter(
    db: Context,
    capacity: int = DEFAULT_CAPACITY,
    error_rate: float = DEFAULT_ERROR_RATE,
    expansion: int = DEFAULT_EXPANSION,
    nonscaling: bool = False,
) -> Filter:
    grows = expansion > 0 and not nonscaling
    reserve_layer(db, grows, capacity, error_rate)
    kind = ScalableBloomFilter if grows else BloomFilter
    # Not the constructor: the header of BF.SCANDUMP shows the expansion even of a fixed filter.
    bloom = cast(Filter, kind.__new__(kind))
    bloom._start(capacity, error_rate, expansion, "redis")
    return bloom


def create(db: Context, key: bytes, bloom: Filter) -> Filter:
    db.put(key, BLOOM, bloom)
    return bloom


def existing(db: Context, key: bytes) -> Filter:
    if (bloom := db.get(key, BLOOM)) is None:
        raise CommandError(NOT_FOUND)
    return bloom


def add_in_new_layer(db: Context, bloom: Filter, item: bytes) -> bool:
    if not bloom._grows:
        raise CommandError(FULL)
    try:
        size = bloom._growth_size()
    except (OverflowError, MemoryError):
        raise CommandError(CANNOT_GROW) from None
    db.reserve(size)
    return bloom.add(item)


def add_items(db: Context, key: bytes, bloom: Filter, items: list[bytes]) -> list[Reply]:
    """An item that does not fit gets an error in its place, and ends the list."""
    answers: list[Reply] = []
    for item in items:
        try:
            added = bloom._add_within_capacity(item)
            answers.append(add_in_new_layer(db, bloom, item) if added is None else added)
        except (CommandError, MemoryError) as error:
            text = str(error) if isinstance(error, CommandError) else errors.OUT_OF_MEMORY
            answers.append(CommandError(text))
            if text != CANNOT_GROW:
                break
    if True in answers:
        db.changed(key)
    return answers


def items_before_oom(answers: list[Reply], items: list[bytes]) -> list[bytes] | None:
    """Return the items that got in, if memory ran out: a replica might have had room for more."""
    ran_out = isinstance(answers[-1], CommandError) and str(answers[-1]) not in (FULL, CANNOT_GROW)
    return items[: len(answers) - 1] if ran_out else None


@module.command(
    "BF.RESERVE",
    flags=GROWS,
    args=[KEY, ERROR_RATE, CAPACITY],
    options=[
        Option(
            "EXPANSION", Int("expansion", error="ERR bad expansion"), incomplete="ERR no expansion"
        ),
        Flag("NONSCALING"),
    ],
    most=6,
    reply="OK",
    complexity="O(capacity)",
)
def reserve(
    db: Context,
    key: bytes,
    error_rate: float,
    capacity: int,
    *,
    expansion: int | None = None,
    nonscaling: bool = False,
) -> Reply:
    """Create an empty filter at a key not yet in use. An error rate over 0.25 counts as 0.25."""
    if nonscaling and expansion:
        raise CommandError("Nonscaling filters cannot expand")
    if expansion is None:
        expansion = DEFAULT_EXPANSION
    if not 0 <= expansion <= MAX_EXPANSION:
        raise CommandError(f"ERR expansion must be in the range [0, {MAX_EXPANSION}]")
    if db.get(key, BLOOM) is not None:
        raise CommandError("ERR item exists")
    create(db, key, new_filter(db, capacity, error_rate, expansion, nonscaling))
    return OK


@module.command("BF.ADD", flags=GROWS | FAST, args=[KEY, ITEM], reply="whether the item was new")
@tries_first(BLOOM, AddStep())
def add(db: Context, key: bytes, item: bytes) -> Reply:
    """Add an item, first creating a filter for 100 items at 1% if there is none."""
    if (bloom := db.get(key, BLOOM)) is None:
        bloom = create(db, key, new_filter(db))
    return add_items(db, key, bloom, [item])[0]


@module.command(
    "BF.MADD",
    flags=GROWS,
    args=[KEY, Many(ITEM)],
    reply="whether each item was new; an error ends the array if one does not fit",
    complexity="O(1) an item",
)
@tries_all_first(BLOOM, AddStep())
def add_many(db: Context, key: bytes, items: list[bytes]) -> Reply:
    """Add items as BF.ADD does."""
    return insert(db, key, items=items)


insert_option = partial(Option, incomplete=errors.ARITY)


@module.command(
    "BF.INSERT",
    flags=GROWS,
    args=[KEY],
    options=[
        insert_option("CAPACITY", replace(CAPACITY, error="Bad capacity", range_error="")),
        insert_option("ERROR", replace(ERROR_RATE, error="Bad error rate", range_error="")),
        insert_option(
            "EXPANSION", Int("expansion", least=0, most=MAX_EXPANSION, error="Bad expansion")
        ),
        Flag("NOCREATE"),
        Flag("NONSCALING"),
        insert_option("ITEMS", Many(ITEM), required=True),
    ],
    unknown="Unknown argument received",
    reply="as BF.MADD",
    complexity="O(1) an item",
)
def insert(
    db: Context,
    key: bytes,
    *,
    items: list[bytes],
    capacity: int = DEFAULT_CAPACITY,
    error: float = DEFAULT_ERROR_RATE,
    expansion: int = DEFAULT_EXPANSION,
    nocreate: bool = False,
    nonscaling: bool = False,
) -> Reply:
    """Add items, first creating a filter with these settings if there is none."""
    if (bloom := existing(db, key) if nocreate else db.get(key, BLOOM)) is None:
        bloom = create(db, key, new_filter(db, capacity, error, expansion, nonscaling))
    answers = add_items(db, key, bloom, items)
    if accepted := items_before_oom(answers, items):
        settings = b"CAPACITY %d ERROR %a EXPANSION %d" % (capacity, error, expansion)
        fixed = [b"NONSCALING"] if nonscaling else []
        db.replicate(b"BF.INSERT", key, *settings.split(), *fixed, b"ITEMS", *accepted)
    return answers


@module.command("BF.EXISTS", flags=FAST, args=[KEY, ITEM], reply="whether it may have been added")
@tries_first(BLOOM, LookupStep())
def contains(db: Context, key: bytes, item: bytes) -> Reply:
    """Look an item up."""
    return False  # the key has no filter


@module.command(
    "BF.MEXISTS",
    args=[KEY, Many(ITEM)],
    reply="whether each may have been added",
    complexity="O(1) an item",
)
@tries_all_first(BLOOM, LookupStep())
def contains_many(db: Context, key: bytes, items: list[bytes]) -> Reply:
    """Look items up."""
    return [False] * len(items)  # RedisBloom finds nothing in a key of another type either


@module.command("BF.CARD", flags=FAST, args=[KEY], reply="a count")
def count(db: Context, key: bytes) -> Reply:
    """Count the added items that were new."""
    bloom = db.get(key, BLOOM)
    return 0 if bloom is None else bloom.count()


@module.command(
    "BF.INFO",
    flags=FAST,
    args=[KEY, Maybe(Text("CAPACITY|SIZE|FILTERS|ITEMS|EXPANSION"))],
    most=2,
    reply="all figures by name, or the one asked for",
)
def info(db: Context, key: bytes, field: bytes | None) -> Reply:
    """Describe a filter."""
    bloom = existing(db, key)
    layers = len(bloom._layers())
    size = FILTER_OVERHEAD + LAYER_OVERHEAD * layers + bloom.nbytes
    expansion = bloom.growth if isinstance(bloom, ScalableBloomFilter) else None
    values = (bloom.capacity, size, layers, bloom.count(), expansion)
    figures = dict(zip(INFO_LABELS.values(), values, strict=True))
    if field is None:
        return figures
    if (label := INFO_LABELS.get(field.lower())) is None:
        raise CommandError("Invalid information value")
    return Fields({label: figures[label]})


@module.command(
    "BF.SCANDUMP",
    args=[KEY, Text("cursor")],
    reply="the next cursor, 0 at the end, and up to 16 MiB of data",
    complexity="O(size)",
)
def scan_dump(db: Context, key: bytes, cursor_word: bytes) -> Reply:
    """Read a filter in chunks, starting at cursor 0."""
    bloom = existing(db, key)
    if (cursor := parse_int(cursor_word)) is None:
        raise CommandError("Second argument must be numeric")
    return list(_scandump.read_chunk(bloom._layers(), cursor) if cursor else next(bloom.to_redis()))


@module.command(
    "BF.LOADCHUNK",
    flags=GROWS,
    args=[KEY, Int("cursor", error="ERR Second argument must be numeric"), Text("data")],
    reply="OK",
    complexity="O(size)",
)
def load_chunk(db: Context, key: bytes, cursor: int, data: bytes) -> Reply:
    """Restore a filter from the replies of BF.SCANDUMP, one call for each."""
    try:
        if cursor == 1 and db.get(key, BLOOM) is None:
            header = _scandump.read_header(data)
            db.reserve(header.size)
            create(db, key, BloomFilter._from_header(header))
            return OK
        bloom = existing(db, key)
        if cursor < max(len(data), 1):
            raise CommandError(BAD_DATA)
        _scandump.write_chunk(bloom._layers(writable=True), cursor, data)
    except _scandump.OffsetError:
        raise CommandError("ERR invalid offset - no link found") from None
    except _scandump.OverrunError:
        raise CommandError("ERR invalid chunk - Too big for current filter") from None
    except (ValueError, OverflowError):
        raise CommandError(BAD_DATA) from None
    db.changed(key)
    return OK


@module.command(
    "BF.REBUILD",
    flags=GROWS,
    args=[KEY, Key("history", read_only=True)],
    options=[Option("CAPACITY", CAPACITY), Option("ERROR", ERROR_RATE)],
    reply="OK",
    complexity="O(members)",
)
def rebuild(
    db: Context,
    key: bytes,
    history_key: bytes,
    *,
    capacity: int | None = None,
    error: float | None = None,
) -> Reply:
    """Make a filter hold just the members of a sorted set, in one layer.

    The layer fits the members and a tenth more, and is no smaller than the filter was made.
    CAPACITY sets its size instead, though never below the number of members. The filter keeps
    its expiry, and its error rate unless ERROR is given. A missing filter is created, and a
    missing sorted set is an empty one.
    """
    if (bloom := db.get(key, BLOOM)) is None:
        bloom = new_filter(db)
    history = db.zset(history_key)
    if capacity is not None:
        capacity = max(capacity, len(history))
    expected = capacity or max(bloom._least_capacity, len(history) * 11 // 10)
    reserve_layer(db, isinstance(bloom, ScalableBloomFilter), expected, error or bloom.error_rate)
    if capacity is None:  # a journal must replay on a full disk too
        bloom._rebuild_in_two_passes(history.members, error)
    else:
        bloom.rebuild(history.members(), capacity=capacity, error_rate=error)
    db.put(key, BLOOM, bloom, keep_expiry=True)
    return OK
