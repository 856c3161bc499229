"""The in-memory keyspace: `Context`, plus what the key and string commands need.

SCAN      A key keeps one slot of the table for as long as it exists, and a cursor is a slot's
          number. So a key that is there for a whole scan is returned exactly once.
Expiry    A key goes when it is next touched, or when `sweep` reaches it in deadline order.
Snapshot  Copy on write. A snapshot begins a new epoch, and moves each key into it as it is saved.
          A key of an older epoch goes to the snapshot before a command can change it.
Memory    `used_memory` counts all that a key keeps in the process, index and headers included.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import Protocol, cast

from probds._native.calls import direct_calls
from probds._native.dispatch import KEY_OVERHEAD, KeyspaceBase
from probds._native.key_table import Entry, KeyTable
from probds.commands import errors
from probds.commands.context import STRING, Context
from probds.commands.replies import CommandError
from probds.sortedset import SortedSet

EXPIRY_OVERHEAD = 128
"""Bytes that an expiry costs beyond two copies of the key: a number, and a sorted set's entry."""

EMPTY_SLOTS_PER_KEY = 10
"""Empty slots that one SCAN may pass for each key that it was asked for."""
SWEPT_AT_ONCE = 256
RANDOM_TRIES = 64


class Snapshot(Protocol):
    """What a keyspace needs of a snapshot that is under way."""

    def save(self, key: bytes, entry: Entry) -> None:
        """Save a key now, and move it into the keyspace's epoch."""

    def finish(self) -> None:
        """Save all the remaining keys now."""


class Watch:
    """The keys that one client watches, and whether any has changed."""

    def __init__(self) -> None:
        self.keys: set[bytes] = set()
        self.dirty = False


def memory_of(key: bytes, entry: Entry) -> int:
    """Return the bytes that a key counts for."""
    return KEY_OVERHEAD + len(key) + entry.size + (entry.expiry is not None) * expiry_size(key)


def expiry_size(key: bytes) -> int:
    return EXPIRY_OVERHEAD + 2 * len(key)


@direct_calls
class Keyspace(KeyspaceBase, Context):
    """Keys in this process. Its owner sets `now` before each command, and does the locking."""

    snapshot: Snapshot | None

    def __init__(self, max_memory: int | None = None) -> None:
        self.max_memory = sys.maxsize if max_memory is None else max_memory
        self.expired = self.expiries_set = 0
        self.on_shortage: Callable[[], object] | None = None
        """Called before memory is refused. It may raise `max_memory`."""
        self._string, self._deadlines = STRING, SortedSet()

    def __len__(self) -> int:
        return len(self._table)

    def __contains__(self, key: bytes) -> bool:
        return self.find(key) is not None

    def delete(self, key: bytes) -> bool:
        self.is_writing = True
        if (entry := self.find(key)) is None:
            return False
        self._remove(entry)
        self._touch(key)
        return True

    def expire(self, key: bytes, at: int | None) -> None:
        self.is_writing = True
        if (entry := self.find(key)) is None:
            return
        if at is not None:
            self._deadlines[key] = float(at)
            if entry.expiry is None:
                self.used_memory += expiry_size(key)
                self.expiries_set += 1
        elif entry.expiry is not None:
            self._deadlines.discard(key)
            self.used_memory -= expiry_size(key)
        entry.expiry = at
        self._touch(key)

    def replicate(self, *request: bytes) -> None:
        self.replicated.append(list(request))

    @property
    def expiring(self) -> int:
        """How many keys have an expiry."""
        return len(self._deadlines)

    def reserve_for_upkeep(self, size: int) -> None:
        """Like `reserve`, with a twentieth more: EXPIRE and RENAME help to mend a full server."""
        self.reserve(size - self.max_memory // 20)

    def expect_keys(self, count: int) -> None:
        """Size the index at once. Each size on the way would leave a hole in the heap."""
        self._table.reserve(count)

    def peek(self, key: bytes) -> Entry | None:
        """Return a key's entry, even if it has expired, with none of a lookup's effects."""
        return self._table.get(key)

    def clear(self) -> None:
        """Remove all keys, in O(N)."""
        if self.snapshot is not None:
            self.snapshot.finish()
        for key in filter(self._table.get, self._watches):
            self._mark_watches_dirty(key)
        self.changes += 1
        self.keys_changed += 1  # however many had expired unnoticed
        self._table, self.large = KeyTable(), {}
        self._deadlines = SortedSet()
        self.used_memory = self.scratch = 0

    def random_key(self) -> bytes | None:
        """Return one of the live keys, each as likely as the others."""
        while table := self._table:
            slots = (random.randrange(table.slot_count) for _ in range(RANDOM_TRIES))
            tried = (entry for slot in slots for entry in table.entries(slot, slot + 1, 1)[1])
            entry = next(tried, None) or table.nth(random.randrange(len(table)))
            if entry.expiry is None or entry.expiry >= self.now:
                return entry.key
            self.sweep(SWEPT_AT_ONCE)
        return None

    def scan(self, cursor: int, count: int) -> tuple[int, list[tuple[bytes, Entry]]]:
        """Return the next cursor, 0 at the end, and up to `count` live keys with their entries."""
        end, now = self._table.slot_count, self.now
        stop = min(end, cursor + count * EMPTY_SLOTS_PER_KEY)
        cursor, entries = self._table.entries(cursor, stop, count)
        live = [(one.key, one) for one in entries if one.expiry is None or one.expiry >= now]
        return (cursor if cursor < end else 0), live

    def sweep(self, most: int = sys.maxsize) -> int:
        """Drop up to `most` keys that have expired, and return how many went."""
        due = min(most, self._deadlines.count_by_score(None, float(self.now), inclusive=False))
        for done in range(0, due, SWEPT_AT_ONCE):
            for key, _ in self._deadlines.range(0, min(SWEPT_AT_ONCE, due - done)):
                self._drop_expired(cast(Entry, self._table.get(cast(bytes, key))))
        return due

    def average_ttl(self) -> int:
        """Estimate the milliseconds that expiring keys have left, from some evenly spaced ones."""
        step = self.expiring // 16 + 1
        ranks = range(step // 2, self.expiring, step)
        left = [max(self._deadlines.range(rank, rank + 1)[0][1] - self.now, 0) for rank in ranks]
        return int(sum(left) / len(left)) if left else 0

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

    def start_snapshot(self, snapshot: Snapshot) -> None:
        """Begin an epoch, in O(1). There is one snapshot at a time."""
        self.snapshot = snapshot
        self.epoch = (self.epoch + 1) % 2**32

    def end_snapshot(self) -> None:
        """Stop saving keys before they change."""
        self.snapshot = None

    def _find_room(self, size: int) -> None:
        if self.reservations in self.to_refuse:
            raise CommandError(errors.OUT_OF_MEMORY)
        while not self.has_room(size) and self.sweep(SWEPT_AT_ONCE):
            pass
        if self.scratch > self.max_memory // 5:  # the value that needed it may have gone since
            needs = (entry.size * entry.kind._scratch for entry in self.large.values())
            self.scratch = int(max(needs, default=0))
        if self.on_shortage is not None and not self.has_room(size):
            self.on_shortage()
        if not self.has_room(size):
            raise CommandError(errors.OUT_OF_MEMORY)

    def _remove(self, entry: Entry) -> None:
        self._unlink(entry)
        if entry.expiry is not None:
            self._deadlines.discard(entry.key)
            self.used_memory -= expiry_size(entry.key)
        if self._watches:
            self._mark_watches_dirty(entry.key)

    def _drop_expired(self, entry: Entry) -> None:
        self._remove(entry)
        self.expired += 1

    def _wrong_type(self) -> CommandError:
        return CommandError(errors.WRONG_TYPE)

    def _mark_watches_dirty(self, key: bytes) -> None:
        for watch in self._watches.get(key, ()):
            watch.dirty = True
