"""The names that signatures share."""

from collections.abc import Iterable
from typing import Any, Protocol, SupportsIndex, TypeAlias

from probds._native.column import Columns

Item: TypeAlias = str | bytes | bytearray | memoryview | SupportsIndex
Member: TypeAlias = str | bytes | int
Bytes: TypeAlias = bytes | bytearray | memoryview


class ArrowArray(Protocol):
    def __arrow_c_array__(self) -> Any: ...


class ArrowStream(Protocol):
    def __arrow_c_stream__(self) -> Any: ...


Batch: TypeAlias = Iterable[Item] | ArrowArray | ArrowStream | Columns
