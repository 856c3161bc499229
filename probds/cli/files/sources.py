"""Opening a file or standard input: unpacked, decoded, and known to be text or Parquet."""

import codecs
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain

import click

from probds.cli.files import signatures
from probds.cli.files.options import Reading

MAX_LINE = 64 << 20

_MAX_PACKINGS = 4  # rotation sometimes packs a log that is packed already
_MAX_ZEROS = 1 << 32
_LONGEST_SIGNATURE = 10


class Source:
    """An open file. Its text is read once, through `pieces`."""

    def __init__(self, name: str, file: io.FileIO, reading: Reading) -> None:
        status = os.fstat(file.fileno())
        self.name, self.file, self.format = name, file, reading.format
        self.is_stored = stat.S_ISREG(status.st_mode)
        self.size = status.st_size if self.is_stored else 0
        self.offset = file.tell() if self.is_stored else None
        """Where the content starts in `file`, if it stands there as it is."""
        self.advance: Callable[[int], None] = lambda _: None
        self._reading, self._chunks = reading, self._read()

    @property
    def unit(self) -> str:
        """What messages number."""
        return "row" if self.format == "parquet" else "line"

    def _read(self) -> Iterator[bytes]:
        # Having freed so large a block, glibc reuses smaller ones instead of mapping each anew.
        bytes(4 * self._reading.piece)
        while chunk := self.file.read(self._reading.piece):
            self.advance(len(chunk))
            yield chunk

    def peek(self, is_enough: Callable[[bytes], object]) -> bytes:
        """Return the start, without waiting for more of a stream than is needed."""
        start = b""
        while not is_enough(start) and (chunk := next(self._chunks, b"")):
            start += chunk
        self._chunks = chain([start] if start else [], self._chunks)
        return start

    def _signature(self) -> bytes:
        return self.peek(lambda start: len(start) >= _LONGEST_SIGNATURE or b"\n" in start)

    def _skip(self, count: int) -> None:
        rest = next(self._chunks)[count:]
        self._chunks = chain([rest] if rest else [], self._chunks)
        self.offset = None if self.offset is None else self.offset + count

    def _unpack(self) -> None:
        for packings in range(_MAX_PACKINGS):
            if not (compression := signatures.compression_of(self._signature())):
                return
            from probds.cli.files.compression import unpacked

            self._chunks = unpacked(self._chunks, compression, self.name, self._reading.piece)
            self.offset = None
            if self.size > self._reading.piece and not packings:
                from probds.cli.files.threads import read_ahead

                self._chunks = read_ahead(self._chunks)
        raise click.ClickException(f"{self.name} is packed {_MAX_PACKINGS} times over; unpack it")

    def _decoded(self, chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
        try:
            yield from map(str.encode, codecs.iterdecode(chunks, encoding))
        except UnicodeError as error:
            reason = getattr(error, "reason", error)
            raise click.ClickException(
                f"{self.name} is not {encoding} ({reason}); name its encoding with --encoding"
            ) from None

    def _skip_zeros(self) -> None:
        """A log that was truncated under its writer starts with as many as it had bytes."""
        if not self._signature().startswith(bytes(4)):
            return
        zeros = 0
        for chunk in self._chunks:
            if chunk != bytes(len(chunk)):
                self._chunks, self.offset = chain([chunk.lstrip(b"\0")], self._chunks), None
                return
            if (zeros := zeros + len(chunk)) > _MAX_ZEROS:
                break
        raise click.ClickException(f"{self.name} has zero bytes instead of text")

    def identify(self) -> None:
        self._unpack()
        start, is_left_open = self._signature(), self.format != "lines"
        if self.format == "parquet" or (is_left_open and start.startswith(signatures.PARQUET)):
            self.format = "parquet"
            return
        if is_left_open and (what := signatures.other_format(start)):
            raise click.ClickException(f"{self.name} is {what}")
        if self._reading.encoding:
            self._chunks, self.offset = self._decoded(self._chunks, self._reading.encoding), None
        elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
            bits = 32 if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)) else 16
            raise click.ClickException(f"{self.name} is UTF-{bits}; pass --encoding utf-{bits}")
        if self._signature().startswith(codecs.BOM_UTF8):
            self._skip(len(codecs.BOM_UTF8))
        self._skip_zeros()
        if self.format is None and signatures.is_binary(self._signature()):
            raise click.ClickException(
                f"{self.name} is binary, not text; if it is text after all, "
                "pass --encoding, as for utf-16-le, or --format lines"
            )

    def pieces(self, *, at_least: int = 0, returns_end_lines: bool = False) -> Iterator[bytes]:
        """Yield the text in pieces of whole lines, each as soon as it has arrived."""
        pieces = self._whole_lines(at_least, returns_end_lines)
        return _paced(pieces, room) if (room := self._reading.room) else pieces

    @property
    def may_read_ahead(self) -> bool:
        """Whether taking more pieces holds up none that are at hand."""
        return self.is_stored and self._reading.room is None

    def _whole_lines(self, at_least: int, returns_end_lines: bool) -> Iterator[bytes]:
        if self.format == "parquet":
            raise click.ClickException(
                f"{self.name} is Parquet, which has no lines; name a column with --column"
            )
        pending = bytearray()
        for chunk in self._chunks:
            end = chunk.rfind(b"\n") + 1
            if returns_end_lines and not end:
                end = chunk.rfind(b"\r", 0, -1) + 1  # the last may be half of a line's end
            if end and len(pending) + len(chunk) >= at_least:
                yield b"".join((pending, memoryview(chunk)[:end]))
                pending[:] = chunk[end:]
            else:
                pending += chunk
            if len(pending) > MAX_LINE:
                raise long_line(self.name)
        if not returns_end_lines and b"\r" in pending[pending.rfind(b"\n") + 1 :].rstrip():
            raise click.ClickException(
                f"{self.name} ends its lines in carriage returns; save it with line feeds"
            )
        if pending:
            yield bytes(pending) + (b"" if pending.endswith(b"\n") else b"\n")


def _paced(pieces: Iterator[bytes], room: Callable[[], int]) -> Iterator[bytes]:
    for piece in pieces:
        start = 0
        while start < len(piece):
            end = piece.rfind(b"\n", start, start + room()) + 1 or piece.find(b"\n", start) + 1
            yield piece[start : end or None]
            start = end or len(piece)


def long_line(name: str) -> click.ClickException:
    return click.ClickException(f"{name} has a line of more than {MAX_LINE >> 20} MiB")


def not_utf8(name: str, first_line: int, error: UnicodeDecodeError) -> click.ClickException:
    line = first_line + error.object.count(b"\n", 0, error.start)
    return click.ClickException(
        f"{name}, line {line}, is not UTF-8; name its encoding with --encoding, such as cp1252"
    )


@contextmanager
def opened(path: str, reading: Reading) -> Iterator[Source]:
    with ExitStack() as stack:
        is_named = path != "-"
        file = io.FileIO(path if is_named else sys.stdin.fileno(), closefd=is_named)
        source = Source(path if is_named else "standard input", stack.enter_context(file), reading)
        if reading.shows_progress and sys.stderr.isatty() and not file.isatty():
            from probds.cli.files.progress import progress_bar

            source.advance = stack.enter_context(progress_bar(source.name, source.size))
        source.identify()
        yield source


def each_opened(files: Sequence[str], reading: Reading) -> Iterator[Source]:
    """Yield the files, or else standard input. Each is closed as the next is asked for."""
    for path in files or ["-"]:
        with opened(path, reading) as source:
            yield source
