from .locks cimport Lock
from .scored cimport Scored


cdef class SortedSetBase:
    cdef Lock lock
    cdef Scored scored


cdef bint put(SortedSetBase target, object member, double score, int conditions=*) except -1
