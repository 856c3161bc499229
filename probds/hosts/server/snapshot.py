"""The file of every key at one instant. A frame's first byte says what it holds:

    N   the most keys that follow:u64
    R   records: key size:u64 | type name size:u16 | expiry in Unix ms, or -1:i64 | value size:u64 |
        the three
    V   one record with no value. That follows in pieces, between which R frames may come.
    A   the same for a string that was being edited in place
    P   a piece
    E   the end of the pieces

An empty frame ends the file. In version 1 the others all hold records, with no first byte.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from probds._native.dispatch import LARGE_SIZE
from probds._native.key_table import Entry
from probds.commands import saving
from probds.commands.context import STRING, ValueType
from probds.commands.engine import Engine
from probds.hosts.server import frames
from probds.storage import PIECE_SIZE, FormatError

RECORD = struct.Struct("<QHqQ")
COUNT = struct.Struct("<Q")
NO_EXPIRY = -1
FRAME_SIZE = 32 * 1024


class Writer:
    """Writes the file that holds all that came before the journal of this generation."""

    def __init__(self, stream: BinaryIO, generation: int, engine: Engine) -> None:
        self._stream = stream
        self._names = {kind: name.encode() for name, kind in engine.table.types.items()}
        self._records = bytearray(b"R")
        self.size = stream.write(frames.file_header(frames.SNAPSHOT_MAGIC, generation))
        self._write(b"N", COUNT.pack(len(engine.keyspace)))

    def add(self, key: bytes, entry: Entry) -> None:
        """Write a key at one go."""
        data = saving.dump(entry.kind, entry.value)
        self._records += self._head(key, entry, len(data))
        self._records += data
        if len(self._records) >= FRAME_SIZE:
            self._flush()

    def add_in_pieces(self, key: bytes, entry: Entry) -> Iterator[None]:
        """Write a piece for each step. Meanwhile only `add` may be called."""
        is_edited = entry.kind is STRING and isinstance(entry.value, bytearray)
        self._write(b"A" if is_edited else b"V", self._head(key, entry, 0))
        parts, size = [], 0
        for piece in saving.dump_pieces(entry.kind, entry.value):
            parts.append(piece)
            if (size := size + len(piece)) >= PIECE_SIZE // 2:
                self._write(b"P", *parts)
                parts, size = [], 0
                yield
        self._write(b"P", *parts)
        self._write(b"E")

    def close(self) -> None:
        """End the file, and leave the stream open."""
        self._flush()
        self._write()
        self._stream.flush()

    def _head(self, key: bytes, entry: Entry, size: int) -> bytes:
        if (name := self._names.get(entry.kind)) is None:
            raise TypeError(saving.UNLISTED.format(name=entry.kind.name))
        expiry = NO_EXPIRY if entry.expiry is None else min(max(entry.expiry, 0), 2**63 - 1)
        return RECORD.pack(len(key), len(name), int(expiry), size) + key + name

    def _flush(self) -> None:
        records, self._records = self._records, bytearray(b"R")
        self._write(records)

    def _write(self, *parts: bytes | bytearray) -> None:
        for part in frames.frame(*parts):
            self.size += self._stream.write(part)


class Head(NamedTuple):
    """A record up to its value."""

    key: bytes
    kind: ValueType[Any]
    expiry: int
    size: int


class Loader:
    """Fills an empty engine, holding no more of the file at a time than a piece."""

    def __init__(self, path: Path, engine: Engine) -> None:
        self._path = path
        self._keyspace = engine.keyspace
        self._kinds = {name.encode(): kind for name, kind in engine.table.types.items()}
        self._frames = frames.read_frames(path)
        self._left = 0  # bytes of the frame that is being read

    def load(self) -> int:
        """Return the generation of the first journal to replay."""
        version, generation = frames.read_header(self._path, frames.SNAPSHOT_MAGIC)
        try:
            for tag, stream in self._other_than_records(version):
                if tag == b"N":
                    (count,) = COUNT.unpack(self._read(stream, COUNT.size))
                    self._keyspace.expect_keys(min(count, self._path.stat().st_size // RECORD.size))
                elif tag in (b"V", b"A"):
                    self._store(self._read_head(stream), self._pieces(), is_edited=tag == b"A")
                else:
                    raise FormatError(f"{self._path} holds a frame that is out of place")
        finally:
            self._frames.close()
        return generation

    def _other_than_records(self, version: int) -> Iterator[tuple[bytes, io.BufferedReader]]:
        """Load records as they come, and yield the other frames, to the end of the file."""
        for frame in self._frames:
            if not frame.size:
                return
            stream, self._left = saving.as_stream(frame.pieces), frame.size
            tag = b"R" if version == 1 else self._read(stream, 1)
            if tag != b"R":
                yield tag, stream
                continue
            while self._left:
                head = self._read_head(stream)
                is_large = head.size >= LARGE_SIZE
                self._store(head, (self._slices if is_large else self._read)(stream, head.size))
        raise FormatError(f"{self._path} is cut short")

    def _pieces(self) -> Iterator[bytes]:
        for tag, stream in self._other_than_records(frames.VERSION):
            if tag == b"E":
                return
            if tag != b"P":
                break
            yield from self._slices(stream, self._left)
        raise FormatError(f"{self._path} holds a value that has no end")

    def _read(self, stream: io.BufferedReader, size: int) -> bytes:
        if size > self._left:
            raise FormatError(f"{self._path} holds a record that runs past its frame")
        self._left -= size
        return stream.read(size)

    def _slices(self, stream: io.BufferedReader, size: int) -> Iterator[bytes]:
        for start in range(0, size, PIECE_SIZE):
            yield self._read(stream, min(PIECE_SIZE, size - start))

    def _read_head(self, stream: io.BufferedReader) -> Head:
        key_size, name_size, expiry, size = RECORD.unpack(self._read(stream, RECORD.size))
        names = self._read(stream, key_size + name_size)
        if (kind := self._kinds.get(names[key_size:])) is None:
            name = names[key_size:].decode(errors="replace")
            raise FormatError(f"{self._path} holds a value of type {name}; load its module")
        return Head(names[:key_size], kind, expiry, size)

    def _store(self, head: Head, data: bytes | Iterator[bytes], *, is_edited: bool = False) -> None:
        key, kind, expiry, _ = head
        try:
            if isinstance(data, bytes):
                value = kind.load(data)
            elif is_edited and kind is STRING:
                value = saving.load_editable(saving.as_stream(data))
            else:
                value = saving.load_stream(kind, saving.as_stream(data))
                for _ in data:  # to their end, which a type need not look for
                    pass
            self._keyspace.put(key, kind, value)
        except MemoryError:
            raise MemoryError(f"there is not enough memory to load {self._path}") from None
        except Exception as error:
            raise FormatError(f"{self._path}: cannot load the key {key!r}: {error}") from error
        if expiry != NO_EXPIRY:
            self._keyspace.expire(key, expiry)
