from .column cimport Columns


cdef Columns columns_of(object source, bint splits_tuples)
cdef object objects_of(object source)
cdef bint is_in_memory(object source) except -1
