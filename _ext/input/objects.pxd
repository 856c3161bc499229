from .column cimport Columns


cdef tuple parts_of(object row)
cdef Columns object_columns(object objects, bint splits_tuples)
