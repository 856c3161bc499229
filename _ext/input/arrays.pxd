from .column cimport Columns


cdef Columns array_columns(object source)
cdef bint has_mask(object array) except -1
cdef Columns numpy_columns(object array)
