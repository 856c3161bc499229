"""The server's directory: one snapshot, and the journals that follow it.

    lock         held for as long as a server runs here
    snapshot     all keys as they were when journal.N began; its header gives N
    journal.N    and N + 1 and so on while a compaction has not finished

A compaction starts the next journal, writes a snapshot beside the old one, renames it into place
and only then removes older journals. After a crash at any step, the snapshot that is in place
and the journals from its generation on hold every committed write once.
"""

from __future__ import annotations

import fcntl
import logging
import os
import time
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

from probds.commands.engine import Engine
from probds.hosts.server import frames, journal, snapshot
from probds.hosts.server.journal import Journal, JournalFile
from probds.storage import FormatError, replacing

log = logging.getLogger("probds")

SYNC_INTERVAL = 1.0
MAX_RETRY_DELAY = 60.0


class Directory:
    """Loads an engine from a directory and keeps the directory up to date. Not for threads."""

    def __init__(self, path: Path, engine: Engine, fsync: str, compact_after: int) -> None:
        self.path = path
        self.compactions = 0
        self.compaction_error: Exception | None = None
        self._engine = engine
        self._fsync = fsync
        self._compact_after = compact_after
        self._snapshot = path / "snapshot"
        self._snapshot_size = self._older_size = 0
        self._compaction: Generator[bool, None, None] | None = None
        self._disk = ThreadPoolExecutor(2, "probds-fsync")
        self._syncing: Future[None] | None = None
        self._sync_at = self._retry_at = 0.0
        self._retry_delay = 1.0
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as cleanup:
            self._lock = cleanup.enter_context((path / "lock").open("ab"))
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OSError(f"{path} is in use by another probds server") from None
            self.journal = Journal(self._open_journal(self._recover()))
            cleanup.pop_all()
        engine.recorder = self.journal

    @property
    def is_compacting(self) -> bool:
        """Whether a compaction has begun and not ended."""
        return self._compaction is not None

    @property
    def journal_size(self) -> int:
        """Bytes in all the journals that a restart would replay."""
        return self._older_size + self.journal.file.size

    def commit(self) -> bool:
        """Write what is pending, and say whether it may be acknowledged."""
        self.journal.commit(sync=self._fsync == "always")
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
        outgrown = self.journal_size > max(self._compact_after, self._snapshot_size)
        if (outgrown or self.journal.failure is not None) and now >= self._retry_at:
            self.start_compaction()

    def start_compaction(self) -> None:
        """Begin a compaction, unless one is under way. `step` does its work."""
        self._compaction = self._compaction or self._compact()

    def step(self) -> bool:
        """Advance a compaction a little, and say whether the next step can follow at once."""
        if self._compaction is None:
            return False
        try:
            return next(self._compaction)
        except StopIteration:
            self.compactions += 1
            self.compaction_error, self._retry_delay = None, 1.0
        except Exception as error:
            log.error("cannot save a snapshot in %s: %r", self.path, error)
            self.compaction_error = error
            self._retry_at = time.monotonic() + self._retry_delay
            self._retry_delay = min(2 * self._retry_delay, MAX_RETRY_DELAY)
        self._compaction = None
        return False

    def save(self) -> None:
        """Compact now, to the end. `compaction_error` then tells how it went."""
        self._abandon_compaction()
        self.start_compaction()
        while self._compaction is not None:
            self.step()

    def close(self) -> None:
        """Drop any compaction, sync the journal and release the directory's lock."""
        self._abandon_compaction()
        self._await_sync()
        self._disk.shutdown()
        self.journal.commit(sync=True)
        self.journal.file.close()
        self._engine.recorder = None
        self._lock.close()

    def _journals(self) -> dict[int, Path]:
        paths = [path for path in self.path.glob("journal.*") if path.suffix[1:].isdecimal()]
        return dict(sorted((int(path.suffix[1:]), path) for path in paths))

    def _open_journal(self, generation: int) -> JournalFile:
        return JournalFile(self.path / f"journal.{generation}", generation)

    def _recover(self) -> int:
        """Load the engine, and return the generation of the journal to append to."""
        first = snapshot.load(self._snapshot, self._engine) if self._snapshot.exists() else 0
        journals = {number: path for number, path in self._journals().items() if number >= first}
        if not journals and not first:
            return 0
        last = max(journals, default=first)
        for number in range(first, last + 1):
            if number not in journals:
                lost = f"journal.{number}" if number or 1 in journals else "snapshot"
                raise FormatError(f"{self.path / lost} is missing; restore it from a backup")
            self._replay(number, journals)
        self._remove_obsolete(first)
        self._older_size = sum(journals[number].stat().st_size for number in range(first, last))
        return last

    def _replay(self, generation: int, journals: dict[int, Path]) -> None:
        path = journals[generation]
        if frames.read_generation(path, journal.MAGIC) != generation:
            raise FormatError(f"{path} has another generation than its name says")
        try:
            journal.replay(path, self._engine)
        except frames.TornTailError as torn:
            later = [journals[number] for number in journals if number > generation]
            if any(other.stat().st_size > frames.FILE_START for other in later):
                raise
            lost = path.stat().st_size - torn.offset
            log.warning("%s has a torn tail, as after a crash: dropped %d bytes", path, lost)
            os.truncate(path, torn.offset)

    def _remove_obsolete(self, first: int) -> None:
        """Remove what the snapshot of generation `first` made needless, and note its size."""
        covered = [path for number, path in self._journals().items() if number < first]
        for path in (*covered, *self.path.glob(".probds-*.tmp")):
            path.unlink()
        self._older_size = 0
        self._snapshot_size = self._snapshot.stat().st_size if first else 0

    def _await_sync(self) -> None:
        if self._syncing is not None and isinstance(error := self._syncing.exception(), OSError):
            self.journal.fail(error)
        self._syncing = None

    def _rotate(self) -> None:
        """Move on to an empty journal, so that the keys as they are now precede it."""
        self._await_sync()
        self.journal.commit(sync=True)
        self.journal.take()  # only a failed journal has anything left, and the snapshot covers it
        old = self.journal.file
        if old.size > frames.FILE_START or not old.generation or self.journal.failure:
            self.journal.file = self._open_journal(old.generation + 1)
            self._older_size += old.size
            old.close()

    def _compact(self) -> Generator[bool, None, None]:
        self._rotate()
        generation, failure = self.journal.file.generation, self.journal.failure
        keys = self._engine.keyspace.start_snapshot()
        try:
            with replacing(self._snapshot) as stream:
                for chunk in snapshot.chunks(keys, generation):
                    stream.writelines(chunk)
                    yield True
                stream.flush()
                synced = self._disk.submit(os.fsync, stream.fileno())
                try:
                    while not wait([synced], timeout=0.001).done:
                        yield False
                finally:
                    synced.result()
        finally:
            self._engine.keyspace.end_snapshot()
        self._remove_obsolete(generation)
        if failure is not None:
            log.warning("a snapshot was saved, so writes are accepted again")
            self.journal.failure = None

    def _abandon_compaction(self) -> None:
        if self._compaction is not None:
            compaction, self._compaction = self._compaction, None
            compaction.close()
