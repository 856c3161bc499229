from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp

from .compat cimport Span, load32, prefetch
from .hashes cimport keyed_hash
from .memory cimport Buffer


ctypedef uint32_t Ref  # where a record is, in units of eight bytes; never 0

ctypedef struct Slot:
    uint32_t hash
    Ref ref  # 0 if the slot is empty

ctypedef struct Members:
    Buffer records
    Slot* slots
    size_t slot_count
    size_t count
    size_t garbage     # bytes of removed records
    size_t value_size  # a multiple of eight
    const uint64_t* secret  # four words that key the hash
    uint64_t salt

cdef enum:
    REMOVED = 3  # in place of a record's item type
    MAX_KEY_SIZE = 512 << 20

cdef void members_init(Members* members, size_t value_size, const uint64_t* secret) noexcept
cdef void members_release(Members* members) noexcept
cdef int members_reserve(Members* members, size_t count) except -1
cdef bint members_try_resize(Members* members, size_t slot_count) noexcept nogil
cdef void members_copy_slots(
    const Members* members, size_t start, size_t stop, Slot* slots, size_t slot_count
) noexcept nogil
cdef void members_adopt_slots(Members* members, Slot* slots, size_t slot_count) noexcept nogil
cdef Ref members_insert(Members* members, Span key, int type, uint32_t hash) except 0
cdef Ref members_try_insert(Members* members, Span key, int type, uint32_t hash) noexcept nogil
cdef void members_remove(Members* members, Slot* slot) noexcept nogil
cdef void members_remove_ref(Members* members, Ref ref) noexcept
cdef Buffer members_compact(Members* members) noexcept nogil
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


cdef inline void* member_value(const Members* members, Ref ref) noexcept nogil:
    return members.records.data + 8 * <size_t>ref - members.value_size


cdef inline Ref next_record(const Members* members, Ref ref) noexcept nogil:
    """The record after `ref`, the first after 0, and 0 after the last. It may be a removed one."""
    cdef size_t end = 8 * <size_t>ref
    if ref:
        end += padded_key_size(record_key(members.records.data, ref).size)
    return (end + members.value_size) // 8 if end < members.records.size else 0


cdef inline Ref forwarded(const Buffer* old_records, Ref ref) noexcept nogil:
    """Where `members_compact` moved a record to."""
    return load32(old_records.data + 8 * <size_t>ref - 4)


cdef inline bint wants_compaction(const Members* members) noexcept nogil:
    return 2 * members.garbage > members.records.size + 256


cdef inline bint has_room(const Members* members, size_t count) noexcept nogil:
    return 4 * count <= 3 * members.slot_count


cdef inline size_t slots_for(size_t count) noexcept nogil:
    return count + count // 2 + 2


cdef inline size_t grown_slot_count(const Members* members, size_t count) noexcept nogil:
    return max(slots_for(count), members.slot_count * 7 // 4)


cdef inline size_t home_of(const Members* members, uint32_t hash) noexcept nogil:
    return (<uint64_t>hash * members.slot_count) >> 32


cdef inline void prefetch_home(const Members* members, uint32_t hash) noexcept nogil:
    if members.slots:
        prefetch(members.slots + home_of(members, hash))


cdef inline Slot* members_find(const Members* members, Span key, uint32_t hash) noexcept nogil:
    cdef size_t at = home_of(members, hash)
    cdef Span stored
    if not members.count:
        return NULL
    while members.slots[at].ref:
        if members.slots[at].hash == hash:
            stored = record_key(members.records.data, members.slots[at].ref)
            if stored.size == key.size and not memcmp(stored.data, key.data, key.size):
                return members.slots + at
        at = at + 1 if at + 1 < members.slot_count else 0
    return NULL


cdef inline int compare_keys(Span one, Span other) noexcept nogil:
    cdef int order = memcmp(one.data, other.data, min(one.size, other.size))
    return order if order else (one.size > other.size) - (one.size < other.size)


cdef inline size_t members_size(const Members* members) noexcept nogil:
    return members.records.capacity + members.slot_count * sizeof(Slot)
