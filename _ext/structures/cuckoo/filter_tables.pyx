"""What the cuckoo and the expiring filter both own: tables (cuckoo_chain.h), a lock and batches.

Slots    A table's slots are a Block, so a view of them outlives the table.
Threads  `lock` guards everything. A batch holds it for one chunk at a time, without the GIL.
         A clock is read before the lock is taken.
"""

from time import monotonic

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from libc.string cimport memcmp, memcpy, memset

from .batch cimport CHUNK, LARGE_MEMORY, Batch, open_batch, pace
from .collector cimport untracked_list
from .column cimport BLOCK, chunk_end, column_digests
from .cuckoo_chain cimport (
    FIND,
    MOST_TABLES,
    NARROWEST,
    ROWS_AHEAD,
    STAMPS,
    WIDEST,
    Rows,
    bucket_count,
    buckets_for,
    chain_fetch,
    chain_rows,
    chain_step,
    count_ahead,
    limit_of,
    next_width,
    slot_bytes,
    swept_bytes,
    table_recount,
    table_sweep,
)
from .hashes cimport HASH_MURMUR3
from .locks cimport (
    attach,
    detach,
    lock_acquire,
    lock_acquire_long,
    lock_release,
    lock_release_long,
    yield_gil,
)
from .memory cimport Block, allocate_zeroed, new_block, reallocate, release
from .processor cimport vector_level
from .threads cimport MAX_WORKERS, run_together, workers_for

MAX_CAPACITY = 2**48
MIN_ERROR_RATE = 1e-30  # below it, collisions of the 128-bit hash would break the promise

ctypedef struct RowsTask:  # one thread's rows
    PyObject* owner
    Action action
    const Column* column
    size_t start  # moves up to `stop`, or to a row that needs room
    size_t stop
    uint8_t* answers  # by row, or NULL
    Digest stuck  # the digest of that row
    int result


cdef void run_rows(void* argument) noexcept nogil:
    cdef RowsTask* task = <RowsTask*>argument
    cdef Digests digests
    cdef uint8_t unwanted[BLOCK]
    cdef uint8_t* answers
    cdef size_t count, done
    while task.start < task.stop and not task.result:
        count = min(<size_t>BLOCK, task.stop - task.start)
        answers = task.answers + task.start if task.answers else unwanted
        column_digests(
            task.column, task.start, count, (<FilterTables>task.owner).hash_kind, &digests
        )
        done = (<FilterTables>task.owner).work_block(task.action, &digests, count, answers)
        task.start += done
        if done < count:
            task.stuck, task.result = Digest(digests.a[done], digests.b[done]), answers[done]


cdef Shape shape_at(size_t place, uint64_t base, unsigned width, bint ages) noexcept:
    cdef Shape shape
    memset(&shape, 0, sizeof(shape))
    shape.base, shape.shift, shape.ages = base, max(place, <size_t>1) - 1, ages
    shape.width, shape.stride = width, 2 * width
    return shape


@cython.no_gc  # the tables point into `blocks`, so the collector must never empty that list
cdef class FilterTables:
    def __cinit__(self):
        self.blocks, self.hash_kind = untracked_list(), HASH_MURMUR3

    def __dealloc__(self):
        while self.length:
            self.drop_table()
        release(self.tables, self.room * sizeof(Table))

    @cython.final
    cdef int require_tables(self) except -1:
        if not self.length:
            raise RuntimeError("the filter was never initialised")
        return 0

    @cython.final
    cdef int append_table(self, Shape shape, saved) except -1:
        """Its slots are empty, or the bytes in `saved`. A Block is kept, and so not copied."""
        cdef Block block
        cdef size_t size = self.room * sizeof(Table)
        if saved is not None and len(saved) != slot_bytes(shape):
            raise ValueError(f"a table has {len(saved):,} bytes, not {slot_bytes(shape):,}")
        if self.length == self.room:
            self.tables = <Table*>reallocate(self.tables, size, size + sizeof(Table))
            self.room += 1
        block = saved if type(saved) is Block else new_block(slot_bytes(shape))
        if saved is not None and block is not saved:
            memoryview(block)[:] = saved
        self.blocks.append(block)
        try:
            shape.swept = <uint64_t*>allocate_zeroed(swept_bytes(shape)) if shape.ages else NULL
        except MemoryError:
            self.blocks.pop()
            raise
        shape.slots = <uint8_t*>block.data
        memset(&self.tables[self.length], 0, sizeof(Table))
        self.tables[self.length].shape = shape
        self.tables[self.length].limit = limit_of(bucket_count(shape))
        self.length += 1
        self.chunk_budgets[0] = self.chunk_budgets[1] = 0
        return 0

    @cython.final
    cdef int make_chain(self, uint64_t items, bint ages, saved) except -1:
        """Make a table for that many items, or take over `saved`, which `_tables` returned."""
        cdef Shape shape
        cdef unsigned width = NARROWEST
        if saved is None:
            width = next_width(NULL, 0, ages, self.stated_error_rate)
            return self.append_table(shape_at(0, buckets_for(items), width, ages), None)
        if not 0 < len(saved) <= MOST_TABLES:
            raise ValueError(f"it cannot have {len(saved)} tables")
        for slots, stated_width, stamp in saved:
            if stated_width not in range(width, WIDEST + 1, 4) or stamp >= (STAMPS if ages else 1):
                raise ValueError("a table's settings are out of range")
            width = stated_width
            base = self.tables[0].shape.base if self.length else max(len(slots) // (2 * width), 1)
            shape = shape_at(self.length, base, width, ages)
            shape.generation = stamp
            self.append_table(shape, slots)
            table_recount(&self.tables[self.length - 1])
        return 0

    @cython.final
    cdef Shape next_shape(self, size_t length) except *:
        """The shape of a table to follow the first `length`."""
        cdef Shape first = self.tables[0].shape
        if length == MOST_TABLES:
            raise MemoryError(f"a filter has at most {<int>MOST_TABLES} tables")
        cdef unsigned width = next_width(self.tables, length, first.ages, self.stated_error_rate)
        return shape_at(length, first.base, width, first.ages)

    @cython.final
    cdef void drop_table(self) noexcept nogil:
        """Its slots go at the next `release_dropped`."""
        self.length -= 1
        release(self.tables[self.length].shape.swept, swept_bytes(self.tables[self.length].shape))

    @cython.final
    cdef void drop_empty_tables(self, uint64_t eighths) noexcept nogil:
        """Drop the last ones while they are empty, and the rest at most so many eighths full."""
        cdef uint64_t count, limit
        cdef size_t i
        while self.length > 1 and not self.tables[self.length - 1].count:
            count = limit = 0
            for i in range(self.length - 1):
                count, limit = count + self.tables[i].count, limit + self.tables[i].limit
            if 8 * count > eighths * limit:
                break
            self.drop_table()

    @cython.final
    cdef void release_dropped(self) noexcept:
        while <size_t>len(self.blocks) > self.length:
            self.blocks.pop()

    @cython.final
    cdef int copy_tables(self, FilterTables source) except -1:
        """The caller holds the lock of `source`, and nobody else has this filter."""
        cdef Table* table
        cdef Shape own, theirs
        cdef size_t i
        self.hash_kind, self.stated_capacity = source.hash_kind, source.stated_capacity
        self.stated_error_rate = source.stated_error_rate
        for i in range(source.length):
            theirs = source.tables[i].shape
            self.append_table(theirs, None)
            table, own = &self.tables[i], self.tables[i].shape
            table[0] = source.tables[i]
            table.shape = own
            state = detach(slot_bytes(own) // 64)
            memcpy(own.slots, theirs.slots, slot_bytes(own))
            if own.ages:
                memcpy(own.swept, theirs.swept, swept_bytes(own))
            attach(state)
        return 0

    @cython.final
    cdef int take_over(self, FilterTables other) except -1:
        """The caller holds the lock. A filter is set up apart, so that a failure leaves none."""
        if self.length:
            raise RuntimeError("a filter can be set up only once; make another")
        self.hash_kind, self.stated_capacity = other.hash_kind, other.stated_capacity
        self.stated_error_rate = other.stated_error_rate
        self.tables, other.tables = other.tables, self.tables
        self.room, other.room = other.room, self.room
        self.blocks, other.blocks = other.blocks, self.blocks
        self.length, other.length = other.length, 0
        return 0

    @cython.final
    cdef uint64_t live_slots(self, unsigned ahead) noexcept:
        cdef uint64_t count = 0
        cdef size_t i
        for i in range(self.length):
            count += count_ahead(&self.tables[i], ahead)
        return count

    cdef double read_clock(self) except? -1:
        return self.require_tables()

    cdef void catch_up(self, double now) noexcept:
        pass

    cdef bint is_plain(self) noexcept nogil:
        """Whether the core can work through rows by itself."""
        return True

    cdef void fetch(self, Digest digest) noexcept nogil:
        chain_fetch(self.tables, self.length, digest)

    cdef int step(self, Action action, Digest digest) noexcept nogil:
        return chain_step(vector_level, self.tables, self.length, action, digest, 0)

    cdef int make_room(self, int result) except -1:
        """Do what lets a step with that result be tried again, or raise."""
        return self.append_table(self.next_shape(self.length), None)

    cdef size_t size_beside_tables(self) noexcept:
        return 0

    @cython.final
    cdef int finish_step(self, Action action, Digest digest, int result) except -1:
        """Return the answer of a step that first had this result."""
        while result > 1:
            self.make_room(result)
            result = self.step(action, digest)
        return result

    @cython.final
    cdef size_t work_block(
        self, Action action, const Digests* digests, size_t count, uint8_t* answers
    ) noexcept nogil:
        """Return the rows done. If one needs room, its step's result stands as its answer."""
        cdef const uint64_t* a = digests.a
        cdef const uint64_t* b = digests.b
        cdef const uint8_t* present = digests.present
        cdef size_t row = 0, fetched
        if self.is_plain():
            row = chain_rows(
                vector_level, self.tables, self.length, action, Rows(a, b, present, count, answers)
            )
        fetched = row
        while row < count:
            while fetched < min(count, row + ROWS_AHEAD):
                self.fetch(Digest(a[fetched], b[fetched]))
                fetched += 1
            answers[row] = 0
            if not present or present[row]:
                answers[row] = self.step(action, Digest(a[row], b[row]))
            if answers[row] > 1:
                break
            row += 1
        return row

    @cython.final
    cdef size_t work_chunk(
        self, Action action, const Column* column, size_t start, uint8_t* answers
    ) except? 0:
        """Return the row reached. Making room ends the chunk, since a new table makes rows slow."""
        cdef RowsTask tasks[MAX_WORKERS]
        cdef size_t* budget = &self.chunk_budgets[action != FIND]
        cdef bint is_large = slot_bytes(self.tables[self.length - 1].shape) > LARGE_MEMORY
        cdef size_t row_work = self.length * (1 if action == FIND else 4)
        cdef size_t stop = chunk_end(column, start, budget[0] + 1 if is_large else CHUNK, row_work)
        cdef size_t i, count = stop - start
        cdef size_t workers = workers_for(count * row_work) if action == FIND else 1
        cdef double began = monotonic() if is_large else 0
        for i in range(workers):
            tasks[i] = RowsTask(
                <PyObject*>self, action, column, start + count * i // workers,
                start + count * (i + 1) // workers, answers, Digest(0, 0), 0,
            )
        cdef PyThreadState* state = detach(count * row_work)
        run_together(run_rows, tasks, sizeof(RowsTask), workers)
        attach(state)
        self.release_dropped()
        if is_large:
            pace(budget, monotonic() - began, stop < column.length)
        if not tasks[0].result:
            return stop
        cdef int answer = self.finish_step(action, tasks[0].stuck, tasks[0].result)
        if answers:
            answers[tasks[0].start] = answer
        return tasks[0].start + 1

    @cython.final
    cdef bytearray work_batch(self, batch, Action action, bint wants_answers):
        """Return a byte for each item, if they are wanted."""
        cdef Batch reader = open_batch(batch)
        cdef bytearray answers = bytearray()
        cdef const Column* column
        cdef uint8_t* rows = NULL
        cdef size_t start
        cdef double now
        self.require_tables()
        while (column := reader.next_column(self.hash_kind)) != NULL:
            if wants_answers:
                PyByteArray_Resize(answers, len(answers) + column.length)
                rows = <uint8_t*>PyByteArray_AS_STRING(answers) + len(answers) - column.length
            start = 0
            while start < column.length:
                now = self.read_clock()
                lock_acquire_long(&self.lock)
                try:
                    self.catch_up(now)
                    start = self.work_chunk(action, column, start, rows)
                finally:
                    lock_release_long(&self.lock)
                yield_gil()
        return answers

    def _found(self, batch, /):
        return self.work_batch(batch, FIND, True)

    def _tables(self):
        """Return each table's slots, width and newest stamp. The slots are not a copy."""
        cdef list fields = []  # flat: making a tuple could start a collection under the lock
        cdef size_t i
        self.require_tables()
        lock_acquire_long(&self.lock)
        try:
            for i in range(self.length):
                state = detach(8 * self.tables[i].stale_pages)
                table_sweep(&self.tables[i])
                attach(state)
                fields.append(self.blocks[i])
                fields.append(self.tables[i].shape.width)
                fields.append(self.tables[i].shape.generation % STAMPS)
        finally:
            lock_release_long(&self.lock)
        return [tuple(fields[at:at + 3]) for at in range(0, len(fields), 3)]

    @property
    def _table_count(self):
        return self.length

    @property
    def capacity(self):
        return self.stated_capacity

    @property
    def nbytes(self):
        cdef size_t i
        lock_acquire(&self.lock)
        cdef size_t size = self.size_beside_tables()
        for i in range(self.length):
            size += slot_bytes(self.tables[i].shape) + swept_bytes(self.tables[i].shape)
        lock_release(&self.lock)
        return size


def same_bytes(Block one not None, Block other not None, /):
    return one.size == other.size and not memcmp(one.data, other.data, one.size)
