"""How a host saves and loads a value of any type, and finds out in time that it cannot."""

from __future__ import annotations

import io
import shutil
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from probds.commands.context import STRING, Value, ValueType
from probds.storage import PIECE_SIZE, Stored

UNLISTED = "no loaded module lists the type {name}; add it to Module(types=[...])"


def structure_of(kind: ValueType[Any]) -> type[Stored] | None:
    """Return the class, if a type saves and loads one of probds's structures in its own way."""
    owner = getattr(kind.load, "__self__", None)
    is_plain = getattr(kind.load, "__func__", None) is vars(Stored)["from_bytes"].__func__
    return cast("type[Stored]", owner) if is_plain and kind.dump is Stored.to_bytes else None


def dump(kind: ValueType[Value], value: Value) -> bytes:
    data = kind.dump(value)
    return data if type(data) is bytes else bytes(memoryview(data))


def dump_pieces(kind: ValueType[Any], value: Any) -> Iterator[bytes]:
    """Yield what `load_stream` reads, a little at a time, while the value stays as it is."""
    parts: Iterable[bytes | bytearray]
    if kind.dump_pieces is not None:
        parts = kind.dump_pieces(value)
    elif structure_of(kind):
        parts = value._pieces()
    elif kind is STRING and isinstance(value, bytearray):
        parts = [value]
    else:
        parts = [dump(kind, value)]
    for part in parts:
        for start in range(0, len(part), PIECE_SIZE):
            yield bytes(memoryview(part)[start : start + PIECE_SIZE])


def load_stream(kind: ValueType[Value], stream: io.BufferedReader) -> Value:
    """Return the value in a stream of its pieces, or of its dump."""
    if kind.load_stream is not None:
        return kind.load_stream(stream)
    if structure := structure_of(kind):
        return cast(Value, structure._from_pieces(stream))
    whole = io.BytesIO()  # it grows in place, and `getvalue` makes no copy
    shutil.copyfileobj(stream, whole, PIECE_SIZE)
    return kind.load(whole.getvalue())


def load_editable(stream: io.BufferedReader) -> bytearray:
    """Return a string in the form that APPEND works on, which would otherwise take a copy."""
    value = bytearray()
    while piece := stream.read(PIECE_SIZE):
        value += piece
    return value


class PieceReader(io.RawIOBase):
    """Pieces of bytes as one stream."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        """Return True."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill a buffer from one piece, and return how many bytes it got."""
        rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


def as_stream(pieces: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(PieceReader(pieces))


def why_unsavable(kind: ValueType[Any], value: object) -> str | None:
    """Say what keeps a type from saving a value. Unless its class settles that, this dumps it."""
    if kind is STRING and isinstance(value, bytes | bytearray):
        return None
    if kind.dump is Stored.to_bytes and isinstance(value, Stored):
        structure = structure_of(kind)
        if structure is None or structure._kind == value._kind:
            return None
        cause = f"it holds a {structure.__name__}"
    else:
        try:
            kind.size(value)
            dump(kind, value)
        except MemoryError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
        else:
            return None
    return f"the type {kind.name} cannot save this {type(value).__name__} ({cause})"


def why_not_kept(
    types: Mapping[str, ValueType[Any]], key: object, kind: ValueType[Any], value: object
) -> str | None:
    """Say what keeps a host that has these types from saving a key and loading it again."""
    if not isinstance(key, bytes):
        return f"a key is bytes, not {type(key).__name__}"
    if types.get(kind.name) is not kind:
        return UNLISTED.format(name=kind.name)
    return why_unsavable(kind, value)
