"""The plain cuckoo filter, in its own layout (cuckoo_chain.h) or RedisBloom's (redis_cuckoo.pxd).

Promise  An item is found until it has been removed as often as it was added, as long as only added
         items are removed. An add that raises has changed nothing.
Extras   The tables take four copies of an item. Further ones are counted under its whole digest,
         as is an item for which no eviction makes room. So only the number of slots in use makes
         the filter grow, whatever the items. A removal tries these first: they are the finest.
Threads  As in filter_tables.pyx.
"""

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memset

from .compat cimport Span, load64
from .cuckoo_chain cimport (
    ADD_ABSENT,
    ADD_COPY,
    ALL_FULL,
    FIND,
    NO_PLACE,
    REMOVE,
    Action,
    Shape,
    chain_copies,
    chain_fetch,
    chain_step,
    slot_bytes,
)
from .filter_tables cimport NO_MEMORY, FilterTables
from .hashes cimport HASH_REDIS_CUCKOO, Digest, digest_of
from .items cimport BYTES, CHANGED, NO, UNDECIDED, YES, Item, ItemStep, StepResult, read_item
from .locks cimport lock_acquire, lock_acquire_long, lock_release, lock_release_long
from .members cimport (
    REMOVED,
    Members,
    Ref,
    Slot,
    grown_slot_count,
    has_room,
    member_hash,
    member_value,
    members_compact,
    members_find,
    members_init,
    members_release,
    members_remove,
    members_size,
    members_try_insert,
    members_try_resize,
    next_record,
    record_key,
    record_type,
    wants_compaction,
)
from .processor cimport vector_level
from .redis_cuckoo cimport (
    RedisFigures,
    move_to_older,
    redis_copies,
    redis_fetch,
    redis_has,
    redis_insert,
    redis_remove,
)
from .secret cimport secret


cdef enum:
    REDIS_TABLES = 32

MAX_REDIS_TABLES = REDIS_TABLES


cdef inline Span span_of(const Digest* digest) noexcept nogil:
    return Span(<const char*>digest, sizeof(Digest))


cdef class CuckooFilterBase(FilterTables):
    cdef Members extras  # from a digest to its number of copies
    cdef uint64_t extra_copies
    cdef bint is_redis
    cdef RedisFigures figures

    def __cinit__(self):
        members_init(&self.extras, 8, secret)

    def __dealloc__(self):
        members_release(&self.extras)

    def _set_up(self, uint64_t capacity, double error_rate, tables=None, extras=()):
        """Make the first table, or take over what `_tables` and `_extras` returned."""
        cdef CuckooFilterBase made = CuckooFilterBase.__new__(CuckooFilterBase)
        cdef Digest digest
        made.stated_capacity, made.stated_error_rate = capacity, error_rate
        made.make_chain(capacity, False, tables)
        for digest.a, digest.b, copies in extras:
            if not 0 < copies <= 2**62 - made.extra_copies or made.find_extra(digest):
                raise ValueError("its extra copies are damaged")
            made.keep_extra(digest, copies)
        self.adopt(made)

    def _set_up_redis(self, header, tables=None):
        """Make the tables that a CF.SCANDUMP header describes: empty, or with these bytes."""
        cdef CuckooFilterBase made = CuckooFilterBase.__new__(CuckooFilterBase)
        cdef Shape shape
        memset(&shape, 0, sizeof(shape))
        made.is_redis, made.hash_kind = True, HASH_REDIS_CUCKOO
        made.figures = RedisFigures(
            header.items, header.deletes, header.most_evictions, header.expansion
        )
        shape.base, shape.stride = header.buckets, header.bucket_size
        made.stated_capacity = slot_bytes(shape)
        for slots in [None] * header.tables if tables is None else tables:
            made.append_table(made.next_redis_shape() if made.length else shape, slots)
        self.adopt(made)

    def _copy_from(self, CuckooFilterBase source not None, /):
        """Become a copy of another filter as it is at one instant."""
        cdef CuckooFilterBase made = CuckooFilterBase.__new__(CuckooFilterBase)
        cdef list words = []
        source.require_tables()
        lock_acquire_long(&source.lock)
        try:
            made.copy_tables(source)
            made.is_redis, made.figures = source.is_redis, source.figures
            source.list_extras(words)
        finally:
            lock_release_long(&source.lock)
        for at in range(0, len(words), 3):
            made.keep_extra(Digest(words[at], words[at + 1]), words[at + 2])
        self.adopt(made)

    cdef int adopt(self, CuckooFilterBase made) except -1:
        lock_acquire(&self.lock)
        try:
            self.take_over(made)
            self.is_redis, self.figures = made.is_redis, made.figures
            self.extras, made.extras = made.extras, self.extras
            self.extra_copies = made.extra_copies
        finally:
            lock_release(&self.lock)
        return 0

    @cython.final
    cdef inline Slot* find_extra(self, Digest digest) noexcept nogil:
        cdef Span key = span_of(&digest)
        if not self.extras.count:
            return NULL
        return members_find(&self.extras, key, member_hash(&self.extras, key))

    @cython.final
    cdef bint try_extra(self, Digest digest, uint64_t copies) noexcept nogil:
        """Start to count an item's extra copies. False if there is no memory."""
        cdef Members* extras = &self.extras
        cdef Span key = span_of(&digest)
        if not has_room(extras, extras.count + 1):
            if not members_try_resize(extras, grown_slot_count(extras, extras.count + 1)):
                return False
        cdef Ref ref = members_try_insert(extras, key, BYTES, member_hash(extras, key))
        if ref:
            (<uint64_t*>member_value(extras, ref))[0] = copies
            self.extra_copies += copies
        return ref != 0

    @cython.final
    cdef int keep_extra(self, Digest digest, uint64_t copies) except -1:
        return 0 if self.try_extra(digest, copies) else self.make_room(NO_MEMORY)

    @cython.final
    cdef int extra_step(self, Action action, Slot* slot) noexcept nogil:
        cdef uint64_t* copies = <uint64_t*>member_value(&self.extras, slot.ref)
        cdef int change = (action == ADD_COPY) - (action == REMOVE)
        copies[0] += change
        self.extra_copies += change
        if not copies[0]:
            members_remove(&self.extras, slot)
            if wants_compaction(&self.extras):
                members_compact(&self.extras)
        return action == FIND or action == REMOVE

    @cython.final
    cdef void compact(self, bint every_table) noexcept nogil:
        """Move items to older tables: from every table, or as long as the newest empties."""
        cdef size_t newer
        for newer in range(self.length - 1, 0, -1):
            if move_to_older(self.tables, newer) and newer == self.length - 1:
                self.drop_table()
            elif not every_table:
                break
        self.figures.deletes = 0

    @cython.final
    cdef inline int redis_step(self, Action action, uint64_t hash) noexcept nogil:
        if action == REMOVE:
            if not redis_remove(self.tables, self.length, &self.figures, hash):
                return 0
            if self.length > 1 and self.figures.deletes > self.figures.items // 10:
                self.compact(False)
            return 1
        cdef bint is_found = redis_has(self.tables, self.length, hash)
        if action == FIND or (is_found and action == ADD_ABSENT):
            return is_found and action == FIND
        if not redis_insert(self.tables, self.length, &self.figures, hash):
            return ALL_FULL
        return not is_found

    cdef int step(self, Action action, Digest digest) noexcept nogil:
        if self.is_redis:
            return self.redis_step(action, digest.a)
        cdef Slot* extra = self.find_extra(digest)
        if extra:
            return self.extra_step(action, extra)
        cdef int result = chain_step(vector_level, self.tables, self.length, action, digest, 0)
        if result & NO_PLACE:
            return result & 1 if self.try_extra(digest, 1) else NO_MEMORY
        if action == REMOVE and self.length > 1:
            self.drop_empty_tables(7)  # or adds and removals in turn could each resize it
        return result

    cdef bint is_plain(self) noexcept nogil:
        return not self.is_redis and not self.extras.count

    cdef void fetch(self, Digest digest) noexcept nogil:
        if self.is_redis:
            redis_fetch(self.tables, self.length, digest.a)
        else:
            chain_fetch(self.tables, self.length, digest)

    @cython.final
    cdef Shape next_redis_shape(self) except *:
        cdef Shape shape = self.tables[self.length - 1].shape
        if not self.figures.expansion:
            raise OverflowError("the filter is full, and has EXPANSION 0, so it cannot grow")
        if slot_bytes(shape) > (<uint64_t>1 << 56) // self.figures.expansion:
            raise MemoryError("the filter's next table would take over 2**56 bytes")
        shape.base *= self.figures.expansion
        return shape

    cdef int make_room(self, int result) except -1:
        if result == NO_MEMORY:
            raise MemoryError("cannot allocate room to count the copies of an item")
        if not self.is_redis:
            return FilterTables.make_room(self, result)
        if self.length >= REDIS_TABLES:
            raise OverflowError(
                f'the filter is full: layout="redis" has at most {<int>REDIS_TABLES} tables. '
                "Make one with a larger capacity, or in the default layout"
            )
        return self.append_table(self.next_redis_shape(), None)

    cdef size_t size_beside_tables(self) noexcept:
        return members_size(&self.extras)

    @cython.final
    cdef inline int work_item(self, item, Action action) except -1:
        cdef Item read
        item = read_item(item, &read)
        if not self.length:
            self.require_tables()
        cdef Digest digest = digest_of(self.hash_kind, read.span.data, read.span.size)
        cdef int result
        lock_acquire(&self.lock)
        try:
            result = self.step(action, digest)
            if result > 1:
                result = self.finish_step(action, digest, result)
            if action == REMOVE:
                self.release_dropped()
        finally:
            lock_release(&self.lock)
        return result

    def add(self, item, /, bint nx=False):
        return self.work_item(item, ADD_ABSENT if nx else ADD_COPY) != 0

    def remove(self, item, /):
        return self.work_item(item, REMOVE) != 0

    def __contains__(self, item):
        return self.work_item(item, FIND)

    def update(self, batch, /, bint nx=False):
        self.work_batch(batch, ADD_ABSENT if nx else ADD_COPY, False)

    def _added(self, batch, bint nx, /):
        return self.work_batch(batch, ADD_ABSENT if nx else ADD_COPY, True)

    def _removed(self, batch, /):
        return self.work_batch(batch, REMOVE, True)

    def _total(self):
        lock_acquire(&self.lock)
        cdef uint64_t total = self.figures.items + self.live_slots(0) + self.extra_copies
        lock_release(&self.lock)
        return total

    def _copies(self, item, /):
        cdef Item read
        item = read_item(item, &read)
        self.require_tables()
        cdef Digest digest = digest_of(self.hash_kind, read.span.data, read.span.size)
        cdef uint64_t copies
        lock_acquire(&self.lock)
        cdef Slot* extra = self.find_extra(digest)
        if self.is_redis:
            copies = redis_copies(self.tables, self.length, digest.a)
        else:
            copies = chain_copies(self.tables, self.length, digest)
        copies += load64(member_value(&self.extras, extra.ref)) if extra else 0
        lock_release(&self.lock)
        return copies

    def _extras(self):
        """Return each digest's two halves and its copies, in order."""
        cdef list words = []  # flat: making a tuple could start a collection under the lock
        lock_acquire(&self.lock)
        try:
            self.list_extras(words)
        finally:
            lock_release(&self.lock)
        return sorted(zip(words[::3], words[1::3], words[2::3]))

    cdef int list_extras(self, list words) except -1:
        cdef const char* key
        cdef Ref ref = next_record(&self.extras, 0)
        while ref:
            if record_type(self.extras.records.data, ref) != REMOVED:
                key = record_key(self.extras.records.data, ref).data
                words.append(load64(key))
                words.append(load64(key + 8))
                words.append(load64(member_value(&self.extras, ref)))
            ref = next_record(&self.extras, ref)
        return 0

    def _redis_header(self):
        """Return the fields of CF.SCANDUMP's header."""
        self.require_tables()
        lock_acquire(&self.lock)
        cdef RedisFigures now = self.figures
        cdef Shape first = self.tables[0].shape
        cdef size_t length = self.length
        lock_release(&self.lock)
        return (
            now.items, first.base, now.deletes, length, first.stride, now.most_evictions,
            now.expansion,
        )

    def _add_if_room(self, bytes item not None, bint nx, /):
        """Whether a copy went in, or None if that takes another table. For a Redis layout."""
        cdef StepResult result = self.add_if_room(Span(item, len(item)), nx)
        return None if result == UNDECIDED else result == CHANGED

    @cython.final
    cdef inline StepResult add_if_room(self, Span item, bint nx) noexcept:
        cdef uint64_t hash = digest_of(HASH_REDIS_CUCKOO, item.data, item.size).a
        if not self.is_redis:
            return UNDECIDED
        lock_acquire(&self.lock)
        cdef int result = self.redis_step(ADD_ABSENT if nx else ADD_COPY, hash)
        lock_release(&self.lock)
        return UNDECIDED if result > 1 else CHANGED if result or not nx else NO

    def _expand(self):
        """Add a table to a Redis layout, even past the usual limit."""
        self.require_tables()
        lock_acquire(&self.lock)
        try:
            self.append_table(self.next_redis_shape(), None)
        finally:
            lock_release(&self.lock)

    def _compact(self):
        """What CF.COMPACT does, to a Redis layout."""
        lock_acquire(&self.lock)
        if self.is_redis:
            self.compact(True)
            self.release_dropped()
        lock_release(&self.lock)

    @property
    def error_rate(self):
        if not self.is_redis:
            return self.stated_error_rate
        _, _, _, tables, bucket_size, _, _ = self._redis_header()
        return min(1.0, 2 * bucket_size * tables / 255)

    @property
    def layout(self):
        return "redis" if self.is_redis else "blocked"


@cython.final
cdef class AddStep(ItemStep):
    """Add a copy, or with `nx` an absent item, if the filter has room for it as it is."""

    cdef bint nx

    def __cinit__(self, *, bint nx):
        self.nx = nx

    cdef StepResult take(self, value, Span item) noexcept:
        if not isinstance(value, CuckooFilterBase):
            return UNDECIDED
        if (<CuckooFilterBase>value).length >= REDIS_TABLES:
            return UNDECIDED
        return (<CuckooFilterBase>value).add_if_room(item, self.nx)


@cython.final
cdef class LookupStep(ItemStep):
    """Look an item up. It decides for every filter."""

    cdef StepResult take(self, value, Span item) noexcept:
        if not isinstance(value, CuckooFilterBase) or not (<CuckooFilterBase>value).length:
            return UNDECIDED
        cdef CuckooFilterBase cuckoo = <CuckooFilterBase>value
        cdef Digest digest = digest_of(cuckoo.hash_kind, item.data, item.size)
        lock_acquire(&cuckoo.lock)
        cdef int is_found = cuckoo.step(FIND, digest)
        lock_release(&cuckoo.lock)
        return YES if is_found else NO

    cdef StepResult take_all(
        self, value, const Span* items, size_t count, uint8_t* answers
    ) noexcept:
        cdef size_t i
        if not isinstance(value, CuckooFilterBase) or not (<CuckooFilterBase>value).length:
            return UNDECIDED
        for i in range(count):
            answers[i] = self.take(value, items[i]) == YES
        return NO
