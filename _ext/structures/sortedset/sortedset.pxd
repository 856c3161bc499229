from .locks cimport Gate
from .scored cimport Scored


cdef class ScoredMembers:
    cdef Gate gate
    cdef Scored scored


cdef bint put(ScoredMembers target, object member, double score, int conditions=*) except -1
