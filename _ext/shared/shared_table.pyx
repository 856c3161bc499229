"""The owner of a table of records (records.pxd) in a shared file: its clock (table_time.pxd), its
growth, and its recovery. Each call works on `table` between `begin` and `end`.

Kills     `begin` rolls back what a dead holder of the lock left half done.
Reboots   Pages reach the disk in any order. So whoever opens the file alone checks all of it. If it
          fails after a reboot, it is repaired around the records that are whole; else refused.
"""

import time

cimport cython
from cpython.time cimport monotonic
from libc.errno cimport EFBIG
from libc.math cimport INFINITY, fabs
from libc.stdint cimport UINT64_MAX, uint32_t
from libc.string cimport memcpy, memset

from .arguments cimport in_seconds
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
from .record_repair cimport are_links_whole, keep_record, reclaim_unit, relink_records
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
from .shared_file cimport DAMAGED, STATE_AT, control_of, enter, enter_locked, leave, leave_locked
from .table_time cimport TIME_RANGE, Times, are_in_range, caught_up, is_behind, own_time
from .undo_log cimport Region, UndoLog, commit, compiler_fence, put, put_time, roll_back


cdef enum:
    REPAIRING_AT = 568  # a byte that is set until a repair has ended
    TABLE_AT = 576
    HEAP_AT = 1024
    UNDO_AT = 2048
    SWEEP_STEP = 8
    PAGE = 4096
    LEAST_GROWTH = 16 << 10
    MOST_GROWTH = 1 << 20  # other processes wait meanwhile, for about a millisecond

BEFORE_ALL_TIME = -TIME_RANGE
EMPTY_SIZE = FIRST_UNIT * UNIT
cdef const char* CONTRADICTION = "its table of keys contradicts itself"
cdef object system_clock = time.monotonic


cdef inline Times* times_of(SharedTable owner) noexcept:
    return <Times*>(owner.mapping.base + STATE_AT)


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
    cdef double read_own_clock(self) except? -1:
        if self._clock is system_clock or self._clock is None:
            return -INFINITY
        cdef double reading = in_seconds(self._clock(), "the clock's reading")
        if not fabs(reading) < TIME_RANGE:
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
        cdef double reading, latest_before = 0
        if self._clock is system_clock:
            reading = monotonic()
        else:
            enter(self)
            latest_before = times_of(self).latest
            leave(self)
            reading = self.read_own_clock()
        enter_locked(self)
        if not self.locate():
            leave_locked(self)
        cdef Times* times = times_of(self)
        self.table.now, self.table.may_overload = times.latest, False
        self.table.heap.region.is_damaged |= not are_in_range(times)
        if self._clock is system_clock:
            if is_behind(reading + self.offset, self.table.now):  # mostly, from a wait for the lock
                reading = monotonic()
                self.offset = caught_up(self.offset, reading, self.table.now)
            reading += self.offset
        elif self._clock is not None and self.may_step_back:
            self.table.now = reading
        elif self._clock is not None:
            reading = own_time(times, reading, latest_before, monotonic() + self.offset)
        if reading > self.table.now:
            times.latest = self.table.now = reading
        if is_sweep_due(&self.table, 0.5):
            table_sweep(&self.table, SWEEP_STEP, self.table.now)
        return 0

    @cython.final
    cdef int end(self) except -1:
        if is_damaged(&self.table):
            self.fail(DAMAGED, CONTRADICTION)
        return leave_locked(self)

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
        cdef bint is_first_try = not self.table.may_overload
        self.table.may_overload = True  # so a large index gets its room a step with each new key
        if heap_extend(&self.table.heap):
            return True
        if self.grow():
            return heap_extend(&self.table.heap)
        # A flood of new keys must not cost a sweep each. This is at most 16 in a key's life.
        cdef bint sweeps = is_sweep_due(&self.table, 1.0 / 16)
        if self.failure.code == DAMAGED or not (sweeps or is_first_try):
            return False
        self.failure.code = 0
        if sweeps:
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

    cdef void repair(self) noexcept:
        """Make the heap and the index anew. Whole records stay put, so a kill loses none."""
        cdef Heap* heap = &self.table.heap
        cdef Heap torn = heap[0]
        cdef Place place
        cdef Head head
        self.mapping.base[REPAIRING_AT] = True
        compiler_fence()
        memset(self.mapping.base + TABLE_AT, 0, FIRST_UNIT * UNIT - TABLE_AT)
        heap.region.is_damaged, heap.end = False, FIRST_UNIT
        torn.end = min(self.mapping.size // UNIT, <uint64_t>0xFFFFFFFFU)
        while heap.end < torn.end:
            head = head_at(&torn, heap.end)[0]
            place = place_at(&torn, heap.end, head, NULL)
            if place.unit and self.is_whole_record(place, head, self.table.now):
                keep_record(heap, head.order)
            else:
                reclaim_unit(heap)
        relink_records(&self.table)
        self.mapping.base[REPAIRING_AT] = False

    def _join(self, uint64_t clock_id, bint is_alone, /):
        """Take up the table's time, and if alone check it. Return whether it had to be repaired.

        The top half of `clock_id` is 0 where the system does not tell one boot from another. It is
        then known to be the same one only while another process has the file open.
        """
        cdef double uptime, reading = self.read_own_clock()
        cdef Region* region = &self.table.heap.region
        cdef bint is_torn, is_same_boot
        cdef Times* times
        enter_locked(self)
        try:  # no other thread has this object yet, so Python may run under the lock
            if not self.locate():
                return False
            times = times_of(self)
            if not are_in_range(times):
                raise self._damaged("its times are out of range")
            # In this order, a delay between two readings never puts a process ahead.
            wall_before, uptime, wall_after = time.time(), monotonic(), time.time()
            is_same_boot = clock_id != 0 and clock_id == times.clock_id
            is_same_boot &= clock_id >> 32 != 0 or not is_alone
            self.offset = times.offset if is_same_boot else wall_before - times.wall_lead - uptime
            if self._clock is system_clock:
                self.offset = caught_up(self.offset, uptime, times.latest)
                reading = uptime + self.offset
            self.table.now = max(times.latest, reading)
            is_torn = self.mapping.base[REPAIRING_AT]
            if is_alone and not is_torn and not self.is_whole():
                if is_same_boot:
                    raise self._damaged(CONTRADICTION.decode())
                is_torn = True
            if is_torn:
                times.latest = self.table.now
                self.repair()
            put_time(region, &times.offset, self.offset)
            put_time(region, &times.wall_lead, wall_after - (uptime + self.offset))
            put(region, &times.clock_id, &clock_id, 8)
            commit(region)
        finally:
            leave_locked(self)
        return is_torn

    def _check(self):
        """Raise FormatError unless the whole table is as it should be."""
        self.begin()
        self.table.heap.region.is_damaged |= not self.is_whole()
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
            memcpy(copy.data, self.mapping.base, min(copy.size, <size_t>size))
            self.end()
        source.region, source.end = Region(copy.data, size, NULL, False), end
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
