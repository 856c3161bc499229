from libc.stdint cimport uint64_t

from .groups cimport Groups


cdef int export_groups(
    Groups* groups, uint64_t numeric, bint counts, bint sketches, list flat
) except -1
cdef int import_groups(Groups* groups, list buffers) except -1
