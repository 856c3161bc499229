"""HyperLogLog. To every other command its value is a string, as in Redis."""

from probds._native.hll import AddStep
from probds._native.item_handler import tries_all_first
from probds.commands.command import FAST, GROWS, Module, Trait
from probds.commands.context import STRING, Context
from probds.commands.grammar import Key, Many, Text
from probds.commands.replies import OK, CommandError, Reply
from probds.hyperloglog import HyperLogLog
from probds.storage import FormatError

module = Module("hll", "Distinct counts in 12 KiB, with Redis's bytes.")

NOT_A_SKETCH = "WRONGTYPE Key is not a valid HyperLogLog string value."
CORRUPT = "INVALIDOBJ Corrupted HLL object detected"
HEADER_SIZE = 16
DENSE_SIZE = 12304
CACHED_COUNT = slice(8, 16)


def check_header(data: bytes | bytearray) -> None:
    is_sparse = data.startswith(b"HYLL\1") and len(data) >= HEADER_SIZE
    if not is_sparse and not (data.startswith(b"HYLL\0") and len(data) == DENSE_SIZE):
        raise CommandError(NOT_A_SKETCH)


def decode(db: Context, key: bytes, value: bytes | bytearray) -> HyperLogLog:
    check_header(value)
    try:
        sketch = HyperLogLog.from_redis(value)
    except FormatError:
        raise CommandError(CORRUPT) from None
    db.recode(key, sketch)
    return sketch


def find_sketch(db: Context, key: bytes) -> HyperLogLog | None:
    value = db.get(key, STRING)
    return value if value is None or isinstance(value, HyperLogLog) else decode(db, key, value)


def find_sketches(db: Context, keys: list[bytes]) -> list[HyperLogLog]:
    found = [find_sketch(db, key) for key in dict.fromkeys(keys)]
    return [sketch for sketch in found if sketch is not None]


@module.command(
    "PFADD",
    flags=GROWS | FAST,
    args=[Key("key"), Many(Text("item"), optional=True)],
    reply="1 if the sketch changed, or 0",
    complexity="O(1) an item",
)
@tries_all_first(STRING, AddStep(), answers_each=False)
def add(db: Context, key: bytes, items: list[bytes]) -> Reply:
    """Add items to a HyperLogLog."""
    sketch = db.get(key, STRING)
    changed = sketch is None
    if not isinstance(sketch, HyperLogLog):
        sketch = HyperLogLog() if sketch is None else decode(db, key, sketch)
    try:
        for item in items:
            if sketch.add(item):
                changed = True
    finally:  # even out of memory, the host must hear of what did change
        if changed:
            db.put(key, STRING, sketch, keep_expiry=True)
    return 1 if changed else 0


@module.command(
    "PFCOUNT",
    flags=Trait.CACHES,
    args=[Many(Key("key"))],
    reply="the estimate",
    complexity="O(1) a key",
)
def count(db: Context, keys: list[bytes]) -> Reply:
    """Estimate the distinct items in the union of HyperLogLogs.

    With one key the count is cached in the value, which changes its bytes.
    """
    if len(keys) > 1:
        union = HyperLogLog()
        union.merge(*find_sketches(db, keys))
        return union.count()
    value = db.get(keys[0], STRING)
    if isinstance(value, bytes | bytearray):
        check_header(value)
        if (cached := int.from_bytes(value[CACHED_COUNT], "little", signed=True)) >= 0:
            return cached
    if (sketch := find_sketch(db, keys[0])) is None:
        return 0
    was_stale = sketch._is_stale
    estimate = sketch._redis_count()
    if was_stale:
        db.put(keys[0], STRING, sketch, keep_expiry=True)
    return estimate


@module.command(
    "PFMERGE",
    flags=GROWS,
    args=[Key("destination"), Many(Key("source", read_only=True), optional=True)],
    reply="OK",
    complexity="O(1) a key",
)
def merge(db: Context, destination: bytes, sources: list[bytes]) -> Reply:
    """Merge HyperLogLogs into the destination."""
    sketch = find_sketch(db, destination)
    others = find_sketches(db, sources)
    if sketch is None:
        sketch = HyperLogLog()
    sketch.merge(*others)
    db.put(destination, STRING, sketch, keep_expiry=True)
    return OK
