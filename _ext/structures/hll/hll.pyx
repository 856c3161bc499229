"""The plain HyperLogLog: it owns the memory and the lock of one sketch (sketch.pxd).

Threads  `lock` guards everything. A batch holds it for one chunk at a time, without the GIL.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .arguments cimport whole
from .batch cimport CHUNK, Batch, open_batch
from .column cimport BLOCK, Column, Digests, chunk_end, column_digests
from .compat cimport Span
from .hashes cimport HASH_HLL, digest_of
from .items cimport CHANGED, NO, UNDECIDED, Item, ItemStep, StepResult, read_item
from .locks cimport (
    Lock,
    attach,
    detach,
    lock_acquire,
    lock_acquire_both,
    lock_acquire_long,
    lock_release,
    lock_release_long,
    yield_gil,
)
from .memory cimport Block, allocate_zeroed, new_block, reallocate, release, try_allocate
from .processor cimport vector_level
from .runs cimport NEEDS_DENSE
from .sketch cimport (
    Sketch,
    decoded_room,
    empty_room,
    empty_sketch,
    encoded_size,
    highest_register,
    is_dense,
    least_register,
    raise_registers,
    register_count,
    sketch_add,
    sketch_count,
    sketch_decode,
    sketch_encode,
    sketch_merge_into,
    sketch_promote,
    sparse_add_hashes,
    sparse_add_registers,
    sparse_room,
    take_maximum,
    would_rise,
)
from .threads cimport MAX_WORKERS, run_together, workers_for


cdef uint64_t STALE = 1ULL << 63  # in the cached count, as in Redis's header

ctypedef struct DenseTask:  # one thread's rows, and the registers that it raises
    const Column* column
    size_t start
    size_t stop
    uint8_t* registers
    int precision


cdef inline size_t present_hashes(
    const Column* column, size_t start, size_t stop, Digests* digests
) noexcept nogil:
    """Hash the first block of these rows, less the nulls, and return how many that leaves."""
    cdef size_t i, kept = 0, count = min(<size_t>BLOCK, stop - start)
    column_digests(column, start, count, HASH_HLL, digests)
    if not digests.present:
        return count
    for i in range(count):
        digests.a_room[kept] = digests.a[i]
        kept += digests.present[i]
    digests.a = digests.a_room
    return kept


cdef void run_dense_task(void* argument) noexcept nogil:
    cdef DenseTask* task = <DenseTask*>argument
    cdef Digests digests
    cdef size_t count, start = task.start, size = <size_t>1 << task.precision
    cdef size_t interval = max(<size_t>(16 * BLOCK), 2 * size)
    cdef uint8_t least = 0
    while start < task.stop:
        count = present_hashes(task.column, start, task.stop, &digests)
        raise_registers(vector_level, task.registers, task.precision, least, digests.a, count)
        start += BLOCK
        if not (start - task.start) & (interval - 1):
            least = least_register(task.registers, size)


cdef class HyperLogLogBase:
    cdef Lock lock
    cdef void* body
    cdef Sketch sketch
    cdef uint32_t room  # the bytes of `body`
    cdef uint64_t cached
    cdef uint8_t cache_is_ours  # False after an import, whose count could be anything
    cdef char reserved[3]       # of Redis's header, carried along

    def __cinit__(self):
        self.clear(14)

    def __init__(self, precision=14):
        cdef int bits = whole(precision, "precision", 4, 18)
        lock_acquire(&self.lock)
        try:
            self.clear(bits)
        finally:
            lock_release(&self.lock)

    def __dealloc__(self):
        release(self.body, self.room)

    cdef int resize(self, size_t room) except -1:
        self.body = reallocate(self.body, self.room, room)
        self.room = room
        return 0

    cdef int clear(self, int precision) except -1:
        self.resize(empty_room(precision))
        self.sketch, self.cached = empty_sketch(self.body, precision), STALE
        return 0

    @cython.final
    cdef int reserve(self, size_t raises) except -1:
        cdef size_t needed = sparse_room(&self.sketch, raises)
        return self.resize(needed + needed // 64 * 4) if needed > self.room else 0

    cdef void replace_body(self, void* body, size_t room) noexcept:
        release(self.body, self.room)
        self.body, self.room = body, room

    cdef void promote(self, void* registers) noexcept:
        sketch_promote(&self.sketch, self.body, <uint8_t*>registers)
        self.replace_body(registers, register_count(&self.sketch))

    cdef void stay_sparse(self, void* registers) noexcept:
        """Give back the registers and the room that a promotion or many raises might have taken."""
        cdef size_t needed = sparse_room(&self.sketch, 0)
        release(registers, register_count(&self.sketch))
        cdef void* smaller = try_allocate(needed) if self.room > needed + needed // 8 else NULL
        if smaller:
            self.replace_body(memcpy(smaller, self.body, needed), needed)

    @cython.final
    cdef inline void merge_into(self, void* registers, int precision) noexcept:
        sketch_merge_into(vector_level, &self.sketch, self.body, <uint8_t*>registers, precision)

    @cython.final
    cdef inline bint add_hash(self, uint64_t hash) except -1:
        if not would_rise(&self.sketch, self.body, hash):
            return False
        if not is_dense(&self.sketch):
            self.reserve(1)
        while sketch_add(&self.sketch, self.body, hash) == NEEDS_DENSE:
            self.promote(allocate_zeroed(register_count(&self.sketch)))
        self.cached |= STALE
        return True

    def add(self, item, /):
        cdef Item read
        item = read_item(item, &read)
        cdef uint64_t hash = digest_of(HASH_HLL, read.span.data, read.span.size).a
        lock_acquire(&self.lock)
        try:
            return self.add_hash(hash)
        finally:
            lock_release(&self.lock)

    cdef int add_few(self, const Column* column, size_t start, size_t stop) except -1:
        cdef Digests digests
        cdef size_t i
        for i in range(present_hashes(column, start, stop, &digests)):
            self.add_hash(digests.a[i])
        return 0

    cdef size_t add_while_sparse(self, const Column* column, size_t start, size_t stop) except? 0:
        """Return the row from which the sketch is dense, else `stop`."""
        cdef Digests digests
        self.reserve(stop - start)
        cdef uint8_t* mirror = <uint8_t*>allocate_zeroed(register_count(&self.sketch))
        self.merge_into(mirror, self.sketch.precision)
        cdef PyThreadState* state = detach(stop - start)
        cdef size_t count
        while start < stop:
            count = present_hashes(column, start, stop, &digests)
            if not sparse_add_hashes(&self.sketch, self.body, mirror, digests.a, count):
                break
            start = min(start + BLOCK, stop)
        attach(state)
        if start < stop:
            self.promote(mirror)
        else:
            self.stay_sparse(mirror)
        return start

    cdef int add_dense(self, const Column* column, size_t start, size_t stop) except -1:
        cdef DenseTask tasks[MAX_WORKERS]
        cdef size_t i, count = stop - start, workers = workers_for(count), size = self.room
        cdef Block spare = new_block((workers - 1) * size)
        for i in range(workers):
            tasks[i] = DenseTask(
                column, start + count * i // workers, start + count * (i + 1) // workers,
                <uint8_t*>self.body, self.sketch.precision,
            )
            if i:
                tasks[i].registers = <uint8_t*>memcpy(spare.data + (i - 1) * size, self.body, size)
        cdef PyThreadState* state = detach(count)
        run_together(run_dense_task, tasks, sizeof(DenseTask), workers)
        for i in range(1, workers):
            take_maximum(vector_level, <uint8_t*>self.body, tasks[i].registers, size)
        attach(state)
        return 0

    def update(self, batch, /):
        cdef Batch reader = open_batch(batch)
        cdef const Column* column
        cdef size_t start, stop
        while (column := reader.next_column(HASH_HLL)) != NULL:
            start = 0
            while start < column.length:
                stop = chunk_end(column, start, 4 * CHUNK, 1)
                lock_acquire_long(&self.lock)
                try:
                    if stop - start <= 64:
                        self.add_few(column, start, stop)
                    else:
                        self.cached |= STALE
                        if not is_dense(&self.sketch):
                            start = self.add_while_sparse(column, start, stop)
                        if start < stop:
                            self.add_dense(column, start, stop)
                finally:
                    lock_release_long(&self.lock)
                start = stop
                yield_gil()

    cdef uint64_t counted(self, bint trust_import) noexcept:
        lock_acquire(&self.lock)
        if self.cached & STALE or not (self.cache_is_ours or trust_import):
            self.cached = sketch_count(vector_level, &self.sketch, self.body)
            self.cache_is_ours = True
        cdef uint64_t count = self.cached
        lock_release(&self.lock)
        return count

    def count(self):
        return self.counted(False)

    def _redis_count(self):
        """Count as PFCOUNT does, which believes a cached count that came from outside."""
        return self.counted(True)

    @property
    def _is_stale(self):
        return self.cached >= STALE

    cdef bint merge_dense(self, HyperLogLogBase other) noexcept:
        """Merge in place if this sketch is dense and can keep its precision."""
        lock_acquire_both(&self.lock, &other.lock)
        cdef int precision = self.sketch.precision
        cdef bint possible = is_dense(&self.sketch) and other.sketch.precision >= precision
        if possible:
            other.merge_into(self.body, precision)
            self.cached |= STALE
        lock_release(&self.lock)
        lock_release(&other.lock)
        return possible

    cdef int merge_registers(self, uint8_t* registers, int precision, bint dense) except -1:
        """Take the maximum with `registers`. Nothing changes unless all of it can be done."""
        cdef HyperLogLogBase folded
        cdef size_t size = <size_t>1 << precision
        cdef void* spare
        if precision < self.sketch.precision:
            self.merge_into(registers, precision)
            folded = HyperLogLogBase.__new__(HyperLogLogBase)
            folded.clear(precision)
            folded.merge_registers(registers, precision, dense or is_dense(&self.sketch))
            self.sketch, folded.sketch = folded.sketch, self.sketch
            self.body, folded.body = folded.body, self.body
            self.room, folded.room = folded.room, self.room
        elif not is_dense(&self.sketch):
            self.reserve(0 if dense else size)
            spare = allocate_zeroed(size)
            if not dense and sparse_add_registers(&self.sketch, self.body, registers):
                self.stay_sparse(spare)
            else:
                self.promote(spare)
        if is_dense(&self.sketch):
            take_maximum(vector_level, <uint8_t*>self.body, registers, size)
        self.cached |= STALE
        return 0

    def merge(self, *others):
        cdef HyperLogLogBase other
        cdef int precision = self.sketch.precision
        cdef bint dense = False
        for candidate in others:
            if not isinstance(candidate, HyperLogLogBase):
                raise TypeError(f"can only merge a HyperLogLog, not {type(candidate).__name__}")
            precision = min(precision, (<HyperLogLogBase>candidate).sketch.precision)
        if len(others) == 1 and others[0] is not self and self.merge_dense(others[0]):
            return
        cdef Block union = new_block(1 << precision)
        for other in others:
            lock_acquire(&other.lock)
            try:
                if other.sketch.precision < precision:  # another thread has folded it meanwhile
                    break
                dense |= is_dense(&other.sketch)
                other.merge_into(union.data, precision)
            finally:
                lock_release(&other.lock)
        else:
            lock_acquire(&self.lock)
            try:
                if self.sketch.precision >= precision:
                    self.merge_registers(<uint8_t*>union.data, precision, dense)
                    return
            finally:
                lock_release(&self.lock)
        self.merge(*others)

    def _merge_registers(self, bytes registers not None, /):
        """Undo `registers`, in a sketch that nobody else has yet."""
        cdef size_t size = len(registers)
        if size != register_count(&self.sketch) or highest_register(registers, size) > 63:
            raise ValueError("the registers are not those of a sketch")
        self.merge_registers(registers, self.sketch.precision, False)

    @property
    def precision(self):
        return self.sketch.precision

    @property
    def is_sparse(self):
        return not is_dense(&self.sketch)

    @property
    def nbytes(self):
        return self.room

    @property
    def registers(self):
        lock_acquire(&self.lock)
        try:
            registers = PyBytes_FromStringAndSize(NULL, register_count(&self.sketch))
            memset(PyBytes_AS_STRING(registers), 0, register_count(&self.sketch))
            self.merge_into(PyBytes_AS_STRING(registers), self.sketch.precision)
        finally:
            lock_release(&self.lock)
        return registers

    def _export(self):
        """Return the precision, then Redis's fields: is sparse, reserved, cached count, body."""
        cdef char reserved[3]
        cdef Sketch sketch
        lock_acquire(&self.lock)
        try:
            data = PyBytes_FromStringAndSize(NULL, encoded_size(&self.sketch))
            sketch_encode(&self.sketch, self.body, <uint8_t*>PyBytes_AS_STRING(data))
            sketch, cached = self.sketch, self.cached
            memcpy(reserved, self.reserved, 3)
        finally:
            lock_release(&self.lock)
        return sketch.precision, not is_dense(&sketch), reserved[:3], cached, data

    @classmethod
    def _import(cls, precision, bint is_sparse, bytes reserved, uint64_t cached, bytes data):
        """Undo `_export`."""
        cdef HyperLogLogBase made = cls.__new__(cls)
        cdef int bits = whole(precision, "precision", 4, 18)
        cdef size_t size = len(data)
        made.resize(max(decoded_room(bits, is_sparse, size), empty_room(4)))
        if not sketch_decode(&made.sketch, made.body, bits, is_sparse, data, size):
            made.sketch = empty_sketch(made.body, 4)  # for the finaliser of a subclass
            if is_sparse:
                raise ValueError(f"the sparse runs do not cover exactly {1 << bits:,} registers")
            raise ValueError(f"dense registers take {(3 << bits) // 4:,} bytes, not {size:,}")
        memcpy(made.reserved, <const char*>reserved, min(3, len(reserved)))
        made.cached, made.cache_is_ours = cached, False
        return made


@cython.final
cdef class AddStep(ItemStep):
    """Add items unless one would change a sparse sketch, which may need more room for that."""

    cdef StepResult take_all(
        self, value, const Span* items, size_t count, uint8_t* answers
    ) noexcept:
        if not isinstance(value, HyperLogLogBase):
            return UNDECIDED
        cdef HyperLogLogBase owner = <HyperLogLogBase>value
        cdef StepResult result = NO
        cdef uint64_t hash
        cdef size_t i
        lock_acquire(&owner.lock)
        for i in range(count):
            hash = digest_of(HASH_HLL, items[i].data, items[i].size).a
            answers[i] = would_rise(&owner.sketch, owner.body, hash)
            if not answers[i]:
                continue
            if not is_dense(&owner.sketch):
                result = UNDECIDED
                break
            sketch_add(&owner.sketch, owner.body, hash)
            owner.cached |= STALE
            result = CHANGED
        lock_release(&owner.lock)
        return result
