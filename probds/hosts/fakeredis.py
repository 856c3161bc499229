"""Modules of commands inside fakeredis, for unit tests.

fakeredis has no supported way to add a command, so this uses its internals, and the `fakeredis`
extra admits only versions that the tests have run against.
"""

from __future__ import annotations

import io
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, TypeVar, cast

from probds._native.resp_writer import ReplyWriter
from probds.commands import STRING, WRONG_TYPE, ZSET, Command, CommandError, Context, Module
from probds.commands.context import ValueType, ZsetAccess
from probds.commands.engine import failure_reply
from probds.hosts._guests import guest_table
from probds.sortedset import SortedSet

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

__all__ = ["mount"]

Value = TypeVar("Value")

_kinds: dict[str, ValueType[Any]] = {}


def mount(*modules: Module | str, prefix: str = "", replace: bool = False) -> ExitStack:
    """Give every fakeredis client in this process the commands of these modules.

    They stay until the result is closed, or its `with` block ends. A name that fakeredis already
    has raises ValueError, unless `replace` is set.

    >>> import fakeredis
    >>> with mount("limit"):
    ...     fakeredis.FakeRedis().execute_command("RL.HIT", "api:ann", 10, 60_000)
    [1, 9, 0, 60000]
    """
    table = guest_table(modules, prefix)
    for name in table:
        if not replace and {name.lower(), name.lower().split()[0]} & SUPPORTED_COMMANDS.keys():
            raise ValueError(
                f"fakeredis already has a command named {name}; pass a prefix, or replace=True"
            )
    _kinds.update(table.types)
    undo = ExitStack()
    for name, command in table.items():
        _register(name.lower(), command, undo)
    return undo


def _register(name: str, command: Command, undo: ExitStack) -> None:
    def method(socket: Any, *arguments: bytes) -> object:
        try:
            reply = command.call(_FakeKeys(socket._db), [*command.words, *arguments])
        except Exception as error:
            reply = failure_reply(command, error)
        writer = ReplyWriter(sys.maxsize, socket._resp_version)
        writer.add(reply)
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


class _Held(BaseModel):
    """A value of a module's own type. fakeredis pickles it for DUMP and COPY."""

    def __init__(self, kind: ValueType[Any], value: object) -> None:
        self.kind, self.value = kind, value

    def model_type(self) -> bytes:  # type: ignore[override]
        return self.kind.name.encode()

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (self.kind.name, self.kind.dump(self.value))


def _restore(name: str, data: bytes) -> _Held:
    return _Held(_kinds[name], _kinds[name].load(data))


class _FakeKeys(Context):
    """Strings and sorted sets are fakeredis's own: `get` copies one, `changed` writes it back."""

    def __init__(self, db: Database) -> None:
        self.now = math.floor(round(db.time * 1000, 3))
        self._db = db
        self._copies: dict[bytes, tuple[ValueType[Any], Any]] = {}

    def item(self, key: bytes) -> CommandItem:
        return CommandItem(key, self._db, self._db.get(key))

    def write(self, key: bytes, stored: object, *, keep_expiry: bool = True) -> None:
        self._copies.pop(key, None)
        item = self.item(key)
        item.update(stored)
        if not keep_expiry:
            item.expireat = None
        item.writeback()

    def get(self, key: bytes, kind: ValueType[Value]) -> Value | None:
        if (stored := self.item(key).value) is None:
            return None
        if isinstance(stored, _Held) and stored.kind is kind:
            return cast(Value, stored.value)
        if key not in self._copies:
            if isinstance(stored, bytes):
                self._copies[key] = STRING, stored
            elif isinstance(stored, ZSet):
                self._copies[key] = ZSET, SortedSet(stored.items())
        copied_kind, copy = self._copies.get(key, (None, None))
        if copied_kind is not kind:
            raise CommandError(WRONG_TYPE)
        return cast(Value, copy)

    def put(
        self, key: bytes, kind: ValueType[Any], value: Any, *, keep_expiry: bool = False
    ) -> None:
        stored: bytes | ZSet | _Held = _Held(kind, value)
        if kind is STRING:
            stored = STRING.dump(value)
        elif kind is ZSET:
            stored = ZSet()
            for member, score in value.items():
                stored.add(member, score)
        self.write(key, stored, keep_expiry=keep_expiry)
        if not isinstance(stored, _Held):
            self._copies[key] = kind, value

    def changed(self, key: bytes) -> None:
        if key in self._copies:
            self.put(key, *self._copies[key], keep_expiry=True)
        else:
            self.write(key, self.item(key).value)

    def recode(self, key: bytes, value: object) -> None:
        if key in self._copies:
            self._copies[key] = self._copies[key][0], value
        elif isinstance(stored := self.item(key).value, _Held):
            stored.value = value

    def delete(self, key: bytes) -> bool:
        if existed := key in self._db:
            self.write(key, None)
        return existed

    def expire(self, key: bytes, at: int | None) -> None:
        if key in self._db:
            item = self.item(key)
            item.expireat = None if at is None else at / 1000
            item.writeback()

    def zset(self, key: bytes) -> ZsetAccess:
        return _FakeZset(self, key)


class _FakeZset:
    def __init__(self, keys: _FakeKeys, key: bytes) -> None:
        stored = keys.item(key).value
        if not isinstance(stored, ZSet | None):
            raise CommandError(WRONG_TYPE)
        self._keys, self._key, self._zset = keys, key, stored or ZSet()

    def __len__(self) -> int:
        return len(self._zset)

    def members(self) -> Iterator[bytes]:
        return iter(self._zset)

    def score_at(self, rank: int) -> float:
        return float(self._zset._byscore[rank][0])

    def count(self, low: float, high: float) -> int:
        first: Any = (low, BeforeAny())
        last: Any = (high, AfterAny())
        return self._zset.zcount(first, last)

    def add(self, member: bytes, score: float) -> None:
        self._zset.add(member, float(score))
        self._keys.write(self._key, self._zset)

    def remove_lowest(self, count: int) -> None:
        if lowest := list(self._zset.islice_score(0, count)):
            for _, member in lowest:
                self._zset.discard(member)
            self._keys.write(self._key, self._zset)
