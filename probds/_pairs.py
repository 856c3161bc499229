"""A geo join, from columns of coordinates to a pyarrow table, with no Python object for a row."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from probds import _arrays
from probds._native.arguments import number, whole
from probds._native.geohash import metres_in
from probds._native.joins import Join, PairColumns
from probds.sortedset import SortedSet

try:
    import pyarrow as pa
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        'nearest_many and join need pyarrow: pip install "probds[arrow]"'
    ) from None

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class _ArrowArray(Protocol):
    def __arrow_c_array__(self) -> object: ...


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self) -> object: ...


Coordinates: TypeAlias = "ArrayLike | _ArrowArray | _ArrowStream"

_BYTES, _TEXT, _INTEGER = range(3)  # as in items.pxd
_SCHEMAS = [
    pa.schema({"query": pa.int64(), "member": member, "distance": pa.float64()})
    for member in (pa.binary(), pa.string(), pa.int64())
]
_PART = 1 << 19  # rows enough for every worker


def pairs(
    places: SortedSet,
    k: int,
    lon: Coordinates,
    lat: Coordinates,
    radius: float,
    unit: str,
    max_bytes: int,
) -> pa.Table:
    metres = metres_in(unit)
    if not (radius := number(radius, "radius")) >= 0:
        raise ValueError(f"radius must be at least 0, not {radius}")
    k, max_bytes = whole(k, "k", 0, sys.maxsize), whole(max_bytes, "max_bytes", 0, sys.maxsize)
    join = Join(places, k, radius * metres, metres, max_bytes)
    lon, lat = _arrays.positions(_column(lon, "lon"), _column(lat, "lat"))
    try:
        for x, y in _arrays.position_parts(lon, lat, _PART):
            join.extend(x.data, y.data)
        # Another thread may have added or removed a member of another type meanwhile.
        types = {batch.member_type for batch in join.batches} or {join.member_type}
        common = types.pop() if len(types) == 1 else _BYTES
        batches = [_record_batch(batch, common) for batch in join.batches]
    finally:
        del join  # or an error's traceback would hold all the pairs so far
    return pa.Table.from_batches(batches, _SCHEMAS[common])


def _column(values: Any, name: str) -> Any:
    """numpy cannot read a column that has only Arrow's interface."""
    if not hasattr(values, "__array__"):
        if hasattr(values, "__arrow_c_array__"):
            values = pa.array(values)
        elif hasattr(values, "__arrow_c_stream__"):
            values = pa.chunked_array(values)
    if isinstance(values, pa.Array | pa.ChunkedArray) and pa.types.is_struct(values.type):
        raise TypeError(f"{name} must be one column of numbers, not a table")
    return values


def _record_batch(columns: PairColumns, common_type: int) -> pa.RecordBatch:
    count, memory = columns.count, pa.py_buffer(columns)

    def array(arrow_type: pa.DataType, *starts: int) -> pa.Array:
        return pa.Array.from_buffers(arrow_type, count, [None, *map(memory.slice, starts)])

    schema = _SCHEMAS[common_type]
    if columns.member_type != _INTEGER:
        members = array(schema.types[1], 16 * count, 20 * count + 4)
    elif common_type == _INTEGER:
        members = array(pa.int64(), 16 * count)
    else:
        members = array(pa.int64(), 16 * count).cast(pa.string()).cast(pa.binary())
    arrays = [array(pa.int64(), 0), members, array(pa.float64(), 8 * count)]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
