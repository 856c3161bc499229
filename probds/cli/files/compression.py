"""Unpacking a stream of chunks as they arrive."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from probds.cli.files.extra import needing_extra

_STEP = 1 << 16  # each stream's end copies the rest of its input, and a file may have thousands


def _library(kind: str, name: str) -> tuple[Callable[[], Any], type[Exception]]:
    """Return what makes a decompressor, and what that raises."""
    if kind == "gzip":
        import zlib

        return lambda: zlib.decompressobj(16 + zlib.MAX_WBITS), zlib.error
    if kind == "bzip2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if kind == "xz":
        import lzma

        return lzma.LZMADecompressor, lzma.LZMAError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        with needing_extra(f"{name} is packed with zstd"):
            from backports import zstd
    window = zstd.DecompressionParameter.window_log_max  # for files packed with --long
    return lambda: zstd.ZstdDecompressor(options={window: window.bounds()[1]}), zstd.ZstdError


def unpacked(chunks: Iterator[bytes], compression: str, name: str, size: int) -> Iterator[bytes]:
    """Yield chunks of up to `size` bytes, from all the streams that the file has in a row.

    bz2.open and lzma.open would take a damaged second stream for the end of the file.
    """
    new_stream, damage = _library(compression, name)
    damaged, stream = f"{name} is a damaged {compression} file", None
    for data in (chunk[at : at + _STEP] for chunk in chunks for at in range(0, len(chunk), _STEP)):
        while stream or (data := data.lstrip(b"\0")):  # zeros may pad a stream
            stream = stream or new_stream()
            try:
                text = stream.decompress(data, size)
            except damage as error:
                raise click.ClickException(f"{damaged}: {error}") from None
            if text:
                yield text
            if stream.eof:
                data, stream = stream.unused_data, None
            elif not (data := getattr(stream, "unconsumed_tail", b"")) and len(text) < size:
                break
    if stream:
        raise click.ClickException(f"{damaged}: it is cut short")
