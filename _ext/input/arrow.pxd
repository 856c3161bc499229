from .column cimport Columns


cdef Columns arrow_columns(object source)
