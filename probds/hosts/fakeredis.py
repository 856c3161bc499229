"""Modules of commands inside fakeredis, for unit tests."""

from __future__ import annotations

import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar, cast

from probds.commands import (
    STRING,
    WRONG_TYPE,
    ZSET,
    Command,
    CommandError,
    CommandTable,
    Module,
    saving,
)
from probds.commands.context import ValueType, make_zset
from probds.commands.engine import failure_reply
from probds.hosts import _fakeredis_adapter as adapter
from probds.hosts._external import external_table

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
    table = external_table(modules, prefix)
    for name in table:
        if not replace and adapter.has_command(name.lower()):
            raise ValueError(
                f"fakeredis already has a command named {name}; pass a prefix, or replace=True"
            )
    _kinds.update(table.types)
    adapter.extend_dump_and_restore(_restore)
    undo = ExitStack()
    for name, command in table.items():
        adapter.add_command(name.lower(), command, partial(_run, table, command), undo)
    return undo


def _run(table: CommandTable, command: Command, db: Any, request: list[bytes]) -> object:
    try:
        return command.call(_FakeContext(db, table.types), request)
    except Exception as error:
        return failure_reply(command, error)


class _PicklableValue(adapter.ModuleValue):
    """COPY goes through `__reduce__`. Stored pickles name `_restore`, which must stay here."""

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (self.kind.name, self.kind.dump(self.value))


def _restore(name: str, data: bytes) -> _PicklableValue:
    return _PicklableValue(_kinds[name], _kinds[name].load(data))


class _FakeContext(adapter.FakeKeys):
    """Strings and sorted sets are fakeredis's own: `get` copies one, `changed` writes it back."""

    def __init__(self, db: Any, types: dict[str, ValueType[Any]]) -> None:
        super().__init__(db)
        self._types = types
        self._copies: dict[bytes, tuple[ValueType[Any], Any]] = {}

    def write(self, key: bytes, stored: object, *, keep_expiry: bool = True) -> None:
        self._copies.pop(key, None)
        super().write(key, stored, keep_expiry=keep_expiry)

    def get(self, key: bytes, kind: ValueType[Value]) -> Value | None:
        if (stored := self.read(key)) is None:
            return None
        if isinstance(stored, _PicklableValue) and stored.kind is kind:
            return cast(Value, stored.value)
        if key not in self._copies:
            if isinstance(stored, bytes):
                self._copies[key] = STRING, stored
            elif (items := adapter.zset_items(stored)) is not None:
                self._copies[key] = ZSET, make_zset(items)
        copied_kind, copy = self._copies.get(key, (None, None))
        if copied_kind is not kind:
            raise CommandError(WRONG_TYPE)
        return cast(Value, copy)

    def put(
        self, key: bytes, kind: ValueType[Any], value: Any, *, keep_expiry: bool = False
    ) -> None:
        self._warn_if_unsavable(key, kind, value)
        stored: object = _PicklableValue(kind, value)
        if kind is STRING:
            stored = STRING.dump(value)
        elif kind is ZSET:
            stored = adapter.stored_zset(value.items())
        self.write(key, stored, keep_expiry=keep_expiry)
        if not isinstance(stored, _PicklableValue):
            self._copies[key] = kind, value

    def _warn_if_unsavable(self, key: bytes, kind: ValueType[Any], value: object) -> None:
        """fakeredis saves nothing, but the server that it stands in for would refuse this."""
        if kind is ZSET or getattr(self.read(key), "value", None) is value:
            return
        if problem := saving.why_not_kept(self._types, key, kind, value):
            message = f"a handler stored what a server could not save: {problem}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def changed(self, key: bytes) -> None:
        if key in self._copies:
            self.put(key, *self._copies[key], keep_expiry=True)
        else:
            self.write(key, self.read(key))

    def recode(self, key: bytes, value: object) -> None:
        if key in self._copies:
            self._copies[key] = self._copies[key][0], value
        elif isinstance(stored := self.read(key), _PicklableValue):
            stored.value = value
