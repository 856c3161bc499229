"""The requests that changed something, in order, with the time at which each ran.

A frame is one commit, and a transaction never spans two. Its payload is RESP arrays:

    @time ms               the clock for the entries that follow
    @sweep ms              the clock was about to step back, and what had expired was dropped
    module/NAME words...   a request, under its command's declared name
    @ended keys errors n.. the `Outcome` of the next request. Without it, that changed one key and
                           had no error. Version 1 has none, so its outcomes are unknown.

Disk space is reserved before a write runs, so a full disk refuses it with nothing changed.
"""

from __future__ import annotations

import ctypes
import errno
import logging
import os
import shutil
import sys
from io import FileIO
from pathlib import Path

from probds._files import replacing, sync_file
from probds._native.resp_writer import ReplyWriter
from probds.commands.command import Command
from probds.commands.outcome import Outcome
from probds.commands.replies import CommandError
from probds.hosts.server import frames

if sys.platform != "win32":
    import resource

log = logging.getLogger("probds")

RESERVED_AHEAD = 2**20
JOINED_SIZE = 2**16  # of a payload, that is copied to save a write where there is no writev
KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE


def reserve_space(file: FileIO, start: int, size: int) -> None:
    """Raise OSError unless the file can grow by `size`. Linux then holds the blocks for it."""
    if sys.platform != "win32":
        largest, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if largest != resource.RLIM_INFINITY and start + size > largest:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    if sys.platform == "linux":
        libc = ctypes.CDLL(None, use_errno=True)
        fallocate = getattr(libc, "fallocate64", None) or libc.fallocate
        if fallocate(file.fileno(), KEEP_SIZE, ctypes.c_int64(start), ctypes.c_int64(size)) == 0:
            return
        if (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(code, os.strerror(code))
    disk = shutil.disk_usage(file.name if sys.platform == "win32" else file.fileno())
    if disk.total and disk.free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class JournalFile:
    """One generation of the journal, open for appending."""

    def __init__(self, path: Path, generation: int) -> None:
        if not path.exists():
            with replacing(path) as stream:
                stream.write(frames.file_header(frames.JOURNAL_MAGIC, generation))
        self.generation = generation
        self._file = path.open("ab", buffering=0)
        self.size = self.reserved = self._synced = path.stat().st_size

    @property
    def is_synced(self) -> bool:
        """Whether all that was appended is on the disk."""
        return self._synced == self.size

    def reserve(self, size: int) -> None:
        """Reserve `size` more bytes of disk, and some ahead if there is room, or raise OSError."""
        try:
            reserve_space(self._file, self.size, size + RESERVED_AHEAD)
            size += RESERVED_AHEAD
        except OSError:
            reserve_space(self._file, self.size, size)
        self.reserved = self.size + size

    def append(self, payload: bytes) -> None:
        """Write one frame, without an fsync."""
        header, _ = frames.frame(payload)
        if sys.platform == "win32":
            written = self._file.write(header + payload[:JOINED_SIZE])
        else:
            written = os.writev(self._file.fileno(), (header, payload))
        if written < len(header):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        while written < len(header) + len(payload):
            written += self._file.write(memoryview(payload)[written - len(header) :])
        self.size += written

    def sync(self) -> None:
        """Wait for an fsync. Another thread may append meanwhile."""
        size = self.size
        sync_file(self._file.fileno())
        self._synced = size

    def close(self) -> None:
        """Close the file, without an fsync."""
        self._file.close()


class Journal:
    """The engine's `Recorder`: it gathers entries until `commit` writes them to `file`."""

    OVERHEAD = 512
    """Bytes for a frame's header, a clock entry, an outcome and a command's id."""

    def __init__(self, file: JournalFile) -> None:
        self.file = file
        self.pending = ReplyWriter(sys.maxsize)
        self.failure: OSError | None = None
        """Why the file can no longer be trusted. Only a new snapshot makes up for that."""
        self.needs_snapshot = False
        """Whether replay could not repeat a pending write, as when memory ran out half way."""
        self.room = self._capacity = 0
        self._now: int | None = None

    def admit(self, size: int) -> None:
        """Reserve disk space for requests of `size` bytes, or raise CommandError."""
        file, problem = self.file, self.failure
        size += len(self.pending) + self.OVERHEAD
        if problem is None:
            try:
                if file.size + size > file.reserved:
                    file.reserve(size)
            except OSError as error:
                problem = error
            else:
                self._capacity = file.reserved - file.size - self.OVERHEAD
                self.room = self._capacity - len(self.pending)
                return
        raise CommandError(f"MISCONF writes are refused: the journal cannot be written: {problem}")

    def record(
        self, now: int, command: Command, request: list[bytes], outcome: Outcome | None
    ) -> None:
        """Add a request that ran at `now` to what is pending."""
        if not command.writes:
            try:
                self.admit(sum(map(len, request)))
            except CommandError:  # a read that only refreshed a cache, as PFCOUNT does
                return
        add = self.pending.add_or_raise
        try:
            if now != self._now:
                self._now = now
                add((b"@time", b"%d" % now))
            if outcome is not None:
                numbers = [b"%d" % number for number in outcome.refused]
                add((b"@ended", b"%d" % outcome.keys, outcome.errors, *numbers))
                self.needs_snapshot |= not outcome.is_repeatable
            self.room = self._capacity - add((command.id, *request))
        except MemoryError:
            self.needs_snapshot = True

    def record_sweep(self, now: int) -> None:
        """Add that every key that had expired by `now` is gone."""
        self._now = now
        try:
            self.pending.add_or_raise((b"@sweep", b"%d" % now))
        except MemoryError:
            self.needs_snapshot = True

    def require_snapshot(self) -> None:
        """Note that the keys may have changed in a way that no entry tells."""
        self.needs_snapshot = True

    def discard(self) -> None:
        """Forget the pending entries."""
        self._now = None
        self.room = self._capacity = 0
        self.pending.discard()

    def commit(self, *, sync: bool) -> None:
        """Write what is pending. If that fails, `failure` says why."""
        if self.failure is None and not self.needs_snapshot:
            try:
                if self.pending:
                    self.file.append(self.pending.take())
                    self.discard()
                if sync and not self.file.is_synced:
                    self.file.sync()
            except OSError as error:
                self.fail(error)
            except MemoryError:
                self.needs_snapshot = True
        if self.needs_snapshot:
            self.fail(OSError("it cannot hold a write in a form that would replay"))

    def fail(self, error: OSError) -> None:
        """Refuse writes until `failure` is cleared."""
        log.error("the journal failed, so writes are refused until a snapshot is saved: %s", error)
        self.failure = error
        self.discard()
