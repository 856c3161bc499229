"""The sorted set's Python face: arguments in, objects out. scored.pyx does the work.

Threads  `lock` guards the set. Nothing under it may start a garbage collection, whose finalisers
         could change the set, so the collector is paused while results are paired up.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.list cimport PyList_GET_ITEM, PyList_New, PyList_SET_ITEM
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.math cimport isnan
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from .arguments cimport real, whole
from .collector cimport pause_collector, resume_collector
from .compat cimport Span, prefetch
from .items cimport Item, ItemType, item_object, read_member
from .locks cimport lock_acquire, lock_release
from .member_objects cimport member_object
from .members cimport (
    Ref,
    Slot,
    member_hash,
    members_find,
    members_scan,
    members_size,
    record_key,
    record_type,
)
from .memory cimport Buffer, buffer_release
from .scored cimport (
    score_of,
    scored_check,
    scored_clear,
    scored_find,
    scored_init,
    scored_insert,
    scored_move,
    scored_rank,
    scored_rank_of_key,
    scored_remove,
    scored_remove_range,
)
from .skiplist cimport (
    Cursor,
    Path,
    cursor_at_rank,
    links_of,
    score_at,
    scores_of,
    seek_score,
    step_forward,
    tag_at,
    tags_of,
)
from .staging cimport Staged


cdef extern from "Python.h":
    Py_ssize_t PySlice_AdjustIndices(
        Py_ssize_t length, Py_ssize_t* start, Py_ssize_t* stop, Py_ssize_t step
    )
    const Py_ssize_t PY_SSIZE_T_MAX
    Py_ssize_t clamped_index "PyNumber_AsSsize_t" (object number, void* overflow) except? -1


cdef enum:
    NX = 1
    XX = 2
    GT = 4
    LT = 8

cdef enum:  # what to do with a range
    READ = 1
    REMOVE = 2
    REVERSE = 4


cdef inline double score_from(value, str name) except? -1:
    cdef double score = real(value, name)
    if isnan(score):
        raise ValueError(f"{name} must not be NaN")
    return score


cdef inline bint look_up(SortedSetBase target, member, double* score, bint remove) except -1:
    cdef Item item
    member = read_member(member, &item)
    lock_acquire(&target.lock)
    cdef Slot* slot = scored_find(&target.scored, item.span)
    if slot:
        score[0] = score_of(&target.scored, slot.ref)
        if remove:
            scored_remove(&target.scored, slot)
    lock_release(&target.lock)
    return slot != NULL


cdef bint put(SortedSetBase target, object member, double score, int conditions=0) except -1:
    """Set a score, as far as the conditions allow, and return whether the member is new."""
    cdef Item item
    cdef uint32_t hash
    cdef Slot* slot
    cdef double old
    member = read_member(member, &item)
    lock_acquire(&target.lock)
    try:
        hash = member_hash(&target.scored.members, item.span)
        slot = members_find(&target.scored.members, item.span, hash)
        if not slot:
            if not conditions & XX:
                scored_insert(&target.scored, item.span, <ItemType>item.type, hash, score)
            return not conditions & XX
        old = score_of(&target.scored, slot.ref)
        if not conditions & (NX | (LT if score > old else GT)):
            scored_move(&target.scored, slot.ref, score)
        return False
    finally:
        lock_release(&target.lock)


cdef inline int add_pairs(
    list pairs, size_t at, Py_ssize_t step, const char* records, const Ref* refs,
    const double* scores, size_t count,
) except -1:
    """Fill some of a new list. The members come last, once their records have been fetched."""
    cdef size_t i
    for i in range(count):
        prefetch(records + 8 * <size_t>refs[i])
        prefetch(records + 8 * <size_t>refs[i] + 15)
    for i in range(count):
        pair, score = PyTuple_New(2), <object>scores[i]
        Py_INCREF(score)
        PyTuple_SET_ITEM(pair, 1, score)
        Py_INCREF(pair)
        PyList_SET_ITEM(pairs, at + i * step, pair)
    for i in range(count):
        member = member_object(record_key(records, refs[i]), record_type(records, refs[i]))
        Py_INCREF(member)
        PyTuple_SET_ITEM(<object>PyList_GET_ITEM(pairs, at + i * step), 0, member)
    return 0


cdef list read_range(const Scored* scored, size_t start, size_t count, bint reverse):
    cdef Cursor cursor = cursor_at_rank(&scored.entries, start)
    cdef size_t group, done = 0
    cdef list pairs
    cdef bint was_on = pause_collector()
    try:
        pairs = PyList_New(count)
        while done < count:
            group = min(count - done, cursor.leaf.count - cursor.index, <size_t>32)
            if cursor.index + count - done > cursor.leaf.count:
                prefetch(links_of(cursor.leaf).next)
            add_pairs(
                pairs,
                count - 1 - done if reverse else done,
                -1 if reverse else 1,
                scored.members.records.data,
                tags_of(cursor.leaf) + cursor.index,
                scores_of(cursor.leaf) + cursor.index,
                group,
            )
            done, cursor.index = done + group, cursor.index + group - 1
            step_forward(&cursor)
        return pairs
    finally:
        resume_collector(was_on)


cdef list read_refs(const Scored* scored, const Ref* refs, size_t count):
    cdef size_t i
    cdef double score
    cdef list pairs
    cdef bint was_on = pause_collector()
    try:
        pairs = PyList_New(count)
        for i in range(count):
            score = score_of(scored, refs[i])
            add_pairs(pairs, i, 1, scored.members.records.data, refs + i, &score, 1)
        return pairs
    finally:
        resume_collector(was_on)


cdef inline object use_range(Scored* scored, size_t start, size_t count, int actions):
    """Return the pairs if they are read, and otherwise their number."""
    found = read_range(scored, start, count, actions & REVERSE) if actions & READ else count
    if actions & REMOVE:
        scored_remove_range(scored, start, count)
    return found


cdef inline void prefetch_next(const char* records, Cursor* cursor) noexcept:
    if cursor.leaf:
        prefetch(records + 8 * <size_t>tag_at(cursor[0]))
        step_forward(cursor)


cdef use_slice(SortedSetBase target, start, stop, int actions):
    cdef Py_ssize_t count, length, first = 0, last = PY_SSIZE_T_MAX
    if start is not None:
        first = clamped_index(start, NULL)
    if stop is not None:
        last = clamped_index(stop, NULL)
    lock_acquire(&target.lock)
    try:
        length = target.scored.entries.length
        count = PySlice_AdjustIndices(length, &first, &last, 1)
        if actions & REVERSE:
            first = length - last
        return use_range(&target.scored, first, count, actions)
    finally:
        lock_release(&target.lock)


cdef class SortedSetBase:
    def __cinit__(self):
        scored_init(&self.scored)

    def __dealloc__(self):
        scored_clear(&self.scored)

    def __len__(self):
        lock_acquire(&self.lock)
        cdef size_t length = self.scored.entries.length
        lock_release(&self.lock)
        return length

    def __contains__(self, member):
        cdef double score
        return look_up(self, member, &score, False)

    def __getitem__(self, member):
        cdef double score
        if not look_up(self, member, &score, False):
            raise KeyError(member)
        return score

    def get(self, member, default=None, /):
        cdef double score
        return score if look_up(self, member, &score, False) else default

    def __setitem__(self, member, score):
        put(self, member, score_from(score, "score"))

    def __delitem__(self, member):
        cdef double score
        if not look_up(self, member, &score, True):
            raise KeyError(member)

    def add(self, member, score, *, bint nx=False, bint xx=False, bint gt=False, bint lt=False):
        if (nx and (xx or gt or lt)) or (gt and lt):
            raise ValueError("nx excludes xx, gt and lt, and gt excludes lt")
        return put(self, member, score_from(score, "score"), NX * nx | XX * xx | GT * gt | LT * lt)

    def incr(self, member, by=1):
        cdef double score = score_from(by, "by")
        cdef Item item
        cdef Slot* slot
        member = read_member(member, &item)
        lock_acquire(&self.lock)
        try:
            slot = scored_find(&self.scored, item.span)
            if not slot:
                hash = member_hash(&self.scored.members, item.span)
                scored_insert(&self.scored, item.span, <ItemType>item.type, hash, score)
            elif not isnan(score := score + score_of(&self.scored, slot.ref)):
                scored_move(&self.scored, slot.ref, score)
        finally:
            lock_release(&self.lock)
        if isnan(score):
            raise ValueError("the score would be NaN: infinities of opposite signs cannot be added")
        return score

    def discard(self, member, /):
        cdef double score
        return look_up(self, member, &score, True)

    def _take(self, member, /):
        cdef double score
        return score if look_up(self, member, &score, True) else None

    def clear(self):
        lock_acquire(&self.lock)
        scored_clear(&self.scored)
        lock_release(&self.lock)

    def rank(self, member, *, bint reverse=False, bint ties=False):
        cdef Item item
        cdef Path path
        cdef size_t rank = 0
        member = read_member(member, &item)
        lock_acquire(&self.lock)
        cdef Slot* slot = scored_find(&self.scored, item.span)
        if slot and ties:
            score = score_of(&self.scored, slot.ref)
            rank = seek_score(&self.scored.entries, score, reverse, &path)
        elif slot:
            rank = scored_rank(&self.scored, slot.ref) + reverse
        if reverse:
            rank = self.scored.entries.length - rank
        lock_release(&self.lock)
        if not slot:
            raise KeyError(item_object(item.span, <ItemType>item.type))
        return rank

    def range(self, start=0, stop=None, *, bint reverse=False):
        return use_slice(self, start, stop, READ | REVERSE * reverse)

    def around(self, member, n, *, bint reverse=False):
        cdef Item item
        cdef size_t rank, start, stop, reach = whole(n, "n", 0, PY_SSIZE_T_MAX)
        cdef Slot* slot
        member = read_member(member, &item)
        lock_acquire(&self.lock)
        try:
            slot = scored_find(&self.scored, item.span)
            if slot:
                rank = scored_rank(&self.scored, slot.ref)
                start = rank - min(rank, reach)
                stop = min(rank + 1 + reach, <size_t>self.scored.entries.length)
                return read_range(&self.scored, start, stop - start, reverse)
        finally:
            lock_release(&self.lock)
        raise KeyError(item_object(item.span, <ItemType>item.type))

    def remove_range(self, start=0, stop=None, *, bint reverse=False):
        return use_slice(self, start, stop, REMOVE | REVERSE * reverse)

    def _pop(self, count, bint reverse, /):
        return use_slice(self, 0, count, READ | REMOVE | REVERSE * reverse)

    def _between(
        self, bint by_member, low, high, bint with_low, bint with_high,
        bint read=False, bint remove=False, bint reverse=False, size_t offset=0, count=None,
    ):
        """Use the members between two bounds: return them if `read`, else their number."""
        cdef Item low_item, high_item
        cdef double low_score = 0, high_score = 0
        cdef size_t start = 0, stop, most = PY_SSIZE_T_MAX if count is None else count
        cdef Path path
        if low is not None and by_member:
            low = read_member(low, &low_item)
        elif low is not None:
            low_score = score_from(low, "low")
        if high is not None and by_member:
            high = read_member(high, &high_item)
        elif high is not None:
            high_score = score_from(high, "high")
        lock_acquire(&self.lock)
        try:
            stop = self.scored.entries.length
            if low is not None and by_member:
                start = scored_rank_of_key(&self.scored, low_item.span, not with_low)
            elif low is not None:
                start = seek_score(&self.scored.entries, low_score, not with_low, &path)
            if high is not None and by_member:
                stop = scored_rank_of_key(&self.scored, high_item.span, with_high)
            elif high is not None:
                stop = seek_score(&self.scored.entries, high_score, with_high, &path)
            most = min(most, stop - start - offset) if stop > start and stop - start > offset else 0
            start = stop - offset - most if reverse else start + offset
            return use_range(
                &self.scored, start, most, READ * read | REMOVE * remove | REVERSE * reverse
            )
        finally:
            lock_release(&self.lock)

    def _scan(self, uint64_t cursor, size_t count, /):
        cdef Buffer refs = Buffer(NULL, 0, 0)
        lock_acquire(&self.lock)
        try:
            cursor = members_scan(&self.scored.members, cursor, count, &refs)
            pairs = read_refs(&self.scored, <Ref*>refs.data, refs.size // sizeof(Ref))
        finally:
            lock_release(&self.lock)
            buffer_release(&refs)
        return cursor, pairs

    def _merge_staged(self, Staged staged not None, /):
        """Take over the staged members, and return how many were new."""
        return staged.move_into(&self.scored, &self.lock)

    def _export(self, size_t start=0, size_t most=PY_SSIZE_T_MAX, /):
        """Return, in rank order, the scores, each member's size << 2 | type, and their bytes.

        It begins at the rank `start`, and ends with the member that makes it `most` bytes.
        """
        cdef const char* records
        cdef Cursor cursor, ahead
        cdef Span key
        cdef size_t room, count = 0, size = 0
        lock_acquire(&self.lock)
        try:
            start = min(start, <size_t>self.scored.entries.length)
            room = min(self.scored.entries.length - start, most // 12 + 1)
            records = self.scored.members.records.data
            ahead = cursor = cursor_at_rank(&self.scored.entries, start)
            scores = PyBytes_FromStringAndSize(NULL, 8 * room)
            headers = PyBytes_FromStringAndSize(NULL, 4 * room)
            keys = PyBytes_FromStringAndSize(NULL, min(most, self.scored.members.records.size))
            for _ in range(16):
                prefetch_next(records, &ahead)
            while count < room and 12 * count + size < most:
                prefetch_next(records, &ahead)
                key = record_key(records, tag_at(cursor))
                if size + key.size > <size_t>len(keys):  # only the last member of a part can be
                    keys = keys[:size] + bytes(key.size)
                (<double*>PyBytes_AS_STRING(scores))[count] = score_at(cursor)
                memcpy(PyBytes_AS_STRING(headers) + 4 * count, key.data - 4, 4)
                memcpy(PyBytes_AS_STRING(keys) + size, key.data, key.size)
                count, size = count + 1, size + key.size
                step_forward(&cursor)
        finally:
            lock_release(&self.lock)
        return scores[:8 * count], headers[:4 * count], keys[:size]

    @property
    def _version(self):
        return self.scored.version

    @property
    def nbytes(self):
        return members_size(&self.scored.members) + self.scored.entries.size

    def _check(self):
        """Raise AssertionError unless spans, back links, order and the member index agree."""
        lock_acquire(&self.lock)
        try:
            scored_check(&self.scored)
        finally:
            lock_release(&self.lock)
