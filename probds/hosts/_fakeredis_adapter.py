"""Every use of fakeredis's internals. It has no supported way to add a command or reach a key.

The `fakeredis` extra admits only versions that the tests have run against.
"""

from __future__ import annotations

import functools
import io
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from probds._native.resp_writer import ReplyWriter
from probds.commands import WRONG_TYPE, Command, CommandError, Context, ValueType, ZsetAccess
from probds.commands.binding import Call

try:
    from fakeredis import _msgs
    from fakeredis._commands import COMMANDS_WITH_SUB, SUPPORTED_COMMANDS, Signature
    from fakeredis._core import CommandItem, Database
    from fakeredis._helpers import SimpleError, SimpleString
    from fakeredis._socket import FakeSocket
    from fakeredis.model import AfterAny, BaseModel, BeforeAny, ZSet
except ImportError as error:
    raise ImportError(
        f"{error}; probds's `fakeredis` extra installs a version that it can extend"
    ) from error

_PAYLOAD_MARK = b"probds module value\0"


def has_command(name: str) -> bool:
    """Say whether fakeredis has a command of this lower-case name, or of its first word."""
    return name in SUPPORTED_COMMANDS or name.split()[0] in SUPPORTED_COMMANDS


def add_command(name: str, command: Command, run: Call, undo: ExitStack) -> None:
    """Answer a lower-case name with `run(database, request)`, until `undo` is closed."""

    def method(socket: Any, *arguments: bytes) -> object:
        writer = ReplyWriter(sys.maxsize, socket._resp_version)
        writer.add(run(socket._db, [*command.words, *arguments]))
        return _read_reply(io.BytesIO(writer.take()), SimpleString)

    attribute = f"_probds_{id(method)}"
    setattr(FakeSocket, attribute, method)
    undo.callback(delattr, FakeSocket, attribute)

    if name in SUPPORTED_COMMANDS:
        undo.callback(SUPPORTED_COMMANDS.__setitem__, name, SUPPORTED_COMMANDS[name])
    else:
        undo.callback(SUPPORTED_COMMANDS.pop, name, None)
    fixed: Any = (bytes,) * (abs(command.arity) - len(command.words))
    repeated: Any = (bytes,) if command.arity < 0 else ()
    flags: Any = [_msgs.FLAG_SKIP_CONVERT_TO_RESP2]
    SUPPORTED_COMMANDS[name] = Signature(name, attribute, fixed, repeated, flags=flags)

    container, _, subcommand = name.partition(" ")
    if subcommand and container not in COMMANDS_WITH_SUB:
        COMMANDS_WITH_SUB.add(container)
        undo.callback(COMMANDS_WITH_SUB.discard, container)


def _read_reply(resp: io.BytesIO, status: Callable[[bytes], object]) -> object:
    """Turn RESP into what fakeredis hands a client. It leaves the inside of a map as it is."""
    tag, line = resp.read(1), resp.readline()[:-2]
    if tag == b"+":
        return status(line)
    if tag == b"-":
        return SimpleError(line.decode(errors="replace"))
    if tag == b"#":
        return line == b"t"
    if tag in b":,":
        return int(line) if tag == b":" else float(line)
    if tag == b"_" or (size := int(line)) < 0:
        return None
    if tag == b"$":
        return resp.read(size + 2)[:-2]
    if tag == b"%":
        return {_read_reply(resp, bytes): _read_reply(resp, bytes) for _ in range(size)}
    return [_read_reply(resp, status) for _ in range(size)]


class ModuleValue(BaseModel):
    """A value of a module's own type, in the form that fakeredis can keep at a key."""

    def __init__(self, kind: ValueType[Any], value: object) -> None:
        self.kind, self.value = kind, value

    def model_type(self) -> bytes:  # type: ignore[override]
        """Return the reply to TYPE."""
        return self.kind.name.encode()


@functools.cache  # once and for good, since values outlive their commands
def extend_dump_and_restore(load: Callable[[str, bytes], ModuleValue]) -> None:
    """Carry a module's value as a marked string: RESTORE unpickles only fakeredis's own types."""
    socket_class: Any = FakeSocket
    plain_dump, plain_restore = socket_class.dump, socket_class.restore

    def dump(socket: Any, key: CommandItem) -> object:
        if not isinstance(stored := key.value, ModuleValue):
            return plain_dump(socket, key)
        string = stored.model_type() + b"\0" + stored.kind.dump(stored.value)
        return _PAYLOAD_MARK + plain_dump(socket, CommandItem(key.key, key.db, default=string))

    def restore(socket: Any, key: CommandItem, ttl: int, payload: bytes, *options: bytes) -> object:
        if not payload.startswith(_PAYLOAD_MARK):
            return plain_restore(socket, key, ttl, payload, *options)
        payload, string = payload.removeprefix(_PAYLOAD_MARK), CommandItem(key.key, key.db)
        plain_restore(socket, string, 0, payload)
        try:
            name, _, data = string.value.partition(b"\0")
            stored = load(name.decode(), data)
        except Exception as error:  # a module's `load` may raise anything
            raise SimpleError("ERR Bad data format") from error
        reply = plain_restore(socket, key, ttl, payload, *options)
        if key.value is not None:  # or it has expired already
            key.update(stored)
        return reply

    socket_class.dump, socket_class.restore = dump, restore


def zset_items(stored: object) -> Iterable[tuple[bytes, float]] | None:
    """Return the members and scores of fakeredis's sorted set, or None for any other value."""
    return stored.items() if isinstance(stored, ZSet) else None


def stored_zset(items: Iterable[tuple[bytes, float]]) -> object:
    """Return these members and scores as fakeredis's sorted set."""
    zset = ZSet()
    for member, score in items:
        zset.add(member, score)
    return zset


class FakeKeys(Context):
    """One database of fakeredis, with its values as it stores them. A subclass converts those."""

    def __init__(self, db: Database) -> None:
        self.now = math.floor(round(db.time * 1000, 3))
        self._db = db

    def read(self, key: bytes) -> object:
        """Return what is stored at a key, or None."""
        return self._item(key).value

    def write(self, key: bytes, stored: object, *, keep_expiry: bool = True) -> None:
        """Store a value, and tell the clients that watch the key. None removes it."""
        item = self._item(key)
        item.update(stored)
        if not keep_expiry:
            item.expireat = None
        item.writeback()

    def delete(self, key: bytes) -> bool:
        if existed := key in self._db:
            self.write(key, None)
        return existed

    def expire(self, key: bytes, at: int | None) -> None:
        if key in self._db:
            item = self._item(key)
            item.expireat = None if at is None else at / 1000
            item.writeback()

    def zset(self, key: bytes) -> ZsetAccess:
        return _FakeZset(self, key)

    def _item(self, key: bytes) -> CommandItem:
        return CommandItem(key, self._db, self._db.get(key))


class _FakeZset:
    """`ZsetAccess` over fakeredis's own sorted set."""

    def __init__(self, keys: FakeKeys, key: bytes) -> None:
        stored = keys.read(key)
        if not isinstance(stored, ZSet | None):
            raise CommandError(WRONG_TYPE)
        self._keys, self._key, self._zset = keys, key, stored or ZSet()

    def __len__(self) -> int:
        return len(self._zset)

    def __contains__(self, member: bytes) -> bool:
        return member in self._zset

    def members(self) -> Iterator[bytes]:
        return iter(self._zset)

    def score_at(self, rank: int) -> float:
        return float(self._zset._byscore[rank][0])

    def member_at(self, rank: int) -> bytes:
        return bytes(self._zset._byscore[rank][1])

    def count(self, low: float, high: float) -> int:
        first: Any = (low, BeforeAny())
        last: Any = (high, AfterAny())
        return self._zset.zcount(first, last)

    def add(self, member: bytes, score: float) -> None:
        self._zset.add(member, float(score))
        self._keys.write(self._key, self._zset)

    def remove(self, member: bytes) -> None:
        if member in self._zset:
            self._zset.discard(member)
            self._keys.write(self._key, self._zset)

    def remove_lowest(self, count: int) -> None:
        if lowest := list(self._zset.islice_score(0, count)):
            for _, member in lowest:
                self._zset.discard(member)
            self._keys.write(self._key, self._zset)
