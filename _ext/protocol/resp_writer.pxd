cimport cython
from libc.stdint cimport int64_t

from .resp_buffer cimport Bytes


@cython.final
cdef class ReplyWriter:
    cdef public int protocol
    cdef Bytes buffer
    cdef Py_ssize_t max_bytes, reply_start

    cpdef Py_ssize_t add(self, reply) except -1
    cdef int write(self, reply, int depth) except -1
    cdef int collection(self, items, int depth) except -1
    cdef int check_room(self, Py_ssize_t extra) except -1
    cdef int bulk(self, bytes data) except -1
    cdef int line(self, char tag, text) except -1
    cdef int header(self, char tag, int64_t number) except -1
