from libc.stdint cimport uint32_t, uint64_t

from .compat cimport Span
from .items cimport ItemType
from .members cimport Members, Ref, Slot, member_value
from .skiplist cimport Skiplist


ctypedef struct Scored:
    Members members    # each value is the member's score
    Skiplist entries   # each tag is a member's Ref
    uint64_t version   # rises with every change

cdef void scored_init(Scored* scored) noexcept
cdef void scored_clear(Scored* scored) noexcept
cdef int scored_insert(
    Scored* scored, Span key, ItemType type, uint32_t hash, double score
) except -1
cdef int scored_move(Scored* scored, Ref ref, double score) except -1
cdef void scored_remove(Scored* scored, Slot* slot) noexcept
cdef void scored_remove_range(Scored* scored, size_t start, size_t count) noexcept
cdef size_t scored_rank(const Scored* scored, Ref ref) noexcept
cdef size_t scored_rank_of_key(const Scored* scored, Span key, bint after) noexcept
cdef int scored_check(const Scored* scored) except -1


cdef inline double score_of(const Scored* scored, Ref ref) noexcept nogil:
    return (<double*>member_value(&scored.members, ref))[0]


cdef inline void set_score(Scored* scored, Ref ref, double score) noexcept:
    (<double*>member_value(&scored.members, ref))[0] = score
