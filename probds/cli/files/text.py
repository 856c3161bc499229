"""A file's pieces, for a reader that may take more than it uses."""

import io
import re
from collections.abc import Iterator

from probds.cli.files.sources import not_utf8

_PART = 1 << 16  # so few lines stay in the cache while they become objects


class Text:
    def __init__(self, name: str, pieces: Iterator[bytes], line: int = 1) -> None:
        self.name, self.line = name, line
        """The number of the next line."""
        self._pieces, self._unread = pieces, b""

    def peek(self) -> bytes:
        """Return the next piece, or nothing at the end."""
        self._unread = self._unread or next(self._pieces, b"")
        return self._unread

    def take(self, size: int, lines: int) -> bytes:
        """Take so much of the piece that `peek` gave."""
        taken, self._unread = self._unread[:size], self._unread[size:]
        self.line += lines
        return taken

    def extend(self, lines: list[str]) -> bool:
        """Append some lines of the next piece, and return whether there were any."""
        piece = self.peek()
        part = piece[: piece.find(b"\n", _PART) + 1 or None]
        try:
            decoded = part.decode()
        except UnicodeDecodeError as error:
            raise not_utf8(self.name, self.line, error) from None
        if "\ufeff" in decoded:  # files that were joined with cat
            decoded = re.sub("(?<![^\r\n])\ufeff+", "", decoded)
        more = io.StringIO(decoded, newline="").readlines()
        lines += more
        self.take(len(part), len(more))
        return bool(more)

    def put_back(self, lines: list[str], start: int) -> None:
        self._unread = "".join(lines[start:]).encode() + self._unread
        self.line -= len(lines) - start
