"""The Bloom filter in a shared file: one layer (layers.pxd) whose bits only ever rise.

Adds     A lookup takes no lock, and nor does an add of an item that is there. A new item is added
         under the file's lock, so only one process is told that it is new. One that is killed
         leaves some of the item's bits, and perhaps a count that is too low by a block of rows.
Rebuild  The file then has two areas for the bits. `phase` counts up: its second bit says which area
         is in use, and its first that adds also go to the other, which is being filled. One store
         makes that one current. Whoever reads without the lock starts again if the phase changed.
"""

from time import monotonic

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.exc cimport PyErr_WarnEx
from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint8_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from .batch cimport CHUNK, LARGE_MEMORY, Batch, open_batch, pace
from .column cimport BLOCK, Column, Digests, chunk_end, column_digests
from .compat cimport Span
from .items cimport Item, read_item
from .layers cimport (
    MAX_PROBES,
    Chain,
    Layer,
    chain_add,
    chain_has,
    chain_probe_many,
    estimated_count,
    find_reciprocal,
    layer_bits,
    measured_error_rate,
)
from .locks cimport attach, detach, yield_gil
from .mapping cimport Mapping, atomic_read64, atomic_replace64, atomic_write64, read_fence
from .memory cimport Block, new_block
from .probe_rows cimport find_rows, hash_kind, probe_work
from .processor cimport vector_level
from .shared_file cimport (
    BODY_AT,
    DAMAGED,
    MISUSED,
    STATE_AT,
    SharedFile,
    enter,
    enter_locked,
    enter_long,
    leave,
    leave_locked,
    leave_long,
    spin_for_lock,
    try_lock,
    unlock,
)


cdef enum:
    FILLING = 1
    STRIPE = 1 << 20  # bytes that are copied, merged or cleared at one go

ctypedef struct State:
    uint64_t counts[2]
    uint64_t rebuilder  # its ticket
    uint64_t unused[3]
    uint64_t phase      # in a cache line that adds do not write

ctypedef struct Area:
    Chain chain
    Layer layer  # its count is of the adds through this copy
    uint64_t* count

ctypedef struct View:  # the filter in one phase, good until the mapping is left
    Mapping* mapping
    uint64_t phase
    Area current
    Area other  # only while it is being filled


cdef inline State* state_of(const Mapping* mapping) noexcept nogil:
    return <State*>(mapping.base + STATE_AT)


cdef inline bint is_outdated(const View* view) noexcept nogil:
    read_fence()
    return atomic_read64(&state_of(view.mapping).phase) != view.phase


cdef inline void add_block(
    Area* area, const Digests* digests, const uint8_t* wanted, size_t count, uint8_t* answers
) noexcept nogil:
    area.layer.count = 0
    chain_probe_many(vector_level, &area.chain, digests.a, digests.b, wanted, count, True, answers)
    area.count[0] += area.layer.count


cdef size_t add_rows(
    View* view, const Column* column, size_t start, size_t stop, bint is_refill, uint8_t* answers
) noexcept nogil:
    """Return the row reached: short of `stop` if the phase changed, or the lock takes long."""
    cdef const Chain* chain = &view.current.chain
    cdef uint8_t absent[BLOCK]
    cdef uint8_t unwanted[BLOCK]
    cdef Digests digests
    cdef size_t i, count, news
    cdef uint8_t* rows
    while start < stop:
        count = min(<size_t>BLOCK, stop - start)
        rows = answers + start if answers else &unwanted[0]
        column_digests(column, start, count, hash_kind(chain), &digests)
        # Looking first keeps the cache misses outside the lock, and known items' pages clean.
        chain_probe_many(
            vector_level, chain, digests.a, digests.b, digests.present, count, False, absent
        )
        news = 0
        for i in range(count):
            absent[i] = (digests.present[i] if digests.present else 1) - absent[i]
            news += absent[i]
        if not news and not view.phase & FILLING:
            memset(rows, 0, count)
            if is_outdated(view):
                break
        elif not try_lock(view.mapping) and not spin_for_lock(view.mapping):
            break
        elif is_outdated(view):
            unlock(view.mapping)
            break
        else:
            if view.phase & FILLING:
                add_block(&view.other, &digests, digests.present, count, unwanted)
            if not is_refill:
                add_block(&view.current, &digests, absent, count, rows)
            unlock(view.mapping)
        start += count
    return start


cdef void merge_stripe(Area* area, Block bits, size_t start) noexcept:
    cdef uint64_t* ours = <uint64_t*>layer_bits(&area.chain, 0)
    cdef const uint64_t* theirs = <const uint64_t*>bits.data
    cdef size_t i
    for i in range(start // 8, min(start + STRIPE, bits.size, area.layer.size) // 8):
        ours[i] |= theirs[i]


cdef void end_filling(State* state, bint is_done) noexcept:
    if state.phase & FILLING:
        atomic_write64(&state.phase, state.phase + (1 if is_done else 3))


cdef class SharedBloomFilterBase(SharedFile):
    cdef Layer layer
    cdef bint is_blocked
    cdef bint has_warned
    cdef uint64_t rebuilding_as  # this object's ticket, while it rebuilds
    cdef size_t chunk_budgets[2]

    @staticmethod
    def _check_layer(bint is_blocked, uint64_t size, uint64_t probes, /):
        if not size or size % (64 if is_blocked else 8) or not 1 <= probes <= MAX_PROBES:
            raise ValueError(f"a layer cannot have {size:,} bytes and {probes:,} probes")

    def _set_layer(
        self, bint is_blocked, uint64_t capacity, double error_rate, uint64_t size, uint64_t probes,
        /,
    ):
        self.is_blocked = is_blocked
        self.layer = Layer(0, size, capacity, 0, probes, error_rate, 0, 0, 0)
        find_reciprocal(&self.layer)

    @cython.final
    cdef inline uint64_t area_start(self, uint64_t area) noexcept:
        return BODY_AT + area * ((self.layer.size + 8 + BODY_AT - 1) // BODY_AT * BODY_AT)

    @cython.final
    cdef inline uint64_t second_tail(self) noexcept:
        return self.area_start(1) + self.layer.size

    @cython.final
    cdef inline void find_area(self, Area* area, uint64_t number) noexcept:
        area.layer, area.count = self.layer, &state_of(self.mapping).counts[number]
        area.layer.offset = self.area_start(number)
        area.chain = Chain(<uintptr_t>self.mapping.base, &area.layer, 1, self.is_blocked, False)

    @cython.final
    cdef inline bint look(self, View* view) noexcept:
        """Fill in `view`, or fail."""
        view.mapping, view.phase = self.mapping, atomic_read64(&state_of(self.mapping).phase)
        if view.phase and self.tail_at != self.second_tail():
            if not self.reach(self.second_tail() + 8):
                return False
            self.tail_at = self.second_tail()
        self.find_area(&view.current, view.phase >> 1 & 1)
        if view.phase & FILLING:
            self.find_area(&view.other, ~view.phase >> 1 & 1)
        return True

    cdef bint is_own_rebuild(self) noexcept:
        if self.rebuilding_as == self.mapping.ticket:
            return True
        return self.fail(MISUSED, "a rebuild does not go on in the child of a fork; start it again")

    cdef bint look_for(self, View* view, bint is_refill) noexcept:
        if not self.look(view) or (is_refill and not self.is_own_rebuild()):
            return False
        return view.phase & FILLING or not is_refill or self.fail(DAMAGED, "a rebuild has vanished")

    @cython.final
    cdef inline bint has(self, Span item, View* view) except -1:
        cdef bint found = False
        enter(self)
        while self.look(view):
            found = chain_has(vector_level, &view.current.chain, item)
            if not is_outdated(view):
                break
        leave(self)
        return found

    def __contains__(self, item):
        cdef Item read
        cdef View view
        item = read_item(item, &read)
        return self.has(read.span, &view)

    def add(self, item, /):
        cdef Item read
        cdef View view
        cdef bint is_new = False
        cdef uint64_t count = 0
        item = read_item(item, &read)
        if self.has(read.span, &view) and not view.phase & FILLING:
            return False
        enter_locked(self)
        if self.look(&view):
            if view.phase & FILLING:
                view.other.count[0] += chain_add(vector_level, &view.other.chain, read.span)
            is_new = chain_add(vector_level, &view.current.chain, read.span)
            view.current.count[0] += is_new
            count = view.current.count[0]
        leave_locked(self)
        self.warn_if_overfull(count)
        return is_new

    @cython.final
    cdef inline int warn_if_overfull(self, uint64_t count) except -1:
        if count <= self.layer.capacity or self.has_warned:
            return 0
        self.has_warned = True
        message = (
            f"the Bloom filter in {self.path!r} is past its capacity of {self.layer.capacity:,} "
            "items, so its error rate is rising; rebuild it with fewer, or make a larger one"
        )
        return PyErr_WarnEx(RuntimeWarning, message.encode(), 1)

    cdef size_t probe_chunk(
        self, const Column* column, size_t start, bint add, bint is_refill, uint8_t* answers
    ) except? 0:
        """Return the row reached."""
        cdef bint is_large = self.layer.size > LARGE_MEMORY
        cdef size_t stop, reached, budget = self.chunk_budgets[add] + 1 if is_large else CHUNK // 4
        cdef double seconds = monotonic() if is_large else 0
        cdef PyThreadState* state
        cdef View view
        enter_long(self)
        if not self.look_for(&view, is_refill):
            leave_long(self)
        stop = chunk_end(column, start, budget, probe_work(&view.current.chain))
        if add:
            state = detach(stop - start)
            reached = add_rows(&view, column, start, stop, is_refill, answers)
            attach(state)
        else:
            find_rows(&view.current.chain, column, start, stop, answers)
            reached = start if is_outdated(&view) else stop
        leave_long(self)
        if reached < stop:
            enter_locked(self)  # which sleeps, and sees to a dead holder
            leave_locked(self)
        elif is_large:
            pace(&self.chunk_budgets[add], monotonic() - seconds, stop < column.length)
        return reached

    cdef int probe_batch(self, batch, bint add, bint is_refill, bytearray answers) except -1:
        cdef Batch reader = open_batch(batch)
        cdef Chain layout = Chain(0, NULL, 0, self.is_blocked, False)
        cdef const Column* column
        cdef uint8_t* rows = NULL
        cdef size_t start
        while (column := reader.next_column(hash_kind(&layout))) != NULL:
            if answers is not None:
                PyByteArray_Resize(answers, len(answers) + column.length)
                rows = <uint8_t*>PyByteArray_AS_STRING(answers) + len(answers) - column.length
            start = 0
            while start < column.length:
                start = self.probe_chunk(column, start, add, is_refill, rows)
                yield_gil()
        return self.warn_if_overfull(self.counted()) if add and not is_refill else 0

    def update(self, batch, /):
        self.probe_batch(batch, True, False, None)

    def _answers(self, batch, bint add, /):
        """Return a byte for each item: what `add`, or else `in`, says of it."""
        answers = bytearray()
        self.probe_batch(batch, add, False, answers)
        return answers

    def _refill(self, batch, /):
        self.probe_batch(batch, True, True, None)

    cdef uint64_t counted(self) except? 0:
        enter(self)
        cdef State* state = state_of(self.mapping)
        cdef uint64_t count = atomic_read64(&state.counts[atomic_read64(&state.phase) >> 1 & 1])
        leave(self)
        return count

    def count(self):
        return self.counted()

    @property
    def estimated_error_rate(self):
        cdef View view
        enter(self)
        cdef double rate = measured_error_rate(&view.current.chain, 0) if self.look(&view) else 0
        leave(self)
        return rate

    def _copy_bits(self):
        cdef Block copy = new_block(self.layer.size)
        cdef size_t size, start = 0
        cdef uint64_t phase = 0
        cdef View view
        while True:
            size = min(<size_t>STRIPE, copy.size - start)
            enter(self)
            if self.look(&view):
                memcpy(copy.data + start, layer_bits(&view.current.chain, 0) + start, size)
                if is_outdated(&view) or (start and view.phase >> 1 != phase >> 1):
                    size = start = 0
            leave(self)
            start, phase = start + size, view.phase
            if start >= copy.size:
                return copy
            yield_gil()

    def _merge_bits(self, Block bits not None, bint is_refill, /):
        """Set the bits of a filter of the same shape, and estimate the count again."""
        cdef size_t start = 0
        cdef uint64_t phase = 0
        cdef View view
        while start < self.layer.size:
            enter_locked(self)
            if self.look_for(&view, is_refill):
                # An area that began to be filled meanwhile lacks the earlier stripes.
                start, phase = start if view.phase == phase else 0, view.phase
                if view.phase & FILLING:
                    merge_stripe(&view.other, bits, start)
                if not is_refill:
                    merge_stripe(&view.current, bits, start)
            leave_locked(self)
            start += STRIPE
            yield_gil()
        enter(self)
        if self.look(&view):
            if view.phase & FILLING:
                atomic_write64(view.other.count, estimated_count(&view.other.chain, 0))
            if not is_refill:
                atomic_write64(view.current.count, estimated_count(&view.current.chain, 0))
        leave(self)

    def _rebuild(self, refill, /):
        """Have `refill()` fill the other area, and make that the current one.

        Here, unlike in Python, no interrupt can come between taking the turn and the `try`.
        """
        cdef bint is_done = False
        self.begin_rebuild()
        try:
            self.flush()  # or a power cut could bring back the phase that used the other area
            self.start_filling()
            refill()
            self.flush()
            is_done = True
        finally:
            self.end_rebuild(is_done)
        self.warn_if_overfull(self.counted())

    cdef int begin_rebuild(self) except -1:
        cdef uint64_t size = self.second_tail() + 8
        enter_locked(self)
        cdef uint64_t rebuilder = state_of(self.mapping).rebuilder
        if self.rebuilding_as == self.mapping.ticket or self.is_alive(rebuilder):
            self.fail(MISUSED, "the filter is being rebuilt already")
        elif size <= self.mapping.size or self.extend(size):
            memcpy(self.mapping.base + self.second_tail(), &self.identity, 8)
            end_filling(state_of(self.mapping), False)  # if a process died at it
            state_of(self.mapping).rebuilder = self.rebuilding_as = self.mapping.ticket
        return leave_locked(self)

    cdef int start_filling(self) except -1:
        cdef size_t start = 0
        cdef Area other
        while start < self.layer.size:
            enter(self)
            self.find_area(&other, ~state_of(self.mapping).phase >> 1 & 1)
            memset(layer_bits(&other.chain, 0) + start, 0, min(STRIPE, self.layer.size - start))
            other.count[0], start = 0, start + STRIPE
            leave(self)
            yield_gil()
        enter_locked(self)
        atomic_write64(&state_of(self.mapping).phase, state_of(self.mapping).phase | FILLING)
        return leave_locked(self)

    cdef int end_rebuild(self, bint is_done) except -1:
        try:
            enter_locked(self)
        except BaseException:
            enter(self)  # to let another rebuild, which will find this one abandoned
            atomic_replace64(&state_of(self.mapping).rebuilder, self.mapping.ticket, 0)
            self.rebuilding_as = 0
            leave(self)
            raise
        if self.is_own_rebuild():
            end_filling(state_of(self.mapping), is_done)
            state_of(self.mapping).rebuilder = self.rebuilding_as = 0
        return leave_locked(self)
