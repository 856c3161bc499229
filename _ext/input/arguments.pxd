from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_CheckExact
from libc.stdint cimport int64_t


cdef class WordArray:
    cdef Py_buffer view
    cdef void* data
    cdef size_t length


cdef WordArray word_array(object source, bint writable=*)
cdef double unusual_real(object value, str name) except? -1
cpdef double in_seconds(object value, str name) except? -1
cpdef int64_t whole(object value, str name, int64_t least, int64_t most) except? -1


cdef inline double real(object value, str name) except? -1:
    """Return a number as a double. It may be NaN or infinite."""
    return PyFloat_AS_DOUBLE(value) if PyFloat_CheckExact(value) else unusual_real(value, name)
