"""An item is the bytes that a Redis client would send: 7, "7" and b"7" are one item.

A plain item is an exact str, bytes or date, an int of 64 bits, or a `Spelling`. Reading one runs no
Python code, so it is safe while other objects are only borrowed. Any other is made plain first.
"""

import sys
from collections.abc import Sequence
from datetime import datetime as datetime_type

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.datetime cimport (
    PyDate_Check,
    PyDate_CheckExact,
    PyDateTime_Check,
    PyDateTime_CheckExact,
    date_day,
    date_month,
    date_year,
    datetime_hour,
    datetime_microsecond,
    datetime_minute,
    datetime_second,
    import_datetime,
    timedelta_days,
    timedelta_microseconds,
    timedelta_seconds,
)
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8, PyUnicode_FromObject
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from .compat cimport load64
from .hashes cimport decimal_text, load_tail
from .memory cimport Buffer, buffer_release, buffer_room
from .spellings cimport (
    DAY,
    PART_OVERHEAD,
    SPELLING_ROOM,
    calendar_text,
    date_text,
    day_number,
    timestamp_text,
    uuid_text,
    write_part,
)
from .ticks cimport in_known_ticks, ticks_per_second


cdef extern from "Python.h":
    object PyUnicode_New(Py_ssize_t size, Py_UCS4 highest)
    void* PyUnicode_1BYTE_DATA(object text)


cdef enum:
    MAX_DIGITS = 4300  # as Python allows an int's text
    MAX_NESTING = 16
    MAX_PARTS = 1 << 16
    MAX_ROW_SIZE = 512 << 20

import_datetime()


cdef class ItemStep:
    """The usual case of an operation on one item. It cannot fail, and `value` may be anything."""

    cdef StepResult take(self, value, Span item) noexcept:
        return UNDECIDED

    cdef StepResult take_all(
        self, value, const Span* items, size_t count, uint8_t* answers
    ) noexcept:
        """Decide all the items or none. A byte of `answers` is each one's; CHANGED is for any."""
        return UNDECIDED


@cython.final
@cython.no_gc
cdef class Spelling:
    """An item as its bytes, with the type that it comes back as."""

    cdef readonly bytes text
    cdef readonly TypeCode type

    def __cinit__(self, bytes text not None, TypeCode type):
        self.text, self.type = text, type


cdef object spelt_item(Span span, TypeCode type):
    return Spelling.__new__(Spelling, span.data[:span.size], type)


cdef object loaded(str package, str name):
    """What a package calls so, or else (). Another thread may be half way through its import."""
    return () if (module := sys.modules.get(package)) is None else getattr(module, name, ())


cdef bint read_plain(PyObject* source, Span* span, TypeCode* type, char* room) except -1:
    """Read a plain item, spelling an int or a date into `room`. Return False for any other."""
    cdef Py_ssize_t size
    cdef uint64_t value
    if integer_in_place(source, &value):
        span[0], type[0] = decimal_text(value, True, room), INTEGER
        return True
    type[0] = TEXT if PyUnicode_CheckExact(source) else BYTES
    if span_in_place(source, &span.data, &span.size):
        return True
    if type[0] == TEXT:
        span.data = PyUnicode_AsUTF8AndSize(<object>source, &size)
        span.size = size
    elif PyDate_CheckExact(<object>source):
        span[0], type[0] = calendar_date_text(<object>source, room), DATE
    elif isinstance(<object>source, Spelling):
        span[0] = Span((<Spelling>source).text, len((<Spelling>source).text))
        type[0] = (<Spelling>source).type
    else:
        return False
    return True


cdef inline Span calendar_date_text(date, char* room) noexcept:
    return calendar_text(date_year(date), date_month(date), date_day(date), room)


cdef object plain_integer(number):
    return number if -(2**63) <= number < 2**63 else Spelling(str(number).encode(), INTEGER)


cdef object plain_decimal(number):
    if not number.is_finite() or number != number.to_integral_value():
        raise TypeError(f"a Decimal item must be whole, not {number}; pass str(item)")
    if number and number.adjusted() >= MAX_DIGITS:
        raise ValueError(f"a Decimal item can have at most {MAX_DIGITS:,} digits; pass str(item)")
    return plain_integer(int(number))


cdef object plain_datetime(moment):
    cdef char room[SPELLING_ROOM]
    cdef int64_t ticks = day_number(date_year(moment), date_month(moment), date_day(moment))
    ticks = (ticks * 24 + datetime_hour(moment)) * 60 + datetime_minute(moment)
    ticks = (ticks * 60 + datetime_second(moment)) * 1000000 + datetime_microsecond(moment)
    if (offset := datetime_type.utcoffset(moment)) is not None:
        ticks -= (timedelta_days(offset) * DAY + timedelta_seconds(offset)) * <int64_t>1000000
        ticks -= timedelta_microseconds(offset)
    return spelt_item(timestamp_text(ticks, 1000000, room), TIMESTAMP + (offset is not None))


cdef object plain_datetime64(moment, ItemType type):
    cdef char room[SPELLING_ROOM]
    moment = in_known_ticks(moment)
    cdef int64_t ticks = moment.view("i8"), per_second = ticks_per_second(moment.dtype)
    if ticks == -(2**63):
        return None
    if not per_second:
        return spelt_item(date_text(ticks, room), DATE)
    return spelt_item(timestamp_text(ticks, per_second, room), type)


cdef object plain_row(row, size_t depth, size_t* parts_left):
    cdef Buffer text = Buffer(NULL, 0, 0)
    cdef TypeCode type = ROW
    cdef size_t place
    cdef Item item
    cdef tuple parts = tuple(row)
    if not parts:
        raise TypeError("an empty tuple is no item; pass some text that stands for it")
    if depth >= MAX_NESTING or <size_t>len(parts) > parts_left[0]:
        raise ValueError(f"a tuple can have {MAX_PARTS:,} parts in all, {MAX_NESTING} deep at most")
    parts_left[0] -= len(parts)
    try:
        for place, part in enumerate(parts):
            if isinstance(part, tuple):
                part = plain_row(part, depth + 1, parts_left)
            else:
                part = plain_or_null(part)
            if len(parts) == 1:
                return part
            item.span, item.type = Span(NULL, 0), BYTES
            if part is not None:
                read_plain(<PyObject*>part, &item.span, &item.type, item.room)
            if text.size + item.span.size > MAX_ROW_SIZE:
                raise ValueError("a tuple can have at most 512 MiB")
            room = buffer_room(&text, item.span.size + PART_OVERHEAD + (0 if place else 200))
            text.size += write_part(room, item.span) - room
            type = with_part(type, place, item.type)
        return spelt_item(Span(text.data, text.size), type)
    finally:
        buffer_release(&text)


cdef object plain_or_null(object source):
    """Return an immutable object with the same bytes that `read_plain` accepts, or None."""
    cdef char room[SPELLING_ROOM]
    cdef size_t parts_left = MAX_PARTS
    cdef uint64_t value
    cdef bytes data
    if type(source) is bytes or integer_in_place(<PyObject*>source, &value):
        return source
    if isinstance(source, str):
        source = PyUnicode_FromObject(source)
        PyUnicode_AsUTF8AndSize(source, NULL)  # a lone surrogate raises here, not later
        return source
    if source is None or PyDate_CheckExact(source) or isinstance(source, Spelling):
        return source
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(memoryview(source))
    if PyIndex_Check(source) and not (isinstance(source, bool) or hasattr(source, "__len__")):
        if type(source).__name__ not in ("bool", "bool_"):  # numpy's
            return plain_integer(int(PyNumber_Index(source)))
    elif PyObject_CheckBuffer(source) and hasattr(source, "__len__"):
        if isinstance(source, loaded("numpy", "void")):
            names = source.dtype.names
            return plain_or_null(tuple(source[name] for name in names)) if names else bytes(source)
        view = memoryview(source)
        if view.ndim == 1 and view.format in ("B", "b", "c"):
            return bytes(view)
    if isinstance(source, tuple):
        return plain_row(source, 0, &parts_left)
    if PyDateTime_Check(source):
        if PyDateTime_CheckExact(source) or not hasattr(source, "to_datetime64"):
            return plain_datetime(source)
        is_zoned = source.tzinfo is not None  # pandas' own, with nanoseconds, or its NaT
        return plain_datetime64(source.to_datetime64(), ZONED_TIMESTAMP if is_zoned else TIMESTAMP)
    if PyDate_Check(source):
        return spelt_item(calendar_date_text(source, room), DATE)
    if isinstance(source, loaded("uuid", "UUID")):
        data = int.to_bytes(source.int, 16, "big")
        return spelt_item(uuid_text(data, room), UUID)
    if isinstance(source, loaded("decimal", "Decimal")):
        return plain_decimal(source)
    if isinstance(source, loaded("numpy", "datetime64")):
        return plain_datetime64(source, TIMESTAMP)
    if source is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    raise refusal(source)


cdef object refusal(source):
    advice = "pass the text that should stand for it, such as str(item)"
    if isinstance(source, (Sequence, loaded("numpy", "ndarray"))):
        advice = "pass tuple(item) to make one item of its parts"
    elif isinstance(source, float) and source != source:
        advice = "leave NaN out, or pass a pandas Series, in which it is a null"
    elif hasattr(source, "to_redis"):
        advice = "merge it, or for merge_sketches pass item.to_redis()"
    elif hasattr(source, "as_py"):
        advice = "pass item.as_py()"
    return TypeError(
        "an item must be str, bytes or int, or a UUID, date, datetime, whole Decimal or tuple, "
        f"not {type(source).__name__}; {advice}"
    )


cdef object plain_item(object source):
    if (plain := plain_or_null(source)) is None:
        raise TypeError(
            f"an item must be str, bytes or int, or the like, not {type(source).__name__}: "
            f"leave the null {source} out, or pass str(item) to count it"
        )
    return plain


cdef object read_unusual(object source, Item* item):
    if not read_plain(<PyObject*>source, &item.span, &item.type, item.room):
        source = plain_item(source)
        read_plain(<PyObject*>source, &item.span, &item.type, item.room)
    return source


cdef int refuse_member(TypeCode type) except -1:
    name = {DATE: "date", UUID: "UUID", ROW: "tuple"}.get(type & 15, "timestamp")
    raise TypeError(
        f"a member must be str, bytes or int, not a {name}; pass its text, such as str(member)"
    )


cdef inline bint is_ascii(Span span) noexcept:
    cdef uint64_t bits = load_tail(span.data, span.size, min(span.size, <size_t>8))
    cdef size_t word
    for word in range(span.size // 8):
        bits |= load64(span.data + 8 * word)
    return not bits & 0x8080808080808080ULL


cdef object item_object(Span span, ItemType type):
    """Return the item as its first type. This cannot start a garbage collection."""
    if type == TEXT and span.size > 1 and is_ascii(span):  # twice as fast as decoding
        text = PyUnicode_New(span.size, 127)
        memcpy(PyUnicode_1BYTE_DATA(text), span.data, span.size)
        return text
    if type == TEXT:
        return PyUnicode_DecodeUTF8(span.data, span.size, NULL)
    data = PyBytes_FromStringAndSize(span.data, span.size)
    return int(data) if type == INTEGER else data


cdef int check_stored(Span span, int type) except -1:
    """Raise ValueError unless stored bytes are an item of that type."""
    if not BYTES <= type <= INTEGER:
        raise ValueError(f"a member has the unknown type {type}")
    if type != BYTES:
        item = item_object(span, <ItemType>type)
        if type == INTEGER and str(item).encode() != span.data[:span.size]:
            raise ValueError("an integer member is not in its plain spelling")
    return 0


def item_bytes(source, /):
    """Return the bytes that an item is hashed as."""
    cdef Item item
    source = read_item(source, &item)
    return item.span.data[:item.span.size]


def spelling_of(source, /):
    """Return an item's bytes, and the type that it comes back as."""
    cdef Item item
    source = read_item(source, &item)
    return spelt_item(item.span, item.type)
