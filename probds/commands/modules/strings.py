"""Strings and counters."""

import sysconfig

from probds._native.dispatch import KEY_OVERHEAD
from probds._native.long_double import LONGEST_DECIMAL, add_decimals
from probds._native.numbers import parse_int
from probds.commands import errors
from probds.commands.command import FAST, GROWS, OVERRIDABLE, TIMED, WRITE, Module
from probds.commands.context import STRING, Context
from probds.commands.grammar import Flag, Int, Key, Many, OneOf, Option, Text
from probds.commands.keyspace import Keyspace
from probds.commands.modules.keys import deadline, expire_or_delete, persist, set_expiry
from probds.commands.replies import OK, CommandError, Reply
from probds.hyperloglog import HyperLogLog

module = Module("strings", "Strings and counters.")

MAX_STRING_SIZE = 512 * 2**20
GROWING_COPIES = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
"""That build's allocator holds a large string twice as it grows, where glibc moves its pages."""
NO_DIGESTS = "ERR IFDEQ and IFDNE are not supported; compare values with IFEQ or IFNE"

KEY = Key("key")
VALUE = Text("value")
NUMBER = Int("number")
EXPIRIES = (
    Option("EX", Text("seconds")),
    Option("PX", Text("milliseconds")),
    Option("EXAT", Text("unix-seconds")),
    Option("PXAT", Text("unix-milliseconds")),
)
EXPIRY_UNITS = {"ex": (1000, True), "px": (1, True), "exat": (1000, False), "pxat": (1, False)}


def read(db: Context, key: bytes) -> bytes | bytearray | None:
    """Return a string without a copy. It may change with the next command, so do not reply it."""
    value = db.get(key, STRING)
    return value.to_redis() if isinstance(value, HyperLogLog) else value


def expiry_time(db: Context, option: str, amount: int, command: str) -> int:
    if amount <= 0:
        raise CommandError(f"ERR invalid expire time in '{command}' command")
    unit, relative = EXPIRY_UNITS[option]
    return deadline(amount, unit, db.now if relative else 0, command)


def holds(db: Keyspace, key: bytes, test: str, operand: object) -> bool:
    """Say whether a condition of SET or DELEX is met."""
    if test in ("nx", "xx"):
        return (key in db) == (test == "xx")
    if test in ("ifdeq", "ifdne"):
        raise CommandError(NO_DIGESTS)
    return (read(db, key) == operand) == (test == "ifeq")


@module.command("GET", flags=FAST, args=[KEY], reply="the value, or null")
def get(db: Context, key: bytes) -> Reply:
    """Return a string."""
    value = db.get(key, STRING)
    return value if value is None or type(value) is bytes else STRING.dump(value)


@module.command(
    "SET",
    flags=GROWS | TIMED,
    args=[KEY, VALUE],
    options=[
        OneOf("presence", Flag("NX"), Flag("XX")),
        OneOf(
            "comparison",
            Option("IFEQ", Text("old-value")),
            Option("IFNE", Text("old-value")),
            Option("IFDEQ", Text("digest")),
            Option("IFDNE", Text("digest")),
        ),
        Flag("GET"),
        OneOf("expiry", *EXPIRIES, Flag("KEEPTTL")),
    ],
    reply="OK, or null if the condition is not met; with GET, the old value",
)
def set_string(
    db: Keyspace,
    key: bytes,
    value: bytes,
    *,
    get: bool = False,
    expiry: tuple[str, bytes] | None = None,
    **conditions: tuple[str, object],
) -> Reply:
    """Store a string in place of any value. IFDEQ and IFDNE are refused."""
    if not (get or expiry or conditions):
        db.put(key, STRING, value)
        return OK
    # Redis takes these two only in the other order, and then tests presence first.
    if conditions and list(conditions) == ["presence", "comparison"]:
        raise CommandError(errors.SYNTAX)
    at = None
    if expiry and expiry[0] != "keepttl":
        at = expiry_time(db, expiry[0], NUMBER.convert(expiry[1]), "set")
    old = db.get(key, STRING) if get else None
    met = not conditions or all(holds(db, key, *one) for one in reversed(conditions.values()))
    if met:
        db.put(key, STRING, value, keep_expiry=expiry is not None)
        if at is not None:
            expire_or_delete(db, key, at)
    if old is not None:
        return STRING.dump(old)
    return OK if met and not get else None


@module.command("SETNX", flags=GROWS | FAST, args=[KEY, VALUE], reply="1 if stored, or 0")
def set_if_missing(db: Keyspace, key: bytes, value: bytes) -> Reply:
    """Store a string at a key that is not in use."""
    if key in db:
        return 0
    db.put(key, STRING, value)
    return 1


def set_expiring(db: Context, key: bytes, value: bytes, at: int) -> Reply:
    db.put(key, STRING, value, keep_expiry=True)
    db.expire(key, at)
    return OK


@module.command("SETEX", flags=GROWS | TIMED, args=[KEY, Int("seconds"), VALUE], reply="OK")
def set_for_seconds(db: Context, key: bytes, seconds: int, value: bytes) -> Reply:
    """Store a string that expires after some seconds."""
    return set_expiring(db, key, value, expiry_time(db, "ex", seconds, "setex"))


@module.command("PSETEX", flags=GROWS | TIMED, args=[KEY, Int("milliseconds"), VALUE], reply="OK")
def set_for_milliseconds(db: Context, key: bytes, milliseconds: int, value: bytes) -> Reply:
    """Store a string that expires after some milliseconds."""
    return set_expiring(db, key, value, expiry_time(db, "px", milliseconds, "psetex"))


@module.command("GETDEL", flags=WRITE | FAST, args=[KEY], reply="the value, or null")
def get_and_delete(db: Context, key: bytes) -> Reply:
    """Return a string and remove its key."""
    value = get(db, key)
    db.delete(key)
    return value


@module.command(
    "GETEX",
    flags=WRITE | FAST | TIMED | OVERRIDABLE,
    args=[KEY],
    options=[OneOf("expiry", *EXPIRIES, Flag("PERSIST"))],
    reply="the value, or null",
)
def get_and_expire(db: Keyspace, key: bytes, *, expiry: tuple[str, bytes] | None = None) -> Reply:
    """Return a string, and set or remove its expiry."""
    if (value := get(db, key)) is None or expiry is None:
        return value
    if expiry[0] == "persist":
        persist(db, key)
    elif entry := db.find(key):
        set_expiry(db, entry, expiry_time(db, expiry[0], NUMBER.convert(expiry[1]), "getex"))
    return value


@module.command(
    "GETSET", flags=GROWS | FAST | OVERRIDABLE, args=[KEY, VALUE], reply="the old value, or null"
)
def get_and_set(db: Keyspace, key: bytes, value: bytes) -> Reply:
    """SET with GET."""
    return set_string(db, key, value, get=True)


@module.command(
    "MGET",
    flags=FAST,
    args=[Many(KEY)],
    reply="the values, null where there is no string",
    complexity="O(1) a key",
)
def get_many(db: Keyspace, keys: list[bytes]) -> Reply:
    """Return several strings."""
    values = {
        key: STRING.dump(entry.value)
        for key in set(keys)
        if (entry := db.find(key)) and entry.kind is STRING
    }
    return [values.get(key) for key in keys]


@module.command(
    "MSET",
    flags=GROWS,
    args=[Many(KEY, VALUE, error=errors.ARITY)],
    reply="OK",
    complexity="O(1) a key",
)
def set_many(db: Context, pairs: list[tuple[bytes, bytes]]) -> Reply:
    """Store several strings at once."""
    db.reserve(sum(KEY_OVERHEAD + len(key) + len(value) for key, value in pairs))
    for key, value in pairs:
        db.put(key, STRING, value)
    return OK


@module.command(
    "MSETNX",
    flags=GROWS | OVERRIDABLE,
    args=[Many(KEY, VALUE, error=errors.ARITY)],
    reply="1 if stored, or 0",
    complexity="O(1) a key",
)
def set_many_if_missing(db: Keyspace, pairs: list[tuple[bytes, bytes]]) -> Reply:
    """Store several strings, or none if any of the keys is in use."""
    if any(key in db for key, _ in pairs):
        return 0
    set_many(db, pairs)
    return 1


@module.command(
    "DELEX",
    flags=WRITE | FAST,
    args=[KEY, Many(Text("condition"), optional=True)],
    reply="1 if removed, or 0",
)
def delete_if(db: Keyspace, key: bytes, condition: list[bytes]) -> Reply:
    """Remove a key, if the condition holds: none, `IFEQ value` or `IFNE value`."""
    if len(condition) not in (0, 2):
        raise CommandError(errors.ARITY.format(command="delex"))
    entry = db.find(key)
    if entry and condition:
        if entry.kind is not STRING:
            raise CommandError("ERR Key should be of string type if conditions are specified")
        test = condition[0].lower().decode("latin-1")
        if test not in ("ifeq", "ifne", "ifdeq", "ifdne"):
            raise CommandError("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE")
        if not holds(db, key, test, condition[1]):
            return 0
    return int(db.delete(key))


@module.command("STRLEN", flags=FAST, args=[KEY], reply="bytes")
def length(db: Context, key: bytes) -> Reply:
    """Return the length of a string."""
    return len(read(db, key) or b"")


@module.command(
    "GETRANGE", args=[KEY, Int("start"), Int("end")], reply="the bytes", complexity="O(length)"
)
def get_range(db: Context, key: bytes, start: int, end: int) -> Reply:
    """Return part of a string; `end` is included and negative offsets count from the back."""
    value = read(db, key) or b""
    if end < start < 0:
        return b""
    start, end = (max(at + len(value), 0) if at < 0 else at for at in (start, end))
    return bytes(value[start : end + 1])


def overwrite(db: Context, key: bytes, old: bytes | bytearray, offset: int, data: bytes) -> int:
    """Edit in place, so that a run of appends takes linear time."""
    if (end := offset + len(data)) > MAX_STRING_SIZE:
        raise CommandError("ERR string exceeds maximum allowed size (proto-max-bulk-len)")
    is_copied = not isinstance(old, bytearray) or (GROWING_COPIES and end > len(old))
    db.reserve(max(end, len(old)) if is_copied else end - len(old))
    value = old if isinstance(old, bytearray) else bytearray(old)
    value += bytes(max(end - len(value), 0))
    memoryview(value)[offset:end] = data
    db.put(key, STRING, value, keep_expiry=True)
    return len(value)


@module.command("APPEND", flags=GROWS | FAST, args=[KEY, VALUE], reply="the new length")
def append(db: Context, key: bytes, value: bytes) -> Reply:
    """Add bytes to the end of a string."""
    old = read(db, key) or b""
    return overwrite(db, key, old, len(old), value)


@module.command(
    "SETRANGE",
    flags=GROWS,
    args=[KEY, Int("offset", least=0, range_error="ERR offset is out of range"), VALUE],
    reply="the new length",
    complexity="O(length)",
)
def set_range(db: Context, key: bytes, offset: int, value: bytes) -> Reply:
    """Overwrite part of a string, padding with zero bytes up to the offset."""
    old = read(db, key) or b""
    return overwrite(db, key, old, offset, value) if value else len(old)


@module.command("INCR", flags=GROWS | FAST, args=[KEY], reply="the new value")
@module.command("INCRBY", flags=GROWS | FAST, args=[KEY, Int("increment")], reply="the new value")
def increment(db: Context, key: bytes, amount: int = 1) -> Reply:
    """Add to a 64-bit counter, which starts at 0."""
    old = read(db, key)
    value = 0 if old is None else parse_int(bytes(old[:32]))
    if value is None:
        raise CommandError(errors.NOT_INTEGER)
    value += amount
    if not -(2**63) <= value < 2**63:
        raise CommandError("ERR increment or decrement would overflow")
    db.put(key, STRING, b"%d" % value, keep_expiry=True)
    return value


@module.command("DECR", flags=GROWS | FAST, args=[KEY], reply="the new value")
@module.command("DECRBY", flags=GROWS | FAST, args=[KEY, Int("decrement")], reply="the new value")
def decrement(db: Context, key: bytes, amount: int = 1) -> Reply:
    """Subtract from a 64-bit counter, which starts at 0."""
    if amount == -(2**63):
        raise CommandError("ERR decrement would overflow")
    return increment(db, key, -amount)


@module.command(
    "INCRBYFLOAT",
    flags=GROWS | FAST | OVERRIDABLE,
    args=[KEY, Text("increment")],
    reply="the new value, to 17 decimals",
)
def increment_decimal(db: Context, key: bytes, amount: bytes) -> Reply:
    """Add to a number, which starts at 0. The sum is taken in C's `long double`, as in Redis."""
    old = read(db, key)
    try:
        value = add_decimals(b"0" if old is None else bytes(old[:LONGEST_DECIMAL]), amount)
    except ValueError:
        raise CommandError(errors.NOT_FLOAT) from None
    except OverflowError:
        raise CommandError("ERR increment would produce NaN or Infinity") from None
    db.put(key, STRING, value, keep_expiry=True)
    db.replicate(b"SET", key, value, b"KEEPTTL")  # another processor may round differently
    return value
