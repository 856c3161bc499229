from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from .sketch cimport Sketch
from .tokens cimport FEW_TOKENS, put_token, raise_by_token


cdef enum:
    MEMOISED_COUNTS = 256

ctypedef struct Group:  # one key's sketch. An ItemType for each part of the key follows `capacity`.
    uint8_t* body
    uint32_t more      # with FEW_TOKENS for its capacity, the tokens lie here and over `body`
    uint32_t count     # of tokens
    uint32_t capacity  # 0 once `body` is dense registers

ctypedef struct Scratch:  # what one thread needs to work on groups; all zeros before it is opened
    int precision
    int64_t grown  # bytes of bodies, since it was opened
    uint8_t* marks
    uint64_t* order
    void* body     # room for any sketch
    size_t size
    uint32_t counts[MEMOISED_COUNTS]  # 1 more than `count_of_any`, once asked for

cdef bint scratch_open(Scratch* scratch, int precision, bint has_body) noexcept nogil
cdef int64_t scratch_close(Scratch* scratch) noexcept nogil

cdef bint group_reserve(Group* group, size_t extra, Scratch* scratch) noexcept nogil
cdef bint group_reserve_for(Group* group, Group* other, Scratch* scratch) noexcept nogil
cdef void group_merge(Group* group, const Group* other, int precision) noexcept nogil
cdef bint group_merge_sketch(Group* group, const Sketch* sketch, Scratch* scratch) noexcept nogil
cdef size_t group_release(Group* group, int precision) noexcept nogil
cdef bint group_equals(Group* one, Group* other, Scratch* scratch) noexcept nogil
cdef uint64_t group_count(Group* group, Scratch* scratch) noexcept nogil
cdef size_t string_room(const Group* group, int precision) noexcept nogil
cdef size_t group_string(const Group* group, Scratch* scratch, char* out) noexcept nogil


cdef inline uint8_t* key_types(const Group* group) noexcept nogil:
    return <uint8_t*>&group.capacity + 4


cdef inline uint8_t* tokens_of(const Group* group) noexcept nogil:
    return <uint8_t*>group if group.capacity == FEW_TOKENS else group.body


cdef inline bint group_add(Group* group, uint32_t token, Scratch* scratch) noexcept nogil:
    """Return False if memory ran out."""
    if group.capacity and group.count == group.capacity and not group_reserve(group, 1, scratch):
        return False
    if group.capacity:
        put_token(tokens_of(group), group.count, token)
        group.count += 1
    else:
        raise_by_token(group.body, token)
    return True
