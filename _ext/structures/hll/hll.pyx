"""HyperLogLog (Flajolet, Fusy, Gandouet and Meunier, 2007) with Ertl's estimator (2017).

Promise  At precision 14, the registers, the count and the bytes equal Redis's.
Forms    Sparse (sparse.pyx) until Redis would turn dense; then one byte a register, which merges
         and counts in vectors. Stored, registers take six bits each.
Threads  `lock` guards everything. A batch holds it for one chunk at a time, without the GIL.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.pystate cimport PyThreadState
from libc.math cimport INFINITY, floor, sqrt
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .arguments cimport whole
from .batch cimport CHUNK, Batch, open_batch
from .column cimport BLOCK, Column, Digests, chunk_end, column_digests
from .compat cimport trailing_zeros
from .hashes cimport HASH_HLL, digest_of
from .items cimport Item, read_item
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
from .memory cimport Block, allocate_zeroed, new_block, release
from .processor cimport vector_level
from .sparse cimport (
    NEEDS_DENSE,
    Runs,
    run_at,
    run_start,
    run_value,
    runs_clear,
    runs_decode,
    runs_encode,
    runs_raise,
    runs_release,
    runs_reserve,
    runs_trim,
)
from .threads cimport MAX_WORKERS, run_together, workers_for


cdef extern from "registers.h" nogil:
    uint8_t rank_of(uint64_t hash, int precision)
    void raise_registers(
        int level, uint8_t* registers, int precision, uint8_t least, const uint64_t* hashes,
        size_t count,
    )
    uint8_t least_register(const uint8_t* registers, size_t count)
    void take_maximum(int level, uint8_t* into, const uint8_t* source, size_t count)
    void count_values(int level, const uint8_t* registers, size_t count, uint32_t* histogram)


cdef uint64_t STALE = 1ULL << 63  # in the cached count, as in Redis's header


cdef double sigma(double x) noexcept:
    cdef double total = x, previous = -1, weight = 1
    if x == 1:
        return INFINITY
    while total != previous:
        x *= x
        previous, total = total, total + x * weight
        weight *= 2
    return total


cdef double tau(double x) noexcept:
    cdef double total = 1 - x, previous = -1, weight = 1
    if x == 0 or x == 1:
        return 0
    while total != previous:
        x = sqrt(x)
        weight *= 0.5
        previous, total = total, total - (1 - x) * (1 - x) * weight
    return total / 3


cdef uint64_t estimate(const uint32_t* histogram, int precision) noexcept:
    cdef double m = 1 << precision
    cdef double z = m * tau((m - histogram[65 - precision]) / m)
    cdef int value
    for value in range(64 - precision, 0, -1):
        z = (z + histogram[value]) * 0.5
    z += m * sigma(histogram[0] / m)
    cdef double count = 0.7213475204444817 * m * m / z
    if count >= 2.0**63:
        return STALE - 1
    return <uint64_t>count + (count - floor(count) >= 0.5)


cdef inline void raise_folded(
    uint8_t* registers, int precision, size_t index, uint8_t value, int source_precision
) noexcept:
    """Raise the register that the same hash would have reached at a lower precision."""
    if index >> precision:
        value = 1 + trailing_zeros(index >> precision)
    else:
        value = min(63, value + source_precision - precision)
    index &= (<size_t>1 << precision) - 1
    registers[index] = max(registers[index], value)


ctypedef struct AddTask:  # one thread's rows, and the registers that it raises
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


cdef void run_add_task(void* argument) noexcept nogil:
    cdef AddTask* task = <AddTask*>argument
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


cdef size_t absorb_sparse(AddTask* task, Runs* runs) noexcept nogil:
    """Edit the runs in order, and return the row from which the sketch is dense, else `stop`.

    `task.registers` mirrors the runs, so an item that raises nothing needs no search.
    """
    cdef Digests digests
    cdef size_t i, index, count, start = task.start
    cdef uint8_t value
    while start < task.stop:
        count = present_hashes(task.column, start, task.stop, &digests)
        for i in range(count):
            index = digests.a[i] & ((<size_t>1 << task.precision) - 1)
            value = rank_of(digests.a[i], task.precision)
            if value > task.registers[index]:
                task.registers[index] = value
                if runs_raise(runs, task.precision, index, value) == NEEDS_DENSE:
                    return start
        start += BLOCK
    return task.stop


cdef class HyperLogLogBase:
    cdef Lock lock
    cdef uint8_t* dense  # NULL while sparse
    cdef Runs runs
    cdef uint64_t cached
    cdef uint8_t bits    # the precision
    cdef uint8_t cache_is_ours  # False after an import, whose count could be anything
    cdef char reserved[3]       # of Redis's header, carried along

    def __cinit__(self):
        self.bits, self.cached = 14, STALE
        runs_clear(&self.runs, self.bits)

    def __init__(self, precision=14):
        cdef int bits = whole(precision, "precision", 4, 18)
        lock_acquire(&self.lock)
        try:
            self.clear(bits)
        finally:
            lock_release(&self.lock)

    def __dealloc__(self):
        release(self.dense, self.size())
        runs_release(&self.runs)

    @cython.final
    cdef inline size_t size(self) noexcept:
        return <size_t>1 << self.bits

    @cython.final
    cdef int clear(self, int precision) except -1:
        runs_clear(&self.runs, precision)
        release(self.dense, self.size())
        self.dense, self.bits, self.cached = NULL, precision, STALE
        return 0

    @cython.final
    cdef void pour(self, uint8_t* registers, int precision) noexcept:
        """Raise `registers`, of this precision or a lower one, to this sketch's."""
        cdef size_t i, index
        cdef uint8_t value
        if self.dense and precision == self.bits:
            take_maximum(vector_level, registers, self.dense, self.size())
        elif self.dense:
            for index in range(self.size()):
                if self.dense[index]:
                    raise_folded(registers, precision, index, self.dense[index], self.bits)
        for i in range(self.runs.count):
            value = run_value(self.runs.entries[i])
            if value:
                for index in range(
                    run_start(self.runs.entries[i]), run_start(self.runs.entries[i + 1])
                ):
                    raise_folded(registers, precision, index, value, self.bits)

    @cython.final
    cdef uint8_t* expanded(self) except NULL:
        cdef uint8_t* registers = <uint8_t*>allocate_zeroed(self.size())
        self.pour(registers, self.bits)
        return registers

    @cython.final
    cdef void become_dense(self, uint8_t* registers) noexcept:
        runs_release(&self.runs)
        self.dense = registers

    @cython.final
    cdef inline bint raise_register(self, size_t index, uint8_t value) except -1:
        if not self.dense:
            if value <= run_value(self.runs.entries[run_at(&self.runs, index)]):
                return False
            runs_reserve(&self.runs, self.bits, 1)
            if runs_raise(&self.runs, self.bits, index, value) == NEEDS_DENSE:
                self.become_dense(self.expanded())
        elif value <= self.dense[index]:
            return False
        if self.dense:
            self.dense[index] = value
        self.cached |= STALE
        return True

    @cython.final
    cdef inline bint raise_by(self, uint64_t hash) except -1:
        return self.raise_register(hash & (self.size() - 1), rank_of(hash, self.bits))

    def add(self, item, /):
        """Add an item. Return True if that changed the sketch, and so perhaps its count."""
        cdef Item read
        item = read_item(item, &read)
        cdef uint64_t hash = digest_of(HASH_HLL, read.span.data, read.span.size).a
        lock_acquire(&self.lock)
        try:
            return self.raise_by(hash)
        finally:
            lock_release(&self.lock)

    @cython.final
    cdef int absorb_few(self, const Column* column, size_t start, size_t stop) except -1:
        cdef Digests digests
        cdef size_t i
        for i in range(present_hashes(column, start, stop, &digests)):
            self.raise_by(digests.a[i])
        return 0

    @cython.final
    cdef size_t absorb_while_sparse(
        self, const Column* column, size_t start, size_t stop
    ) except? 0:
        runs_reserve(&self.runs, self.bits, stop - start)
        cdef AddTask task = AddTask(column, start, stop, self.expanded(), self.bits)
        cdef PyThreadState* state = detach(stop - start)
        start = absorb_sparse(&task, &self.runs)
        attach(state)
        if start < stop:
            self.become_dense(task.registers)
        else:
            release(task.registers, self.size())
            runs_trim(&self.runs)
        return start

    @cython.final
    cdef int absorb_dense(self, const Column* column, size_t start, size_t stop) except -1:
        cdef AddTask tasks[MAX_WORKERS]
        cdef size_t i, count = stop - start, workers = workers_for(count), size = self.size()
        cdef Block spare = new_block((workers - 1) * size)
        for i in range(workers):
            tasks[i] = AddTask(
                column, start + count * i // workers, start + count * (i + 1) // workers,
                self.dense, self.bits,
            )
            if i:
                tasks[i].registers = <uint8_t*>spare.data + (i - 1) * size
                memcpy(tasks[i].registers, self.dense, size)
        cdef PyThreadState* state = detach(count)
        run_together(run_add_task, tasks, sizeof(AddTask), workers)
        for i in range(1, workers):
            take_maximum(vector_level, self.dense, tasks[i].registers, size)
        attach(state)
        return 0

    def update(self, batch, /):
        """Add every item of an iterable, a numpy array or an Arrow column."""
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
                        self.absorb_few(column, start, stop)
                    else:
                        self.cached |= STALE
                        if not self.dense:
                            start = self.absorb_while_sparse(column, start, stop)
                        if start < stop:
                            self.absorb_dense(column, start, stop)
                finally:
                    lock_release_long(&self.lock)
                start = stop
                yield_gil()

    @cython.final
    cdef uint64_t counted(self, bint trust_import) noexcept:
        cdef uint32_t histogram[64]
        cdef size_t i
        lock_acquire(&self.lock)
        if self.cached & STALE or not (self.cache_is_ours or trust_import):
            memset(histogram, 0, sizeof(histogram))
            if self.dense:
                count_values(vector_level, self.dense, self.size(), histogram)
            for i in range(self.runs.count):
                histogram[run_value(self.runs.entries[i])] += (
                    run_start(self.runs.entries[i + 1]) - run_start(self.runs.entries[i])
                )
            self.cached, self.cache_is_ours = estimate(histogram, self.bits), True
        cdef uint64_t count = self.cached
        lock_release(&self.lock)
        return count

    def count(self):
        """Return the estimated number of distinct items. It is cached until the next change."""
        return self.counted(False)

    def _redis_count(self):
        """Count as PFCOUNT does, which believes a cached count that came from outside."""
        return self.counted(True)

    @property
    def _is_stale(self):
        return self.cached >= STALE

    @cython.final
    cdef bint merge_dense(self, HyperLogLogBase other) noexcept:
        """Merge in place if this sketch is dense and can keep its precision."""
        lock_acquire_both(&self.lock, &other.lock)
        cdef bint possible = self.dense != NULL and other.bits >= self.bits
        if possible:
            other.pour(self.dense, self.bits)
            self.cached |= STALE
        lock_release(&self.lock)
        lock_release(&other.lock)
        return possible

    @cython.final
    cdef int merge_registers(self, uint8_t* registers, int precision, bint dense) except -1:
        """Take the maximum with `registers`. Nothing changes unless all of it can be done."""
        cdef HyperLogLogBase folded
        cdef size_t index, size = <size_t>1 << precision
        cdef uint8_t* spare
        self.pour(registers, precision)
        if precision < self.bits:
            folded = HyperLogLogBase.__new__(HyperLogLogBase)
            folded.clear(precision)
            folded.merge_registers(registers, precision, dense or self.dense != NULL)
            self.dense, folded.dense = folded.dense, self.dense
            self.runs, folded.runs = folded.runs, self.runs
            self.bits, folded.bits = folded.bits, self.bits
        elif not self.dense:
            runs_reserve(&self.runs, precision, 0 if dense else size)
            spare = <uint8_t*>allocate_zeroed(size)
            for index in range(size):
                if dense:
                    break
                if registers[index]:
                    edit = runs_raise(&self.runs, precision, index, registers[index])
                    dense = edit == NEEDS_DENSE
            if dense:
                self.become_dense(spare)
            else:
                release(spare, size)
                runs_trim(&self.runs)
        if self.dense:
            memcpy(self.dense, registers, size)
        self.cached |= STALE
        return 0

    def merge(self, *others):
        """Add everything that the others have seen. Mixed precisions fold to the lowest."""
        cdef HyperLogLogBase other
        cdef int precision = self.bits
        cdef bint dense = False
        for candidate in others:
            if not isinstance(candidate, HyperLogLogBase):
                raise TypeError(f"can only merge a HyperLogLog, not {type(candidate).__name__}")
            precision = min(precision, (<HyperLogLogBase>candidate).bits)
        if len(others) == 1 and others[0] is not self and self.merge_dense(others[0]):
            return
        cdef Block union = new_block(1 << precision)
        for other in others:
            lock_acquire(&other.lock)
            try:
                if other.bits < precision:  # another thread has folded it meanwhile
                    break
                dense |= other.dense != NULL
                other.pour(<uint8_t*>union.data, precision)
            finally:
                lock_release(&other.lock)
        else:
            lock_acquire(&self.lock)
            try:
                if self.bits >= precision:
                    self.merge_registers(<uint8_t*>union.data, precision, dense)
                    return
            finally:
                lock_release(&self.lock)
        self.merge(*others)

    @property
    def precision(self):
        """The number of hash bits that pick a register."""
        return self.bits

    @property
    def is_sparse(self):
        """Whether the sketch is still in its small form."""
        return self.dense == NULL

    @property
    def nbytes(self):
        """The memory that the registers take."""
        return self.size() if self.dense else 4 * self.runs.capacity

    @property
    def registers(self):
        """A copy of the registers, one byte each."""
        lock_acquire(&self.lock)
        try:
            registers = PyBytes_FromStringAndSize(NULL, self.size())
            memset(PyBytes_AS_STRING(registers), 0, self.size())
            self.pour(<uint8_t*>PyBytes_AS_STRING(registers), self.bits)
        finally:
            lock_release(&self.lock)
        return registers

    def _export(self):
        """Return the precision, then Redis's fields: is sparse, reserved, cached count, body."""
        cdef size_t i
        cdef uint32_t four
        cdef char reserved[3]
        lock_acquire(&self.lock)
        try:
            body = PyBytes_FromStringAndSize(
                NULL, self.size() // 4 * 3 if self.dense else self.runs.size
            )
            if not self.dense:
                runs_encode(&self.runs, <uint8_t*>PyBytes_AS_STRING(body))
            for i in range(0, self.size() if self.dense else 0, 4):
                four = (
                    self.dense[i] | self.dense[i + 1] << 6
                    | self.dense[i + 2] << 12 | self.dense[i + 3] << 18
                )
                memcpy(PyBytes_AS_STRING(body) + i // 4 * 3, &four, 3)
            precision, is_sparse, cached = self.bits, self.dense == NULL, self.cached
            memcpy(reserved, self.reserved, 3)
        finally:
            lock_release(&self.lock)
        return precision, is_sparse, reserved[:3], cached, body

    @classmethod
    def _import(cls, precision, bint is_sparse, bytes reserved, uint64_t cached, bytes body):
        """Undo `_export`."""
        cdef HyperLogLogBase sketch = cls.__new__(cls)
        cdef const uint8_t* data = body
        cdef uint32_t four = 0
        cdef size_t i, size = len(body)
        sketch.clear(whole(precision, "precision", 4, 18))
        if is_sparse:
            runs_decode(&sketch.runs, sketch.bits, data, size)
        elif size != sketch.size() // 4 * 3:
            raise ValueError(f"dense registers take {sketch.size() // 4 * 3:,} bytes, not {size:,}")
        else:
            sketch.become_dense(sketch.expanded())
            for i in range(sketch.size()):
                memcpy(&four, data + i // 4 * 3, 3)
                sketch.dense[i] = four >> 6 * (i & 3) & 63
        memcpy(sketch.reserved, <const char*>reserved, min(3, len(reserved)))
        sketch.cached, sketch.cache_is_ours = cached, False
        return sketch
