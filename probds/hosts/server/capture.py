"""Saves the keys as they were at one instant, a step at a time, while commands carry on.

No value is copied. A small one is written out just before a command can change it. A large one is
written in pieces, and only the clients that would change it wait for that.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from probds._native.key_table import Entry
from probds.commands.engine import Engine
from probds.hosts.server.snapshot import Writer

KEYS_PER_STEP = 128
BYTES_PER_STEP = 64 * 1024


class SaveError(Exception):
    """A value's own type could not save it."""


class Capture:
    """The keyspace's `Snapshot`, from now until `close`. Keys that expire first are left out."""

    def __init__(self, engine: Engine, stream: BinaryIO, generation: int) -> None:
        self._keyspace = keyspace = engine.keyspace
        self.writer = Writer(stream, generation, engine)
        self.keys, self.saved = len(keyspace), 0
        self._large = dict.fromkeys(keyspace.large)  # the last is the next to be written
        self._open: tuple[bytes, Entry, Iterator[None]] | None = None
        self._cursor: int | None = 0
        self._error: Exception | None = None
        keyspace.start_snapshot(self)

    def holds_up(self, keys: list[bytes]) -> bool:
        """Say whether any of these is a large value yet to be written. It then goes first."""
        is_held = False
        for key in keys:
            if key in self._large:
                self._large[key] = self._large.pop(key)
                is_held = True
        return is_held

    @property
    def has_large_values(self) -> bool:
        """Whether any is still to be written."""
        return bool(self._large)

    def step(self) -> bool:
        """Write a little, and say whether there is more. Raise OSError or SaveError."""
        if self._error is not None:
            raise self._error
        if self._large:
            self._write_piece()
        elif self._cursor is not None:
            self._write_some_keys(self._cursor)
        else:
            self.writer.close()
            return False
        return True

    def save(self, key: bytes, entry: Entry) -> None:
        """Write a key now. A failure is the snapshot's, and not that of the command that runs."""
        if key not in self._large:
            entry.epoch = self._keyspace.epoch
            self.saved += 1
            try:
                self.writer.add(key, entry)
            except Exception as error:
                self._fail(key, error)
        while key in self._large:  # a command that did not declare this key
            self.holds_up([key])
            self._write_piece()

    def finish(self) -> None:
        """Write all the remaining keys now."""
        while self._large:
            self._write_piece()
        while self._cursor is not None:
            self._write_some_keys(self._cursor)

    def close(self) -> None:
        """Let the keyspace go on without it."""
        if self._keyspace.snapshot is self:
            self._keyspace.end_snapshot()

    def _write_some_keys(self, cursor: int) -> None:
        epoch, size = self._keyspace.epoch, 0
        cursor, found = self._keyspace.scan(cursor, KEYS_PER_STEP)
        self._cursor = cursor or None
        for key, entry in found:
            if size > BYTES_PER_STEP:
                self._cursor = entry.slot
                break
            if entry.epoch != epoch:
                size += entry.size
                self.save(key, entry)
        if self._error is not None:
            self._cursor = None

    def _write_piece(self) -> None:
        if self._open is None:
            key = next(reversed(self._large))
            entry = self._keyspace.peek(key)
            if entry is None or entry.epoch == self._keyspace.epoch:  # it has expired
                del self._large[key]
                return
            self._open = key, entry, self.writer.add_in_pieces(key, entry)
        key, entry, steps = self._open
        try:
            next(steps)
        except StopIteration:
            entry.epoch, self._open = self._keyspace.epoch, None
            self.saved += 1
            del self._large[key]
        except Exception as error:
            self._fail(key, error)

    def _fail(self, key: bytes, error: Exception) -> None:
        if not isinstance(error, OSError | MemoryError):
            cause = f"{type(error).__name__}: {error}"
            error = SaveError(f"the key {key[:200]!r} cannot be saved ({cause})")
        self._error = self._error or error
        self._large, self._open = {}, None
        self.close()
