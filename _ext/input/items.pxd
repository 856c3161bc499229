from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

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


cdef enum ItemType:  # what a member comes back as; these numbers are stored
    BYTES = 0
    TEXT = 1
    INTEGER = 2

ctypedef struct Item:
    Span span
    ItemType type
    char room[DECIMAL_ROOM]

cdef enum StepResult:
    UNDECIDED  # and nothing was done
    NO
    YES
    CHANGED  # yes, and the value changed, though not in size


cdef class ItemStep:
    cdef StepResult take(self, value, Span item) noexcept


cdef bint read_plain(PyObject* source, Span* span, ItemType* type, char* room) except -1
cdef object plain_item(object source)
cdef object read_unusual(object source, Item* item)
cdef object item_object(Span span, ItemType type)
cdef int check_stored(Span span, int type) except -1


cdef inline object read_item(object source, Item* item):
    """Point `item` at the bytes of `source`, and return the object to keep alive meanwhile."""
    if span_in_place(<PyObject*>source, &item.span.data, &item.span.size):
        item.type = TEXT if PyUnicode_CheckExact(<PyObject*>source) else BYTES
        return source
    return read_unusual(source, item)
