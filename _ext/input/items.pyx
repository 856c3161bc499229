"""An item is the bytes that a Redis client would send: 7, "7" and b"7" are one item.

A plain item is an exact str, an exact bytes or an int of 64 bits. Reading one runs no Python
code, so it is safe while other objects are only borrowed. Any other item is made plain first.
"""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8, PyUnicode_FromObject
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from .compat cimport load64
from .hashes cimport decimal_text, load_tail


cdef extern from "Python.h":
    object PyUnicode_New(Py_ssize_t size, Py_UCS4 highest)
    void* PyUnicode_1BYTE_DATA(object text)


cdef class ItemStep:
    """The usual case of an operation on one item. It cannot fail, and `value` may be anything."""

    cdef StepResult take(self, value, Span item) noexcept:
        return UNDECIDED


@cython.final
@cython.internal
cdef class LongInteger:
    """The text of an int past 64 bits, marked so that it comes back as an int."""

    cdef bytes text


cdef bint read_plain(PyObject* source, Span* span, ItemType* type, char* room) except -1:
    """Read a plain item, spelling an int into `room`. Return False for any other object."""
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
        return True
    if isinstance(<object>source, LongInteger):
        span[0] = Span((<LongInteger>source).text, len((<LongInteger>source).text))
        type[0] = INTEGER
        return True
    return False


cdef object plain_item(object source):
    """Return an immutable object with the same bytes that `read_plain` accepts."""
    cdef LongInteger long_integer
    cdef uint64_t value
    if type(source) is bytes or integer_in_place(<PyObject*>source, &value):
        return source
    if isinstance(source, str):
        source = PyUnicode_FromObject(source)
        PyUnicode_AsUTF8AndSize(source, NULL)  # a lone surrogate raises here, not later
        return source
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(memoryview(source))
    if PyIndex_Check(source) and not (isinstance(source, bool) or hasattr(source, "__len__")):
        if type(source).__name__ not in ("bool", "bool_"):  # numpy's
            number = int(PyNumber_Index(source))
            if -(2**63) <= number < 2**63:
                return number
            long_integer = LongInteger.__new__(LongInteger)
            long_integer.text = str(number).encode()
            return long_integer
    elif PyObject_CheckBuffer(source) and hasattr(source, "__len__"):
        view = memoryview(source)
        if view.ndim == 1 and view.format in ("B", "b", "c"):
            return bytes(view)
    raise TypeError(
        f"an item must be str, bytes or int, not {type(source).__name__}; "
        "pass the text that should stand for it, such as repr(item)"
    )


cdef object read_unusual(object source, Item* item):
    if not read_plain(<PyObject*>source, &item.span, &item.type, item.room):
        source = plain_item(source)
        read_plain(<PyObject*>source, &item.span, &item.type, item.room)
    return source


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
