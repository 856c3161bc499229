"""The one reader of batches: iterables, numpy arrays, Arrow columns and tables.

A structure that keeps items reads `next_spans`. A sketch reads `next_column`, whose rows it can
hash and apply without the GIL.

Promise  A bad item in a list, tuple or array raises before `next_column` yields anything, at the
         price of holding a digest for each. An iterator is read in constant memory, and every
         item before the bad one is yielded first.
Nulls    Arrow's, pandas', NaT and numpy's masked entries. Each keeps its row and has no data.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.stdint cimport uint64_t

from .column cimport (
    DIGESTS,
    column_spans,
    digest_signed,
    digest_spans,
    rows_like_sample,
    type_at,
)
from .compat cimport Span, prefetch
from .hashes cimport DECIMAL_ROOM, HASH_HLL
from .items cimport (
    BYTES,
    TEXT,
    PyUnicode_CheckExact,
    integer_in_place,
    plain_item,
    read_plain,
    span_in_place,
)
from .locks cimport FREE_THREADED, work_of, yield_gil, yield_when_due
from .memory cimport buffer_release, buffer_room
from .rows cimport without_rows
from .sources cimport columns_of, is_in_memory, objects_of
from .threads cimport MAX_WORKERS, run_together, workers_for


cdef enum:
    GATHER = 4096  # objects taken from an iterator at a time
    AHEAD = 24     # objects are scattered over the heap, so each is prefetched this far ahead


cdef Batch open_batch(object source):
    cdef Batch batch = Batch.__new__(Batch)
    batch.objects, batch.is_whole = (), True
    if type(source) is list or type(source) is tuple:
        # Without the GIL nothing stops another thread from freeing the list's items.
        batch.objects = tuple(source) if FREE_THREADED else source
        batch.length_hint = len(source)
    elif (columns := columns_of(source, False)) is not None:
        batch.columns = without_rows(columns)
    else:
        batch.more, batch.is_whole = iter(objects_of(source)), is_in_memory(source)
        if batch.is_whole and hasattr(source, "__len__"):
            batch.length_hint = len(source)
    return batch


cdef Batch open_checked_batch(object source):
    """For `next_spans`: if the source is in memory, raise now for any bad item in it."""
    cdef Batch batch = open_batch(source)
    if not batch.is_whole or batch.columns is not None:
        return batch
    while batch.next_spans():
        pass
    return open_batch(source)


ctypedef struct HashTask:  # one thread's part of a list
    PyObject** objects
    size_t count
    HashKind kind
    uint64_t* a
    uint64_t* b
    size_t done


cdef inline size_t spans_in_place(
    PyObject** objects, size_t count, size_t available, Span* spans
) noexcept nogil:
    """Read leading ASCII str and bytes objects, and return how many there were."""
    cdef size_t i
    for i in range(count):
        if i + AHEAD < available:
            prefetch(objects[i + AHEAD])
            prefetch(<char*>objects[i + AHEAD] + 80)
        if not span_in_place(objects[i], &spans[i].data, &spans[i].size):
            return i
    return count


cdef inline size_t integers_in_place(
    PyObject** objects, size_t count, size_t available, uint64_t* integers
) noexcept nogil:
    cdef size_t i
    for i in range(count):
        if i + AHEAD < available:
            prefetch(<char*>objects[i + AHEAD] + 16)
        if not integer_in_place(objects[i], integers + i):
            return i
    return count


cdef void run_hash_task(void* argument) noexcept nogil:
    cdef HashTask* task = <HashTask*>argument
    cdef Span spans[64]
    cdef uint64_t integers[128]
    cdef size_t left, count = 1, done = 0
    while count and (left := task.count - done):
        if (count := spans_in_place(task.objects + done, min(<size_t>64, left), left, spans)):
            digest_spans(spans, count, task.kind, task.a + done, task.b + done)
        else:
            count = integers_in_place(task.objects + done, min(<size_t>128, left), left, integers)
            digest_signed(integers, count, task.kind, task.a + done, task.b + done)
        done += count
    task.done = done


cdef size_t objects_in_chunk(PyObject** objects, size_t available) noexcept:
    cdef size_t step, count = 0, work = 0
    cdef Span span
    while count < available and work < CHUNK:
        if not span_in_place(objects[count], &span.data, &span.size):
            span.size = 0
        step = rows_like_sample(work_of(span.size), CHUNK)
        count, work = count + step, work + step * work_of(span.size)
    return min(count, available)


cdef size_t hash_in_place(
    PyObject** objects, size_t count, HashKind kind, uint64_t* a, uint64_t* b
) noexcept:
    """Hash leading ASCII str, bytes and int objects on all cores, and return how many there were.

    This thread keeps the GIL, so the objects stay as they are while the others read them.
    """
    cdef HashTask tasks[MAX_WORKERS]
    cdef int i, workers = workers_for(count)
    cdef size_t start, stop, done = 0
    for i in range(workers):
        start, stop = count * i // workers, count * (i + 1) // workers
        tasks[i] = HashTask(objects + start, stop - start, kind, a + start, b + start, 0)
    run_together(run_hash_task, tasks, sizeof(HashTask), workers)
    for i in range(workers):
        done += tasks[i].done
        if tasks[i].done < tasks[i].count:
            break
    return done


@cython.final
cdef class Batch:
    def __dealloc__(self):
        buffer_release(&self.halves[0])
        buffer_release(&self.halves[1])

    cdef int yield_after_spans(self) except -1:
        """Note that `spans` have been used. After this they may no longer be."""
        cdef size_t i, size = 0
        for i in range(self.spans.count):
            size += self.spans.items[i].size
        return yield_when_due(&self.since_yield, self.spans.count + work_of(size))

    cdef bint gather(self) except -1:
        """Make sure that `objects` has unread items, or return False at the end."""
        if self.position < <size_t>PySequence_Fast_GET_SIZE(self.objects):
            return True
        cdef list gathered = []
        if self.more is not None:
            try:
                for item in self.more:
                    gathered.append(plain_item(item))  # at once: a source may reuse its buffer
                    if len(gathered) == GATHER:
                        break
                else:
                    self.more = None
            except BaseException as error:
                if self.is_whole:
                    raise
                self.more, self.failure = None, error
        self.objects, self.position = gathered, 0
        if not gathered and self.failure is not None:
            try:
                raise self.failure
            finally:
                self.failure = None
        return len(gathered) > 0

    cdef bint read_plain_objects(self, objects, size_t start, size_t count) except -1:
        cdef PyObject** items = PySequence_Fast_ITEMS(objects) + start
        cdef size_t i, available = PySequence_Fast_GET_SIZE(objects) - start
        cdef size_t in_place = spans_in_place(items, count, available, self.spans.items)
        for i in range(in_place):
            self.types[i] = TEXT if PyUnicode_CheckExact(items[i]) else BYTES
        for i in range(in_place, count):
            if i + AHEAD < available:
                prefetch(items[i + AHEAD])
            room = self.spans.room + DECIMAL_ROOM * i
            if not read_plain(items[i], &self.spans.items[i], &self.types[i], room):
                return False
        self.spans.count = count
        return True

    cdef int read_objects(self) except -1:
        cdef size_t start = self.position
        cdef size_t count = min(<size_t>BLOCK, PySequence_Fast_GET_SIZE(self.objects) - start)
        self.position += count
        if not self.read_plain_objects(self.objects, start, count):
            self.held = [plain_item(item) for item in self.objects[start:start + count]]
            self.read_plain_objects(self.held, 0, len(self.held))
        return 0

    cdef bint next_spans(self) except -1:
        """Fill `spans` and `types` with the next items, or return False at the end.

        They are borrowed: run no Python code and keep the GIL while they are in use.
        """
        cdef size_t i, count
        self.yield_after_spans()
        if self.columns is None:
            if not self.gather():
                return False
            self.read_objects()
            return True
        while not self.has_column or self.position >= self.columns.column.length:
            if not self.columns.advance():
                return False
            self.has_column, self.position = True, 0
        count = min(<size_t>BLOCK, self.columns.column.length - self.position)
        column_spans(&self.columns.column, self.position, count, &self.spans)
        for i in range(count):
            self.types[i] = type_at(&self.columns.column, self.position + i)
        self.position += count
        return True

    cdef Py_ssize_t hash_objects(self, HashKind kind) except -1:
        """Append the digests of the next chunk of `objects` to `halves`, and count them."""
        cdef size_t count = objects_in_chunk(
            PySequence_Fast_ITEMS(self.objects) + self.position,
            PySequence_Fast_GET_SIZE(self.objects) - self.position,
        )
        cdef size_t expected = count if self.hashed.length else max(count, self.length_hint)
        cdef size_t room = 8 * (expected + BLOCK)
        cdef uint64_t* a = <uint64_t*>buffer_room(&self.halves[0], room)
        cdef uint64_t* b = a if kind == HASH_HLL else <uint64_t*>buffer_room(&self.halves[1], room)
        cdef size_t done = hash_in_place(
            PySequence_Fast_ITEMS(self.objects) + self.position, count, kind, a, b
        )
        self.position += done
        while done < count and self.position < <size_t>PySequence_Fast_GET_SIZE(self.objects):
            self.read_objects()
            digest_spans(self.spans.items, self.spans.count, kind, a + done, b + done)
            done += self.spans.count
            self.yield_after_spans()
        self.hashed.length += done
        self.halves[0].size += 8 * done
        if kind != HASH_HLL:
            self.halves[1].size += 8 * done
        return done

    cdef const Column* next_column(self, HashKind kind) except? NULL:
        """Return the next rows to hash with `kind`, or NULL at the end."""
        if self.columns is not None:
            return &self.columns.column if self.columns.advance() else NULL
        self.hashed.length = self.halves[0].size = self.halves[1].size = 0
        while self.gather():
            self.hash_objects(kind)
            if not self.is_whole:
                break
            yield_gil()
        self.hashed.layout, self.hashed.values = DIGESTS, self.halves[0].data
        self.second_halves = self.halves[0 if kind == HASH_HLL else 1].data
        self.hashed.buffers = &self.second_halves
        return &self.hashed if self.hashed.length else NULL
