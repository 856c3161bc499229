"""The chunks of BF.SCANDUMP and BF.LOADCHUNK: a header, then the layers' bytes end to end.

A chunk's cursor is one more than the offset of its end, and the header's cursor is 1.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from probds._native.memory import Block
from probds.storage import FormatError, Section

if TYPE_CHECKING:
    from probds._cuckoo_chunks import Header as CuckooHeader
    from probds._types import Bytes

Layer = tuple[Section, int, int, int, float, float]
Shape = tuple[int, int, int, int, float, float]  # a layer, with a size in place of its bits

_FILTER = struct.Struct("<QIII")  # count, layers, flags, growth
# bytes, bits, count, error rate, bits per item, probes, capacity, 0
_LAYER = struct.Struct("<QQQddIQB")
_GROWS, _FIXED = 5, 13
_MAX_CHUNK = 16 << 20
_MAX_LAYERS = 2048  # each halves the error rate, so a real filter has at most 1,075
_MAX_PROBES = 2048
_MOST_PER_BYTE = 1024  # items; a real layer holds under 8, and estimates stay under 400


AnyHeader = TypeVar("AnyHeader", bound="Header | CuckooHeader")
AnyLayers = Sequence[Sequence[Any]]
"""Each starts with its bytes. A cuckoo filter's tables travel in the same way."""


class OffsetError(FormatError):
    """A chunk starts outside the filter."""


class OverrunError(FormatError):
    """A chunk runs past the end of its layer."""


class Header(NamedTuple):
    grows: bool
    growth: int
    shapes: list[Shape]

    @property
    def size(self) -> int:
        return sum(shape[0] for shape in self.shapes)

    def empty_layers(self) -> list[Layer]:
        return [(Block(shape[0]), *shape[1:]) for shape in self.shapes]


def checked_shape(shape: Shape, *, is_blocked: bool = False) -> Shape:
    """Hold a layer's figures to its size, so that neither sums nor the next layer get absurd."""
    size, capacity, count, probes, rate, bits_per_item = shape
    most = _MOST_PER_BYTE * size
    follows_redis = 0 < bits_per_item < _MAX_PROBES and probes == math.ceil(
        0.693147180559945 * bits_per_item
    )
    if not (0 < rate < 1 and 0 < capacity <= most and (is_blocked or follows_redis)):
        raise FormatError("a layer's settings contradict each other")
    return size, capacity, min(count, most), probes, rate, bits_per_item


def write_header(grows: bool, growth: int, layers: Sequence[Layer]) -> bytes:
    total = sum(layer[2] for layer in layers)
    return _FILTER.pack(total, len(layers), _GROWS if grows else _FIXED, growth) + b"".join(
        _LAYER.pack(len(bits), 8 * len(bits), count, rate, bits_per_item, probes, capacity, 0)
        for bits, capacity, count, probes, rate, bits_per_item in layers
    )


def read_header(data: bytes) -> Header:
    """Check a header, without allocating what it describes."""
    if len(data) < _FILTER.size:
        raise FormatError("the first chunk is too short for a BF.SCANDUMP header")
    total, length, flags, growth = _FILTER.unpack_from(data)
    if not 0 < length <= _MAX_LAYERS or len(data) != _FILTER.size + length * _LAYER.size:
        raise FormatError("the first chunk does not have the length of a BF.SCANDUMP header")
    header = Header(flags == _GROWS, growth, [])
    for fields in _LAYER.iter_unpack(data[_FILTER.size :]):
        size, bits, count, rate, bits_per_item, probes, capacity, power_of_two = fields
        if flags not in (_GROWS, _FIXED) or power_of_two:
            raise FormatError("the filter has a layout of an old RedisBloom; rebuild it there")
        if bits != 8 * size or bits % 64:
            raise FormatError("a layer in the BF.SCANDUMP header contradicts itself")
        header.shapes.append(checked_shape((size, capacity, count, probes, rate, bits_per_item)))
        total -= count
    if total or (not growth if header.grows else length > 1):
        raise FormatError("the BF.SCANDUMP header contradicts itself")
    return header


def _tail(layers: AnyLayers, offset: int) -> memoryview | None:
    """Return the bytes from `offset` to the end of the layer that it falls in."""
    for bits, *_ in layers:
        if 0 <= offset < len(bits):
            return memoryview(bits)[offset:]
        offset -= len(bits)
    return None


def read_chunk(layers: AnyLayers, cursor: int) -> tuple[int, bytes]:
    """Return the chunk that follows `cursor`, or (0, b"") past the end."""
    if (tail := _tail(layers, cursor - 1)) is None:
        return 0, b""
    data = bytes(tail[:_MAX_CHUNK])
    return cursor + len(data), data


def write_chunk(layers: AnyLayers, cursor: int, data: bytes) -> None:
    if (tail := _tail(layers, cursor - len(data) - 1)) is None:
        raise OffsetError(f"the chunk with cursor {cursor} starts outside the filter")
    if len(data) > len(tail):
        raise OverrunError(f"the chunk with cursor {cursor} runs past the end of its layer")
    tail[: len(data)] = data


def all_chunks(header: bytes, layers: AnyLayers) -> Iterator[tuple[int, bytes]]:
    chunk = 1, header
    while chunk[0]:
        yield chunk
        chunk = read_chunk(layers, chunk[0])


def gather_chunks(
    chunks: Iterable[tuple[int, Bytes]], read: Callable[[bytes], AnyHeader], command: str
) -> tuple[AnyHeader, list[tuple[int, bytes]]]:
    """Return the header and the other chunks, if all are there. A header can claim any size."""
    pairs = ((cursor, bytes(memoryview(data))) for cursor, data in chunks if cursor)
    cursor, data = next(pairs, (0, b""))
    if cursor != 1:
        raise FormatError(f"the first chunk must be {command}'s header, with cursor 1")
    header, arrived = read(data), []
    for end, data in pairs:
        if end != cursor + len(data):
            raise FormatError(f"a chunk is missing or out of order after cursor {cursor}")
        arrived.append((cursor := end, data))
    if cursor != header.size + 1:
        raise FormatError(f"the chunks hold {cursor - 1:,} bytes instead of {header.size:,}")
    return header, arrived
