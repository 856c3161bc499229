"""The plain expiring filter: cuckoo tables whose slots have a stamp, and a clock (generations.pxd).

Promise  An item is found for at least `ttl` after the add that stored it, and not after 1.25 `ttl`.
Size     The first table holds 4/3 of the capacity. An even stream keeps 1.16 of it alive, and one
         that comes in three or more equal bursts a ttl at most 4/3. Later tables go once empty.
Threads  As in filter_tables.pyx. Every call begins the generations that are due. A server's filter
         has no clock, and is given the time by `_advance`, or for one lookup by `_has_at`.
"""

from time import monotonic as system_monotonic

cimport cython
from cpython.time cimport monotonic
from libc.math cimport INFINITY, NAN, isfinite
from libc.stdint cimport uint64_t

from .arguments cimport in_seconds
from .cuckoo_chain cimport (
    ADD_ABSENT,
    FIND,
    NO_PLACE,
    REFRESH,
    Action,
    Shape,
    bucket_count,
    buckets_for,
    chain_step,
    limit_of,
    next_width,
    slot_bytes,
    swept_bytes,
    table_age,
)
from .filter_tables cimport FilterTables
from .generations cimport (
    Generations,
    begin_generations,
    follow_if_far_behind,
    generations_due,
    generations_for,
)
from .hashes cimport HASH_MURMUR3, Digest, digest_of
from .items cimport Item, read_item
from .locks cimport lock_acquire, lock_acquire_long, lock_release, lock_release_long
from .processor cimport vector_level


cdef extern from "<time.h>" nogil:
    """
    /* A time that the monotonic clock has not reached, by the kernel's last tick. It is several
     * times quicker to read, and does not wait for the loads before it. */
    static inline double monotonic_bound(void) {
    #ifdef CLOCK_MONOTONIC_COARSE
        struct timespec tick;
        if (!clock_gettime(CLOCK_MONOTONIC_COARSE, &tick))
            return tick.tv_sec + 1e-9 * tick.tv_nsec + 0.05; /* ticks are at most 10 ms apart */
    #endif
        return HUGE_VAL;
    }
    """
    double monotonic_bound()


cdef enum:
    SMALL_TABLE = 1 << 16  # bytes

cdef object system_clock = system_monotonic


cdef inline uint64_t slots_for(uint64_t capacity) noexcept:
    return capacity + (capacity + 2) // 3


cdef class ExpiringFilterBase(FilterTables):
    cdef Generations time
    cdef Action adding
    cdef readonly double ttl
    cdef readonly object _clock

    def _set_up(
        self, uint64_t capacity, double error_rate, double ttl, bint refresh, clock, double began,
        double behind_since, tables=None,
    ):
        """Make the first table, or take over what `_tables` returned. The clock may be None."""
        cdef FilterTables made = FilterTables.__new__(FilterTables)
        made.stated_capacity, made.stated_error_rate = capacity, error_rate
        made.make_chain(slots_for(capacity), True, tables)
        cdef Generations time = generations_for(ttl, began, behind_since)
        self.adopt(made, ttl, REFRESH if refresh else ADD_ABSENT, clock, time)

    def _copy_from(self, ExpiringFilterBase source not None, clock, /):
        """Become a copy of another filter as it is at one instant, on its clock or on this one.

        Return the reading of the other's clock.
        """
        cdef FilterTables made = FilterTables.__new__(FilterTables)
        cdef Generations time
        cdef double now = source.read_clock()
        cdef double own_now = now if clock is source._clock else reading_of(clock)
        lock_acquire_long(&source.lock)
        try:
            source.catch_up(now)
            made.copy_tables(source)
            time = source.time
        finally:
            lock_release_long(&source.lock)
        if clock is not source._clock:
            time = generations_for(source.ttl, own_now - max(0.0, now - time.began), INFINITY)
        self.adopt(made, source.ttl, source.adding, clock, time)
        return now

    cdef int adopt(
        self, FilterTables made, double ttl, Action adding, clock, Generations time
    ) except -1:
        lock_acquire(&self.lock)
        try:
            self.take_over(made)
            self.ttl, self.adding, self._clock, self.time = ttl, adding, clock, time
        finally:
            lock_release(&self.lock)
        return 0

    @cython.final
    cdef double read_clock(self) except? -1:
        if self._clock is system_clock:
            return monotonic()
        self.require_tables()
        return NAN if self._clock is None else reading_of(self._clock)

    @cython.final
    cdef void catch_up(self, double now) noexcept:
        cdef unsigned due = generations_due(&self.time, now)
        cdef size_t i
        if self._clock is not system_clock:  # whose reading is behind only if its thread was held
            follow_if_far_behind(&self.time, now)
        if due:
            begin_generations(&self.time, due, now)
            for i in range(self.length):
                table_age(&self.tables[i], due)
            self.drop_empty_tables(8)
            self.release_dropped()

    cdef int make_room(self, int result) except -1:
        cdef Shape shape = self.next_shape(self.length)
        cdef bint is_sparse = 4 * self.live_slots(0) < limit_of(bucket_count(shape))
        if result & NO_PLACE and is_sparse and slot_bytes(shape) > SMALL_TABLE:
            raise OverflowError(
                "too many items share the same two buckets, which only items made to collide do"
            )
        return self.append_table(shape, None)

    @cython.final
    cdef inline int work_item(self, item, Action action) except -1:
        cdef Item read
        item = read_item(item, &read)
        # On the system's clock `began` only rises, so this needs no lock.
        cdef bint may_be_due = (
            self._clock is not system_clock or generations_due(&self.time, monotonic_bound())
        )
        cdef double now = self.read_clock() if may_be_due else NAN
        cdef Digest digest = digest_of(HASH_MURMUR3, read.span.data, read.span.size)
        cdef int result
        lock_acquire(&self.lock)
        try:
            if may_be_due:
                self.catch_up(now)
            result = chain_step(vector_level, self.tables, self.length, action, digest, 0)
            if result > 1:
                result = self.finish_step(action, digest, result)
        finally:
            lock_release(&self.lock)
        return result

    def add(self, item, /):
        return self.work_item(item, self.adding) != 0

    def __contains__(self, item):
        return self.work_item(item, FIND)

    def update(self, batch, /):
        self.work_batch(batch, self.adding, False)

    def _added(self, batch, /):
        return self.work_batch(batch, self.adding, True)

    def count(self):
        now = self.read_clock()
        self._advance(now)
        return self._count_at(now)

    def _advance(self, double now, /):
        """Take note of a reading, and return whether that changed the filter."""
        self.require_tables()
        lock_acquire(&self.lock)
        cdef Generations before = self.time
        self.catch_up(now)
        cdef Generations after = self.time
        lock_release(&self.lock)
        return before.began != after.began or before.behind_since != after.behind_since

    def _has_at(self, bytes item not None, double now, /):
        cdef Digest digest = digest_of(HASH_MURMUR3, item, len(item))
        self.require_tables()
        lock_acquire(&self.lock)
        cdef unsigned ahead = generations_due(&self.time, now)
        cdef bint found = chain_step(vector_level, self.tables, self.length, FIND, digest, ahead)
        lock_release(&self.lock)
        return found

    def _count_at(self, double now, /):
        self.require_tables()
        lock_acquire(&self.lock)
        cdef uint64_t count = self.live_slots(generations_due(&self.time, now))
        lock_release(&self.lock)
        return count

    def _growth_size(self, uint64_t items, double now, /):
        """Return about how many bytes it would grow by, if given that many new items then."""
        cdef uint64_t room = 0
        cdef size_t i, size = 0
        cdef Shape shape
        self.require_tables()
        lock_acquire(&self.lock)
        try:
            items += self.live_slots(generations_due(&self.time, now))
            for i in range(self.length):
                room += self.tables[i].limit
            if room < items:
                shape = self.next_shape(self.length)
            while room < items:
                room += limit_of(bucket_count(shape))
                size += slot_bytes(shape) + swept_bytes(shape)
                shape.shift += 1
        finally:
            lock_release(&self.lock)
        return size

    @property
    def _times(self):
        return self.time.began, self.time.behind_since

    @property
    def error_rate(self):
        return self.stated_error_rate

    @property
    def refresh(self):
        return self.adding == REFRESH


cpdef double reading_of(clock) except? -1:
    if not callable(clock):
        raise TypeError(f"clock must be a function that returns seconds, not {clock!r}")
    cdef double reading = in_seconds(clock(), "the clock's reading")
    if not isfinite(reading):
        raise ValueError(f"the clock's reading must be finite, not {reading}")
    return reading


def planned_size(uint64_t capacity, double error_rate, /):
    """Return about how many bytes a new filter would take."""
    return buckets_for(slots_for(capacity)) * 2 * next_width(NULL, 0, True, error_rate)
