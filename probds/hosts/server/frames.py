"""The container of snapshots and journals: a header, then checksummed frames.

Header  magic:8 | version:u16 | generation:u64 | crc32 of those:u32
Frame   marker:4 | payload size:u64 | crc32 of the payload:u32 | crc32 of those:u32 | payload

All little-endian. A frame's own header has a checksum, so that a damaged size is never taken for
a frame that a crash cut short.
"""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from probds.storage import FormatError

VERSION = 2
SNAPSHOT_MAGIC = b"probdsSN"
JOURNAL_MAGIC = b"probdsJN"
MARKER = b"\xffREC"
FILE_HEADER = struct.Struct("<8sHQ")
FRAME_HEADER = struct.Struct("<4sQI")
CHECKSUM_SIZE = 4
FILE_START = FILE_HEADER.size + CHECKSUM_SIZE
PAYLOAD_START = FRAME_HEADER.size + CHECKSUM_SIZE
READ_SIZE = 2**18
"""A longer frame is read twice, in pieces of this size: to check it, and then to use it."""


class Header(NamedTuple):
    """What follows a file's magic."""

    version: int
    generation: int


class Frame(NamedTuple):
    """A payload whose checksum is right. Its pieces can be read once, until the next frame."""

    offset: int
    size: int
    pieces: Iterable[bytes]


class TornTailError(FormatError):
    """The file ends in a frame that was never written in full."""

    def __init__(self, path: Path, offset: int) -> None:
        super().__init__(f"{path} is cut short at byte {offset}")
        self.offset = offset


def with_checksum(fields: bytes) -> bytes:
    return fields + zlib.crc32(fields).to_bytes(CHECKSUM_SIZE, "little")


def has_checksum(data: bytes, size: int) -> bool:
    return len(data) == size and with_checksum(data[:-CHECKSUM_SIZE]) == data


def file_header(magic: bytes, generation: int) -> bytes:
    return with_checksum(FILE_HEADER.pack(magic, VERSION, generation))


def frame(*parts: bytes | bytearray) -> list[bytes | bytearray]:
    """Return a header and then the parts of its payload, which may be too large to copy."""
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [with_checksum(FRAME_HEADER.pack(MARKER, sum(map(len, parts)), checksum)), *parts]


def read_header(path: Path, magic: bytes) -> Header:
    with path.open("rb") as stream:
        header = stream.read(FILE_START)
    if not header.startswith(magic) or not has_checksum(header, FILE_START):
        raise FormatError(f"{path} is damaged at its start, or is not a probds server's")
    _, version, generation = FILE_HEADER.unpack_from(header)
    if version > VERSION:
        raise FormatError(f"{path} has format version {version}; upgrade probds to open it")
    return Header(version, generation)


def read_range(file: BinaryIO, start: int, stop: int) -> Iterator[bytes]:
    for offset in range(start, stop, READ_SIZE):
        file.seek(offset)
        yield file.read(min(READ_SIZE, stop - offset))


def read_frames(path: Path) -> Generator[Frame, None, None]:
    """Yield each frame. Raise TornTailError for what a crash leaves, FormatError for damage."""
    with path.open("rb") as file:
        offset, end = FILE_START, os.fstat(file.fileno()).st_size
        while offset < end:
            file.seek(offset)
            if not has_checksum(header := file.read(PAYLOAD_START), PAYLOAD_START):
                raise diagnose(path, offset, torn=not frame_follows(file, offset + 1, end))
            _, size, expected = FRAME_HEADER.unpack_from(header)
            start, stop = offset + PAYLOAD_START, offset + PAYLOAD_START + size
            if stop > end:
                raise TornTailError(path, offset)
            last = file.read(min(size, READ_SIZE))
            checksum = zlib.crc32(last)
            for last in read_range(file, start + READ_SIZE, stop):
                checksum = zlib.crc32(last, checksum)
            if checksum != expected:
                # A power cut can leave a file its full length, with zeros in its last blocks.
                unwritten = last.endswith(b"\0") and not frame_follows(file, stop, end)
                raise diagnose(path, offset, torn=unwritten)
            yield Frame(
                offset, size, [last] if size <= READ_SIZE else read_range(file, start, stop)
            )
            offset = stop


def frame_follows(file: BinaryIO, offset: int, end: int) -> bool:
    window = b""
    for piece in read_range(file, offset, end):
        window, at = window[-PAYLOAD_START:] + piece, -1
        while (at := window.find(MARKER, at + 1)) >= 0:
            if has_checksum(window[at : at + PAYLOAD_START], PAYLOAD_START):
                return True
    return False


def diagnose(path: Path, offset: int, *, torn: bool) -> FormatError:
    if torn:
        return TornTailError(path, offset)
    return FormatError(f"{path} is damaged at byte {offset}")
