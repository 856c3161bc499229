"""The plain Bloom filters: each owns the memory and the lock of a chain of layers (layers.pxd).

Promise  An added item is always found, also while another thread rebuilds the filter.
Bits     A layer's bits belong to a Python object, so a view of them outlives growth and rebuild.
         Bits that came as `bytes` are copied on the first write; mapped ones refuse it.
Rebuild  While one runs, every added digest also goes to `journal`, which the new layers replay
         just before they take over. The child of a fork drops both.
Threads  `lock` guards the chain. A batch holds it for one chunk at a time, without the GIL.
"""

from time import monotonic

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.exc cimport PyErr_WarnEx
from cpython.pystate cimport PyThreadState
from libc.stdint cimport int32_t, uint8_t, uint64_t, uintptr_t
from libc.string cimport memchr, memcpy, memset

from .batch cimport CHUNK, LARGE_MEMORY, Batch, open_batch, pace
from .collector cimport untracked_list
from .column cimport BLOCK, DIGESTS, Column, Columns, Digests, chunk_end, column_digests
from .compat cimport Span
from .hashes cimport HashKind
from .items cimport CHANGED, NO, UNDECIDED, YES, Item, ItemStep, StepResult, read_item
from .layers cimport (
    MAX_PROBES,
    Chain,
    Layer,
    chain_add,
    chain_combine,
    chain_has,
    chain_totals,
    find_reciprocal,
    last_layer,
    layer_bits,
    measured_error_rate,
    same_bits,
    same_shape,
)
from .locks cimport (
    Lock,
    attach,
    detach,
    lock_acquire,
    lock_acquire_both,
    lock_acquire_long,
    lock_release,
    lock_release_long,
    process_generation,
    yield_gil,
)
from .memory cimport Block, Buffer, buffer_release, buffer_room, new_block, reallocate, release
from .probe_rows cimport (
    ProbeTask,
    find_rows,
    hash_kind,
    probe_spans,
    probe_work,
    run_probe_task,
    span_column,
)
from .processor cimport vector_level
from .sizing cimport NO_ERROR_RATE_LEFT, TOO_LARGE, Plan, plan_first, plan_next


cdef int append_digests(
    Buffer* halves, HashKind kind, const Column* column, size_t start, size_t stop
) except -1:
    cdef uint64_t* a = <uint64_t*>buffer_room(&halves[0], 8 * (stop - start))
    cdef uint64_t* b = <uint64_t*>buffer_room(&halves[1], 8 * (stop - start))
    cdef Digests digests
    cdef size_t i, count, kept = 0
    while start < stop:
        count = min(<size_t>BLOCK, stop - start)
        column_digests(column, start, count, kind, &digests)
        for i in range(count):
            a[kept], b[kept] = digests.a[i], digests.b[i]
            kept += not digests.present or digests.present[i] != 0
        start += count
    halves[0].size += 8 * kept
    halves[1].size += 8 * kept
    return 0


cdef Column digest_column(const char* a, const char** b, size_t length) noexcept:
    cdef Column column
    memset(&column, 0, sizeof(column))
    column.layout, column.values, column.buffers, column.length = DIGESTS, a, b, length
    return column


@cython.final
@cython.internal
cdef class DigestColumns(Columns):
    """Items that have been hashed already, as a batch."""

    cdef tuple halves
    cdef const char* second_halves
    cdef bint is_read

    def __cinit__(self, bytes first not None, bytes second not None):
        self.halves, self.second_halves = (first, second), second
        self.column = digest_column(first, &self.second_halves, min(len(first), len(second)) // 8)

    cdef bint advance(self) except -1:
        self.is_read, was_read = True, self.is_read
        return not was_read


cdef Layer planned(Plan plan) except *:
    if plan.obstacle == NO_ERROR_RATE_LEFT:
        raise OverflowError("the filter has no error rate left for another layer; rebuild it")
    if plan.obstacle == TOO_LARGE:
        raise MemoryError(
            f"a filter for {plan.capacity:.3g} items would take {plan.size:.3g} bytes"
        )
    return plan.layer


@cython.no_gc  # the chain points into `buffers`, so the collector must never empty that list
cdef class BloomFilterBase:
    cdef Lock lock
    cdef Chain chain
    cdef list buffers  # the object that holds each layer's bits
    cdef readonly uint64_t _growth  # kept even by a fixed filter, for Redis's header
    cdef readonly uint64_t _least_capacity
    cdef readonly double error_rate
    cdef bint is_writable  # it is set up, and no layer is borrowed
    cdef bint has_warned
    cdef size_t chunk_budgets[2]  # for a chunk of lookups, and of adds, in a large layer
    cdef size_t rebuilds
    cdef int32_t rebuilds_generation  # of the process that they run in
    cdef Buffer journal[2]

    def __cinit__(self):
        self.buffers = untracked_list()

    def __dealloc__(self):
        release(self.chain.layers, self.chain.length * sizeof(Layer))
        buffer_release(&self.journal[0])
        buffer_release(&self.journal[1])

    def _set_up(
        self, bint is_blocked, bint grows, uint64_t growth, uint64_t capacity, double error_rate,
        layers=None,
    ):
        """Make the first layer, or take over `layers`, which are as `_layers` returns them."""
        cdef BloomFilterBase made = BloomFilterBase.__new__(BloomFilterBase)
        cdef Py_buffer view
        cdef Layer layer
        made.chain.is_blocked, made.chain.grows, made.is_writable = is_blocked, grows, True
        made._growth, made._least_capacity, made.error_rate = growth, capacity, error_rate
        if not 0 < error_rate < 1 or (grows and not growth) or (layers is not None and not layers):
            raise ValueError("its settings are out of range")
        if layers is None:
            made.append_empty(plan_first(is_blocked, grows, capacity, error_rate))
        for bits, *shape in layers or ():
            layer.capacity, layer.count, layer.probes, layer.error_rate, layer.bits_per_item = shape
            bits = bits if type(bits) in (Block, bytes) else memoryview(bits)
            PyObject_GetBuffer(bits, &view, PyBUF_SIMPLE)
            layer.offset, layer.size = <uintptr_t>view.buf, view.len
            PyBuffer_Release(&view)  # none of those three types moves while it is alive
            if not layer.size or layer.size % (64 if is_blocked else 8):
                raise ValueError(f"a layer cannot have {layer.size:,} bytes")
            if not 1 <= layer.probes <= MAX_PROBES or not 0 < layer.error_rate < 1:
                raise ValueError("a layer's settings are out of range")
            find_reciprocal(&layer)
            made.append(layer, bits)
            made.is_writable &= type(bits) is Block
        lock_acquire(&self.lock)
        cdef bint is_new = not self.chain.length
        if is_new:
            self.take_over(made)
        lock_release(&self.lock)
        if not is_new:
            raise RuntimeError("a filter can be set up only once; make another, or rebuild it")

    cdef void take_over(self, BloomFilterBase other) noexcept:
        self.chain, other.chain = other.chain, self.chain
        self.buffers, other.buffers = other.buffers, self.buffers
        self.chunk_budgets = other.chunk_budgets
        self._growth, self._least_capacity = other._growth, other._least_capacity
        self.error_rate, self.is_writable = other.error_rate, other.is_writable
        self.has_warned, other.is_writable = other.has_warned, False

    cdef int append(self, Layer layer, bits) except -1:
        cdef size_t size = self.chain.length * sizeof(Layer)
        self.buffers.append(bits)
        try:
            self.chain.layers = <Layer*>reallocate(self.chain.layers, size, size + sizeof(Layer))
        except MemoryError:
            self.buffers.pop()
            raise
        self.chain.layers[self.chain.length] = layer
        self.chain.length += 1
        self.chunk_budgets[0] = self.chunk_budgets[1] = 0
        return 0

    cdef int append_empty(self, Plan plan) except -1:
        cdef Block block = new_block(planned(plan).size)
        plan.layer.offset = <uintptr_t>block.data
        return self.append(plan.layer, block)

    cdef int grow(self) except -1:
        return self.append_empty(plan_next(&self.chain, self._growth))

    @cython.final
    cdef inline int require_layers(self) except -1:
        if not self.chain.length:
            raise RuntimeError("the filter was never initialised")
        return 0

    cdef int make_writable(self) except -1:
        cdef Block block
        cdef size_t i
        self.require_layers()
        for i in range(self.chain.length):
            if type(self.buffers[i]) is memoryview:
                raise TypeError("a filter loaded with mmap=True is read-only; change a copy()")
            if type(self.buffers[i]) is bytes:
                block = new_block(self.chain.layers[i].size)
                memcpy(block.data, layer_bits(&self.chain, i), block.size)
                self.chain.layers[i].offset, self.buffers[i] = <uintptr_t>block.data, block
        self.is_writable = True
        return 0

    @cython.final
    cdef inline bint is_full(self) noexcept:
        return last_layer(&self.chain).count >= last_layer(&self.chain).capacity

    @cython.final
    cdef inline bint newly_overfull(self) noexcept:
        cdef const Layer* last = last_layer(&self.chain)
        if last.count <= last.capacity or self.has_warned or self.chain.grows:
            return False
        self.has_warned = True
        return True

    cdef int warn_overfull(self) except -1:
        message = (
            f"the Bloom filter is past its capacity of {self.capacity:,} items, so its error rate "
            "is rising; rebuild it, or use ScalableBloomFilter"
        )
        return PyErr_WarnEx(RuntimeWarning, message.encode(), 1)

    cdef void forget_rebuilds(self) noexcept:
        self.rebuilds = 0
        buffer_release(&self.journal[0])
        buffer_release(&self.journal[1])

    @cython.final
    cdef inline bint is_rebuilding(self) noexcept:
        if self.rebuilds and self.rebuilds_generation != process_generation():
            self.forget_rebuilds()
        return self.rebuilds > 0

    cdef int note_for_rebuild(self, Span item) except -1:
        cdef Column column = span_column(&item, 1)
        return append_digests(self.journal, hash_kind(&self.chain), &column, 0, 1)

    def add(self, item, /):
        cdef Item read
        item = read_item(item, &read)
        cdef int answer
        lock_acquire(&self.lock)
        try:
            if not self.is_writable:
                self.make_writable()
            if self.is_rebuilding():
                self.note_for_rebuild(read.span)
            while (answer := chain_add(vector_level, &self.chain, read.span)) < 0:
                self.grow()
            overfull = self.newly_overfull()
        finally:
            lock_release(&self.lock)
        if overfull:
            self.warn_overfull()
        return answer > 0

    @cython.final
    cdef inline StepResult add_if_room(self, Span item) noexcept:
        """The caller holds the lock of a writable filter."""
        if self.is_full():
            return NO if chain_has(vector_level, &self.chain, item) else UNDECIDED
        return CHANGED if chain_add(vector_level, &self.chain, item) else NO

    def _add_within_capacity(self, item, /):
        """Like `add`, but do nothing and return None for a new item that does not fit."""
        cdef Item read
        item = read_item(item, &read)
        cdef StepResult result
        lock_acquire(&self.lock)
        try:
            if not self.is_writable:
                self.make_writable()
            if self.is_rebuilding() and not self.is_full():
                self.note_for_rebuild(read.span)
            result = self.add_if_room(read.span)
        finally:
            lock_release(&self.lock)
        return None if result == UNDECIDED else result == CHANGED

    @cython.final
    cdef inline bint has(self, Span item) noexcept:
        lock_acquire(&self.lock)
        cdef bint found = chain_has(vector_level, &self.chain, item)
        lock_release(&self.lock)
        return found

    def __contains__(self, item):
        cdef Item read
        item = read_item(item, &read)
        return self.has(read.span)

    cdef size_t add_until_growth(
        self, const Column* column, size_t start, size_t stop, uint8_t* answers
    ) except? 0:
        """Return the row reached. A new layer ends the chunk, since it makes rows slower."""
        cdef ProbeTask task = ProbeTask(&self.chain, column, start, stop, True, answers)
        if not self.is_writable:
            self.make_writable()
        cdef PyThreadState* state = detach(stop - start)
        run_probe_task(&task)
        attach(state)
        if self.is_rebuilding():
            append_digests(self.journal, hash_kind(&self.chain), column, start, task.start)
        if task.start < stop:
            self.grow()
        return task.start

    cdef size_t probe_chunk(
        self, const Column* column, size_t start, bint add, uint8_t* answers
    ) except? 0:
        """Return the row reached."""
        cdef bint is_large = last_layer(&self.chain).size > LARGE_MEMORY
        cdef size_t budget = self.chunk_budgets[add] + 1 if is_large else CHUNK
        cdef size_t stop = chunk_end(column, start, budget, probe_work(&self.chain))
        cdef size_t layers = self.chain.length
        cdef double seconds = monotonic() if is_large else 0
        if add:
            stop = self.add_until_growth(column, start, stop, answers)
        else:
            find_rows(&self.chain, column, start, stop, answers)
        if is_large and layers == self.chain.length:
            pace(&self.chunk_budgets[add], monotonic() - seconds, stop < column.length)
        return stop

    cdef int probe_batch(self, batch, bint add, bytearray answers) except -1:
        cdef Batch reader = open_batch(batch)
        cdef const Column* column
        cdef uint8_t* rows = NULL
        cdef size_t start
        cdef bint overfull = False
        self.require_layers()
        while (column := reader.next_column(hash_kind(&self.chain))) != NULL:
            if answers is not None:
                PyByteArray_Resize(answers, len(answers) + column.length)
                rows = <uint8_t*>PyByteArray_AS_STRING(answers) + len(answers) - column.length
            start = 0
            while start < column.length:
                lock_acquire_long(&self.lock)
                try:
                    start = self.probe_chunk(column, start, add, rows)
                    overfull |= add and self.newly_overfull()
                finally:
                    lock_release_long(&self.lock)
                yield_gil()
        return self.warn_overfull() if overfull else 0

    def update(self, batch, /):
        self.probe_batch(batch, True, None)

    def _answers(self, batch, bint add, /):
        """Return a byte for each item: what `add`, or else `in`, says of it."""
        answers = bytearray()
        self.probe_batch(batch, add, answers)
        return answers

    def _hash(self, batch, sink, /):
        """Call `sink(first_halves, second_halves)` with the digests of a batch, part by part."""
        cdef Batch reader = open_batch(batch)
        cdef BloomFilterBase scratch = BloomFilterBase.__new__(BloomFilterBase)
        cdef Buffer* halves = scratch.journal  # which `scratch` frees
        cdef const Column* column
        cdef size_t start, stop
        while (column := reader.next_column(hash_kind(&self.chain))) != NULL:
            start = 0
            while start < column.length:
                stop = chunk_end(column, start, CHUNK // 16, 1)
                halves[0].size = halves[1].size = 0
                append_digests(halves, hash_kind(&self.chain), column, start, stop)
                sink(halves[0].data[:halves[0].size], halves[1].data[:halves[1].size])
                start = stop

    def _add_digests(self, bytes first_halves not None, bytes second_halves not None, /):
        self.probe_batch(DigestColumns(first_halves, second_halves), True, None)

    def _rebuild(self, fill, uint64_t least_capacity, /):
        """Swap in the layers of `fill()`, a filter that nobody else has, with the adds meanwhile.

        Here, unlike in Python, no interrupt can come between starting the journal and the `try`.
        """
        cdef int32_t generation = process_generation()
        cdef BloomFilterBase fresh = None
        self.require_layers()
        lock_acquire(&self.lock)
        self.rebuilds = self.rebuilds + 1 if self.is_rebuilding() else 1
        self.rebuilds_generation = generation
        cdef size_t mark = self.journal[0].size // 8
        lock_release(&self.lock)
        try:
            fresh = fill()
        finally:
            if generation == process_generation():
                self.end_rebuild(mark, fresh, least_capacity)
        if generation != process_generation():
            raise RuntimeError("a rebuild does not carry on in the child of a fork; start it again")

    cdef int end_rebuild(self, size_t mark, BloomFilterBase fresh, uint64_t least) except -1:
        cdef const char* b
        cdef Column column
        lock_acquire_long(&self.lock)
        try:
            if fresh is not None:
                b = self.journal[1].data
                column = digest_column(self.journal[0].data, &b, self.journal[0].size // 8)
                while mark < column.length:
                    mark = fresh.add_until_growth(&column, mark, column.length, NULL)
                self.take_over(fresh)
                self._least_capacity = least
        finally:
            self.rebuilds -= 1
            if not self.rebuilds:
                self.forget_rebuilds()
            lock_release_long(&self.lock)
        return 0

    def _combine(self, BloomFilterBase other not None, bint intersect, /):
        """Take the union or intersection with a one-layer filter. False if its shape differs."""
        if other is self:
            return True
        lock_acquire_both(&self.lock, &other.lock)
        try:
            if self.chain.length != 1 or not same_shape(&self.chain, &other.chain):
                return False
            if self.is_rebuilding():
                raise RuntimeError("cannot merge into a filter while it is being rebuilt")
            self.make_writable()
            chain_combine(&self.chain, &other.chain, intersect)
            return True
        finally:
            lock_release(&self.lock)
            lock_release(&other.lock)

    def _has_bits_of(self, BloomFilterBase other not None, /):
        if other is self:
            return True
        lock_acquire_both(&self.lock, &other.lock)
        cdef bint same = same_bits(&self.chain, &other.chain)
        lock_release(&self.lock)
        lock_release(&other.lock)
        return same

    def _layers(self, bint writable=False):
        """Return (bits, capacity, count, probes, error rate, bits per item) for each layer."""
        cdef list fields = []  # flat: making a tuple could start a collection under the lock
        cdef const Layer* layer
        cdef size_t i
        self.require_layers()
        lock_acquire(&self.lock)
        try:
            if writable:
                self.make_writable()
            for i in range(self.chain.length):
                layer = &self.chain.layers[i]
                fields.append(self.buffers[i])
                fields.append(layer.capacity)
                fields.append(layer.count)
                fields.append(layer.probes)
                fields.append(layer.error_rate)
                fields.append(layer.bits_per_item)
        finally:
            lock_release(&self.lock)
        return [tuple(fields[at:at + 6]) for at in range(0, len(fields), 6)]

    def _growth_size(self):
        """Return the bytes of the next layer, or raise as `add` would if there can be none."""
        self.require_layers()
        lock_acquire(&self.lock)
        try:
            return planned(plan_next(&self.chain, self._growth)).size
        finally:
            lock_release(&self.lock)

    cdef Layer totals(self) noexcept:
        lock_acquire(&self.lock)
        cdef Layer total = chain_totals(&self.chain)
        lock_release(&self.lock)
        return total

    def count(self):
        return self.totals().count

    @property
    def capacity(self):
        return self.totals().capacity

    @property
    def nbytes(self):
        return self.totals().size

    @property
    def layout(self):
        return "blocked" if self.chain.is_blocked else "redis"

    @property
    def estimated_error_rate(self):
        cdef double rate = 0
        cdef size_t i
        lock_acquire(&self.lock)
        for i in range(self.chain.length):
            rate += (1 - rate) * measured_error_rate(&self.chain, i)
        lock_release(&self.lock)
        return rate


@cython.final
cdef class AddStep(ItemStep):
    """Add an item if the filter has room for it as it is, or several if all could be new."""

    cdef StepResult take(self, value, Span item) noexcept:
        if not isinstance(value, BloomFilterBase):
            return UNDECIDED
        cdef BloomFilterBase bloom = <BloomFilterBase>value
        cdef StepResult result = UNDECIDED
        lock_acquire(&bloom.lock)
        if bloom.is_writable and not bloom.is_rebuilding():
            result = bloom.add_if_room(item)
        lock_release(&bloom.lock)
        return result

    cdef StepResult take_all(
        self, value, const Span* items, size_t count, uint8_t* answers
    ) noexcept:
        if not isinstance(value, BloomFilterBase):
            return UNDECIDED
        cdef BloomFilterBase bloom = <BloomFilterBase>value
        cdef StepResult result = UNDECIDED
        lock_acquire(&bloom.lock)
        if bloom.is_writable and not bloom.is_rebuilding() and not bloom.is_full():
            if count <= last_layer(&bloom.chain).capacity - last_layer(&bloom.chain).count:
                probe_spans(&bloom.chain, items, count, True, answers)
                result = CHANGED if memchr(answers, 1, count) else NO
        lock_release(&bloom.lock)
        return result


@cython.final
cdef class LookupStep(ItemStep):
    """Look an item up. It decides for every filter."""

    cdef StepResult take(self, value, Span item) noexcept:
        if not isinstance(value, BloomFilterBase):
            return UNDECIDED
        return YES if (<BloomFilterBase>value).has(item) else NO

    cdef StepResult take_all(
        self, value, const Span* items, size_t count, uint8_t* answers
    ) noexcept:
        if not isinstance(value, BloomFilterBase):
            return UNDECIDED
        cdef BloomFilterBase bloom = <BloomFilterBase>value
        lock_acquire(&bloom.lock)
        probe_spans(&bloom.chain, items, count, False, answers)
        lock_release(&bloom.lock)
        return NO


def planned_size(bint is_blocked, bint grows, uint64_t capacity, double error_rate, /):
    """Return the bytes that a new filter would take."""
    return planned(plan_first(is_blocked, grows, capacity, error_rate)).size


def planned_shape(bint is_blocked, uint64_t capacity, double error_rate, /):
    """Return the bytes, the probes and the bits per item of a new filter of fixed size."""
    cdef Layer layer = planned(plan_first(is_blocked, False, capacity, error_rate))
    return layer.size, layer.probes, layer.bits_per_item
