from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from .compat cimport Span
from .group cimport Group, Scratch
from .members cimport Members, Ref, home_of, member_hash, member_value, record_key
from .packed_keys cimport is_same_key


ctypedef struct Groups:
    Members table
    int precision
    size_t width  # the parts of every key, or 0 until that is known
    int64_t body_bytes
    uint64_t removals  # and other times that a Ref may have gone stale
    uint64_t spelt_parts  # a bit for each part that some key has had as neither an int64 nor a null

cdef void groups_init(Groups* groups, int precision) noexcept
cdef void groups_release(Groups* groups) noexcept
cdef void groups_set_width(Groups* groups, size_t width) noexcept
cdef Ref groups_insert(Groups* groups, Span key, uint32_t hash, const uint8_t* types) noexcept nogil
cdef void groups_remove(Groups* groups, Ref ref) noexcept
cdef void groups_drop_newest(Groups* groups, size_t records_size, bint only_empty) noexcept
cdef void groups_compact(Groups* groups) noexcept
cdef Ref next_group(const Groups* groups, Ref ref) noexcept nogil
cdef bint groups_merge(Groups* groups, Groups* source, Scratch* scratch) noexcept nogil
cdef bint groups_equal(Groups* one, Groups* other, Scratch* scratch) noexcept nogil


cdef inline Group* group_at(const Groups* groups, Ref ref) noexcept nogil:
    return <Group*>member_value(&groups.table, ref)


cdef inline uint32_t key_hash(const Groups* groups, Span key) noexcept nogil:
    return member_hash(&groups.table, key)


cdef inline Span stored_key(const Groups* groups, Ref ref) noexcept nogil:
    return record_key(groups.table.records.data, ref)


cdef inline Ref groups_find(const Groups* groups, Span key, uint32_t hash) noexcept nogil:
    """Return the key's group, or 0."""
    cdef const Members* table = &groups.table
    cdef size_t at = home_of(table, hash)
    while table.count and table.slots[at].ref:
        if table.slots[at].hash == hash:
            if is_same_key(record_key(table.records.data, table.slots[at].ref), key):
                return table.slots[at].ref
        at = at + 1 if at + 1 < table.slot_count else 0
    return 0
