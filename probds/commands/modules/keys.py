"""Commands on keys of any type: removal, expiry, listing."""

from probds._native.dispatch import EXPIRY_OVERHEAD, LARGE_SIZE
from probds._native.key_table import Entry
from probds.commands import errors, saving
from probds.commands.command import FAST, GROWS, OVERRIDABLE, TIMED, WRITE, Module
from probds.commands.grammar import Choice, Flag, Int, Key, Many, Maybe, Option, Text
from probds.commands.keyspace import Keyspace, memory_of
from probds.commands.replies import OK, CommandError, Reply, Status
from probds.commands.scanning import CURSOR, PATTERN, SCAN_OPTIONS, Matcher

module = Module("keys", "Keys of any type, and their expiry.")

KEY = Key("key")
KEYS = Many(KEY)
FLUSH_MODE = Maybe(Choice("mode", ["ASYNC", "SYNC"]))
DATABASE = Int(
    "db",
    least=-(2**31),
    most=2**31 - 1,
    range_error=f"ERR value is out of range, value must between {-(2**31)} and {2**31 - 1}",
)


def deadline(amount: int, unit: int, origin: int, command: str) -> int:
    """Return `amount` units of milliseconds after `origin`, if that fits in 64 bits."""
    if not -(2**63) <= amount * unit < 2**63 - origin:
        raise CommandError(f"ERR invalid expire time in '{command}' command")
    return amount * unit + origin


def expire_or_delete(db: Keyspace, key: bytes, at: int) -> None:
    if at <= db.now:
        db.delete(key)
    else:
        db.expire(key, at)


def set_expiry(db: Keyspace, entry: Entry, at: int) -> None:
    """For a command that is not refused up front when memory is full."""
    if entry.expiry is None and at > db.now:
        db.reserve_for_upkeep(EXPIRY_OVERHEAD)
    expire_or_delete(db, entry.key, at)


@module.command("DEL", flags=WRITE, args=[KEYS], reply="keys removed", complexity="O(size)")
@module.command("UNLINK", flags=WRITE, args=[KEYS], reply="keys removed", complexity="O(size)")
def delete(db: Keyspace, keys: list[bytes]) -> Reply:
    """Remove keys."""
    return sum(map(db.delete, keys))


@module.command("EXISTS", flags=FAST, args=[KEYS], reply="a count", complexity="O(1) a key")
def exists(db: Keyspace, keys: list[bytes]) -> Reply:
    """Count how many of the keys exist."""
    return sum(key in db for key in keys)


@module.command("TYPE", flags=FAST, args=[KEY], reply="the type's name, or none")
def type_name(db: Keyspace, key: bytes) -> Reply:
    """Name the type of a key's value."""
    entry = db.find(key)
    return Status(entry.kind.name if entry else "none")


def move(db: Keyspace, key: bytes, new_key: bytes, *, replace: bool) -> bool:
    entry = db.find(key)
    if entry is None:
        raise CommandError("ERR no such key")
    if key == new_key or (not replace and new_key in db):
        return False
    if (growth := memory_of(new_key, entry) - memory_of(key, entry)) > 0:
        db.reserve_for_upkeep(growth)
    db.put(new_key, entry.kind, entry.value)
    db.expire(new_key, entry.expiry)
    return db.delete(key)


@module.command("RENAME", flags=WRITE, args=[KEY, Key("newkey")], reply="OK")
def rename(db: Keyspace, key: bytes, new_key: bytes) -> Reply:
    """Move a value and its expiry to another key, replacing what was there."""
    move(db, key, new_key, replace=True)
    return OK


@module.command("RENAMENX", flags=WRITE | FAST, args=[KEY, Key("newkey")], reply="1 if moved, or 0")
def rename_if_free(db: Keyspace, key: bytes, new_key: bytes) -> Reply:
    """Move a value and its expiry to a key that is not in use."""
    return int(move(db, key, new_key, replace=False))


def clone(entry: Entry) -> object:
    kind, value = entry.kind, entry.value
    if entry.size >= LARGE_SIZE and kind._scratch:  # its own `copy` needs a whole dump as well
        return saving.load_stream(kind, saving.as_stream(saving.dump_pieces(kind, value)))
    return kind.copy(value)


def only_database(word: bytes) -> int:
    if DATABASE.convert(word):
        raise CommandError("ERR DB index is out of range")
    return 0


@module.command(
    "COPY",
    flags=GROWS,
    args=[Key("source", read_only=True), Key("destination")],
    options=[Option("DB", Text("destination-db", only_database)), Flag("REPLACE")],
    reply="1 if copied, or 0",
    complexity="O(size)",
)
def copy(db: Keyspace, source: bytes, destination: bytes, /, **options: object) -> Reply:
    """Copy a value and its expiry to another key. The only DB is 0."""
    if source == destination:
        raise CommandError("ERR source and destination objects are the same")
    entry = db.find(source)
    if entry is None or (destination in db and "replace" not in options):
        return 0
    db.reserve(entry.size)
    db.put(destination, entry.kind, clone(entry))
    db.expire(destination, entry.expiry)
    return 1


def declare_expire(name: str, amount_name: str, unit: int, *, relative: bool) -> None:
    def expire(db: Keyspace, key: bytes, amount: int, **conditions: bool) -> Reply:
        nx, xx, gt, lt = map(conditions.get, ("nx", "xx", "gt", "lt"))
        if nx and (xx or gt or lt):
            raise CommandError(
                "ERR NX and XX, GT or LT options at the same time are not compatible"
            )
        if gt and lt:
            raise CommandError("ERR GT and LT options at the same time are not compatible")
        at = deadline(amount, unit, db.now if relative else 0, name.lower())
        if (entry := db.find(key)) is None:
            return 0
        old = entry.expiry
        if (xx or gt) if old is None else (nx or (gt and at <= old) or (lt and at >= old)):
            return 0
        set_expiry(db, entry, at)
        return 1

    expire.__doc__ = f"Let a key expire {'after a while' if relative else 'at a Unix time'}."
    module.command(
        name,
        flags=WRITE | FAST | TIMED,
        args=[KEY, Int(amount_name)],
        options=[Flag("NX"), Flag("XX"), Flag("GT"), Flag("LT")],
        unknown="ERR Unsupported option {word}",
        reply="1 if the expiry was set, or 0",
        complexity="O(log N)",
    )(expire)


def declare_ttl(name: str, unit_name: str, unit: int, *, relative: bool) -> None:
    def ttl(db: Keyspace, key: bytes) -> Reply:
        entry = db.find(key)
        if entry is None or entry.expiry is None:
            return -1 if entry else -2
        return (entry.expiry - (db.now if relative else 0) + unit // 2) // unit

    ttl.__doc__ = f"Return {'how long a key has left' if relative else 'when a key expires'}."
    reply = f"{unit_name}; -1 if it never expires, -2 if it is missing"
    module.command(name, flags=FAST, args=[KEY], reply=reply)(ttl)


declare_expire("EXPIRE", "seconds", 1000, relative=True)
declare_expire("PEXPIRE", "milliseconds", 1, relative=True)
declare_expire("EXPIREAT", "unix-seconds", 1000, relative=False)
declare_expire("PEXPIREAT", "unix-milliseconds", 1, relative=False)
declare_ttl("TTL", "seconds", 1000, relative=True)
declare_ttl("PTTL", "milliseconds", 1, relative=True)
declare_ttl("EXPIRETIME", "Unix seconds", 1000, relative=False)
declare_ttl("PEXPIRETIME", "Unix milliseconds", 1, relative=False)


@module.command("PERSIST", flags=WRITE | FAST, args=[KEY], reply="1 if it had an expiry, or 0")
def persist(db: Keyspace, key: bytes) -> Reply:
    """Remove a key's expiry."""
    entry = db.find(key)
    if entry is None or entry.expiry is None:
        return 0
    db.expire(key, None)
    return 1


@module.command("KEYS", args=[PATTERN], reply="the keys", complexity="O(N)")
def keys(db: Keyspace, matches: Matcher) -> Reply:
    """List all keys that match a glob pattern."""
    _, found = db.scan(0, 2**62)
    return [key for key, _ in found if matches(key)]


@module.command(
    "SCAN",
    args=[CURSOR],
    options=[*SCAN_OPTIONS, Text("TYPE")],
    reply="the next cursor, 0 at the end, and some keys",
    complexity="O(count)",
)
def scan(
    db: Keyspace,
    cursor: int,
    *,
    match: Matcher | None = None,
    count: int = 10,
    type: bytes | None = None,
) -> Reply:
    """List keys a few at a time. A key that exists throughout is listed once."""
    cursor, found = db.scan(cursor, count)
    if type is not None:
        found = [pair for pair in found if pair[1].kind.name.lower().encode() == type.lower()]
    return [b"%d" % cursor, [key for key, _ in found if match is None or match(key)]]


@module.command("RANDOMKEY", flags=OVERRIDABLE, reply="a key, or null")
def random_key(db: Keyspace) -> Reply:
    """Pick a key at random."""
    return db.random_key()


@module.command("DBSIZE", flags=FAST, reply="a count")
def size(db: Keyspace) -> Reply:
    """Count the keys, with any that have expired but are not cleared away yet."""
    return len(db)


@module.command("FLUSHDB", flags=WRITE, args=[FLUSH_MODE], reply="OK", complexity="O(N)")
@module.command("FLUSHALL", flags=WRITE, args=[FLUSH_MODE], reply="OK", complexity="O(N)")
def flush(db: Keyspace, mode: str | None) -> Reply:
    """Remove all keys."""
    db.clear()
    return OK


@module.command(
    "MEMORY USAGE",
    args=[KEY],
    options=[Option("SAMPLES", Int("count", least=0, range_error=errors.SYNTAX))],
    reply="bytes, or null",
)
def memory_usage(db: Keyspace, key: bytes, *, samples: int = 0) -> Reply:
    """Return the memory that a key counts for. The whole value is always measured."""
    entry = db.find(key)
    return memory_of(key, entry) if entry else None
