from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp

from .compaction cimport Evacuation
from .compat cimport Span
from .items cimport BYTES, INTEGER, TEXT, ItemType
from .members cimport Members, Ref, Slot, member_hash, member_value, members_find
from .memory cimport Drain
from .skiplist cimport Skiplist


ctypedef struct Scored:
    Members members    # each value is the member's score
    Skiplist entries   # each tag is a member's Ref
    uint64_t version   # rises with every change
    uint32_t texts     # members that are text
    uint32_t integers  # members that are ints of 64 bits
    Evacuation evacuation
    uint32_t passed    # the evacuation's pass has seen every entry below this rank
    Drain drain        # of the leaves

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


cdef inline Slot* scored_find(const Scored* scored, Span key) noexcept:
    return members_find(&scored.members, key, member_hash(&scored.members, key))


cdef inline double score_of(const Scored* scored, Ref ref) noexcept nogil:
    return (<double*>member_value(&scored.members, ref))[0]


cdef inline void set_score(Scored* scored, Ref ref, double score) noexcept:
    (<double*>member_value(&scored.members, ref))[0] = score


cdef inline bint fits_int64(Span text) noexcept nogil:
    cdef size_t sign = text.data[0] == c"-"
    cdef const char* largest = b"9223372036854775808" if sign else b"9223372036854775807"
    if text.size - sign != 19:
        return text.size - sign < 19
    return memcmp(text.data + sign, largest, 19) <= 0


cdef inline void count_type(Scored* scored, Span key, int type, int change) noexcept nogil:
    scored.texts += change * (type == TEXT)
    scored.integers += change * (type == INTEGER and fits_int64(key))


cdef inline ItemType common_type(const Scored* scored) noexcept nogil:
    """The type of a column that could hold any of the members."""
    if scored.integers == scored.members.count:
        return INTEGER
    return TEXT if scored.texts == scored.members.count else BYTES
