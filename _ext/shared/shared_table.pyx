"""The owner of a table of records (records.pxd) in a shared file: its clock, its growth, and its
recovery. Each call works on `table` between `begin` and `end`.

Time      The table's time never steps back, and never stands still: a process whose clock is behind
          it moves its own offset up. Processes on the same boot and time namespace take one offset
          from the monotonic clock. Any other finds its offset by the wall clock, once.
Kills     `begin` rolls back what a dead holder of the lock left half done.
Reboots   Pages reach the disk in any order. So whoever opens the file alone checks all of it. If it
          fails after a reboot, the records that are whole make a new table; else it is refused.
"""

import time

cimport cython
from cpython.time cimport monotonic
from libc.errno cimport EFBIG
from libc.math cimport INFINITY, fabs
from libc.stdint cimport UINT64_MAX, uint32_t
from libc.string cimport memcpy, memset

from .arguments cimport real
from .heap cimport (
    FIRST_UNIT,
    FREE,
    UNIT,
    Heap,
    HeapState,
    block_at,
    head_at,
    heap_extend,
    heap_open,
)
from .memory cimport Block, new_block
from .record_repair cimport adopt, are_links_whole
from .records cimport (
    LONGEST_KEY,
    SEGMENT,
    TableState,
    is_damaged,
    is_sweep_due,
    key_at,
    key_of,
    place_at,
    table_find,
    table_remove,
    table_sweep,
)
from .shared_file cimport DAMAGED, STATE_AT, control_of, enter_locked, leave_locked
from .undo_log cimport Region, UndoLog, commit, put, put_time, roll_back


cdef enum:
    TABLE_AT = 576
    HEAP_AT = 1024
    UNDO_AT = 2048
    SWEEP_STEP = 8
    PAGE = 4096
    LEAST_GROWTH = 16 << 10
    MOST_GROWTH = 1 << 20  # other processes wait meanwhile, for about a millisecond

ctypedef struct Times:
    double latest
    uint64_t clock_id  # of the boot and the time namespace that `offset` is for
    double offset
    double wall_lead   # the wall clock less the table's time

TIME_RANGE = 2.0**40  # seconds; a double still holds a millisecond there
EMPTY_SIZE = FIRST_UNIT * UNIT
cdef double time_range = TIME_RANGE
cdef double LEAST_STEP = 0.001  # or processes would drive each other on with rounding errors
cdef const char* CONTRADICTION = "its table of keys contradicts itself"
cdef object system_clock = time.monotonic


cdef inline Times* times_of(SharedTable owner) noexcept:
    return <Times*>(owner.mapping.base + STATE_AT)


cdef void take_snapshot(Heap* heap, Block copy, SharedTable owner) noexcept:
    cdef size_t size = min(copy.size, <size_t>owner.mapping.size)
    memcpy(copy.data, owner.mapping.base, size)
    heap.region, heap.end = Region(copy.data, size, NULL, False), size // UNIT


cdef class SharedTable(SharedFile):
    cdef bint is_sound(self, uint8_t kind, Place place, double now) noexcept:
        return False

    cdef bytes dump_state(self, Place place):
        raise NotImplementedError

    def _set_table(self, bytes secret not None, uint64_t max_size, clock, /):
        memcpy(self.secret, <const char*>secret, min(<size_t>len(secret), sizeof(self.secret)))
        self.max_size, self._clock = max_size, clock

    @cython.final
    cdef Key key(self, Span span, uint8_t kind) except *:
        if span.size > LONGEST_KEY:
            raise ValueError(f"a key can have at most 65,535 bytes, not {span.size:,}")
        return key_of(span, kind, self.secret)

    @cython.final
    cdef double read_clock(self) except? -1:
        if self._clock is system_clock or self._clock is None:
            return monotonic()
        cdef double reading = real(self._clock(), "the clock's reading")
        if not fabs(reading) < time_range:
            raise ValueError(f"the clock's reading must be seconds, under 2 ** 40, not {reading}")
        return reading

    @cython.final
    cdef bint locate(self) noexcept:
        """Find the table, in a file that others may have enlarged or died in."""
        cdef Heap* heap = &self.table.heap
        cdef uint64_t size = control_of(self.mapping).size
        if size > self.mapping.size and not self.reach(size):
            return False
        cdef char* base = self.mapping.base
        heap.region = Region(base, self.mapping.size, <UndoLog*>(base + UNDO_AT), False)
        heap.state, self.table.state = <HeapState*>(base + HEAP_AT), <TableState*>(base + TABLE_AT)
        if heap.region.log.count:
            roll_back(&heap.region, STATE_AT)
        heap_open(heap)
        return True

    @cython.final
    cdef int begin(self) except -1:
        cdef double reading = self.read_clock()
        enter_locked(self)
        if not self.locate():
            leave_locked(self)
        self.reading = reading + self.offset
        self.table.now = times_of(self).latest
        if not fabs(self.table.now) <= 8 * time_range:
            self.table.heap.region.is_damaged = True
        elif self.reading > self.table.now:
            times_of(self).latest = self.table.now = self.reading
        if is_sweep_due(&self.table, 0.5):
            table_sweep(&self.table, SWEEP_STEP, self.table.now)
        return 0

    @cython.final
    cdef int end(self) except -1:
        cdef double now = self.table.now, reading = self.reading
        if is_damaged(&self.table):
            self.fail(DAMAGED, CONTRADICTION)
        leave_locked(self)
        # The reading may just be old, if this process had to wait. A new one shows a step back.
        if reading < now - LEAST_STEP:
            reading = self.read_clock()
            if reading + self.offset < now - LEAST_STEP:
                self.offset = now - reading
        return 0

    cdef bint grow(self) noexcept:
        cdef uint64_t size = self.mapping.size
        size += max(<uint64_t>LEAST_GROWTH, min(size // 4, <uint64_t>MOST_GROWTH))
        size = min(size, self.max_size) // PAGE * PAGE
        if size <= self.mapping.size:
            return self.fail(EFBIG, "the file has reached its max_size, so the hit has no room")
        return self.extend(size) and self.locate()

    @cython.final
    cdef bint make_room(self) noexcept:
        """Make some, so that a call which found none is worth another try, or fail."""
        if is_damaged(&self.table):
            return False
        if heap_extend(&self.table.heap) or self.grow():
            return True
        # A flood of new keys must not cost a sweep each. This is at most 16 in a key's life.
        if self.failure.code == DAMAGED or not is_sweep_due(&self.table, 1.0 / 16):
            return False
        self.failure.code = 0
        table_sweep(&self.table, 256, self.table.now)
        return True

    @cython.final
    cdef int remove(self, Key key) except -1:
        self.begin()
        cdef Place place = table_find(&self.table, key)
        if place.unit:
            table_remove(&self.table, place.unit, place.order)
        return self.end()

    def clear(self):
        self.begin()
        self.table.heap.state.cursor = 0
        table_sweep(&self.table, UINT64_MAX, INFINITY)
        self.end()

    @property
    def key_count(self):
        self.begin()
        cdef uint32_t count = self.table.state.keys
        self.end()
        return count

    @property
    def nbytes(self):
        self.begin()
        cdef uint64_t size = self.mapping.size
        self.end()
        return size

    cdef bint is_whole_record(self, Place place, Head head, double now) noexcept:
        cdef Key key = key_of(key_at(place, head), head.use, self.secret)
        return key.hash == place.record.hash and self.is_sound(head.use, place, now)

    cdef bint is_whole(self) noexcept:
        cdef Heap* heap = &self.table.heap
        cdef uint64_t unit = FIRST_UNIT
        cdef Place place
        cdef Head head
        while unit < heap.end:
            head = block_at(heap, unit)
            place = place_at(heap, unit, head, NULL)
            if head.use != FREE and head.use != SEGMENT:
                if not place.unit or not self.is_whole_record(place, head, self.table.now):
                    return False
            unit += 1ULL << head.order
        return are_links_whole(&self.table)

    cdef int salvage(self) except -1:
        """Start again from the records that are whole."""
        cdef Block copy = new_block(self.mapping.size)
        cdef uint64_t unit = FIRST_UNIT
        cdef Place found
        cdef Heap source
        cdef Head head
        take_snapshot(&source, copy, self)
        memset(self.mapping.base + TABLE_AT, 0, self.mapping.size - TABLE_AT)
        self.locate()
        while unit < source.end:  # one at a time, since no block's order can be trusted
            head = head_at(&source, unit)[0]
            found = place_at(&source, unit, head, NULL)
            if found.unit and self.is_whole_record(found, head, self.table.now):
                while not adopt(&self.table, found) and self.make_room():
                    pass
                self.failure.code = 0  # better without this key than without the file
                unit += (1ULL << head.order) - 1
            unit += 1
        return 0

    def _join(self, uint64_t clock_id, double wall_time, bint is_alone, /):
        """Take up the table's time, and if alone check it. Return whether it had to be salvaged.

        `clock_id` is 0 where the system does not tell one boot from another.
        """
        cdef double uptime = monotonic(), reading = self.read_clock()
        cdef bint is_torn = False
        cdef Times times
        enter_locked(self)
        try:  # no other thread has this object yet, so Python may run under the lock
            if not self.locate():
                return False
            times = times_of(self)[0]
            if not fabs(times.latest) + fabs(times.offset) + fabs(times.wall_lead) < 4 * time_range:
                raise self._damaged("its times are out of range")
            is_same_boot = clock_id and clock_id == times.clock_id
            if not is_same_boot:
                times.offset = wall_time - times.wall_lead - uptime
            if self._clock is system_clock:
                self.offset = times.offset = max(times.offset, times.latest - uptime)
                times.wall_lead = wall_time - (uptime + times.offset)
            self.table.now = max(times.latest, reading + self.offset)
            if is_alone and not self.is_whole():
                if is_same_boot:
                    raise self._damaged(CONTRADICTION.decode())
                times_of(self).latest, is_torn = self.table.now, True
                self.salvage()
            put_time(&self.table.heap.region, &times_of(self).offset, times.offset)
            put_time(&self.table.heap.region, &times_of(self).wall_lead, times.wall_lead)
            put(&self.table.heap.region, &times_of(self).clock_id, &clock_id, 8)
            commit(&self.table.heap.region)
        finally:
            leave_locked(self)
        return is_torn

    def _check(self):
        """Raise FormatError unless the whole table is as it should be."""
        self.begin()
        self.table.heap.region.is_damaged = not self.is_whole()
        self.end()

    def _export(self):
        """Return the table's time, and each key's state. Others wait only for a memcpy."""
        cdef uint64_t unit = FIRST_UNIT
        cdef dict states = {}
        cdef Place place
        cdef Heap source
        cdef Span key
        cdef Block copy = None
        cdef Head head
        cdef uint64_t end, size = self.mapping.size
        cdef double now
        while copy is None or copy.size < size:
            copy = new_block(size + size // 8)
            memset(copy.data, 0, size)  # so that its pages are not faulted in under the lock
            self.begin()
            now, end, size = self.table.now, self.table.heap.end, self.mapping.size
            take_snapshot(&source, copy, self)
            self.end()
        source.end = min(source.end, end)
        while unit < source.end:
            head = block_at(&source, unit)
            if head.use != FREE and head.use != SEGMENT:
                place = place_at(&source, unit, head, NULL)
                if not place.unit or not self.is_whole_record(place, head, now):
                    raise self._damaged(CONTRADICTION.decode())
                key, state = key_at(place, head), self.dump_state(place)
                if state:
                    states[key.data[:key.size]] = state
            unit += 1ULL << head.order
        return now, states
