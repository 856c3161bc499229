"""A group (group.pyx) for each packed key, in a member table, in the order of the keys' arrival.

Threads  It takes no lock. Any number of threads may look keys up, while nobody inserts or removes.
"""

from .compat cimport prefetch
from .group cimport (
    group_equals,
    group_merge,
    group_release,
    group_reserve_for,
    key_types,
    tokens_of,
)
from .items cimport BYTES, INTEGER, NOTHING
from .members cimport (
    REMOVED,
    members_compact,
    members_init,
    members_release,
    members_remove,
    members_try_insert,
    members_try_resize,
    next_record,
    prefetch_home,
    record_type,
    wants_compaction,
)
from .memory cimport release, try_allocate
from .packed_keys cimport is_number, unpack_part
from .secret cimport secret
from .tokens cimport FEW_TOKENS


cdef enum:
    MERGED_TOGETHER = 32  # keys whose slots are fetched at one time


cdef void groups_init(Groups* groups, int precision) noexcept:
    members_init(&groups.table, sizeof(Group), secret)
    groups.precision, groups.width, groups.body_bytes, groups.spelt_parts = precision, 0, 0, 0


cdef void groups_release(Groups* groups) noexcept:
    cdef Ref ref = 0, ahead = 0
    for _ in range(8):
        ahead = next_group(groups, ahead)
    while groups.body_bytes and (ref := next_group(groups, ref)):
        if ahead and (ahead := next_group(groups, ahead)):
            prefetch(<void*>(<size_t>tokens_of(group_at(groups, ahead)) - 8))  # malloc's header
        groups.body_bytes -= group_release(group_at(groups, ref), groups.precision)
    members_release(&groups.table)
    groups.removals += 1


cdef void groups_set_width(Groups* groups, size_t width) noexcept:
    """There must be no groups."""
    cdef Group group
    groups_release(groups)
    groups.width = width
    groups.table.value_size = (key_types(&group) - <uint8_t*>&group + max(width, 1) + 7) // 8 * 8


cdef Ref next_group(const Groups* groups, Ref ref) noexcept nogil:
    """The group after `ref`, the first after 0, and 0 after the last."""
    while ref := next_record(&groups.table, ref):
        prefetch(<void*>(<size_t>group_at(groups, ref) + 2048))
        if record_type(groups.table.records.data, ref) != REMOVED:
            break
    return ref


cdef Ref groups_insert(
    Groups* groups, Span key, uint32_t hash, const uint8_t* types
) noexcept nogil:
    """Add a key that is absent. Pointers to groups go stale."""
    cdef Members* table = &groups.table
    # Past half full, new keys would lie far from their homes, and in a log they are the busy ones.
    if 2 * table.count >= table.slot_count:
        if not members_try_resize(table, 4 + 7 * table.count // 2):
            return 0
    cdef Ref ref = members_try_insert(table, key, BYTES, hash)
    cdef const char* part = key.data
    cdef bint is_integer
    cdef size_t place
    if not ref:
        return 0
    group_at(groups, ref).capacity = FEW_TOKENS
    for place in range(groups.width):
        is_integer = is_number(part) and types[place] == INTEGER
        part = unpack_part(part, &key)
        key_types(group_at(groups, ref))[place] = types[place] if key.data else NOTHING
        groups.spelt_parts |= <uint64_t>(key.data != NULL and not is_integer) << place
    return ref


cdef void groups_remove(Groups* groups, Ref ref) noexcept:
    cdef Members* table = &groups.table
    cdef size_t at = home_of(table, key_hash(groups, stored_key(groups, ref)))
    while table.slots[at].ref != ref:
        at = at + 1 if at + 1 < table.slot_count else 0
    groups.body_bytes -= group_release(group_at(groups, ref), groups.precision)
    members_remove(table, table.slots + at)
    groups.removals += 1


cdef void groups_compact(Groups* groups) noexcept:
    """Give back the room of removed keys, once it is worth it. Refs go stale."""
    if wants_compaction(&groups.table):
        members_compact(&groups.table)
        groups.removals += 1


cdef void groups_drop_newest(Groups* groups, size_t records_size, bint only_empty) noexcept:
    """After memory ran out, remove the keys that came since the records had that size."""
    cdef Ref ref = 0
    cdef Group* group
    while ref := next_group(groups, ref):
        group = group_at(groups, ref)
        is_empty = group.capacity and not group.count
        if 8 * <size_t>ref > records_size and (is_empty or not only_empty):
            groups_remove(groups, ref)
    groups_compact(groups)


cdef bint reserve_for_merge(
    Groups* groups, Groups* source, Ref* targets, Scratch* scratch
) noexcept nogil:
    """Find or make a group with enough room for each of the source's."""
    cdef Ref refs[MERGED_TOGETHER]
    cdef uint32_t hashes[MERGED_TOGETHER]
    cdef size_t i, count, done = 0
    cdef Ref ref = 0
    cdef Group* theirs
    while done < source.table.count:
        count = min(<size_t>MERGED_TOGETHER, source.table.count - done)
        for i in range(count):
            refs[i] = ref = next_group(source, ref)
            hashes[i] = key_hash(groups, stored_key(source, ref))
            prefetch_home(&groups.table, hashes[i])
        for i in range(count):
            key, theirs = stored_key(source, refs[i]), group_at(source, refs[i])
            targets[done + i] = groups_find(groups, key, hashes[i]) or groups_insert(
                groups, key, hashes[i], key_types(theirs)
            )
            if not targets[done + i]:
                return False
            if not group_reserve_for(group_at(groups, targets[done + i]), theirs, scratch):
                return False
        done += count
    return True


cdef bint groups_merge(Groups* groups, Groups* source, Scratch* scratch) noexcept nogil:
    """If it fails, no sketch has changed, but there may be new keys to drop."""
    cdef size_t i, size = source.table.count * sizeof(Ref)
    cdef Ref* targets = <Ref*>try_allocate(size)
    cdef bint has_room = targets and reserve_for_merge(groups, source, targets, scratch)
    cdef Ref ref = 0
    for i in range(source.table.count if has_room else 0):
        ref = next_group(source, ref)
        group_merge(group_at(groups, targets[i]), group_at(source, ref), groups.precision)
    release(targets, size)
    return has_room


cdef bint groups_equal(Groups* one, Groups* other, Scratch* scratch) noexcept nogil:
    cdef Ref twin, ref = 0
    if one.precision != other.precision or one.table.count != other.table.count:
        return False
    while ref := next_group(one, ref):
        twin = groups_find(other, stored_key(one, ref), key_hash(other, stored_key(one, ref)))
        if not twin or one.width != other.width:
            return False
        if not group_equals(group_at(one, ref), group_at(other, twin), scratch):
            return False
    return True
