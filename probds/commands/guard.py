"""Keeps a module's handler from storing what could not be saved.

A new value is dumped once, as it is stored. One that changes in place is dumped before and after,
as long as it is small, so that a command's cost does not grow with its value.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from probds._native.key_table import Entry
from probds.commands import saving
from probds.commands.command import Command
from probds.commands.context import STRING, ZSET, ValueType
from probds.commands.keyspace import Keyspace
from probds.commands.replies import CommandError, Reply
from probds.commands.table import CommandTable
from probds.storage import Stored

SMALL_SIZE = 4096
LONG_DUMP = 16 * SMALL_SIZE
"""A type that gives this for a value that it calls small does not know its sizes."""


class Policy(enum.Enum):
    """What becomes of a command that stores such a value."""

    WARN = enum.auto()
    """It goes on. Its first mistake is reported, and it is not watched after that."""
    REFUSE = enum.auto()
    """It fails, and what it changed before is put back if all of that can be."""
    REPEAT = enum.auto()
    """It fails as one did that could not be put back: those are the ones in a journal."""
    ALLOW = enum.auto()
    """Nothing, for a journal from a release that refused none."""


class Before(NamedTuple):
    """A key as a command found it. Without `data`, a change in place cannot be undone."""

    kind: ValueType[Any]
    value: object
    expiry: int | None
    data: bytes | None


class Guard:
    """Runs the commands of users' modules for an engine."""

    def __init__(
        self, keyspace: Keyspace, table: CommandTable, report: Callable[[str], object]
    ) -> None:
        self.policy = Policy.WARN
        self.report = report
        self.on_doubt: Callable[[], object] = lambda: None
        """Called when a value is put back that a handler may have changed before it removed it."""
        self._keyspace = keyspace
        self._types = table.types
        self._reported: set[Command] = set()
        self._unmeasured: set[ValueType[Any]] = set()
        self._before: dict[bytes, Before | None] = {}
        self._changed_in_place: set[bytes] = set()
        self._mistake: str | None = None

    def call(self, command: Command, request: list[bytes]) -> Reply:
        """Do what `command.call` does."""
        keyspace, policy = self._keyspace, self.policy
        if policy is Policy.ALLOW or (policy is Policy.WARN and command in self._reported):
            return command.call(keyspace, request)
        keyspace.on_store = self._check_store
        if policy is Policy.REFUSE and command.writes:
            keyspace.on_lookup = self._remember
        try:
            return command.call(keyspace, request)
        finally:
            keyspace.on_store = keyspace.on_lookup = None
            try:
                if self._mistake is not None:  # even if the handler caught the error
                    self._conclude(command, self._mistake)
            finally:
                self._mistake = None
                self._before.clear()
                self._changed_in_place.clear()

    def _conclude(self, command: Command, mistake: str) -> None:
        if self.policy is Policy.WARN:
            self._reported.add(command)
            self.report(f"{command.name} stored what a server could not save: {mistake}")
            return
        if self.policy is Policy.REFUSE and command.writes:
            self._undo()
        raise CommandError(f"ERR '{command.label}' cannot store its value: {mistake}")

    def _remember(self, key: bytes, entry: Entry | None) -> None:
        if key not in self._before:
            self._before[key] = entry and Before(
                entry.kind, entry.value, entry.expiry, self._small_dump(entry)
            )

    def _is_worth_dumping(self, entry: Entry) -> bool:
        """No change in place keeps one of our own values from being saved."""
        kind = entry.kind
        is_small = entry.size - kind._overhead <= SMALL_SIZE and kind not in self._unmeasured
        return is_small and kind is not STRING and kind.dump is not Stored.to_bytes

    def _small_dump(self, entry: Entry) -> bytes | None:
        if not self._is_worth_dumping(entry):
            return None
        try:
            data = saving.dump(entry.kind, entry.value)
        except Exception:  # an earlier command's doing, which this one may be about to mend
            return None
        if len(data) > LONG_DUMP:
            self._unmeasured.add(entry.kind)
        return data

    def _check_store(
        self, key: bytes, entry: Entry | None, kind: ValueType[Any], value: object
    ) -> None:
        if entry is not None and entry.value is value and entry.kind is kind:
            self._changed_in_place.add(key)
            problem = self._problem_in_place(key, entry)
        else:
            problem = saving.why_not_kept(self._types, key, kind, value)
        if problem is not None:
            self._mistake = self._mistake or problem
            if self.policy is not Policy.WARN:
                raise CommandError(f"ERR {problem}")

    def _problem_in_place(self, key: bytes, entry: Entry) -> str | None:
        if not self._is_worth_dumping(entry):
            return None
        if self.policy is Policy.WARN and self._small_dump(entry) is None:
            return saving.why_unsavable(entry.kind, entry.value)
        if key not in self._before:
            return None
        problem = saving.why_unsavable(entry.kind, entry.value)
        # Replay takes no such dumps, so a command that stays in the journal must not fail here.
        return problem if problem and self._old_values() is not None else None

    def _old_values(self) -> dict[bytes, object] | None:
        """Return what the keys held before the command, or None if some of that is gone."""
        values = {}
        for key, before in self._before.items():
            if before is None:
                continue
            values[key] = before.value
            if before.data is not None:
                try:
                    values[key] = before.kind.load(before.data)
                except Exception:
                    return None
            elif type(before.value) is not bytes:
                is_emptied = before.kind is ZSET and not before.value
                if key in self._changed_in_place or is_emptied:
                    return None
        return values

    def _undo(self) -> None:
        keyspace = self._keyspace
        if (values := self._old_values()) is None:
            return
        is_untouched = not keyspace.keys_changed
        for key, before in self._before.items():
            if before is not None and before.data is None and type(before.value) is not bytes:
                entry = keyspace.peek(key)
                if entry is None or entry.value is not before.value:
                    self.on_doubt()
            if before is None:
                keyspace.delete(key)
            elif is_untouched:  # so that WATCH sees no change
                keyspace.recode(key, values[key])
            else:
                keyspace.put(key, before.kind, values[key])
                keyspace.expire(key, before.expiry)
        keyspace.keys_changed, keyspace.replicated = 0, []
