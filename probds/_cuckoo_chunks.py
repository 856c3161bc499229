"""The header of CF.SCANDUMP and CF.LOADCHUNK. The chunks after it are as in _scandump.py."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from probds.storage import FormatError

if TYPE_CHECKING:
    from probds._types import Bytes

HEADER = struct.Struct("<QQQQHHH")
MAX_CAPACITY = 2**30
MAX_BUCKET_SIZE = 255
MAX_EXPANSION = 32768
MAX_TABLES = 1024  # one CF.INSERT of many items can pass the usual limit
INFO_FIELDS = {
    "Number of buckets": "buckets",
    "Number of filters": "tables",
    "Number of items inserted": "items",
    "Number of items deleted": "deletes",
    "Bucket size": "bucket_size",
    "Expansion rate": "expansion",
    "Max iterations": "most_evictions",
}
"""The labels of CF.INFO that follow Size."""


class Header(NamedTuple):
    items: int
    buckets: int
    """Of the first table."""
    deletes: int
    tables: int
    bucket_size: int
    most_evictions: int
    expansion: int

    def table_size(self, place: int) -> int:
        return int(self.buckets * self.bucket_size * self.expansion**place)

    @property
    def size(self) -> int:
        return sum(map(self.table_size, range(self.tables)))


def _power_of_two_from(number: int) -> int:
    return number and 1 << (number - 1).bit_length()


def new_header(
    capacity: int, bucket_size: int = 2, most_evictions: int = 20, expansion: int = 1
) -> Header:
    buckets = _power_of_two_from(capacity // bucket_size)
    return Header(0, buckets, 0, 1, bucket_size, most_evictions, _power_of_two_from(expansion))


def read_header(data: Bytes) -> Header:
    """Check a header, without allocating what it describes."""
    if len(data) != HEADER.size:
        raise FormatError("the first chunk does not have the length of a CF.SCANDUMP header")
    header = Header(*HEADER.unpack(data))
    is_sound = (
        max(header.items, header.deletes) <= 2**62
        and header.buckets.bit_count() == 1
        and 0 < header.bucket_size <= MAX_BUCKET_SIZE
        and header.most_evictions > 0
        and header.expansion.bit_count() <= 1
        and 0 < header.tables <= (MAX_TABLES if header.expansion else 1)
        and header.table_size(header.tables - 1) <= 2**48
    )
    if not is_sound:
        raise FormatError("the settings in the CF.SCANDUMP header are out of range")
    return header


def header_in_info(reply: Any) -> Header:
    """Return the header that a reply of CF.INFO describes, in either protocol."""
    is_map = isinstance(reply, dict)
    pairs: Iterable[Any] = reply.items() if is_map else zip(reply[::2], reply[1::2], strict=True)
    figures = {label.decode(): figure for label, figure in pairs}
    header = Header(**{field: figures[label] for label, field in INFO_FIELDS.items()})
    return read_header(HEADER.pack(*header))
