"""The container of snapshots and journals: a header, then checksummed frames.

Header  magic:8 | version:u16 | generation:u64 | crc32 of those:u32
Frame   marker:4 | payload size:u64 | crc32 of the payload:u32 | crc32 of those:u32 | payload

All little-endian. A frame's own header has a checksum, so that a damaged size is never taken for
a frame that a crash cut short.
"""

from __future__ import annotations

import mmap
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from probds.storage import FormatError

VERSION = 1
MARKER = b"\xffREC"
FILE_HEADER = struct.Struct("<8sHQ")
FRAME_HEADER = struct.Struct("<4sQI")
CHECKSUM_SIZE = 4
FILE_START = FILE_HEADER.size + CHECKSUM_SIZE
PAYLOAD_START = FRAME_HEADER.size + CHECKSUM_SIZE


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


def frame(*parts: bytes) -> list[bytes]:
    """Return a header and then the parts of its payload, which may be too large to copy."""
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [with_checksum(FRAME_HEADER.pack(MARKER, sum(map(len, parts)), checksum)), *parts]


def read_generation(path: Path, magic: bytes) -> int:
    with path.open("rb") as stream:
        header = stream.read(FILE_START)
    if not header.startswith(magic) or not has_checksum(header, FILE_START):
        raise FormatError(f"{path} is damaged at its start, or is not a probds server's")
    _, version, generation = FILE_HEADER.unpack_from(header)
    if version > VERSION:
        raise FormatError(f"{path} has format version {version}; upgrade probds to open it")
    return int(generation)


def read_frames(path: Path) -> Iterator[bytes]:
    """Yield each payload. Raise TornTailError for what a crash leaves, FormatError for damage."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        offset = FILE_START
        while offset < len(data):
            start = offset + PAYLOAD_START
            if not has_checksum(data[offset:start], PAYLOAD_START):
                raise diagnose(path, offset, torn=not frame_follows(data, offset + 1))
            _, size, checksum = FRAME_HEADER.unpack_from(data, offset)
            if start + size > len(data):
                raise TornTailError(path, offset)
            payload = data[start : start + size]
            if zlib.crc32(payload) != checksum:
                # A power cut can leave a file its full length, with zeros in its last blocks.
                unwritten = payload.endswith(b"\0") and not frame_follows(data, start + size)
                raise diagnose(path, offset, torn=unwritten)
            yield payload
            offset = start + size


def frame_follows(data: mmap.mmap, offset: int) -> bool:
    while (offset := data.find(MARKER, offset)) >= 0:
        if has_checksum(data[offset : offset + PAYLOAD_START], PAYLOAD_START):
            return True
        offset += 1
    return False


def diagnose(path: Path, offset: int, *, torn: bool) -> FormatError:
    if torn:
        return TornTailError(path, offset)
    return FormatError(f"{path} is damaged at byte {offset}")
