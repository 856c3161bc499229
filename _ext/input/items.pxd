from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint64_t

from .compat cimport Span
from .hashes cimport DECIMAL_ROOM


cdef extern from "Python.h":
    """
    /* The bytes of an exact ASCII str or bytes, in place. It only reads, so any thread may call it
     * while the object is kept alive. */
    static inline int span_in_place(PyObject *item, const char **data, size_t *size) {
        if (PyUnicode_CheckExact(item) && PyUnicode_IS_COMPACT_ASCII(item)) {
            *data = (const char *)((PyASCIIObject *)item + 1);
            *size = (size_t)((PyASCIIObject *)item)->length;
            return 1;
        }
        if (!PyBytes_CheckExact(item)) return 0;
        *data = PyBytes_AS_STRING(item);
        *size = (size_t)PyBytes_GET_SIZE(item);
        return 1;
    }

    /* Likewise, the value of an exact int of 64 bits. */
    static inline int integer_in_place(PyObject *item, uint64_t *value) {
        int overflow = 1;
        if (PyLong_CheckExact(item)) *value = PyLong_AsLongLongAndOverflow(item, &overflow);
        return !overflow;
    }
    """
    bint integer_in_place(PyObject* item, uint64_t* value) nogil
    bint span_in_place(PyObject* item, const char** data, size_t* size) nogil
    bint PyUnicode_CheckExact(PyObject* item) nogil


cdef enum ItemType:  # what an item comes back as; these numbers are stored
    BYTES = 0
    TEXT = 1
    INTEGER = 2  # a record of the member table has room for only these three
    NOTHING = 3  # a null
    DATE = 4
    TIMESTAMP = 5
    ZONED_TIMESTAMP = 6
    UUID = 7
    ROW = 8

cdef enum:
    TYPED_PARTS = 15

ctypedef uint64_t TypeCode  # four bits of ItemType; for a ROW, then four for each of TYPED_PARTS

ctypedef struct Item:
    Span span
    TypeCode type
    char room[DECIMAL_ROOM]

cdef enum StepResult:
    UNDECIDED  # and nothing was done
    NO
    YES
    CHANGED  # yes, and the value changed, though not in size


cdef class ItemStep:
    cdef StepResult take(self, value, Span item) noexcept
    cdef StepResult take_all(
        self, value, const Span* items, size_t count, uint8_t* answers
    ) noexcept


cdef bint read_plain(PyObject* source, Span* span, TypeCode* type, char* room) except -1
cdef object plain_or_null(object source)
cdef object plain_item(object source)
cdef object read_unusual(object source, Item* item)
cdef object spelt_item(Span span, TypeCode type)
cdef object item_object(Span span, ItemType type)
cdef int check_stored(Span span, int type) except -1
cdef int refuse_member(TypeCode type) except -1
cdef object loaded(str package, str name)


cdef inline TypeCode with_part(TypeCode row, size_t place, TypeCode part) noexcept nogil:
    return row | (part & 15) << 4 * (place + 1) if place < TYPED_PARTS else row


cdef inline object read_item(object source, Item* item):
    """Point `item` at the bytes of `source`, and return the object to keep alive meanwhile."""
    if span_in_place(<PyObject*>source, &item.span.data, &item.span.size):
        item.type = TEXT if PyUnicode_CheckExact(<PyObject*>source) else BYTES
        return source
    return read_unusual(source, item)


cdef inline object read_member(object source, Item* item):
    """Like `read_item`, for a structure that can give back only bytes, text and ints."""
    source = read_item(source, item)
    if item.type > INTEGER:
        refuse_member(item.type)
    return source
