"""The server's side of a backup: files that hold one instant, which a client reads in pieces.

With a directory those are its snapshot and its journals, as far as they go now. They stay readable
while they are open, even if a compaction removes them, so a slow client holds up nothing. A server
without one writes a snapshot to a temporary file that has no name.
"""

from __future__ import annotations

import io
import tempfile
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from probds.commands.engine import Engine
from probds.commands.replies import CommandError
from probds.hosts.server import frames, layout
from probds.hosts.server.capture import Capture

if TYPE_CHECKING:
    from probds.hosts.server.directory import Directory

MAX_BACKUPS = 4
MAX_IDLE_SECONDS = 600
"""Each backup keeps disk space in use, so there are few, and none stays for a hung client."""


class Piece(NamedTuple):
    """Part of a file, and the bytes read of all. With no name yet, the figures count keys."""

    name: str | None
    data: bytes
    done: int
    total: int


class Backup:
    """One client's. `step` prepares it, and then `read` takes it out."""

    def __init__(self, engine: Engine, directory: Directory | None) -> None:
        self.used_at = time.monotonic()
        self._files: list[tuple[str, BinaryIO, int]] = []
        self._cleanup = ExitStack()
        self._done, self._total = 0, len(engine.keyspace)
        self._error: Exception | None = None
        steps = self._spool(engine) if directory is None else self._open(directory)
        self._steps = self._cleanup.enter_context(closing(steps))

    def step(self) -> bool:
        """Prepare a little, and say whether the next step can follow at once."""
        try:
            return next(self._steps, False)
        except Exception as error:
            self._error = error
            self.close()
            return False

    def read(self, size: int) -> Piece:
        """Return the next bytes, or how far the preparation is. Raise what ended that."""
        self.used_at = time.monotonic()
        if self._error is not None:
            raise self._error
        if not self._files:
            return Piece(None, b"", self._done, self._total)
        name, file, length = self._files[-1]
        if not (data := file.read(min(size, length - file.tell()))):
            raise OSError(f"{name} is shorter than what was written to it")
        if file.tell() == length:
            self._files.pop()
        self._done += len(data)
        return Piece(name, data, self._done, self._total)

    def close(self) -> None:
        """Let go of the files."""
        self._cleanup.close()

    def _open(self, directory: Directory) -> Generator[bool, None, None]:
        while directory.is_publishing:
            yield False
        self._offer(
            [
                (name, self._cleanup.enter_context((directory.path / name).open("rb")), size)
                for name, size in directory.files().items()
            ]
        )

    def _spool(self, engine: Engine) -> Generator[bool, None, None]:
        while engine.keyspace.snapshot is not None:  # another backup's
            yield False
        spool = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with closing(Capture(engine, spool, 1)) as capture:
            while capture.step():
                self._done, self._total = capture.saved, capture.keys
                yield True
        spool.seek(0)
        header = frames.file_header(frames.JOURNAL_MAGIC, 1)
        journal = layout.journal_name(1), io.BytesIO(header), len(header)
        self._offer([(layout.SNAPSHOT, spool, capture.writer.size), journal])

    def _offer(self, files: list[tuple[str, BinaryIO, int]]) -> None:
        self._files, self._done, self._total = files, 0, sum(size for *_, size in files)


class Backups:
    """Those under way, by their clients' numbers."""

    def __init__(self) -> None:
        self._running: dict[int, Backup] = {}

    def __len__(self) -> int:
        return len(self._running)

    def start(self, client: int, engine: Engine, directory: Directory | None) -> None:
        """Begin a client's backup, in place of any that it had."""
        self.drop(client)
        if len(self._running) >= MAX_BACKUPS:
            raise CommandError(f"ERR {MAX_BACKUPS} backups are running already; try again later")
        self._running[client] = Backup(engine, directory)
        self._running[client].step()

    def read(self, client: int, size: int) -> Piece:
        """Return a client's next piece. The last one ends its backup, and so does an error."""
        if (backup := self._running.get(client)) is None:
            raise CommandError("ERR this connection has no backup under way")
        try:
            piece = backup.read(size)
        except Exception as error:
            self.drop(client)
            raise CommandError(f"ERR the backup failed: {str(error) or 'out of memory'}") from None
        if piece.name is not None and piece.done == piece.total:
            self.drop(client)
        return piece

    def drop(self, client: int) -> None:
        """End a client's backup, if it has one."""
        if (backup := self._running.pop(client, None)) is not None:
            backup.close()

    def step(self) -> bool:
        """Prepare each a little, and say whether the next step can follow at once."""
        has_more = False
        for client, backup in list(self._running.items()):
            if time.monotonic() - backup.used_at > MAX_IDLE_SECONDS:
                self.drop(client)
            else:
                has_more |= backup.step()
        return has_more

    def close(self) -> None:
        """End them all."""
        for client in list(self._running):
            self.drop(client)
