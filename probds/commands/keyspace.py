"""The in-memory keyspace: `Context`, plus what the key and string commands need.

SCAN      A key keeps one slot of a list for as long as it exists, and a cursor is an index into
          that list. So a key that is there for a whole scan is returned exactly once.
Expiry    A key goes when it is next touched, or when `sweep` reaches it in deadline order.
Snapshot  Copy on write: `start_snapshot` copies only the index. Any key that is touched before the
          snapshot has reached it is dumped first, so it shows one instant while commands carry on.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, cast

from probds._native.calls import direct_calls
from probds._native.dispatch import Entry, KeyspaceBase
from probds.commands import errors
from probds.commands.context import Context
from probds.commands.replies import CommandError
from probds.sortedset import SortedSet

KEY_OVERHEAD = 256
"""Bytes that a key costs beyond its name and value: its entry, index slots and object headers."""

EMPTY_SLOTS_PER_KEY = 10
"""Empty slots that one SCAN may pass for each key that it was asked for."""


class KeyDump(NamedTuple):
    """One key in a snapshot: the name of its type, its expiry, and its value as bytes."""

    key: bytes
    kind: str
    expiry: int | None
    data: bytes


class Watch:
    """The keys that one client watches, and whether any has changed."""

    def __init__(self) -> None:
        self.keys: set[bytes] = set()
        self.dirty = False


class Snapshot(Iterator[KeyDump]):
    """The keyspace as it was at one instant, to be read a key at a time."""

    def __init__(self, entries: dict[bytes, Entry]) -> None:
        self.unread = entries
        self._dumped_early: deque[KeyDump | Exception] = deque()

    def copy_before_write(self, key: bytes) -> None:
        """Dump a key that may be about to change. A failure is the snapshot's, not the caller's."""
        if (entry := self.unread.pop(key, None)) is not None:
            try:
                self._dumped_early.append(self._dump(key, entry))
            except Exception as error:
                self._dumped_early.append(error)

    def __next__(self) -> KeyDump:
        if self._dumped_early:
            if isinstance(dump := self._dumped_early.popleft(), Exception):
                raise dump
            return dump
        if not self.unread:
            raise StopIteration
        return self._dump(*self.unread.popitem())

    @staticmethod
    def _dump(key: bytes, entry: Entry) -> KeyDump:
        return KeyDump(key, entry.kind.name, entry.expiry, entry.kind.dump(entry.value))


@direct_calls
class Keyspace(KeyspaceBase, Context):
    """Keys in this process. Its owner sets `now` before each command, and does the locking."""

    def __init__(self, max_memory: int | None = None) -> None:
        self.max_memory = sys.maxsize if max_memory is None else max_memory
        self.expired = 0
        self._slots: list[bytes | None] = []
        self._free_slots: list[int] = []
        self._deadlines = SortedSet()

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: bytes) -> bool:
        return self.find(key) is not None

    def delete(self, key: bytes) -> bool:
        if self.find(key) is None:
            return False
        self._remove(key)
        self.changes += 1
        return True

    def expire(self, key: bytes, at: int | None) -> None:
        if (entry := self.find(key)) is None:
            return
        if at is None:
            self._deadlines.discard(key)
        else:
            self._deadlines[key] = float(at)
        entry.expiry = at
        self._touch(key)

    def replicate(self, *request: bytes) -> None:
        self.replicated.append(list(request))

    @property
    def expiring(self) -> int:
        """How many keys have an expiry."""
        return len(self._deadlines)

    def clear(self) -> None:
        """Remove all keys, in O(N)."""
        for key in self._watches.keys() & self._entries.keys():
            self._mark_watches_dirty(key)
        self.changes += bool(self._entries)
        self._entries, self._slots, self._free_slots = {}, [], []
        self._deadlines = SortedSet()
        self.used_memory = 0

    def scan(self, cursor: int, count: int) -> tuple[int, list[tuple[bytes, Entry]]]:
        """Return the next cursor, 0 at the end, and up to `count` live keys with their entries."""
        found: list[tuple[bytes, Entry]] = []
        stop = min(len(self._slots), cursor + count * EMPTY_SLOTS_PER_KEY)
        while cursor < stop and len(found) < count:
            key = self._slots[cursor]
            cursor += 1
            if key is not None:
                entry = self._entries[key]
                if entry.expiry is None or entry.expiry >= self.now:
                    found.append((key, entry))
        return (cursor if cursor < len(self._slots) else 0), found

    def sweep(self, most: int) -> int:
        """Drop up to `most` keys that have expired, and return how many went."""
        due = min(most, self._deadlines.count_by_score(float("-inf"), float(self.now - 1)))
        for key, _ in self._deadlines.range(0, due):
            self._drop_expired(cast(bytes, key))
        return due

    def watch(self, key: bytes, watch: Watch) -> None:
        """Make `watch` dirty when this key changes or expires."""
        self.find(key)  # a key that had expired already is not a change
        watch.keys.add(key)
        self._watches.setdefault(key, set()).add(watch)

    def unwatch(self, watch: Watch) -> bool:
        """Stop watching, and say whether any watched key changed or expired meanwhile."""
        for key in watch.keys:
            self.find(key)
            self._watches[key].remove(watch)
            if not self._watches[key]:
                del self._watches[key]
        dirty, watch.dirty, watch.keys = watch.dirty, False, set()
        return dirty

    def start_snapshot(self) -> Snapshot:
        """Return a snapshot, for an O(N) copy of the index. There is one at a time."""
        self._snapshot = snapshot = Snapshot(self._entries.copy())
        return snapshot

    def end_snapshot(self) -> None:
        """Stop dumping keys for the snapshot before they change."""
        self._snapshot = None

    def _create(self, key: bytes) -> Entry:
        if self._free_slots:
            entry = Entry(self._free_slots.pop())
            self._slots[entry.slot] = key
        else:
            entry = Entry(len(self._slots))
            self._slots.append(key)
        self._entries[key] = entry
        self.used_memory += KEY_OVERHEAD + len(key)
        return entry

    def _remove(self, key: bytes) -> None:
        entry = self._entries.pop(key)
        self.used_memory -= KEY_OVERHEAD + len(key) + entry.size
        if entry.expiry is not None:
            self._deadlines.discard(key)
        if self._entries:
            self._slots[entry.slot] = None
            self._free_slots.append(entry.slot)
        else:
            self._slots, self._free_slots = [], []
        self._mark_watches_dirty(key)

    def _drop_expired(self, key: bytes) -> None:
        self._remove(key)
        self.expired += 1

    def _wrong_type(self) -> CommandError:
        return CommandError(errors.WRONG_TYPE)

    def _out_of_memory(self) -> CommandError:
        return CommandError(errors.OUT_OF_MEMORY)

    def _mark_watches_dirty(self, key: bytes) -> None:
        for watch in self._watches.get(key, ()):
            watch.dirty = True
