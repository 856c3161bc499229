"""A sorted set in C: a member table and a skiplist, kept in step.

Order    By score, then by member as unsigned bytes. No score is NaN.
Failure  A change of one member that runs out of memory leaves the set as it was.
Pauses   Each change also takes a step of any resize or compaction, so none takes long.
"""

from .compaction cimport evacuate, evacuation_end_pass, evacuation_open
from .members cimport (
    compare_keys,
    member_hash,
    members_check,
    members_find,
    members_init,
    members_insert,
    members_release,
    members_remove,
    members_remove_ref,
    members_shrink,
    record_key,
    record_type,
    step_size,
    wants_compaction,
)
from .memory cimport drain_free_blocks, drain_stop
from .secret cimport secret
from .skiplist cimport (
    Cursor,
    Path,
    cursor_at_rank,
    score_at,
    seek_entry,
    skiplist_check,
    skiplist_insert,
    skiplist_release,
    skiplist_remove,
    skiplist_remove_range,
    step_forward,
    tag_at,
    tags_of,
)


cdef void scored_init(Scored* scored) noexcept:
    members_init(&scored.members, sizeof(double), secret)


cdef void scored_clear(Scored* scored) noexcept:
    members_release(&scored.members)
    skiplist_release(&scored.entries)
    drain_stop(&scored.drain)
    scored.texts = scored.integers = scored.passed = scored.evacuation.limit = 0
    scored.version += 1


cdef inline Span key_of(const Scored* scored, Ref ref) noexcept:
    return record_key(scored.members.records.data, ref)


cdef inline void count_member(Scored* scored, Ref ref, int change) noexcept:
    count_type(scored, key_of(scored, ref), record_type(scored.members.records.data, ref), change)


cdef inline size_t seek(const Scored* scored, double score, Span key, Path* path) noexcept:
    return seek_entry(&scored.entries, score, key, scored.members.records.data, path)


cdef void compact(Scored* scored, size_t steps) noexcept:
    """Go on with the evacuation, showing it the entries' Refs in rank order."""
    cdef Py_ssize_t budget = steps * step_size
    cdef Cursor cursor = cursor_at_rank(&scored.entries, scored.passed)
    cdef size_t seen
    while budget > 0 and scored.evacuation.limit:
        if cursor.leaf:
            seen = evacuate(
                &scored.members,
                &scored.evacuation,
                tags_of(cursor.leaf) + cursor.index,
                min(cursor.leaf.count - cursor.index, <size_t>budget),
                &budget,
            )
            scored.passed += seen
            cursor.index += seen - 1
            step_forward(&cursor)
        else:
            evacuation_end_pass(&scored.members, &scored.evacuation)
            cursor, scored.passed = Cursor(scored.entries.head, 0), 0


cdef int scored_insert(
    Scored* scored, Span key, ItemType type, uint32_t hash, double score
) except -1:
    """Add a member that is absent."""
    cdef Path path
    seek(scored, score, key, &path)
    cdef Ref ref = members_insert(&scored.members, key, type, hash)
    set_score(scored, ref, score)
    try:
        skiplist_insert(&scored.entries, &path, score, ref)
    except MemoryError:
        members_remove_ref(&scored.members, ref)
        raise
    count_type(scored, key, type, 1)
    scored.version += 1
    if scored.evacuation.limit:
        compact(scored, 1)
    return 0


cdef int scored_move(Scored* scored, Ref ref, double score) except -1:
    cdef Path path
    cdef double old = score_of(scored, ref)
    if score != old:
        seek(scored, score, key_of(scored, ref), &path)
        skiplist_insert(&scored.entries, &path, score, ref)  # first, because only this can fail
        seek(scored, old, key_of(scored, ref), &path)
        skiplist_remove(&scored.entries, &path, 1)
        set_score(scored, ref, score)
        scored.version += 1
        if scored.evacuation.limit:
            evacuate_moved(scored, ref)
    return 0


cdef void evacuate_moved(Scored* scored, Ref ref) noexcept:
    """An entry that changes its rank may jump over the pass."""
    cdef Py_ssize_t budget = 1
    cdef Path path
    seek(scored, score_of(scored, ref), key_of(scored, ref), &path)
    evacuate(&scored.members, &scored.evacuation, tags_of(path.leaves[0]) + path.index, 1, &budget)
    after_removal(scored, 1)


cdef void after_removal(Scored* scored, size_t count) noexcept:
    scored.version += 1
    if not scored.members.count:
        scored_clear(scored)
        return
    scored.passed -= min(count, <size_t>scored.passed)  # later entries may have moved down
    if not scored.evacuation.limit and wants_compaction(&scored.members):
        evacuation_open(&scored.members, &scored.evacuation)
    if scored.evacuation.limit:
        compact(scored, count)
    members_shrink(&scored.members, count)
    drain_free_blocks(&scored.drain, scored.entries.size)


cdef void scored_remove(Scored* scored, Slot* slot) noexcept:
    cdef Path path
    seek(scored, score_of(scored, slot.ref), key_of(scored, slot.ref), &path)
    skiplist_remove(&scored.entries, &path, 1)
    count_member(scored, slot.ref, -1)
    members_remove(&scored.members, slot)
    after_removal(scored, 1)


cdef void scored_remove_range(Scored* scored, size_t start, size_t count) noexcept:
    if not count:
        return
    cdef Cursor cursor = cursor_at_rank(&scored.entries, start)
    for _ in range(count):
        count_member(scored, tag_at(cursor), -1)
        members_remove_ref(&scored.members, tag_at(cursor))
        step_forward(&cursor)
    skiplist_remove_range(&scored.entries, start, count)
    after_removal(scored, count)


cdef size_t scored_rank(const Scored* scored, Ref ref) noexcept:
    cdef Path path
    return seek(scored, score_of(scored, ref), key_of(scored, ref), &path)


cdef size_t scored_rank_of_key(const Scored* scored, Span key, bint after) noexcept:
    """Bisect by member alone, which is sound when the scores are all equal."""
    cdef size_t middle, low = 0, high = scored.entries.length
    cdef Ref ref
    while low < high:
        middle = (low + high) // 2
        ref = tag_at(cursor_at_rank(&scored.entries, middle))
        if compare_keys(key_of(scored, ref), key) < after:
            low = middle + 1
        else:
            high = middle
    return low


cdef int scored_check(const Scored* scored) except -1:
    cdef Cursor cursor = Cursor(scored.entries.head, 0)
    cdef Ref ref, previous = 0
    cdef Slot* slot
    cdef Span key
    cdef Scored uncounted = scored[0]
    members_check(&scored.members)
    skiplist_check(&scored.entries)
    if scored.members.count != scored.entries.length:
        raise AssertionError("the table and the skiplist have different lengths")
    while cursor.leaf:
        ref = tag_at(cursor)
        key = key_of(scored, ref)
        slot = members_find(&scored.members, key, member_hash(&scored.members, key))
        if not slot or slot.ref != ref or score_of(scored, ref) != score_at(cursor):
            raise AssertionError("an entry differs from its member's record")
        if previous and score_of(scored, previous) == score_at(cursor):
            if compare_keys(key_of(scored, previous), key) >= 0:
                raise AssertionError("members with equal scores are out of order")
        count_member(&uncounted, ref, -1)
        previous = ref
        step_forward(&cursor)
    if uncounted.texts or uncounted.integers:
        raise AssertionError("the members' types are miscounted")
    return 0
