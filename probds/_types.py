"""The names that signatures share."""

from collections.abc import Iterable
from datetime import date
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias

from probds._native.column import Columns

if TYPE_CHECKING:
    from decimal import Decimal
    from uuid import UUID

    import numpy as np

    _Spelt: TypeAlias = UUID | Decimal | np.datetime64 | np.void
else:  # importing those would triple the time of `import probds`
    _Spelt = date

Item: TypeAlias = (
    str | bytes | bytearray | memoryview | SupportsIndex | date | _Spelt | tuple[Any, ...]
)
Member: TypeAlias = str | bytes | int
Value: TypeAlias = Any
"""An item as a structure gives it back, which is the type that it first had."""
Bytes: TypeAlias = bytes | bytearray | memoryview


class ArrowArray(Protocol):
    def __arrow_c_array__(self) -> Any: ...


class ArrowStream(Protocol):
    def __arrow_c_stream__(self) -> Any: ...


Batch: TypeAlias = Iterable[Item] | ArrowArray | ArrowStream | Columns
NullableBatch: TypeAlias = Iterable[Item | None] | Batch
