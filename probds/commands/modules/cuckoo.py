"""Cuckoo filters with the bytes, replies and error texts of RedisBloom."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from probds import _cuckoo_chunks, _scandump
from probds._cuckoo_chunks import HEADER, INFO_FIELDS, MAX_CAPACITY, Header, new_header
from probds._native.cuckoo import MAX_REDIS_TABLES, AddStep, LookupStep
from probds._native.item_handler import tries_all_first, tries_first
from probds._native.resp import Declined
from probds.commands import errors
from probds.commands.command import FAST, GROWS, OVERRIDABLE, WRITE, Module
from probds.commands.context import Context, ValueType
from probds.commands.grammar import Flag, Int, Key, Many, Option, Text
from probds.commands.replies import OK, CommandError, Reply, Status
from probds.cuckoo import CuckooFilter
from probds.storage import FormatError

DEFAULT_CAPACITY = 1024
FILTER_OVERHEAD = 40  # these two make CF.INFO's Size what RedisBloom reports
TABLE_OVERHEAD = 16

KEY_IN_USE = "ERR item exists"
BAD_CURSOR = "Invalid position"

KEY = Key("key")
ITEM = Text("item")
CURSOR = Int("cursor", least=0, error=BAD_CURSOR)
CAPACITY = Int("capacity", error="Bad capacity")


def checked(cuckoo: CuckooFilter) -> CuckooFilter:
    if cuckoo.layout != "redis":
        raise FormatError('a key can only hold a cuckoo filter with layout="redis"')
    return cuckoo


CUCKOO = replace(
    ValueType.of("MBbloomCF", CuckooFilter),
    _acyclic=(CuckooFilter,),
    load=lambda data: checked(CuckooFilter.from_bytes(data)),
    dump_pieces=CuckooFilter._pieces,
    load_stream=lambda stream: checked(CuckooFilter._from_pieces(stream)),
    _overhead=704,
)

module = Module("cuckoo", "Cuckoo filters, with RedisBloom's bytes.", types=[CUCKOO])


def create(db: Context, key: bytes, header: Header) -> CuckooFilter:
    db.reserve(header.size)
    db.put(key, CUCKOO, cuckoo := CuckooFilter._from_header(header))
    return cuckoo


def existing(db: Context, key: bytes) -> CuckooFilter:
    if (cuckoo := db.get(key, CUCKOO)) is None:
        raise CommandError("ERR not found")
    return cuckoo


def filter_if_any(db: Context, key: bytes) -> CuckooFilter | None:
    """Several of RedisBloom's commands take a key of another type for a missing one."""
    with suppress(CommandError):
        return db.get(key, CUCKOO)
    return None


def filter_to_fill(db: Context, key: bytes, capacity: int, nocreate: bool) -> CuckooFilter:
    if (cuckoo := existing(db, key) if nocreate else db.get(key, CUCKOO)) is None:
        return create(db, key, new_header(capacity))
    if cuckoo._table_count >= MAX_REDIS_TABLES:
        raise CommandError("Maximum expansions reached")
    return cuckoo


def add_copy(db: Context, cuckoo: CuckooFilter, item: bytes, nx: bool) -> bool | None:
    """Return whether a copy went in, or None if the filter is full for good."""
    if (is_added := cuckoo._add_if_room(item, nx)) is not None:
        return is_added
    header = cuckoo._header
    if not header.expansion or header.tables == _cuckoo_chunks.MAX_TABLES:
        return None
    db.reserve(header.table_size(header.tables))
    cuckoo._expand()
    return cuckoo._add_if_room(item, nx)


def add_one(db: Context, key: bytes, item: bytes, nx: bool) -> bool:
    cuckoo = filter_to_fill(db, key, DEFAULT_CAPACITY, nocreate=False)
    if (is_added := add_copy(db, cuckoo, item, nx)) is None:
        raise CommandError("Filter is full")
    if is_added:
        db.changed(key)
    return is_added


def add_items(
    db: Context, key: bytes, items: list[bytes], capacity: int, nocreate: bool, nx: bool
) -> list[Reply]:
    """An item for which there is no memory gets an error in its place, and ends the list."""
    cuckoo = filter_to_fill(db, key, capacity, nocreate)
    outcomes: list[bool | None] = []
    ending: list[Reply] = []
    try:
        for item in items:
            outcomes.append(add_copy(db, cuckoo, item, nx))
    except (CommandError, MemoryError):
        ending.append(CommandError(errors.OUT_OF_MEMORY))
        if outcomes:  # a replica might have had room for more
            command = b"CF.INSERTNX" if nx else b"CF.INSERT"
            db.replicate(
                command, key, b"CAPACITY", b"%d" % capacity, b"ITEMS", *items[: len(outcomes)]
            )
    if True in outcomes:
        db.changed(key)
    spelt = {True: 1, False: 0, None: -1} if nx else {True: True, None: Declined(-1)}
    return [*(spelt[outcome] for outcome in outcomes), *ending]


def setting(name: str, least: int, most: int) -> Option:
    unread, outside = (
        f"Couldn't parse {name}",
        f"{name}: value must be in the range [{least}, {most}]",
    )
    value = Int(name.lower(), least=least, most=most, error=unread, range_error=outside)
    return Option(name, value, incomplete=errors.ARITY)


@module.command(
    "CF.RESERVE",
    flags=GROWS | OVERRIDABLE,
    args=[KEY, CAPACITY],
    options=[
        setting("BUCKETSIZE", 1, _cuckoo_chunks.MAX_BUCKET_SIZE),
        setting("MAXITERATIONS", 1, 65535),
        setting("EXPANSION", 0, _cuckoo_chunks.MAX_EXPANSION),
    ],
    unknown=errors.ARITY,
    reply="OK",
    complexity="O(capacity)",
)
def reserve(
    db: Context,
    key: bytes,
    capacity: int,
    *,
    bucketsize: int = 2,
    maxiterations: int = 20,
    expansion: int = 1,
) -> Reply:
    """Create an empty filter at a key not yet in use.

    A bucket has 2 slots, and an add evicts up to 20 items before it makes a table EXPANSION times
    as large as the last: by default 1, and 0 for none. The error rate is up to 2 BUCKETSIZE / 255
    for each table.
    """
    if not 2 * bucketsize <= capacity <= MAX_CAPACITY:
        raise CommandError(f"Capacity must be in the range [2 * BUCKETSIZE, {MAX_CAPACITY}]")
    if db.get(key, CUCKOO) is not None:
        raise CommandError(KEY_IN_USE)
    create(db, key, new_header(capacity, bucketsize, maxiterations, expansion))
    return OK


@module.command("CF.ADD", flags=GROWS | FAST | OVERRIDABLE, args=[KEY, ITEM], reply="true")
@tries_first(CUCKOO, AddStep(nx=False))
def add(db: Context, key: bytes, item: bytes) -> Reply:
    """Add a copy of an item, first creating a filter for 1,024 if there is none.

    A filter that has 32 tables takes no more adds.
    """
    return add_one(db, key, item, nx=False)


@module.command(
    "CF.ADDNX", flags=GROWS | FAST | OVERRIDABLE, args=[KEY, ITEM], reply="whether it was added"
)
@tries_first(CUCKOO, AddStep(nx=True))
def add_absent(db: Context, key: bytes, item: bytes) -> Reply:
    """Add an item as CF.ADD does, unless it seems present."""
    return add_one(db, key, item, nx=True)


INSERT_RANGE = f"Capacity must be in the range [cf-bucket-size * 2, {MAX_CAPACITY}]"
insert_command = partial(
    module.command,
    flags=GROWS | OVERRIDABLE,
    args=[KEY],
    options=[
        Option(
            "CAPACITY",
            replace(CAPACITY, least=4, most=MAX_CAPACITY, range_error=INSERT_RANGE),
            incomplete=errors.ARITY,
        ),
        Flag("NOCREATE"),
        Option("ITEMS", Many(ITEM), required=True, incomplete=errors.ARITY),
    ],
    unknown="Unknown argument received",
    complexity="O(1) an item",
)


@insert_command("CF.INSERT", reply="true for each item, or if it is full -1 (false in RESP3)")
def insert(
    db: Context,
    key: bytes,
    *,
    items: list[bytes],
    capacity: int = DEFAULT_CAPACITY,
    nocreate: bool = False,
) -> Reply:
    """Add a copy of each item, first creating a filter of this capacity if there is none.

    If memory runs out, an error ends the reply at that item.
    """
    return add_items(db, key, items, capacity, nocreate, nx=False)


@insert_command("CF.INSERTNX", reply="for each item 1 if added, 0 if present, -1 if it is full")
def insert_absent(
    db: Context,
    key: bytes,
    *,
    items: list[bytes],
    capacity: int = DEFAULT_CAPACITY,
    nocreate: bool = False,
) -> Reply:
    """Add items as CF.INSERT does, except those that seem present."""
    return add_items(db, key, items, capacity, nocreate, nx=True)


@module.command(
    "CF.EXISTS", flags=FAST | OVERRIDABLE, args=[KEY, ITEM], reply="whether it may be present"
)
@tries_first(CUCKOO, LookupStep())
def contains(db: Context, key: bytes, item: bytes) -> Reply:
    """Look an item up."""
    return False  # the key has no filter


@module.command(
    "CF.MEXISTS",
    flags=OVERRIDABLE,
    args=[KEY, Many(ITEM)],
    reply="whether each may be present",
    complexity="O(1) an item",
)
@tries_all_first(CUCKOO, LookupStep())
def contains_many(db: Context, key: bytes, items: list[bytes]) -> Reply:
    """Look items up."""
    return [False] * len(items)  # the key has no filter


@module.command("CF.COUNT", flags=FAST | OVERRIDABLE, args=[KEY, ITEM], reply="a count")
def count(db: Context, key: bytes, item: bytes) -> Reply:
    """Count the copies of an item, and of those that look like it."""
    cuckoo = filter_if_any(db, key)
    return 0 if cuckoo is None else cuckoo._copies(item)


@module.command(
    "CF.DEL",
    flags=WRITE | FAST | OVERRIDABLE,
    args=[KEY, ITEM],
    reply="whether a copy was found",
    complexity="O(1), and O(size) when a grown filter has lost a tenth of its items",
)
def remove(db: Context, key: bytes, item: bytes) -> Reply:
    """Remove one copy of an item that was added. Any other item may take one that looks like it."""
    if (cuckoo := filter_if_any(db, key)) is None:
        raise CommandError("Not found")
    if is_removed := cuckoo.remove(item):
        db.changed(key)
    return is_removed


@module.command(
    "CF.COMPACT", flags=WRITE | OVERRIDABLE, args=[KEY], reply="OK", complexity="O(size)"
)
def compact(db: Context, key: bytes) -> Reply:
    """Move items to free slots of older tables, and drop the newest tables if that empties them."""
    if (cuckoo := filter_if_any(db, key)) is None:
        raise CommandError("Cuckoo filter was not found")
    cuckoo._compact()
    db.changed(key)
    return OK


@module.command("CF.INFO", flags=FAST | OVERRIDABLE, args=[KEY], reply="figures by name")
def info(db: Context, key: bytes) -> Reply:
    """Describe a filter."""
    header = existing(db, key)._header
    size = FILTER_OVERHEAD + TABLE_OVERHEAD * header.tables + header.size
    figures = {Status(label): getattr(header, field) for label, field in INFO_FIELDS.items()}
    return {Status("Size"): size, **figures}


@module.command("CF.DEBUG", flags=FAST | OVERRIDABLE, args=[KEY], reply="a line of text")
def debug(db: Context, key: bytes) -> Reply:
    """Give the figures of CF.INFO in short."""
    return (
        "bktsize:{bucket_size} buckets:{buckets} items:{items} deletes:{deletes} filters:{tables} "
        "max_iterations:{most_evictions} expansion:{expansion}"
    ).format(**existing(db, key)._header._asdict())


@module.command(
    "CF.SCANDUMP",
    flags=OVERRIDABLE,
    args=[KEY, CURSOR],
    reply="the next cursor, 0 at the end, and up to 16 MiB of data",
    complexity="O(size)",
)
def scan_dump(db: Context, key: bytes, cursor: int) -> Reply:
    """Read a filter in chunks, starting at cursor 0. One with no items has none."""
    cuckoo = existing(db, key)
    if not cuckoo.count():
        return [0, None]
    if not cursor:
        return [1, HEADER.pack(*cuckoo._header)]
    cursor, data = _scandump.read_chunk(cuckoo._tables(), cursor)
    return [cursor, data or None]


@module.command(
    "CF.LOADCHUNK",
    flags=GROWS | OVERRIDABLE,
    args=[KEY, replace(CURSOR, least=1), Text("data")],
    reply="OK",
    complexity="O(size)",
)
def load_chunk(db: Context, key: bytes, cursor: int, data: bytes) -> Reply:
    """Restore a filter from the replies of CF.SCANDUMP, one call for each."""
    try:
        if cursor > 1:
            _scandump.write_chunk(existing(db, key)._tables(), cursor, data)
            db.changed(key)
        elif db.get(key, CUCKOO) is not None:
            raise CommandError(KEY_IN_USE)
        elif len(data) != HEADER.size:
            raise CommandError("Invalid header")
        else:
            create(db, key, _cuckoo_chunks.read_header(data))
    except FormatError:
        text = "Couldn't load chunk!" if cursor > 1 else "Couldn't create filter!"
        raise CommandError(text) from None
    return OK
