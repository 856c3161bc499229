"""Keeps a server's directory up to date: commits, syncs and compactions.

A compaction is due when the journals are longer than the snapshot, or slower to replay than a few
snapshots are to write, or when most of the snapshot's data is gone. So the disk and a restart both
follow the data, and not its history.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

from probds._files import replacing
from probds.commands.engine import Engine
from probds.commands.guard import Policy
from probds.hosts.server import frames, layout
from probds.hosts.server.capture import Capture
from probds.hosts.server.journal import Journal, JournalFile
from probds.hosts.server.recovery import recover

log = logging.getLogger("probds")

Result = TypeVar("Result")

SYNC_INTERVAL = 1.0
MAX_RETRY_DELAY = 60.0
LEAST_REPLAY_SECONDS = 0.5
REPLAY_PER_SAVE = 8
"""Seconds of replay that are worth one of saving, so compaction adds an eighth to the writes."""
MOST_BYTES, MOST_SECONDS = 3, 2
"""At these multiples of what made a compaction due, writes wait for it."""
SLACK_BYTES = 2**20
LEAST_SHRINKAGE = 4 * 2**20


class Directory:
    """Loads an engine from a directory and keeps the directory up to date. Not for threads."""

    def __init__(self, path: Path, engine: Engine, fsync: str, compact_after: int) -> None:
        self.path = path
        self.compactions = 0
        self.compaction_error: Exception | None = None
        self.saved_at = time.time()
        self.is_publishing = False
        """Whether another thread is replacing the snapshot and removing journals."""
        self._engine = engine
        self._fsync = fsync
        self._compact_after = compact_after
        self._snapshot = path / layout.SNAPSHOT
        self._compaction: Generator[Future[Any] | None, None, None] | None = None
        self._awaited: Future[Any] | None = None
        self._disk = ThreadPoolExecutor(2, "probds-fsync")
        self._syncing: Future[None] | None = None
        self._sync_at = self._retry_at = self._seconds_compacting = 0.0
        self._retry_delay = 1.0
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as cleanup:
            self._lock = cleanup.enter_context(layout.lock(path))
            found = recover(path, engine)
            self._older, self.replay_seconds = found.journals, found.replay_seconds
            last = max(self._older, default=0)
            self._older.pop(last, None)
            self.journal = Journal(self._open_journal(last))
            cleanup.pop_all()
        if not found.is_current:
            try:
                self._switch_to(self._open_journal(last + 1))
            except OSError as error:
                self.journal.fail(error)
        self.snapshot_size = self._snapshot.stat().st_size if self._snapshot.exists() else 0
        self._memory_at_save = found.snapshot_memory
        self._save_seconds = found.load_seconds / 4  # until one is timed; loading is the slower
        self.changes_at_save = engine.keyspace.changes if self._is_saved else 0
        engine.recorder, engine._guard.policy = self.journal, Policy.REFUSE
        engine._guard.on_doubt = self.journal.require_snapshot

    @property
    def is_compacting(self) -> bool:
        """Whether a compaction has begun and not ended."""
        return self._compaction is not None

    @property
    def journal_size(self) -> int:
        """Bytes in all the journals that a restart would replay."""
        return sum(self._older.values(), self.journal.file.size)

    @property
    def is_overdue(self) -> bool:
        """Whether writes should wait for a compaction. They never wait for one that fails."""
        return self.compaction_error is None and self._exceeds(
            MOST_BYTES, MOST_SECONDS, SLACK_BYTES
        )

    def files(self) -> dict[str, int]:
        """Return the names and lengths of what holds every commit, unless `is_publishing`."""
        journals = self._older | {self.journal.file.generation: self.journal.file.size}
        sizes, first = {}, 0
        if self._snapshot.exists() or 0 not in journals:
            first = frames.read_header(self._snapshot, frames.SNAPSHOT_MAGIC).generation
            sizes[layout.SNAPSHOT] = self._snapshot.stat().st_size
        return sizes | {layout.journal_name(n): size for n, size in journals.items() if n >= first}

    def commit(self) -> bool:
        """Write what is pending, and say whether it may be acknowledged."""
        self.journal.commit(sync=self._fsync == "always")
        if self.journal.needs_snapshot:
            self.save()
            self.journal.needs_snapshot = False  # if that failed, `maintain` tries again
        return self.journal.failure is None

    def maintain(self) -> None:
        """Start whatever is due: the periodic fsync, or a compaction."""
        now = time.monotonic()
        if self._syncing is not None and self._syncing.done():
            self._await_sync()
        due = self._fsync == "everysec" and now >= self._sync_at and self._syncing is None
        if due and self.journal.failure is None and not self.journal.file.is_synced:
            self._sync_at = now + SYNC_INTERVAL
            self._syncing = self._disk.submit(self.journal.file.sync)
        is_due = self._exceeds(1, 1, 0) or self._has_shrunk or self.journal.failure is not None
        if is_due and now >= self._retry_at:
            self.start_compaction()

    def start_compaction(self) -> None:
        """Begin a compaction, unless one is under way. `step` does its work."""
        if self._compaction is None:
            self._compaction, self._seconds_compacting = self._compact(), 0.0

    def step(self, *, waits: bool = False) -> bool:
        """Advance a compaction a little, and say whether the next step can follow at once."""
        if self._compaction is None or not (self._awaited is None or self._awaited.done()):
            return False
        started = time.thread_time()
        try:
            self._awaited = next(self._compaction)
        except StopIteration:
            self.compactions += 1
            self.compaction_error, self._retry_delay = None, 1.0
            self._save_seconds = self._seconds_compacting
        except Exception as error:
            log.error("cannot save a snapshot in %s: %s", self.path, str(error) or "out of memory")
            self.compaction_error = error
            self._retry_at = time.monotonic() + self._retry_delay
            self._retry_delay = min(2 * self._retry_delay, MAX_RETRY_DELAY)
        else:
            self._seconds_compacting += time.thread_time() - started
            self._save_seconds = max(self._save_seconds, self._seconds_compacting)
            if waits and self._awaited is not None:
                wait([self._awaited])
            return waits or self._awaited is None
        self._compaction = self._awaited = None
        return False

    def save(self) -> None:
        """Compact now, to the end. `compaction_error` then tells how it went."""
        self._end_compaction()
        self.start_compaction()
        while self.step(waits=True):
            pass

    def close(self, *, save: bool = False) -> None:
        """Sync the journal, save a snapshot if asked and needed, and release the directory."""
        with ExitStack() as cleanup:
            cleanup.callback(self._lock.close)
            cleanup.callback(lambda: self.journal.file.close())
            cleanup.callback(self._disk.shutdown)
            self._end_compaction()
            self._await_sync()
            self.journal.commit(sync=True)
            self._engine.recorder = None
            if save and (self._has_shrunk or not self._is_saved):
                self.save()

    @property
    def _is_saved(self) -> bool:
        is_empty = self.journal_size == frames.FILE_START * (len(self._older) + 1)
        return is_empty and self.journal.failure is None

    @property
    def _has_shrunk(self) -> bool:
        """Whether a restart would load twice as much as is left, only to drop it."""
        return self._memory_at_save > 2 * self._engine.keyspace.used_memory + LEAST_SHRINKAGE

    def _exceeds(self, bytes_factor: int, seconds_factor: int, slack: int) -> bool:
        most_bytes = bytes_factor * max(self._compact_after, self.snapshot_size) + slack
        most_seconds = max(LEAST_REPLAY_SECONDS, REPLAY_PER_SAVE * self._save_seconds)
        return self.journal_size > most_bytes or self.replay_seconds > seconds_factor * most_seconds

    def _open_journal(self, generation: int) -> JournalFile:
        return JournalFile(self.path / layout.journal_name(generation), generation)

    def _switch_to(self, file: JournalFile) -> None:
        old, self.journal.file = self.journal.file, file
        self._older[old.generation] = old.size
        old.close()

    def _await_sync(self) -> None:
        if self._syncing is not None and isinstance(error := self._syncing.exception(), OSError):
            self.journal.fail(error)
        self._syncing = None

    def _on_disk_thread(self, work: Callable[[], Result]) -> Generator[Future[Any], None, Result]:
        yield (future := self._disk.submit(work))
        return future.result()

    def _rotate(self) -> Generator[Future[Any], None, None]:
        """Move on to an empty journal, so that the keys as they are now precede it."""
        self.journal.commit(sync=False)
        old = self.journal.file
        if old.size == frames.FILE_START and old.generation and self.journal.failure is None:
            return
        self._sync_at = time.monotonic() + SYNC_INTERVAL
        if self._syncing is not None:
            yield self._syncing
            self._await_sync()
        if self.journal.failure is None:  # most of it now, so that clients wait only for the rest
            self._syncing = self._disk.submit(old.sync)
            yield self._syncing
        fresh = yield from self._on_disk_thread(lambda: self._open_journal(old.generation + 1))
        self._await_sync()
        self.journal.commit(sync=True)
        self.journal.needs_snapshot = False
        self.journal.discard()  # what a failed journal has left, the snapshot covers
        self._switch_to(fresh)

    def _compact(self) -> Generator[Future[Any] | None, None, None]:
        yield from self._rotate()
        generation, failure = self.journal.file.generation, self.journal.failure
        covered_seconds, changes = self.replay_seconds, self._engine.keyspace.changes
        memory = self._engine.keyspace.used_memory
        with ExitStack() as unpublished:
            stream = unpublished.enter_context(replacing(self._snapshot))
            with closing(Capture(self._engine, stream, generation)) as capture:
                while capture.step():
                    self.snapshot_size = max(self.snapshot_size, capture.writer.size)
                    yield None
            publish = unpublished.pop_all().close
        self.is_publishing = True
        try:
            yield from self._on_disk_thread(publish)
            yield from self._on_disk_thread(lambda: layout.remove_obsolete(self.path, generation))
        finally:
            self.is_publishing = False
        self._older, self.snapshot_size = {}, capture.writer.size
        self.replay_seconds -= covered_seconds
        self.saved_at, self.changes_at_save, self._memory_at_save = time.time(), changes, memory
        if failure is not None:
            log.warning("a snapshot was saved, so writes are accepted again")
            self.journal.failure = None

    def _end_compaction(self) -> None:
        """Drop a compaction that is writing keys. One that only awaits the disk goes on."""
        while self._awaited is not None:
            wait([self._awaited])
            self.step()
        if self._compaction is not None:
            compaction, self._compaction = self._compaction, None
            compaction.close()
