"""Dropping a member table's garbage in place, a few records with each call.

Gap       It opens at the start of the records and moves to their end, where it is cut off. Live
          records cross it, and new ones go straight into it. The table is whole between any steps.
Slide     Where only the slots hold Refs, the records cross in their order.
Evacuate  A skiplist holds them too, and seeking each record's entry would cost as much as removing
          it. So the owner shows all its Refs, in passes, and those in a window behind the gap move.
          The first window, a sixteenth of the records, moves to their end. Each next one is twice
          as wide as the gap, so there are about five passes, and most records move once.
Failure   A record that finds no memory stays, and the next pass starts there.
"""

from libc.string cimport memcpy, memmove

from .compat cimport prefetch
from .locks cimport work_of
from .members cimport (
    REMOVED,
    member_hash,
    member_value,
    members_try_allot,
    prefetch_home,
    record_key,
    record_size,
    record_type,
    slot_of_ref,
    step_size,
    wants_compaction,
)


cdef enum:
    TOGETHER = 32  # records whose slots are fetched at one time
    MOVE_COST = 4  # in slots moved, or in Refs passed over


cdef inline Ref ref_at(const Members* members, size_t offset) noexcept:
    return (offset + members.value_size) // 8


cdef inline uint32_t prepare_move(const Members* members, Ref ref, Py_ssize_t* budget) noexcept:
    cdef uint32_t hash = member_hash(members, record_key(members.records.data, ref))
    prefetch_home(members, hash)
    budget[0] -= MOVE_COST * work_of(record_size(members, ref))
    return hash


cdef bint close_gap(Members* members) noexcept:
    """Cut the gap off if it has reached the end, and return whether it had."""
    if 8 * <size_t>members.gap_end < members.records.size:
        return False
    members.garbage -= members.records.size - 8 * <size_t>members.gap_start
    members.records.size = 8 * <size_t>members.gap_start
    members.gap_start = members.gap_end = 0
    return True


cdef bint compaction_slide(Members* members) noexcept:
    """Take a step, if a compaction is due or under way. Return whether it needs more."""
    cdef Ref refs[TOGETHER]
    cdef uint32_t hashes[TOGETHER]
    cdef Py_ssize_t budget = step_size
    cdef size_t i, size, count = 0, end = 8 * <size_t>members.gap_end
    cdef Ref ref
    if not end and not wants_compaction(members):
        return False
    while end < members.records.size and count < TOGETHER and budget > 0:
        ref = ref_at(members, end)
        end += record_size(members, ref)
        budget -= 1
        if record_type(members.records.data, ref) != REMOVED:
            refs[count], hashes[count] = ref, prepare_move(members, ref, &budget)
            count += 1
    for i in range(count):
        size, ref = record_size(members, refs[i]), ref_at(members, 8 * <size_t>members.gap_start)
        memmove(member_value(members, ref), member_value(members, refs[i]), size)
        slot_of_ref(members, refs[i], hashes[i]).ref = ref
        members.gap_start += size // 8
    members.gap_end = end // 8
    return not close_gap(members)


cdef void evacuation_open(const Members* members, Evacuation* evacuation) noexcept:
    """Begin a pass."""
    cdef size_t size = members.records.size, start = 8 * <size_t>members.gap_end
    cdef size_t width = max(size // 16 + 8, 16 * <size_t>(members.gap_end - members.gap_start))
    evacuation.limit = ref_at(members, min(start + width, size))
    evacuation.lowest = ref_at(members, size)


cdef size_t evacuate(
    Members* members, Evacuation* evacuation, uint32_t* refs, size_t count, Py_ssize_t* budget
) noexcept:
    """Move those of the owner's Refs that are in the window. Return how many it has dealt with."""
    cdef size_t places[TOGETHER + 1]
    cdef uint32_t hashes[TOGETHER]
    cdef Ref ref, moved, first = ref_at(members, 8 * <size_t>members.gap_end)
    cdef Ref beyond = <Ref>-1, limit = evacuation.limit
    cdef size_t i, size, seen = 0, chosen = 0
    while seen < count and chosen < TOGETHER:
        places[chosen] = seen
        chosen += <Ref>(refs[seen] - first) < <Ref>(limit - first)
        beyond = min(beyond, <Ref>(refs[seen] - limit))  # lower ones wrap around
        seen += 1
    evacuation.lowest = min(<size_t>evacuation.lowest, <size_t>limit + beyond)
    for i in range(chosen):
        prefetch(member_value(members, refs[places[i]]))
        prefetch(members.records.data + 8 * <size_t>refs[places[i]] + 15)
    for i in range(chosen):
        if i and budget[0] <= 0:
            seen, chosen = places[i], i
            break
        hashes[i] = prepare_move(members, refs[places[i]], budget)
    for i in range(chosen):
        ref = refs[places[i]]
        size = record_size(members, ref)
        if moved := members_try_allot(members, size):
            memcpy(member_value(members, moved), member_value(members, ref), size)
            slot_of_ref(members, ref, hashes[i]).ref = refs[places[i]] = moved
            members.records.data[8 * <size_t>ref] |= REMOVED
            members.garbage += size
        else:
            evacuation.lowest, budget[0] = min(evacuation.lowest, ref), 0
    budget[0] -= seen
    return seen


cdef void evacuation_end_pass(Members* members, Evacuation* evacuation) noexcept:
    """The owner has shown each of its Refs since the pass began. Begin the next, if any."""
    members.gap_end = evacuation.lowest - members.value_size // 8
    if close_gap(members):
        evacuation[0] = Evacuation(0, 0)
    else:
        evacuation_open(members, evacuation)
