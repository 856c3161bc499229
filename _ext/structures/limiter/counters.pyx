"""The `limits` package's counters (counter_records.pxd) in one process's own memory.

Memory  The table's state, and then its heap, in one block that only `clear` gives back.
Threads `lock` guards everything. The clock is read before it is acquired.
"""

import time

cimport cython
from libc.math cimport fabs
from libc.stdint cimport INT64_MAX, uint32_t
from libc.string cimport memset

from .arguments cimport real, whole
from .counter_records cimport FIXED, SLIDING, answer, forget_key
from .heap cimport FIRST_UNIT, UNIT, HeapState, heap_extend, heap_open
from .hit_log cimport LARGEST_LIMIT
from .items cimport Item, read_item
from .limit_records cimport WINDOW
from .locks cimport Lock, lock_acquire, lock_release
from .memory cimport reallocate, release
from .records cimport (
    LONGEST_KEY,
    Key,
    Table,
    TableState,
    is_sweep_due,
    key_of,
    table_sweep,
)
from .secret cimport secret
from .table_time cimport TIME_RANGE
from .undo_log cimport Region, UndoLog

FIXED_WINDOW, MOVING_WINDOW, SLIDING_COUNTER = FIXED, WINDOW, SLIDING

cdef enum:
    SWEEP_STEP = 8
    LEAST_GROWTH = 16 << 10

cdef size_t LARGEST_SIZE = <size_t>UNIT << 31

ctypedef struct Preface:  # it fits before the heap's first unit
    TableState table
    HeapState heap
    UndoLog log


cdef int read_query(Query* query, int kind, limit, length, amount) except -1:
    """All but the key."""
    if kind not in (FIXED, WINDOW, SLIDING):
        raise ValueError(f"there is no strategy {kind}")
    query.limit = whole(limit, "the limit", 0, LARGEST_LIMIT if kind == WINDOW else 1LL << 53)
    query.amount = whole(amount, "cost", 0, INT64_MAX)
    query.length, query.previous, query.is_allowed = real(length, "expiry"), 0, True
    if not 0.001 <= query.length < TIME_RANGE:
        raise ValueError(f"expiry must be from 0.001 to 2 ** 40 seconds, not {length}")
    return 0


cdef Key checked_key(Item* item, int kind) except *:
    if item.span.size > LONGEST_KEY:
        raise ValueError(f"a key can have at most 65,535 bytes, not {item.span.size:,}")
    return key_of(item.span, kind, secret)


@cython.final
cdef class Counters:
    cdef Lock lock
    cdef Table table

    def __dealloc__(self):
        release(self.table.heap.region.base, self.table.heap.region.size)

    cdef int grow(self) except -1:
        cdef size_t old = self.table.heap.region.size
        cdef size_t size = max(old, FIRST_UNIT * UNIT) + max(old // 4, LEAST_GROWTH) // UNIT * UNIT
        if size > LARGEST_SIZE:
            raise MemoryError
        cdef Preface* base = <Preface*>reallocate(self.table.heap.region.base, old, size)
        if not old:
            memset(base, 0, sizeof(Preface))
        self.table.heap.region = Region(<char*>base, size, &base.log, False)
        self.table.state, self.table.heap.state = &base.table, &base.heap
        heap_open(&self.table.heap)
        heap_extend(&self.table.heap)
        return 0

    def ask(self, int kind, key, limit, length, amount, /):
        cdef Query query
        cdef Item item
        read_query(&query, kind, limit, length, amount)
        key = read_item(key, &item)
        query.key = checked_key(&item, kind)
        cdef double now = real(time.time(), "the clock's reading")
        if not fabs(now) < TIME_RANGE:
            raise ValueError(f"the clock's reading must be seconds, under 2 ** 40, not {now}")
        lock_acquire(&self.lock)
        try:
            if not self.table.state:
                self.grow()
            self.table.now = now
            if is_sweep_due(&self.table, 0.5):
                table_sweep(&self.table, SWEEP_STEP, now)
            while not answer(&self.table, &query):
                self.grow()
        finally:
            lock_release(&self.lock)
        return query.is_allowed, query.count, query.previous, query.time

    def forget(self, key, /):
        cdef Item item
        key = read_item(key, &item)
        cdef Key hashed = checked_key(&item, FIXED)
        lock_acquire(&self.lock)
        if self.table.state:
            forget_key(&self.table, hashed)
        lock_release(&self.lock)

    def clear(self):
        lock_acquire(&self.lock)
        release(self.table.heap.region.base, self.table.heap.region.size)
        memset(&self.table, 0, sizeof(Table))
        lock_release(&self.lock)

    @property
    def key_count(self):
        lock_acquire(&self.lock)
        cdef uint32_t count = self.table.state.keys if self.table.state else 0
        lock_release(&self.lock)
        return count

    @property
    def nbytes(self):
        return self.table.heap.region.size
