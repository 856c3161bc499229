"""Opening users' files: plain or gzip, named or standard input, with progress on a terminal."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from probds.cli.output import printable

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)

_CHUNK = 1 << 20
_MAX_LINE = 64 << 20
_OTHER_COMPRESSIONS = {
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zip, as an Excel workbook is": rb"PK\x03\x04",
    "zstd": rb"\x28\xb5\x2f\xfd",
}


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def opened(path: str, *, progress: bool = True) -> Iterator[io.BufferedReader]:
    """Yield the file's bytes, unpacked, after any byte-order mark."""
    with ExitStack() as stack:
        source = sys.stdin.fileno() if path == "-" else path
        raw: io.RawIOBase = stack.enter_context(io.FileIO(source, closefd=path != "-"))
        if progress and sys.stderr.isatty() and not raw.isatty():
            raw = stack.enter_context(_with_progress(raw, path))
        stream: io.BufferedReader = io.BufferedReader(raw)
        try:
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), _CHUNK)
            start = stream.peek(3)
            for compression, signature in _OTHER_COMPRESSIONS.items():
                if re.match(signature, start):
                    raise click.ClickException(
                        f"{name_of(path)} is packed with {compression}; unpack it, or use gzip"
                    )
            if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise click.ClickException(f"{name_of(path)} is UTF-16; save it as UTF-8")
            if start.startswith(codecs.BOM_UTF8):
                stream.read(3)
            yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise click.ClickException(f"{name_of(path)} is a damaged gzip file: {error}") from None


@contextmanager
def _with_progress(raw: io.RawIOBase, path: str) -> Iterator[io.RawIOBase]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import DownloadColumn, Progress

    size = Path(path).stat().st_size if path != "-" else 0
    columns = *Progress.get_default_columns(), DownloadColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(escape(printable(name_of(path))), total=size or None)

    class Counted(io.RawIOBase):
        def readable(self) -> bool:
            return True

        def readinto(self, buffer: memoryview) -> int | None:  # type: ignore[override]
            bar.advance(task, (count := raw.readinto(buffer)) or 0)
            return count

    with bar:
        yield Counted()


def whole_lines(path: str, *, progress: bool = True) -> Iterator[bytes]:
    """Yield the file in pieces that end in a line feed, each as soon as it has arrived."""
    with opened(path, progress=progress) as stream:
        pending = bytearray()
        while chunk := stream.read1(_CHUNK):
            if end := chunk.rfind(b"\n") + 1:
                yield b"".join((pending, memoryview(chunk)[:end]))
                pending.clear()
            pending += chunk[end:]
            if len(pending) > _MAX_LINE:
                raise click.ClickException(f"{name_of(path)} has a line of more than 64 MiB")
        if b"\r" in pending.rstrip():
            raise click.ClickException(
                f"{name_of(path)} ends its lines in carriage returns; save it with line feeds"
            )
        if pending:
            yield bytes(pending) + b"\n"
