"""From an item's bytes back to a value of its first type, for the structures that keep items."""

from datetime import date, datetime, timedelta, timezone
from importlib import import_module

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from .hashes cimport keyed_hash
from .items cimport (
    BYTES,
    DATE,
    INTEGER,
    NOTHING,
    ROW,
    TEXT,
    TIMESTAMP,
    UUID,
    ZONED_TIMESTAMP,
    ItemType,
    item_object,
)
from .locks cimport yield_when_due
from .memory cimport Block, new_block
from .secret cimport secret
from .spellings cimport (
    DAY,
    are_same,
    floor_divide,
    is_integer_text,
    next_part,
    read_date,
    read_timestamp,
    read_uuid,
)


cdef enum:
    MAX_DIGITS = 4300  # as Python allows an int's text
    FIRST_DAY = -719162  # that `datetime` has
    LAST_DAY = 2932896

cdef object EPOCH = datetime(1970, 1, 1)
cdef object ZONED_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
cdef dict UNITS = {1000000: "us", 1000000000: "ns", 1000: "ms", 1: "s"}


cdef int64_t fitting_ticks(Span text, int64_t* ticks) noexcept:
    """Read a timestamp, and return its ticks to a second: microseconds if they will do, or 0."""
    cdef int64_t per_second
    for per_second in (1000000, 1000000000, 1000, 1):
        if read_timestamp(text, per_second, ticks):
            return per_second
    return 0


cdef bint is_spelling(Span text, TypeCode type) except -1:
    """Whether bytes that cannot be trusted are some value's, of a type that is not a row."""
    cdef char value[16]
    cdef int64_t ticks
    if type == TEXT:
        try:
            item_object(text, TEXT)
        except UnicodeDecodeError:
            return False
        return True
    if type == INTEGER:
        return is_integer_text(text) and text.size - (text.data[0] == c"-") <= MAX_DIGITS
    if type == DATE:
        return read_date(text, &ticks)
    if type == TIMESTAMP or type == ZONED_TIMESTAMP:
        return fitting_ticks(text, &ticks) != 0
    return read_uuid(text, value) if type == UUID else type == BYTES


cdef object value_of(Span text, TypeCode type):
    """Return the value of a true spelling. A time that `datetime` cannot hold is a datetime64."""
    cdef int64_t ticks, per_second
    cdef char value[16]
    if type <= INTEGER:
        return item_object(text, <ItemType>type)
    if type == NOTHING:
        return None
    if type == UUID:
        read_uuid(text, value)
        return import_module("uuid").UUID(bytes=value[:16])
    if type == DATE:
        read_date(text, &ticks)
        if FIRST_DAY <= ticks <= LAST_DAY:
            return date.fromordinal(ticks - FIRST_DAY + 1)
        return import_module("numpy").datetime64(ticks, "D")
    per_second = fitting_ticks(text, &ticks)
    if per_second == 1000000 and FIRST_DAY <= floor_divide(ticks, per_second * DAY) <= LAST_DAY:
        return (EPOCH if type == TIMESTAMP else ZONED_EPOCH) + timedelta(0, 0, ticks)
    return import_module("numpy").datetime64(ticks, UNITS[per_second])


cdef object checked_value(Span text, TypeCode type):
    cdef list parts = []
    cdef Span part
    if type & 15 != ROW:
        if not is_spelling(text, type):
            raise ValueError("an item is not spelt as its type says")
        return value_of(text, type)
    while next_part(&text, &part):
        type >>= 4
        parts.append(checked_value(part, type & 15) if part.data else None)
    if text.size or len(parts) < 2:
        raise ValueError("a tuple is damaged")
    return tuple(parts)


def item_value(bytes text not None, TypeCode type, /):
    """Undo `spelling_of`, or raise ValueError. A tuple's parts with no stored type are bytes."""
    return checked_value(Span(text, len(text)), type)


cdef inline Span part_at(Block offsets, Block text, size_t row) noexcept:
    cdef const uint64_t* ends = <const uint64_t*>offsets.data + row
    return Span(text.data + ends[0], ends[1] - ends[0])


def column_values(Block types not None, Block offsets not None, Block text not None, /):
    """Yield the values of a part of a map's exported keys."""
    cdef size_t row
    for row in range(types.size):
        yield value_of(part_at(offsets, text, row), types.data[row])


def fixed_values(Block types not None, Block offsets not None, Block text not None, int64_t unit):
    """Return UUIDs, dates or timestamps in Arrow's memory layout, or None if one does not fit.

    `unit` is -1 for UUIDs, 0 for days, and else the ticks to a second. The last two are int64.
    """
    cdef size_t row, since_yield = 0, width = 16 if unit < 0 else 8
    cdef Block values = new_block(width * types.size)
    cdef size_t read_at[1024]  # dates and hours repeat, so each is read once, unless they meet here
    cdef size_t* earlier = read_at
    cdef Span part
    cdef char* out
    memset(read_at, 0, sizeof(read_at))
    for row in range(types.size):
        if types.data[row] == NOTHING:
            continue
        part, out = part_at(offsets, text, row), values.data + width * row
        if not (row and are_same(part, part_at(offsets, text, earlier[0]))):
            earlier = &read_at[keyed_hash(part.data, part.size, secret) % 1024]
        if row and are_same(part, part_at(offsets, text, earlier[0])):
            memcpy(out, values.data + width * earlier[0], width)
        elif not (
            read_uuid(part, out) if unit < 0
            else read_timestamp(part, unit, <int64_t*>out) if unit
            else read_date(part, <int64_t*>out)
        ):
            return None
        earlier[0] = row
        yield_when_due(&since_yield, 1)
    return values
