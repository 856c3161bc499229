"""A connection's bytes. They are Python's memory, so a host's limit on data does not count them."""

from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.string cimport memcpy


cdef enum:
    IDLE_CAPACITY = 65536  # an empty buffer larger than this is given back
    WORD_OVERHEAD = 16  # at least the framing of one bulk string

cdef struct Bytes:
    char* data
    Py_ssize_t size
    Py_ssize_t capacity


cdef inline char* room(Bytes* buffer, Py_ssize_t extra) except NULL:
    cdef Py_ssize_t capacity
    cdef char* grown
    if extra >= buffer.capacity - buffer.size:
        capacity = max(buffer.size + extra + 256, buffer.capacity + buffer.capacity // 2)
        grown = <char*>PyMem_Realloc(buffer.data, capacity)
        if not grown:
            raise MemoryError
        buffer.data, buffer.capacity = grown, capacity
    return buffer.data + buffer.size


cdef inline int append(Bytes* buffer, const char* data, Py_ssize_t size) except -1:
    memcpy(room(buffer, size), data, size)
    buffer.size += size
    return 0


cdef inline void empty(Bytes* buffer) noexcept:
    buffer.size = 0
    if buffer.capacity > IDLE_CAPACITY:
        PyMem_Free(buffer.data)
        buffer.data, buffer.capacity = NULL, 0


cdef inline Py_ssize_t size_in_resp(list request) except -1:
    """An upper bound."""
    cdef Py_ssize_t size = WORD_OVERHEAD
    for word in request:
        size += len(<bytes?>word) + WORD_OVERHEAD
    return size
