"""The in-memory keyspace: `Context`, plus what the key and string commands need.

SCAN      A key keeps one slot of the table for as long as it exists, and a cursor is a slot's
          number. So a key that is there for a whole scan is returned exactly once.
Expiry    A key goes when it is next touched, or when `sweep` reaches it in deadline order.
Flush     In a server, the keys are gone at once, and `tidy` frees them a few at a time.
Snapshot  Copy on write. A snapshot begins a new epoch, and moves each key into it as it is saved.
          A key of an older epoch goes to the snapshot before a command can change it.
Memory    `used_memory` counts all that a key keeps in the process, index and headers included.
"""

from __future__ import annotations

import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol

from probds._native.calls import direct_calls
from probds._native.dispatch import EXPIRY_OVERHEAD, KEY_OVERHEAD, KeyspaceBase
from probds._native.key_table import Entry, KeyTable
from probds.commands import errors
from probds.commands.context import STRING, Context
from probds.commands.replies import CommandError

EMPTY_SLOTS_PER_KEY = 10
"""Empty slots that one SCAN may pass for each key that it was asked for."""
KEYS_PER_STEP = 8
"""Few, since each of the last keys to go may hand megabytes of Python's heap to the system."""
BYTES_PER_STEP = 2**20
RANDOM_TRIES = 64
SWEPT_PER_TRY = 256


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
    return KEY_OVERHEAD + len(key) + entry.size + (entry.expiry is not None) * EXPIRY_OVERHEAD


def emptying(table: KeyTable) -> Iterator[int]:
    """Remove a table's keys one at a time, and yield what each counted for."""
    cursor = 0
    while table:
        cursor, (entry,) = table.entries(cursor, table.slot_count, 1)
        table.remove(entry)
        yield memory_of(entry.key, entry)


@direct_calls
class Keyspace(KeyspaceBase, Context):
    """Keys in this process. Its owner sets `now` before each command, and does the locking."""

    snapshot: Snapshot | None

    def __init__(self, max_memory: int | None = None) -> None:
        self.max_memory = sys.maxsize if max_memory is None else max_memory
        self.expiries_set = 0
        self.on_shortage: Callable[[], object] | None = None
        """Called before memory is refused. It may raise `max_memory`."""
        self.frees_in_steps = False
        """Whether `clear` may leave its keys to `tidy`, which the owner then has to call."""
        self._string = STRING
        self._flushed: deque[Iterator[int]] = deque()

    def __len__(self) -> int:
        return len(self._table)

    def __contains__(self, key: bytes) -> bool:
        return self.find(key) is not None

    def expire(self, key: bytes, at: int | None) -> None:
        self.is_writing = True
        if (entry := self.find(key)) is None:
            return
        added = (at is not None) - (entry.expiry is not None)
        self._table.set_expiry(entry, at)
        self.used_memory += added * EXPIRY_OVERHEAD
        self.expiries_set += added > 0
        self._touch(key)

    def replicate(self, *request: bytes) -> None:
        self.replicated.append(list(request))

    @property
    def expiring(self) -> int:
        """How many keys have an expiry."""
        return self._table.expiring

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
        """Remove all keys: in O(1) with `frees_in_steps`, and otherwise in O(N)."""
        if self.snapshot is not None:
            self.snapshot.finish()
        for key in filter(self._table.get, self._watches):
            self._mark_watches_dirty(key)
        self.changes += 1
        self.keys_changed += 1  # however many had expired unnoticed
        table, self._table, self.large = self._table, KeyTable(), {}
        if self.frees_in_steps and table:
            self._flushed.append(emptying(table))
            self.flushed_memory += self.used_memory
        self.used_memory = self.scratch = 0

    def random_key(self) -> bytes | None:
        """Return one of the live keys, each as likely as the others."""
        while table := self._table:
            slots = (random.randrange(table.slot_count) for _ in range(RANDOM_TRIES))
            tried = (entry for slot in slots for entry in table.entries(slot, slot + 1, 1)[1])
            entry = next(tried, None) or table.nth(random.randrange(len(table)))
            if entry.expiry is None or entry.expiry >= self.now:
                return entry.key
            self.sweep(SWEPT_PER_TRY)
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
        gone = 0
        while gone < most and self._drop_first_due() is not None:
            gone += 1
        return gone

    def tidy(self) -> bool:
        """Free a few keys that have expired or were flushed, and say whether there may be more."""
        freed = 0
        for _ in range(KEYS_PER_STEP):
            if (entry := self._drop_first_due()) is not None:
                freed += entry.size
            elif not self._flushed:
                return False
            elif size := next(self._flushed[0], 0):
                self.flushed_memory -= size
                freed += size
            else:
                self._flushed.popleft()
                if not self._flushed:  # one that failed for lack of memory went uncounted
                    self.flushed_memory = 0
            if freed >= BYTES_PER_STEP:
                break
        return True

    def average_ttl(self) -> int:
        """Estimate the milliseconds that expiring keys have left, from some evenly spaced ones."""
        step = self.expiring // 16 + 1
        ranks = range(step // 2, self.expiring, step)
        left = [max(self._table.deadline(rank) - self.now, 0) for rank in ranks]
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
        while not self.has_room(size) and self.tidy():
            pass
        if self.scratch > self.max_memory // 5:  # the value that needed it may have gone since
            needs = (entry.size * entry.kind._scratch for entry in self.large.values())
            self.scratch = int(max(needs, default=0))
        if self.on_shortage is not None and not self.has_room(size):
            self.on_shortage()
        if not self.has_room(size):
            raise CommandError(errors.OUT_OF_MEMORY)

    def _wrong_type(self) -> CommandError:
        return CommandError(errors.WRONG_TYPE)

    def _mark_watches_dirty(self, key: bytes) -> None:
        for watch in self._watches.get(key, ()):
            watch.dirty = True
