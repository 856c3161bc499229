from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp

from .compat cimport Span, load32, prefetch
from .hashes cimport keyed_hash
from .memory cimport Buffer


ctypedef uint32_t Ref  # where a record is, in units of eight bytes; never 0

ctypedef struct Slot:
    uint32_t hash
    Ref ref  # 0 if the slot is empty

ctypedef struct Slots:
    Slot* each
    size_t count

ctypedef struct Members:
    Buffer records
    Slot* slots
    size_t slot_count
    Slots spare        # in a resize the new slots, and after it the old ones until they are freed
    size_t uncleared   # slots at the end of `spare` that are not yet zeros
    uint32_t boundary  # lower hashes are in `spare`
    bint is_resizing
    uint32_t gap_start  # in a compaction, the part of the records that is free, in a Ref's units
    uint32_t gap_end
    size_t count
    size_t garbage     # bytes of removed records, and of the gap
    size_t value_size  # a multiple of eight
    const uint64_t* secret  # four words that key the hash
    uint64_t salt

cdef enum:
    REMOVED = 3  # in place of a record's item type
    MAX_KEY_SIZE = 512 << 20

cdef size_t step_size  # the slots that one step of a resize moves

cdef void members_init(Members* members, size_t value_size, const uint64_t* secret) noexcept
cdef void members_release(Members* members) noexcept
cdef int members_reserve(Members* members, size_t count) except -1
cdef void members_resize_into(Members* members, void* zeros, size_t slot_count) noexcept nogil
cdef bint members_try_resize(Members* members, size_t slot_count) noexcept nogil
cdef int members_start_resize(Members* members, size_t slot_count) except -1
cdef void members_resize_steps(Members* members, size_t steps) noexcept nogil
cdef void members_shrink(Members* members, size_t steps) noexcept nogil
cdef Ref members_try_allot(Members* members, size_t size) noexcept nogil
cdef Ref members_insert(Members* members, Span key, int type, uint32_t hash) except 0
cdef Ref members_try_insert(Members* members, Span key, int type, uint32_t hash) noexcept nogil
cdef void members_remove(Members* members, Slot* slot) noexcept nogil
cdef void members_remove_ref(Members* members, Ref ref) noexcept
cdef void members_compact(Members* members) noexcept nogil
cdef uint64_t members_scan(
    const Members* members, uint64_t cursor, size_t count, Buffer* refs
) except? 0
cdef int members_check(const Members* members) except -1


cdef inline uint32_t member_hash(const Members* members, Span key) noexcept nogil:
    return (keyed_hash(key.data, key.size, members.secret) * members.salt) >> 32


cdef inline Span record_key(const char* records, Ref ref) noexcept nogil:
    cdef const char* record = records + 8 * <size_t>ref
    return Span(record + 4, load32(record) >> 2)


cdef inline int record_type(const char* records, Ref ref) noexcept nogil:
    return load32(records + 8 * <size_t>ref) & 3


cdef inline size_t padded_key_size(size_t size) noexcept nogil:
    return (4 + size + 7) & ~<size_t>7


cdef inline size_t record_size(const Members* members, Ref ref) noexcept nogil:
    return members.value_size + padded_key_size(record_key(members.records.data, ref).size)


cdef inline void* member_value(const Members* members, Ref ref) noexcept nogil:
    return members.records.data + 8 * <size_t>ref - members.value_size


cdef inline Ref next_record(const Members* members, Ref ref) noexcept nogil:
    """The record after `ref`, the first after 0, and 0 after the last. It may be a removed one."""
    cdef size_t end = 8 * <size_t>ref
    if ref:
        end += padded_key_size(record_key(members.records.data, ref).size)
    if end == 8 * <size_t>members.gap_start:
        end = 8 * <size_t>members.gap_end
    return (end + members.value_size) // 8 if end < members.records.size else 0


cdef inline bint wants_compaction(const Members* members) noexcept nogil:
    return 2 * members.garbage > members.records.size + 256


cdef inline bint has_room(const Members* members, size_t count) noexcept nogil:
    return 4 * count <= 3 * members.slot_count


cdef inline size_t slots_for(size_t count) noexcept nogil:
    return count + count // 2 + 2


cdef inline size_t grown_slot_count(const Members* members, size_t count) noexcept nogil:
    return max(slots_for(count), members.slot_count * 7 // 4)


cdef inline size_t home_of(const Members* members, uint32_t hash) noexcept nogil:
    """For a table that resizes only at one go."""
    return (<uint64_t>hash * members.slot_count) >> 32


cdef inline Slots slots_of(const Members* members, uint32_t hash) noexcept nogil:
    """The one array that can have this hash."""
    return members.spare if hash < members.boundary else Slots(members.slots, members.slot_count)


cdef inline size_t home_in(Slots slots, uint32_t hash) noexcept nogil:
    return (<uint64_t>hash * slots.count) >> 32


cdef inline size_t next_in(Slots slots, size_t at) noexcept nogil:
    return at + 1 if at + 1 < slots.count else 0


cdef inline void prefetch_home(const Members* members, uint32_t hash) noexcept nogil:
    cdef Slots slots = slots_of(members, hash)
    if slots.each:
        prefetch(slots.each + home_in(slots, hash))


cdef inline Slot* members_find(const Members* members, Span key, uint32_t hash) noexcept nogil:
    cdef Slots slots = slots_of(members, hash)
    cdef size_t at = home_in(slots, hash)
    cdef Span stored
    if not members.count:
        return NULL
    while slots.each[at].ref:
        if slots.each[at].hash == hash:
            stored = record_key(members.records.data, slots.each[at].ref)
            if stored.size == key.size and not memcmp(stored.data, key.data, key.size):
                return slots.each + at
        at = next_in(slots, at)
    return NULL


cdef inline Slot* slot_of_ref(const Members* members, Ref ref, uint32_t hash) noexcept nogil:
    cdef Slots slots = slots_of(members, hash)
    cdef size_t at = home_in(slots, hash)
    while slots.each[at].ref != ref or slots.each[at].hash != hash:
        at = next_in(slots, at)
    return slots.each + at


cdef inline int compare_keys(Span one, Span other) noexcept nogil:
    cdef int order = memcmp(one.data, other.data, min(one.size, other.size))
    return order if order else (one.size > other.size) - (one.size < other.size)


cdef inline size_t members_size(const Members* members) noexcept nogil:
    return members.records.capacity + (members.slot_count + members.spare.count) * sizeof(Slot)
