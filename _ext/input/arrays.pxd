from .column cimport Columns


cdef Columns array_columns(object source)
