"""A hash table from an item's bytes to a value of fixed size, with no Python object per entry.

Records  value | size:30, type:2 | bytes | padding, appended to one buffer, so a 32-bit Ref
         reaches 32 GiB. A removed record stays as garbage until half the buffer is garbage.
         Then `members_compact` drops it at one go, or compaction.pyx in steps.
Slots    Linear probing, at most three quarters full. The hash's top bits pick the home, so slots
         lie in hash order at every table size, and a hash can serve as a SCAN cursor.
Resize   `members_insert` and `members_shrink` resize in steps: they clear the new slots, move the
         hashes over from the lowest up, and free the old slots. A lookup reads only the array on
         its side of the boundary. Moved entries stay behind in the old one, and match nothing.
Salt     Each table multiplies the keyed hash by an odd number of its own. Otherwise, copying one
         table to another in scan order would pile everything into one end.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from .hashes cimport murmur3_finish
from .memory cimport (
    allocate,
    allocate_zeroed,
    buffer_release,
    buffer_room,
    buffer_set_apart,
    buffer_try_grow,
    release,
    try_allocate,
    try_allocate_zeroed,
    try_reallocate,
)


cdef extern from "atomics.h" nogil:
    int64_t atomic_add64(int64_t* word, int64_t amount)


cdef enum:
    STEP = 256
    SMALLEST_STEP = 16  # with less, insertions could fill the old slots before a resize ends
    COPIED_AT_ONCE = 1 << 20
    FREED_AT_ONCE = 2 << 20  # the system takes milliseconds to take back a hundred megabytes

cdef uint64_t ALL_HASHES = 1ULL << 32
cdef uint64_t MAX_RECORD_BYTES = 32ULL << 30
cdef int64_t tables_made = 0
step_size = STEP


def use_step_size(size_t size=STEP):
    """For tests: with small steps, a small table is often half way through a resize."""
    global step_size
    step_size = max(size, <size_t>SMALLEST_STEP)


cdef void members_init(Members* members, size_t value_size, const uint64_t* secret) noexcept:
    memset(members, 0, sizeof(Members))
    members.value_size, members.secret = value_size, secret
    members.salt = murmur3_finish(secret[3] + atomic_add64(&tables_made, 1)) | 1


cdef void release_spare(Members* members) noexcept nogil:
    release(members.spare.each, members.spare.count * sizeof(Slot))
    members.spare, members.boundary, members.is_resizing = Slots(NULL, 0), 0, False


cdef void members_release(Members* members) noexcept:
    buffer_release(&members.records)
    release(members.slots, members.slot_count * sizeof(Slot))
    release_spare(members)
    members.slots = NULL
    members.slot_count = members.count = members.garbage = members.gap_start = members.gap_end = 0


cdef inline void place(Slots slots, Slot slot) noexcept nogil:
    cdef size_t at = home_in(slots, slot.hash)
    while slots.each[at].ref:
        at = next_in(slots, at)
    slots.each[at] = slot


cdef void move_hashes(Members* members, uint64_t stop) noexcept nogil:
    """Raise the boundary to `stop`. Past the last hash, the two arrays change places."""
    cdef Slots old = Slots(members.slots, members.slot_count), new = members.spare
    cdef uint32_t start = members.boundary, last = stop - 1 - start
    cdef size_t step, at = home_in(old, start), homes = home_in(old, stop - 1) - at
    for step in range(old.count):
        if old.each[at].ref:
            if <uint32_t>(old.each[at].hash - start) <= last:
                place(new, old.each[at])
        elif step >= homes:
            break
        at = next_in(old, at)
    members.boundary = stop % ALL_HASHES
    if stop == ALL_HASHES:
        members.slots, members.slot_count = new.each, new.count
        members.spare, members.is_resizing = old, False


cdef void free_some(Members* members, size_t steps) noexcept nogil:
    cdef Slots* spare = &members.spare
    cdef size_t kept = spare.count - min(spare.count, steps * (FREED_AT_ONCE // sizeof(Slot)))
    cdef size_t before = <size_t>spare.each
    cdef void* shorter = NULL
    if kept:
        shorter = try_reallocate(spare.each, spare.count * sizeof(Slot), kept * sizeof(Slot))
    if shorter:
        spare[0] = Slots(<Slot*>shorter, kept)
    if <size_t>shorter != before:  # an allocator that copies would do so at every step
        release_spare(members)


cdef void members_resize_steps(Members* members, size_t steps) noexcept nogil:
    """Go on with a resize. It takes about two steps for each `step_size` of the old slots."""
    cdef size_t old_count = members.slot_count or 1, work = min(steps * step_size, old_count)
    cdef size_t clearing = work * (members.spare.count // old_count + 8)
    if members.is_resizing:
        clearing = min(clearing, members.uncleared)
        memset(members.spare.each + members.spare.count - members.uncleared, 0, 8 * clearing)
        members.uncleared -= clearing
        if not members.uncleared:
            move_hashes(
                members, min(ALL_HASHES, members.boundary + (ALL_HASHES // old_count + 1) * work)
            )
    if not members.is_resizing:
        free_some(members, steps)


cdef void finish_resize(Members* members) noexcept nogil:
    if members.is_resizing:
        members_resize_steps(members, members.slot_count + 1)
    release_spare(members)


cdef void start_resize(Members* members, void* slots, size_t count, bint is_clear) noexcept nogil:
    finish_resize(members)
    members.spare, members.is_resizing = Slots(<Slot*>slots, count), True
    members.uncleared = 0 if is_clear else count


cdef int members_start_resize(Members* members, size_t slot_count) except -1:
    """Not calloc, which clears tens of megabytes at one go if it has used them before."""
    start_resize(members, allocate(slot_count * sizeof(Slot)), slot_count, False)
    return 0


cdef void members_resize_into(Members* members, void* zeros, size_t slot_count) noexcept nogil:
    """Resize at one go. The table takes over the block."""
    start_resize(members, zeros, slot_count, True)
    finish_resize(members)


cdef bint members_try_resize(Members* members, size_t slot_count) noexcept nogil:
    cdef void* slots = try_allocate_zeroed(slot_count * sizeof(Slot))
    if slots:
        members_resize_into(members, slots, slot_count)
    return slots != NULL


cdef int members_reserve(Members* members, size_t count) except -1:
    """Make room in the slots for `count` members in all, at one go."""
    finish_resize(members)
    cdef size_t slot_count = grown_slot_count(members, count)
    if not has_room(members, count):
        members_resize_into(members, allocate_zeroed(slot_count * sizeof(Slot)), slot_count)
    return 0


cdef void members_shrink(Members* members, size_t steps) noexcept nogil:
    """Take some steps towards giving back the slots and the end of the records that lie idle."""
    cdef Buffer* records = &members.records
    cdef size_t count, capacity = records.size + records.size // 4 + 64
    cdef void* block
    if not members.spare.each and members.slot_count > 6 * members.count + 16:
        count = 2 * (members.count + members.slot_count // step_size + 4)  # some may yet come
        if block := try_allocate(count * sizeof(Slot)):
            start_resize(members, block, count, False)
    if members.spare.each:
        members_resize_steps(members, steps)
    if records.capacity > capacity + capacity // 4:
        capacity = max(capacity, records.capacity - min(records.capacity, steps * FREED_AT_ONCE))
        if block := try_reallocate(records.data, records.capacity, capacity):
            records.data, records.capacity = <char*>block, capacity


cdef inline bint fits_gap(const Members* members, size_t size) noexcept nogil:
    return size // 8 <= members.gap_end - members.gap_start


cdef inline Ref allot(Members* members, size_t size) noexcept nogil:
    """Take room for a record in the gap, or else at the end, which must have it."""
    cdef size_t start = members.records.size
    if fits_gap(members, size):
        start = 8 * <size_t>members.gap_start
        members.gap_start += size // 8
        members.garbage -= size
    else:
        members.records.size += size
    return (start + members.value_size) // 8


cdef Ref members_try_allot(Members* members, size_t size) noexcept nogil:
    """Return room for a record, or 0. The records grow by a few bytes a member, however long."""
    cdef Buffer* records = &members.records
    if not fits_gap(members, size):
        if records.size + size >= MAX_RECORD_BYTES:
            return 0
        if size + 8 > records.capacity - records.size:
            if not buffer_try_grow(records, size, max(16 * members.count, records.capacity // 64)):
                return 0
    return allot(members, size)


cdef Ref members_insert(Members* members, Span key, int type, uint32_t hash) except 0:
    """Add a key that is absent, with a value of zeros. Pointers to slots and values go stale."""
    cdef size_t size = members.value_size + padded_key_size(key.size)
    if key.size > MAX_KEY_SIZE:
        raise ValueError(f"a member can have at most 512 MiB, not {key.size:,} bytes")
    if members.records.size + size >= MAX_RECORD_BYTES:
        raise MemoryError("one structure can hold at most 32 GiB of members")
    if not members.is_resizing and not has_room(members, members.count + 1):
        members_start_resize(members, grown_slot_count(members, members.count + 1))
    if members.spare.each:
        members_resize_steps(members, 1)
    cdef size_t capacity = members.records.capacity
    buffer_room(&members.records, size)
    if capacity < COPIED_AT_ONCE <= members.records.capacity:
        buffer_set_apart(&members.records)
    return write_record(members, allot(members, size), key, type, hash)


cdef Ref members_try_insert(Members* members, Span key, int type, uint32_t hash) noexcept nogil:
    """The same without the GIL, once the slots have room. It returns 0 where that would raise."""
    if key.size > MAX_KEY_SIZE:
        return 0
    cdef Ref ref = members_try_allot(members, members.value_size + padded_key_size(key.size))
    return write_record(members, ref, key, type, hash) if ref else 0


cdef inline Ref write_record(
    Members* members, Ref ref, Span key, int type, uint32_t hash
) noexcept nogil:
    cdef uint32_t header = key.size << 2 | type
    cdef char* record = members.records.data + 8 * <size_t>ref
    if members.value_size == 8:
        memset(record - 8, 0, 8)
    else:
        memset(record - members.value_size, 0, members.value_size)
    memcpy(record, &header, 4)
    memcpy(record + 4, key.data, key.size)
    members.count += 1
    place(slots_of(members, hash), Slot(hash, ref))
    return ref


cdef void members_remove(Members* members, Slot* slot) noexcept nogil:
    cdef Slots slots = slots_of(members, slot.hash)
    cdef size_t home, hole = slot - slots.each, at = hole
    members.records.data[8 * <size_t>slot.ref] |= REMOVED
    members.garbage += record_size(members, slot.ref)
    members.count -= 1
    while True:  # pull back each later entry whose way from its home passes the hole
        at = next_in(slots, at)
        if not slots.each[at].ref:
            break
        home = home_in(slots, slots.each[at].hash)
        if (home <= hole or home > at) if hole < at else (at < home <= hole):
            slots.each[hole] = slots.each[at]
            hole = at
    slots.each[hole] = Slot(0, 0)


cdef void members_remove_ref(Members* members, Ref ref) noexcept:
    cdef Span key = record_key(members.records.data, ref)
    members_remove(members, slot_of_ref(members, ref, member_hash(members, key)))


cdef void members_compact(Members* members) noexcept nogil:
    """Drop the garbage of a table that does nothing in steps. Without memory, nothing happens."""
    cdef size_t i, size, capacity = members.records.size - members.garbage + 64
    cdef Buffer old = members.records, kept = Buffer(<char*>try_allocate(capacity), 0, capacity)
    cdef Ref moved, ref = next_record(members, 0)
    if not kept.data:
        return
    while ref:
        if record_type(old.data, ref) != REMOVED:
            size = record_size(members, ref)
            memcpy(kept.data + kept.size, member_value(members, ref), size)
            moved = (kept.size + members.value_size) // 8
            memcpy(old.data + 8 * <size_t>ref - 4, &moved, 4)  # for its slot to follow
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
            members.slots[i].ref = load32(old.data + 8 * <size_t>members.slots[i].ref - 4)
    buffer_release(&old)


cdef uint64_t members_scan(
    const Members* members, uint64_t cursor, size_t count, Buffer* refs
) except? 0:
    """Append about `count` members, those with hashes from `cursor` up to the one returned."""
    cdef uint64_t stop = members.boundary if cursor < members.boundary else ALL_HASHES
    cdef size_t at, step, homes
    if not members.count or cursor >= ALL_HASHES:
        return 0
    if count < members.count:
        stop = min(stop, cursor + 1 + ALL_HASHES * count // members.count)
    cdef Slots slots = slots_of(members, cursor)
    at = home_in(slots, cursor)
    homes = home_in(slots, stop - 1) - at
    for step in range(slots.count):
        if not slots.each[at].ref and step >= homes:
            break
        if slots.each[at].ref and cursor <= slots.each[at].hash < stop:
            (<Ref*>buffer_room(refs, sizeof(Ref)))[0] = slots.each[at].ref
            refs.size += sizeof(Ref)
        at = next_in(slots, at)
    return stop % ALL_HASHES


cdef int members_check(const Members* members) except -1:
    """Raise AssertionError unless records, slots and counts agree."""
    cdef size_t i, live = 0, used = 0, garbage = 8 * <size_t>(members.gap_end - members.gap_start)
    cdef Ref ref = next_record(members, 0)
    cdef Span key
    cdef Slot* slot
    while ref:
        key = record_key(members.records.data, ref)
        if record_type(members.records.data, ref) == REMOVED:
            garbage += record_size(members, ref)
        else:
            slot = members_find(members, key, member_hash(members, key))
            if not slot or slot.ref != ref:
                raise AssertionError("a member cannot be found through its slot")
            live += 1
        ref = next_record(members, ref)
    for i in range(members.slot_count):
        used += members.slots[i].ref != 0 and members.slots[i].hash >= members.boundary
    for i in range(members.spare.count if members.boundary else 0):
        used += members.spare.each[i].ref != 0
    if not live == used == members.count or garbage != members.garbage:
        raise AssertionError("the member table's counts are wrong")
    return 0
