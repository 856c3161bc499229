from libc.stdint cimport uint32_t

from .compat cimport Span
from .items cimport ItemType
from .locks cimport Lock
from .scored cimport Scored


cdef class Staged:
    cdef Scored scored
    cdef Lock lock
    cdef size_t rows
    cdef size_t expected_rows

    cdef int expect(self, size_t rows) except -1
    cdef int resize(self, size_t count) except -1
    cdef int put(self, Span key, ItemType type, uint32_t hash, double score) except -1
    cdef int link(self) except -1
    cdef Py_ssize_t move_into(self, Scored* target, Lock* lock) except -1
