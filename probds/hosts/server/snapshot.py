"""Every key at one instant. An empty frame ends the file, and the others hold records of

key size:u64 | type name size:u16 | expiry in Unix ms, or -1:i64 | value size:u64 | the three
"""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from probds.commands.engine import Engine
from probds.commands.keyspace import KeyDump
from probds.hosts.server import frames
from probds.storage import FormatError

MAGIC = b"probdsSN"
RECORD = struct.Struct("<QHqQ")
NO_EXPIRY = -1
FRAME_SIZE = 32 * 1024
"""A frame is one step of a compaction, so this sets how long clients wait for it."""


def chunks(keys: Iterable[KeyDump], generation: int) -> Iterator[list[bytes]]:
    """Yield the file by frames. It holds all that came before the journal of that generation."""
    yield [frames.file_header(MAGIC, generation)]
    parts: list[bytes] = []
    size = 0
    for key, kind, expiry, data in keys:
        name = kind.encode()
        deadline = NO_EXPIRY if expiry is None else max(expiry, 0)
        parts += (RECORD.pack(len(key), len(name), deadline, len(data)), key, name, data)
        size += RECORD.size + len(key) + len(data)
        if size >= FRAME_SIZE:
            yield frames.frame(b"".join(parts[:-1]), data)
            parts, size = [], 0
    if parts:
        yield frames.frame(b"".join(parts))
    yield frames.frame()


def records(path: Path, payload: bytes) -> Iterator[KeyDump]:
    end = 0
    while end + RECORD.size <= len(payload):
        key_size, name_size, expiry, size = RECORD.unpack_from(payload, end)
        key_at = end + RECORD.size
        name_at = key_at + key_size
        data_at = name_at + name_size
        end = data_at + size
        if end > len(payload):
            break
        key, name = payload[key_at:name_at], payload[name_at:data_at].decode(errors="replace")
        yield KeyDump(key, name, None if expiry == NO_EXPIRY else expiry, payload[data_at:end])
    if end != len(payload):
        raise FormatError(f"{path} holds a record that runs past its frame")


def load(path: Path, engine: Engine) -> int:
    """Fill an empty engine, and return the generation of the first journal to replay."""
    generation = frames.read_generation(path, MAGIC)
    payload = None
    for payload in frames.read_frames(path):
        for key, name, expiry, data in records(path, payload):
            if (kind := engine.table.types.get(name)) is None:
                raise FormatError(f"{path} holds a value of type {name}; load its module")
            try:
                engine.keyspace.put(key, kind, kind.load(data))
            except Exception as error:
                raise FormatError(f"{path}: cannot load the key {key!r}: {error!r}") from error
            if expiry is not None:
                engine.keyspace.expire(key, expiry)
    if payload != b"":
        raise FormatError(f"{path} is cut short")
    return generation
