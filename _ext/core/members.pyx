"""A hash table from an item's bytes to a value of fixed size, with no Python object per entry.

Records  value | size:30, type:2 | bytes | padding, appended to one buffer, so a 32-bit Ref
         reaches 32 GiB. A removed record stays as garbage until half the buffer is garbage.
Slots    Linear probing, at most three quarters full. The hash's top bits pick the home, so slots
         lie in hash order at every table size, and a hash can serve as a SCAN cursor.
Salt     Each table multiplies the keyed hash by an odd number of its own. Otherwise, copying one
         table to another in scan order would pile everything into one end.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from .hashes cimport murmur3_finish
from .memory cimport (
    allocate_zeroed,
    buffer_release,
    buffer_room,
    buffer_try_grow,
    release,
    try_allocate,
    try_allocate_zeroed,
)


cdef extern from "atomics.h" nogil:
    int64_t atomic_add64(int64_t* word, int64_t amount)


cdef uint64_t MAX_RECORD_BYTES = 32ULL << 30
cdef int64_t tables_made = 0


cdef void members_init(Members* members, size_t value_size, const uint64_t* secret) noexcept:
    memset(members, 0, sizeof(Members))
    members.value_size, members.secret = value_size, secret
    members.salt = murmur3_finish(secret[3] + atomic_add64(&tables_made, 1)) | 1


cdef void members_release(Members* members) noexcept:
    buffer_release(&members.records)
    release(members.slots, members.slot_count * sizeof(Slot))
    members.slots = NULL
    members.slot_count = members.count = members.garbage = 0


cdef inline void place(Members* members, Slot slot) noexcept nogil:
    cdef size_t at = home_of(members, slot.hash)
    while members.slots[at].ref:
        at = at + 1 if at + 1 < members.slot_count else 0
    members.slots[at] = slot


cdef void members_copy_slots(
    const Members* members, size_t start, size_t stop, Slot* slots, size_t slot_count
) noexcept nogil:
    """Place a range of the slots in a new array, which began as zeros."""
    cdef Members resized = members[0]
    cdef size_t i
    resized.slots, resized.slot_count = slots, slot_count
    for i in range(start, stop):
        if members.slots[i].ref:
            place(&resized, members.slots[i])


cdef void members_adopt_slots(Members* members, Slot* slots, size_t slot_count) noexcept nogil:
    release(members.slots, members.slot_count * sizeof(Slot))
    members.slots, members.slot_count = slots, slot_count


cdef void move_slots(Members* members, Slot* slots, size_t slot_count) noexcept nogil:
    members_copy_slots(members, 0, members.slot_count, slots, slot_count)
    members_adopt_slots(members, slots, slot_count)


cdef bint members_try_resize(Members* members, size_t slot_count) noexcept nogil:
    cdef void* slots = try_allocate_zeroed(slot_count * sizeof(Slot))
    if slots:
        move_slots(members, <Slot*>slots, slot_count)
    return slots != NULL


cdef int members_reserve(Members* members, size_t count) except -1:
    """Make room in the slots for `count` members in all."""
    cdef size_t slot_count = grown_slot_count(members, count)
    if not has_room(members, count):
        move_slots(members, <Slot*>allocate_zeroed(slot_count * sizeof(Slot)), slot_count)
    return 0


cdef Ref members_insert(Members* members, Span key, int type, uint32_t hash) except 0:
    """Add a key that is absent, with a value of zeros. Pointers to slots and values go stale."""
    cdef size_t size = members.value_size + padded_key_size(key.size)
    if key.size > MAX_KEY_SIZE:
        raise ValueError(f"a member can have at most 512 MiB, not {key.size:,} bytes")
    if members.records.size + size >= MAX_RECORD_BYTES:
        raise MemoryError("one structure can hold at most 32 GiB of members")
    members_reserve(members, members.count + 1)
    buffer_room(&members.records, size)
    return append(members, key, type, hash)


cdef Ref members_try_insert(Members* members, Span key, int type, uint32_t hash) noexcept nogil:
    """The same without the GIL, once the slots have room. It returns 0 where that would raise.

    The records grow by a few bytes a member, however long the keys are.
    """
    cdef size_t size = members.value_size + padded_key_size(key.size)
    cdef Buffer* records = &members.records
    if key.size > MAX_KEY_SIZE or records.size + size >= MAX_RECORD_BYTES:
        return 0
    if size + 8 > records.capacity - records.size:
        if not buffer_try_grow(records, size, max(16 * members.count, records.capacity // 64)):
            return 0
    return append(members, key, type, hash)


cdef inline Ref append(Members* members, Span key, int type, uint32_t hash) noexcept nogil:
    cdef size_t size = members.value_size + padded_key_size(key.size)
    cdef uint32_t header = key.size << 2 | type
    cdef char* record = members.records.data + members.records.size + members.value_size
    cdef Ref ref = (members.records.size + members.value_size) // 8
    if members.value_size == 8:
        memset(record - 8, 0, 8)
    else:
        memset(record - members.value_size, 0, members.value_size)
    memcpy(record, &header, 4)
    memcpy(record + 4, key.data, key.size)
    members.records.size += size
    members.count += 1
    place(members, Slot(hash, ref))
    return ref


cdef void members_remove(Members* members, Slot* slot) noexcept nogil:
    cdef size_t home, hole = slot - members.slots, at = hole
    members.records.data[8 * <size_t>slot.ref] |= REMOVED
    members.garbage += members.value_size
    members.garbage += padded_key_size(record_key(members.records.data, slot.ref).size)
    members.count -= 1
    while True:  # pull back each later entry whose way from its home passes the hole
        at = at + 1 if at + 1 < members.slot_count else 0
        if not members.slots[at].ref:
            break
        home = home_of(members, members.slots[at].hash)
        if (home <= hole or home > at) if hole < at else (at < home <= hole):
            members.slots[hole] = members.slots[at]
            hole = at
    members.slots[hole] = Slot(0, 0)


cdef void members_remove_ref(Members* members, Ref ref) noexcept:
    cdef Span key = record_key(members.records.data, ref)
    members_remove(members, members_find(members, key, member_hash(members, key)))


cdef Buffer members_compact(Members* members) noexcept nogil:
    """Drop the garbage, and return the old records for the caller to release.

    Other holders of Refs renew them with `forwarded`. Without memory, nothing happens and the
    returned buffer is empty.
    """
    cdef size_t i, size, capacity = members.records.size - members.garbage + 64
    cdef Buffer old = members.records, kept = Buffer(<char*>try_allocate(capacity), 0, capacity)
    cdef Ref moved, ref = next_record(members, 0)
    if not kept.data:
        return Buffer(NULL, 0, 0)
    while ref:
        if record_type(old.data, ref) != REMOVED:
            size = members.value_size + padded_key_size(record_key(old.data, ref).size)
            memcpy(kept.data + kept.size, member_value(members, ref), size)
            moved = (kept.size + members.value_size) // 8
            memcpy(old.data + 8 * <size_t>ref - 4, &moved, 4)
            kept.size += size
        ref = next_record(members, ref)
    members.records, members.garbage = kept, 0

    cdef size_t slot_count = 2 * members.count + 2
    if members.slot_count > 2 * slot_count:
        members_try_resize(members, slot_count)
    for i in range(members.slot_count):
        if i + 32 < members.slot_count:
            prefetch(old.data + 8 * <size_t>members.slots[i + 32].ref)
        if members.slots[i].ref:
            members.slots[i].ref = forwarded(&old, members.slots[i].ref)
    return old


cdef uint64_t members_scan(
    const Members* members, uint64_t cursor, size_t count, Buffer* refs
) except? 0:
    """Append about `count` members, those with hashes from `cursor` up to the one returned."""
    cdef uint64_t all_hashes = 1ULL << 32, stop = all_hashes
    cdef size_t at, step, homes
    if not members.count or cursor >= all_hashes:
        return 0
    if count < members.count:
        stop = min(stop, cursor + 1 + all_hashes * count // members.count)
    at = home_of(members, cursor)
    homes = home_of(members, stop - 1) - at
    for step in range(members.slot_count):
        if not members.slots[at].ref and step >= homes:
            break
        if members.slots[at].ref and cursor <= members.slots[at].hash < stop:
            (<Ref*>buffer_room(refs, sizeof(Ref)))[0] = members.slots[at].ref
            refs.size += sizeof(Ref)
        at = at + 1 if at + 1 < members.slot_count else 0
    return stop % all_hashes


cdef int members_check(const Members* members) except -1:
    """Raise AssertionError unless records, slots and counts agree."""
    cdef size_t i, live = 0, garbage = 0, used = 0
    cdef Ref ref = next_record(members, 0)
    cdef Span key
    cdef Slot* slot
    while ref:
        key = record_key(members.records.data, ref)
        if record_type(members.records.data, ref) == REMOVED:
            garbage += members.value_size + padded_key_size(key.size)
        else:
            slot = members_find(members, key, member_hash(members, key))
            if not slot or slot.ref != ref:
                raise AssertionError("a member cannot be found through its slot")
            live += 1
        ref = next_record(members, ref)
    for i in range(members.slot_count):
        used += members.slots[i].ref != 0
    if not live == used == members.count or garbage != members.garbage:
        raise AssertionError("the member table's counts are wrong")
    return 0
