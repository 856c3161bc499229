"""`Engine(checking=True)`: holds each command to the rules that hosts rely on.

It dumps every value that a command looks at, before and after, so it is for tests.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from probds._native.key_table import Entry
from probds.commands import saving
from probds.commands.command import Command, Trait
from probds.commands.context import STRING, ValueType
from probds.commands.keyspace import Keyspace
from probds.commands.replies import CommandError, Reply
from probds.commands.table import CommandTable
from probds.storage import Stored


class Saved(NamedTuple):
    """A key as a snapshot would have it. `data` is None if its value cannot be dumped."""

    kind: ValueType[Any]
    expiry: int | None
    data: bytes | None


def saved(entry: Entry | None) -> Saved | None:
    if entry is None:
        return None
    try:
        return Saved(entry.kind, entry.expiry, saving.dump(entry.kind, entry.value))
    except Exception:
        return Saved(entry.kind, entry.expiry, None)


class Checker:
    """Runs every command for an engine, in place of its `Guard`, and reports each broken rule."""

    def __init__(
        self, keyspace: Keyspace, table: CommandTable, report: Callable[[str], object]
    ) -> None:
        self._keyspace = keyspace
        self._table = table
        self._report = report
        self._before: dict[bytes, Saved | None] = {}
        self._stored: set[bytes] = set()
        self._mistakes: list[str] = []

    def call(self, command: Command, request: list[bytes]) -> Reply:
        """Do what `command.call` does."""
        keyspace, failed = self._keyspace, True
        self._before, self._stored, self._mistakes = {}, set(), []
        keyspace.on_lookup, keyspace.on_store = self._remember, self._check_store
        try:
            reply = command.call(keyspace, request)
            failed = isinstance(reply, CommandError)
            return reply
        finally:
            keyspace.on_lookup = keyspace.on_store = None
            for mistake in (*self._mistakes, *self._broken_rules(command, request, failed)):
                self._report(f"{command.name} {mistake}")

    def _remember(self, key: bytes, entry: Entry | None) -> None:
        if key not in self._before:
            self._before[key] = saved(entry)

    def _check_store(
        self, key: bytes, entry: Entry | None, kind: ValueType[Any], value: object
    ) -> None:
        self._stored.add(key)
        if (problem := saving.why_not_kept(self._table.types, key, kind, value)) is not None:
            self._mistakes.append(f"stored what a server could not save: {problem}")
            raise CommandError(f"ERR {problem}")

    def _broken_rules(self, command: Command, request: list[bytes], failed: bool) -> Iterator[str]:
        keyspace, writable = self._keyspace, declared_keys(command, request)
        has_changed = bool(keyspace.keys_changed or keyspace.replicated)
        is_caching = Trait.CACHES in command.flags
        for key, before in self._before.items():
            entry = keyspace.peek(key)
            after = saved(entry)
            if key not in writable:
                yield f"used the key {key!r}, which its arguments do not declare as a Key"
            if after != before:
                has_changed = True
                if not writable.get(key, True):
                    yield f"changed the key {key!r}, which it declares read_only"
                if before and after and before.data != after.data and key not in self._stored:
                    yield f"changed the value of {key!r} in place, and did not call db.changed"
            is_new = after and after.data is not None and key in self._stored
            if entry and is_new and (loss := lost_in_saving(entry.kind, entry.value)):
                yield f"left a value at {key!r} that does not survive saving: {loss}"
        for words in keyspace.replicated:
            try:
                self._table._substitute(command, words)
            except Exception as error:
                yield f"replicated a request that cannot run: {error}"
        if has_changed and not command.writes and not is_caching:
            yield "changed keys, but its flags have neither WRITE nor GROWS"
        if has_changed and failed and not self._mistakes:
            yield "changed keys and then failed; check everything before the first change"


def declared_keys(command: Command, request: list[bytes]) -> dict[bytes, bool]:
    """Return the keys that a request names, each with whether it may be written."""
    keys = command._declared_keys(request)
    written = {key for key, declared in keys if not declared.read_only}
    return {key: key in written for key, _ in keys}


def lost_in_saving(kind: ValueType[Any], value: object) -> str | None:
    try:
        data = saving.dump(kind, value)
        copies = {"load(dump(value))": kind.load(data)}
        if kind.load_stream is not None:
            for name, pieces in ("dump", [data]), ("dump_pieces", saving.dump_pieces(kind, value)):
                copies[f"load_stream of {name}"] = kind.load_stream(saving.as_stream(pieces))
        for name, copy in copies.items():
            # Ours have other forms of the same value, and tests of their own for what they save.
            is_ours = kind is STRING or (kind.dump is Stored.to_bytes and not fields(value))
            if not (saving.dump(kind, copy) == data if is_ours else is_same(value, copy)):
                return f"{name} is {copy!r:.200}, not {value!r:.200}"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def fields(value: object) -> dict[str, object]:
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    named = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return named | getattr(value, "__dict__", {})


def is_same(one: Any, other: Any) -> bool:
    """Compare by `==` where a class defines it, and otherwise by its attributes."""
    if not any("__eq__" in vars(base) for base in type(one).__mro__[:-1]):
        return type(one) is type(other) and is_same(fields(one), fields(other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and type(one) is type(other):
        return len(one) == len(other) and all(map(is_same, one, other))
    equal = (one == other) | ((one != one) & (other != other))  # NaN survives as NaN
    return bool(equal.all() if hasattr(equal, "all") else equal)  # arrays compare by element
