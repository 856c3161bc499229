"""Many members on their way into a sorted set: gathered in a table, sorted, then moved in.

Promise  Bad input raises before the set changes. An empty set takes all the members at one stroke,
         and any other a chunk at a time, being valid in between.
Memory   It follows the distinct members: a table grows as they come, at most eightfold at once.
Threads  Staged members belong to one call. Every loop yields the GIL, though never under a lock.
"""

cimport cython
from libc.math cimport isnan
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memmove

from .arguments cimport WordArray, word_array
from .batch cimport Batch, open_batch
from .column cimport BLOCK
from .compat cimport load32, prefetch
from .items cimport INTEGER, check_stored, refuse_member
from .locks cimport YIELD_INTERVAL, lock_acquire, lock_release, work_of, yield_gil, yield_when_due
from .members cimport (
    Members,
    Ref,
    Slot,
    compare_keys,
    grown_slot_count,
    has_room,
    member_hash,
    member_value,
    members_find,
    members_insert,
    members_resize_steps,
    members_start_resize,
    next_record,
    prefetch_home,
    record_key,
    record_type,
    slots_for,
)
from .memory cimport Block, new_block
from .ordering cimport Keyed, copy_in_steps, key_of_double, sort_in_steps
from .scored cimport (
    count_type,
    score_of,
    scored_clear,
    scored_init,
    scored_insert,
    scored_move,
    set_score,
)
from .skiplist cimport Cursor, Path, score_at, seek_rank, skiplist_insert, step_forward, tag_at


cdef enum:
    INITIAL_ROOM = 1 << 18  # members to make room for before any has been seen
    STEPS_AT_ONCE = 1 << 10


cdef int finish_resize(Members* table, Lock* lock) except -1:
    """Others may use the table between the steps."""
    while True:
        lock_acquire(lock)
        members_resize_steps(table, STEPS_AT_ONCE)
        is_over = not table.spare.each
        lock_release(lock)
        if is_over:
            return 0
        yield_gil()


cdef int make_room(Members* table, Lock* lock, size_t soon, size_t later) except -1:
    """Make room for `soon` more members, on the way to room for `later` more."""
    lock_acquire(lock)
    cdef size_t needed = table.count + soon, wanted = table.count + max(soon, later)
    try:
        if has_room(table, needed):
            return 0
        while wanted > max(8 * needed, <size_t>INITIAL_ROOM):  # so that the last lands on `later`
            wanted = (wanted + 3) // 4
        if not table.is_resizing:
            members_start_resize(table, grown_slot_count(table, wanted))
    finally:
        lock_release(lock)
    return finish_resize(table, lock)


cdef inline size_t projected(size_t new, size_t seen, size_t rows) noexcept:
    """How many of the rows after the first `seen` will be new, if those were typical."""
    return <size_t>((rows - min(rows, seen)) * ((new + 1.0) / (seen + 1.0)))


cdef int compare_records(const void* one, const void* other) noexcept nogil:
    """qsort passes no context, so a tie's key is its record's address."""
    return compare_keys(
        record_key(<const char*>(<const Keyed*>one).key, 0),
        record_key(<const char*>(<const Keyed*>other).key, 0),
    )


cdef int sort_ties(Keyed* items, Keyed* spare, size_t count, size_t item_work) except -1:
    """A merge sort above qsort, which cannot yield the GIL."""
    cdef size_t i, left = 0, half = count // 2, right = half, since_yield = 0
    if count <= 2 or count * item_work <= YIELD_INTERVAL:
        qsort(items, count, sizeof(Keyed), compare_records)
        return 0
    sort_ties(items, spare, half, item_work)
    sort_ties(items + half, spare, count - half, item_work)
    for i in range(count):
        if right == count or (left < half and compare_records(items + left, items + right) < 0):
            spare[i], left = items[left], left + 1
        else:
            spare[i], right = items[right], right + 1
        yield_when_due(&since_yield, item_work)
    return copy_in_steps(items, spare, count)


cdef int sort_members(const Scored* scored, Keyed* items, Keyed* spare) except -1:
    cdef size_t i, stop, start = 0, since_yield = 0, count = scored.members.count
    cdef size_t item_work = work_of(scored.members.records.size // (count or 1))
    cdef Ref ref = 0
    for i in range(count):
        ref = next_record(&scored.members, ref)
        items[i] = Keyed(key_of_double(score_of(scored, ref)), ref)
        spare[i].key = 0  # the sort writes all over it, which would fault every page in at once
        yield_when_due(&since_yield, 1)
    sort_in_steps(items, spare, count)
    while start < count:
        stop = start + 1
        while stop < count and items[stop].key == items[start].key:
            items[stop].key = <size_t>(scored.members.records.data + 8 * items[stop].value)
            yield_when_due(&since_yield, item_work)
            stop += 1
        if stop - start > 1:
            items[start].key = <size_t>(scored.members.records.data + 8 * items[start].value)
            sort_ties(items + start, spare, stop - start, item_work)
        yield_when_due(&since_yield, 1)
        start = stop
    return 0


cdef int move_chunk(Scored* target, const char* records, Cursor* cursor) except -1:
    """Move members from `cursor` on, and return how many."""
    cdef size_t work = 0
    cdef int moved = 0
    cdef Span key
    cdef uint32_t hash
    cdef Slot* slot
    while cursor.leaf and work < YIELD_INTERVAL:
        key = record_key(records, tag_at(cursor[0]))
        hash = member_hash(&target.members, key)
        slot = members_find(&target.members, key, hash)
        if slot:
            scored_move(target, slot.ref, score_at(cursor[0]))
        else:
            item_type = <ItemType>record_type(records, tag_at(cursor[0]))
            scored_insert(target, key, item_type, hash, score_at(cursor[0]))
        step_forward(cursor)
        work, moved = work + work_of(key.size), moved + 1
    return moved


@cython.final
@cython.internal
cdef class Scores:
    """The next block of the doubles in some arrays."""

    cdef object parts
    cdef WordArray part
    cdef size_t position
    cdef size_t count
    cdef double block[BLOCK]

    def __cinit__(self, parts):
        self.parts = iter(parts)

    cdef int fill(self) except -1:
        cdef size_t taken
        while self.count < BLOCK:
            if self.part is not None and self.position < self.part.length:
                taken = min(BLOCK - self.count, self.part.length - self.position)
                memcpy(self.block + self.count, <double*>self.part.data + self.position, 8 * taken)
                self.count, self.position = self.count + taken, self.position + taken
            elif (part := next(self.parts, None)) is not None:
                self.part, self.position = word_array(part), 0
            else:
                break
        return 0

    cdef void drop(self, size_t count) noexcept:
        self.count -= count
        memmove(self.block, self.block + count, 8 * self.count)


@cython.final
cdef class Staged:
    """Members with their scores, of which a later one counts. `expected_rows` is only a hint."""

    def __cinit__(self, size_t expected_rows):
        scored_init(&self.scored)
        self.expected_rows = expected_rows

    def __dealloc__(self):
        scored_clear(&self.scored)

    cdef inline int expect(self, size_t rows) except -1:
        cdef size_t later = projected(self.scored.members.count, self.rows, self.expected_rows)
        return make_room(&self.scored.members, &self.lock, rows, later)

    cdef int resize(self, size_t count) except -1:
        members_start_resize(&self.scored.members, slots_for(count))
        return finish_resize(&self.scored.members, &self.lock)

    cdef inline int put(self, Span key, ItemType type, uint32_t hash, double score) except -1:
        cdef Slot* slot = members_find(&self.scored.members, key, hash)
        if not slot:
            set_score(&self.scored, members_insert(&self.scored.members, key, type, hash), score)
            count_type(&self.scored, key, type, 1)
        elif score != score_of(&self.scored, slot.ref):
            set_score(&self.scored, slot.ref, score)
        return 0

    def add(self, members, score_parts, /):
        """Stage a batch. Its scores come as any number of arrays of doubles."""
        cdef Batch reader = open_batch(members)
        cdef const Span* keys = reader.spans.items
        cdef Scores scores = Scores(score_parts)
        cdef uint32_t hashes[BLOCK]
        cdef size_t i, done = 0
        while True:
            scores.fill()  # before the keys, which are lent only while no Python code runs
            self.expect(scores.count)
            if not reader.next_spans():
                break
            if reader.spans.count > scores.count:
                raise ValueError(f"there are more members than the {done + scores.count:,} values")
            for i in range(reader.spans.count):
                if keys[i].data:
                    hashes[i] = member_hash(&self.scored.members, keys[i])
                    prefetch_home(&self.scored.members, hashes[i])
            for i in range(reader.spans.count):
                if isnan(scores.block[i]):
                    raise ValueError("a score must not be NaN or null")
                if keys[i].data:
                    if reader.types[i] > INTEGER:
                        refuse_member(reader.types[i])
                    self.put(keys[i], <ItemType>reader.types[i], hashes[i], scores.block[i])
            scores.drop(reader.spans.count)
            done, self.rows = done + reader.spans.count, self.rows + reader.spans.count
        if scores.count:
            given = f"{self.expected_rows:,}" if self.expected_rows > done else "more"
            raise ValueError(f"there are {done:,} members but {given} values for them")

    def add_exported(self, bytes scores not None, bytes headers not None, bytes keys not None, /):
        """Stage what a sorted set exported, or raise ValueError."""
        cdef size_t i, since_yield = 0, count = len(headers) // 4, left = len(keys)
        cdef Span key = Span(keys, 0)
        cdef uint32_t header
        cdef double score
        if len(headers) % 4 or <size_t>len(scores) != 8 * count:
            raise ValueError("it has not one score for each member")
        self.resize(self.scored.members.count + count)
        for i in range(count):
            header = load32(<const char*>headers + 4 * i)
            key = Span(key.data + key.size, header >> 2)
            memcpy(&score, <const char*>scores + 8 * i, 8)
            if key.size > left or isnan(score):
                raise ValueError("a member is cut short, or its score is NaN")
            left -= key.size
            check_stored(key, header & 3)
            self.put(key, <ItemType>(header & 3), member_hash(&self.scored.members, key), score)
            yield_when_due(&since_yield, work_of(key.size))
        if left or self.scored.members.count != count:
            raise ValueError("it has a member twice, or bytes of no member")

    cdef int link(self) except -1:
        cdef Scored* scored = &self.scored
        cdef size_t i, since_yield = 0, count = scored.members.count
        cdef Block block = new_block(2 * count * sizeof(Keyed))
        cdef Keyed* items = <Keyed*>block.data
        cdef Path path
        cdef Ref ref
        if scored.members.slot_count > 2 * slots_for(count):
            self.resize(count)
        sort_members(scored, items, items + count)
        seek_rank(&scored.entries, 0, &path)
        for i in range(count):
            if i + 16 < count:
                prefetch(member_value(&scored.members, items[i + 16].value))
            ref = items[i].value
            skiplist_insert(&scored.entries, &path, score_of(scored, ref), ref)
            yield_when_due(&since_yield, 1)
        return 0

    cdef Py_ssize_t move_into(self, Scored* target, Lock* lock) except -1:
        """Return how many members were new to `target`. These are used up."""
        cdef size_t before, moved = 0, new = 0, count = self.scored.members.count
        self.link()
        cdef Cursor cursor = Cursor(self.scored.entries.head, 0)
        lock_acquire(lock)
        cdef bint is_empty = not target.members.count
        if is_empty and count:
            target.members, self.scored.members = self.scored.members, target.members
            target.entries, self.scored.entries = self.scored.entries, target.entries
            target.texts, target.integers = self.scored.texts, self.scored.integers
            target.version += 1
        lock_release(lock)
        if is_empty:
            return count
        while cursor.leaf:
            if moved:
                yield_gil()
            if count > YIELD_INTERVAL:  # or the table would grow by itself, and more often
                expected = projected(new, moved, count) if moved else 0
                make_room(&target.members, lock, YIELD_INTERVAL, expected)
            lock_acquire(lock)
            before = target.members.count
            try:
                moved += move_chunk(target, self.scored.members.records.data, &cursor)
                new += target.members.count - before
            finally:
                lock_release(lock)
        return new
