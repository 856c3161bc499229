from .column cimport Columns


cdef Columns array_columns(object source)
cdef Columns numpy_columns(object array)
