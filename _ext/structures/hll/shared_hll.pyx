"""The HyperLogLog in a shared file: dense registers (sketch.pxd) that only ever rise.

Each rises by one compare-and-swap, so there is no lock between processes and nothing to recover.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from .batch cimport CHUNK, Batch, open_batch
from .column cimport BLOCK, Column, Digests, chunk_end, column_digests
from .hashes cimport HASH_HLL, digest_of
from .items cimport Item, read_item
from .locks cimport attach, detach, yield_gil
from .mapping cimport atomic_read8, atomic_replace8
from .processor cimport vector_level
from .runs cimport Runs
from .shared_file cimport BODY_AT, SharedFile, enter, enter_long, leave, leave_long
from .sketch cimport Sketch, highest_register, rank_of, sketch_count
from .threads cimport MAX_WORKERS, run_together, workers_for


ctypedef struct RaiseTask:  # one thread's rows
    const Column* column
    size_t start
    size_t stop
    uint8_t* registers
    int precision


cdef inline bint raise_to(uint8_t* register, uint8_t value) noexcept nogil:
    cdef uint8_t old = atomic_read8(register)
    while old < value:
        if atomic_replace8(register, old, value):
            return True
        old = atomic_read8(register)
    return False


cdef inline bint raise_by(uint8_t* registers, int precision, uint64_t hash) noexcept nogil:
    return raise_to(registers + (hash & ((1ULL << precision) - 1)), rank_of(hash, precision))


cdef void run_raise_task(void* argument) noexcept nogil:
    cdef RaiseTask task = (<RaiseTask*>argument)[0]
    cdef Digests digests
    cdef size_t i, count
    while task.start < task.stop:
        count = min(<size_t>BLOCK, task.stop - task.start)
        column_digests(task.column, task.start, count, HASH_HLL, &digests)
        for i in range(count):
            if not digests.present or digests.present[i]:
                raise_by(task.registers, task.precision, digests.a[i])
        task.start += count


cdef class SharedHyperLogLogBase(SharedFile):
    cdef readonly int precision

    cdef uint8_t* body(self) noexcept:
        return <uint8_t*>self.mapping.base + BODY_AT

    def _set_precision(self, int precision, /):
        self.precision = precision

    def add(self, item, /):
        cdef Item read
        item = read_item(item, &read)
        cdef uint64_t hash = digest_of(HASH_HLL, read.span.data, read.span.size).a
        enter(self)
        cdef bint has_risen = raise_by(self.body(), self.precision, hash)
        leave(self)
        return has_risen

    cdef int add_rows(self, const Column* column, size_t start, size_t count) except -1:
        cdef RaiseTask tasks[MAX_WORKERS]
        cdef size_t i, workers = workers_for(count)
        enter_long(self)
        for i in range(workers):
            tasks[i] = RaiseTask(
                column, start + count * i // workers, start + count * (i + 1) // workers,
                self.body(), self.precision,
            )
        cdef PyThreadState* state = detach(count)
        run_together(run_raise_task, tasks, sizeof(RaiseTask), workers)
        attach(state)
        return leave_long(self)

    def update(self, batch, /):
        cdef Batch reader = open_batch(batch)
        cdef const Column* column
        cdef size_t start, stop
        while (column := reader.next_column(HASH_HLL)) != NULL:
            start = 0
            while start < column.length:
                stop = chunk_end(column, start, 4 * CHUNK, 1)
                self.add_rows(column, start, stop - start)
                start = stop
                yield_gil()

    def _merge_registers(self, bytes registers not None, /):
        cdef const uint8_t* values = registers
        cdef size_t i
        enter(self)
        for i in range(min(len(registers), 1 << self.precision)):
            raise_to(self.body() + i, values[i])
        leave(self)

    @property
    def registers(self):
        cdef size_t size = 1 << self.precision
        cdef bytes registers = PyBytes_FromStringAndSize(NULL, size)
        enter(self)
        memcpy(PyBytes_AS_STRING(registers), self.body(), size)
        leave(self)
        if highest_register(registers, size) > 63:
            raise self._damaged("a register is out of range")
        return registers

    def count(self):
        cdef Sketch dense = Sketch(Runs(0, 0), self.precision)
        cdef bytes registers = self.registers
        return sketch_count(vector_level, &dense, <const char*>registers)
