"""A map's exported buffers as a pyarrow table, with no Python object for a row.

A key column has the type that it was given in, while all its keys are of that kind and fit it.
Otherwise it has the first usual type that holds them: if they are of several kinds, their text.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from probds._key_columns import ArrowType, KeyColumns, names_of
from probds._native.memory import Block
from probds._native.values import fixed_values

try:
    import pyarrow as pa
    import pyarrow.compute as pc
except ModuleNotFoundError:
    raise ModuleNotFoundError('to_arrow needs pyarrow: pip install "probds[arrow]"') from None

BYTES, TEXT, INTEGER, NOTHING, DATE, TIMESTAMP, ZONED_TIMESTAMP, UUID = range(8)  # as in items.pxd

_TIMESTAMPS = {TIMESTAMP, ZONED_TIMESTAMP}
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNITS = ("us", "ns", "ms", "s")
_DECIMALS = {"32": pa.decimal32, "64": pa.decimal64, "128": pa.decimal128, "256": pa.decimal256}
_FORMATS = {
    **{code: (pa.type_for_alias(f"int{8 << n}"), INTEGER) for n, code in enumerate("csil")},
    **{code: (pa.type_for_alias(f"uint{8 << n}"), INTEGER) for n, code in enumerate("CSIL")},
    "u": (pa.string(), TEXT),
    "U": (pa.large_string(), TEXT),
    "vu": (pa.string_view(), TEXT),
    "z": (pa.binary(), BYTES),
    "Z": (pa.large_binary(), BYTES),
    "vz": (pa.binary_view(), BYTES),
    "tdD": (pa.date32(), DATE),
    "tdm": (pa.date64(), DATE),
}
_USUAL_TYPES = {
    BYTES: [pa.binary(), pa.large_binary()],
    TEXT: [pa.string(), pa.large_string()],
    INTEGER: [pa.int64(), pa.uint64(), pa.decimal128(38)],
    DATE: [pa.date32()],
    TIMESTAMP: [pa.timestamp(unit) for unit in _UNITS],
    ZONED_TIMESTAMP: [pa.timestamp(unit, "UTC") for unit in _UNITS],
    UUID: [pa.uuid()],
}
_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_DOES_NOT_FIT = (ValueError, NotImplementedError, pa.ArrowCapacityError)
_DAMAGED_TYPE = (LookupError, TypeError, AttributeError, OverflowError, OSError)  # in a saved map


def table(
    columns: KeyColumns | None,
    parts: Sequence[tuple[Block, Block, Block | None]],
    counts: Block,
    sketches: tuple[Block, memoryview] | None,
) -> pa.Table:
    rows, fields, arrays = len(counts) // 8, [], []
    for place, name in enumerate(names_of(columns, len(parts))):
        keys = _Keys(*(parts[place] if parts else (Block(0), Block(8), Block(0))))
        field, array = keys.column(name, columns[place].type if columns else None)
        fields.append(field)
        arrays.append(array)
    fields.append(pa.field("count", pa.int64()))
    arrays.append(_array(pa.int64(), rows, None, counts))
    if sketches:
        fields.append(pa.field("sketch", pa.large_binary()))
        arrays.append(_array(pa.large_binary(), rows, None, *sketches))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _array(arrow_type: pa.DataType, rows: int, validity: Any, *buffers: Any) -> pa.Array:
    return pa.Array.from_buffers(arrow_type, rows, [validity, *map(pa.py_buffer, buffers)])


def _parsed(described: ArrowType) -> tuple[pa.DataType, int]:
    """Return the type that a format string stands for, and the kind of its items."""
    code = described["format"]
    if code.startswith("ts"):
        unit = {unit[0]: unit for unit in _UNITS}[code[2]]
        return pa.timestamp(unit, code[4:] or None), ZONED_TIMESTAMP if code[4:] else TIMESTAMP
    if code.startswith("d:"):
        precision, scale, bits = f"{code[2:]},128".split(",")[:3]
        return _DECIMALS[bits](int(precision), int(scale)), INTEGER
    if code.startswith("w:"):
        is_uuid = described.get("metadata", {}).get("ARROW:extension:name") == "arrow.uuid"
        return (pa.uuid(), UUID) if is_uuid else (pa.binary(int(code[2:])), BYTES)
    return _FORMATS[code]


class _Keys:
    """One part of all the keys, as spellings. Without `text`, `offsets` has them as int64."""

    def __init__(self, types: Block, offsets: Block, text: Block | None) -> None:
        self._types, self._offsets, self._text = types, offsets, text
        self._rows, kinds = len(types), bytes(types)
        self._kinds = {kind for kind in range(UUID + 1) if kind in kinds and kind != NOTHING}
        self._validity = None
        if NOTHING in kinds:
            is_present = pc.not_equal(_array(pa.uint8(), self._rows, None, types), NOTHING)
            self._validity = is_present.buffers()[1]

    def column(self, name: str, declared: ArrowType | None) -> tuple[pa.Field, pa.Array]:
        if declared:
            with suppress(*_DOES_NOT_FIT, *_DAMAGED_TYPE):
                return self._as_declared(name, declared)
        for arrow_type in self._usual_types():
            with suppress(*_DOES_NOT_FIT):
                return pa.field(name, arrow_type), self._as(arrow_type)
        return pa.field(name, pa.large_binary()), self._as(pa.large_binary())

    def _usual_types(self) -> Iterator[pa.DataType]:
        if self._kinds == _TIMESTAMPS:
            yield from _USUAL_TYPES[ZONED_TIMESTAMP]
        elif len(self._kinds) == 1:
            yield from _USUAL_TYPES[min(self._kinds)]
        yield from _USUAL_TYPES[BYTES if BYTES in self._kinds else TEXT]

    def _as_declared(self, name: str, declared: ArrowType) -> tuple[pa.Field, pa.Array]:
        value_type, kind = _parsed(declared.get("values", declared))
        if not self._kinds <= (_TIMESTAMPS if kind in _TIMESTAMPS else {kind}):
            raise ValueError("there are keys of another kind")
        array = (
            self._encoded(value_type, declared) if "values" in declared else self._as(value_type)
        )
        if kind == UUID or declared.get("is_ordered", False) != getattr(
            array.type, "ordered", False
        ):
            return pa.field(name, array.type), array
        metadata = {
            key.encode("latin-1"): value.encode("latin-1")
            for key, value in declared.get("metadata", {}).items()
        }
        return pa.field(name, array.type, metadata=metadata or None), array

    def _encoded(self, value_type: pa.DataType, declared: ArrowType) -> pa.Array:
        """It is ordered as it was given, unless keys came that have no place in that order."""
        plain = _WITHOUT_VIEWS.get(value_type, value_type)  # which Parquet cannot write here
        spellings = [category.encode("latin-1") for category in declared.get("categories", ())]
        known = pa.array(spellings, pa.large_binary()).cast(pa.large_string()).cast(plain)
        keys = self._as(plain)
        values = pc.unique(pa.concat_arrays([known, keys])).drop_null()
        indices = pc.index_in(keys, value_set=values)
        with suppress(ValueError):  # there may be more values by now than the indices can count
            indices = indices.cast(_FORMATS[declared["format"]][0])
        is_ordered = declared["is_ordered"] and len(values) == len(known)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=is_ordered)

    def _as(self, arrow_type: pa.DataType) -> pa.Array:
        """Raise one of _DOES_NOT_FIT unless that type holds every key."""
        if not self._kinds:
            return pa.nulls(self._rows, arrow_type)
        if self._text is None and pa.types.is_integer(arrow_type):
            return _array(pa.int64(), self._rows, self._validity, self._offsets).cast(arrow_type)
        if arrow_type == pa.uuid():
            return self._fixed(pa.binary(16), -1).cast(arrow_type)
        if pa.types.is_timestamp(arrow_type):
            return self._fixed(arrow_type, _TICKS[arrow_type.unit])
        if pa.types.is_date(arrow_type):
            return self._fixed(pa.int64(), 0).cast(pa.int32()).cast(pa.date32()).cast(arrow_type)
        spellings = self._spellings()
        if pa.types.is_decimal(arrow_type):  # its cast would wrap around
            digits = pc.max(pc.binary_length(pc.ascii_ltrim(spellings, "-0"))).as_py()
            if digits > arrow_type.precision - arrow_type.scale:
                raise ValueError("a key does not fit the type")
        array = spellings.cast(arrow_type)
        if arrow_type in _WITHOUT_VIEWS and array.buffers()[-1] is None:
            # For short values, older pyarrows leave a null buffer, and crash when they export it.
            return pa.Array.from_buffers(arrow_type, self._rows, array.buffers()[:2])
        return array

    def _spellings(self) -> pa.Array:
        if self._text is None:
            numbers = _array(pa.int64(), self._rows, self._validity, self._offsets)
            return numbers.cast(pa.large_string())
        spelt = pa.large_binary() if BYTES in self._kinds else pa.large_string()
        return _array(spelt, self._rows, self._validity, self._offsets, self._text)

    def _fixed(self, arrow_type: pa.DataType, unit: int) -> pa.Array:
        assert self._text is not None
        if (values := fixed_values(self._types, self._offsets, self._text, unit)) is None:
            raise ValueError("a key does not fit the type")
        return _array(arrow_type, self._rows, self._validity, values)
