"""The start of a shared file, which says what the file holds. docs/formats.md gives its bytes."""

from __future__ import annotations

import os
import struct
import zlib
from typing import NamedTuple

from probds.storage import SAVED_MAGIC, SHARED_MAGIC, FormatError

PAGE = 4096
"""The header's size. A structure's body follows."""
TAIL = 8
"""The size of the identity's copy, after a body that has no checks of its own."""
UNFINISHED = b"\x89probd?\n"
"""In place of the magic, while the file is being created."""

_VERSION = 1
_FIXED = struct.Struct("<8sHHIQ32s448s")  # magic, version, kind, settings' size, then as in Header
_CHECKSUM = struct.Struct("<I4x")
_CONTROL = struct.Struct("<QQ")  # the lock, and the size


class Header(NamedTuple):
    kind: int
    identity: int
    secret: bytes
    settings: bytes
    size: int

    @classmethod
    def new(cls, kind: int, settings: bytes, size: int) -> Header:
        identity = int.from_bytes(os.urandom(8), "little") | 1  # never the zeros of a lost page
        return cls(kind, identity, os.urandom(32), settings, size)

    def pack(self) -> bytes:
        """Return the bytes up to the structure's own state."""
        fixed = _FIXED.pack(SHARED_MAGIC, _VERSION, self.kind, len(self.settings), *self[1:4])
        return fixed + _CHECKSUM.pack(zlib.crc32(fixed)) + _CONTROL.pack(0, self.size)

    @classmethod
    def read(cls, descriptor: int) -> Header:
        page = read_start(descriptor, PAGE)
        if page.startswith(SAVED_MAGIC):
            raise FormatError("it is a saved structure, not a shared file; probds.load opens it")
        if not SHARED_MAGIC.startswith(page[: len(SHARED_MAGIC)]):
            raise FormatError("it is not a shared probds file")
        _, version, kind, length, identity, secret, settings = _FIXED.unpack_from(page.ljust(PAGE))
        if len(page) >= _FIXED.size and version > _VERSION:
            raise FormatError(f"it has format version {version}; upgrade probds to open it")
        if len(page) < PAGE:
            raise damaged("it is cut short")
        if _CHECKSUM.unpack_from(page, _FIXED.size)[0] != zlib.crc32(page[: _FIXED.size]):
            raise damaged("its header's checksum does not match")
        _, size = _CONTROL.unpack_from(page, _FIXED.size + _CHECKSUM.size)
        if size > (length_now := os.fstat(descriptor).st_size):
            raise damaged(f"it is cut short, at {length_now:,} bytes instead of {size:,}")
        return cls(kind, identity, secret, settings[:length], size)


def read_start(descriptor: int, size: int) -> bytes:
    os.lseek(descriptor, 0, os.SEEK_SET)  # Windows has no pread
    return os.read(descriptor, size)


def damaged(cause: str) -> FormatError:
    return FormatError(f"the file is damaged: {cause}; delete it to start afresh")
