"""Many positions matched with an index's members, as columns in Arrow's layout.

Rounds   Each worker takes the next rows, sorts them by geohash, searches a quadtree of its own
         and writes one batch of pairs. The index is locked for one such round, and may change
         before the next, so each row's pairs are those of one instant.
Pacing   Nothing says ahead how many pairs a row has. A batch is sized by the work of the last,
         and one that goes far over is given up and tried again with fewer rows.
Limit    Once the pairs look like passing it, the rest are first only counted. That refuses a
         mistaken radius in a fraction of the time, and without the memory.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.math cimport INFINITY, cos, fabs, isnan
from libc.stdint cimport INT32_MAX, SIZE_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .arguments cimport WordArray, word_array
from .compat cimport Span, copy_short, prefetch
from .geohash cimport (
    DEGREE,
    MAX_LATITUDE,
    check_position,
    latitude_of,
    longitude_of,
    metres_from,
    score_of_position,
)
from .items cimport INTEGER
from .locks cimport attach, detach, lock_acquire_long, lock_release_long, yield_gil
from .members cimport Ref, record_key
from .memory cimport Buffer, buffer_release, buffer_try_grow, release, try_allocate
from .ordering cimport Keyed, sort_keyed
from .quadtree cimport (
    Neighbour,
    Quadtree,
    count_certain,
    quadtree_near,
    quadtree_release,
    quadtree_start,
)
from .scored cimport Scored, common_type
from .skiplist cimport Path, Skiplist, seek_score
from .sortedset cimport SortedSetBase
from .threads cimport MAX_WORKERS, run_together, workers_for


cdef enum:  # work is in units of about a nanosecond
    ROW_WORK = 100
    PAIR_WORK = 100
    USUAL_WORK = 1 << 24
    MOST_WORK = 4 * USUAL_WORK
    FIRST_ROWS = 1024
    AHEAD = 16
    PAIR_BYTES = 20  # and its member's text, or 4 more for an integer

cdef enum Outcome:
    DONE
    TOO_LONG
    TOO_LARGE
    TOO_WIDE
    NO_MEMORY

ctypedef struct Pair:
    double metres
    Ref ref

ctypedef struct Answer:  # a row's pairs, among those of its batch
    uint32_t start
    uint32_t count

ctypedef struct Task:
    const Scored* index
    double radius
    double unit
    bint counts_only
    size_t reachable  # the members that any position is within the radius of
    const double* lon
    const double* lat
    size_t first_row
    size_t rows  # if it is given up, those that it got through
    size_t room  # the bytes that the result may still take
    Quadtree tree
    Buffer per_row   # an Answer and two Keyed for each row
    Buffer ranking   # two Keyed for each candidate of one row
    Buffer pairs
    Outcome outcome
    size_t work
    char* columns
    size_t size
    size_t count  # of pairs
    char padding[64]  # so that no two workers write to one cache line


cdef inline bint has_room(Buffer* buffer, size_t extra) noexcept nogil:
    return extra < buffer.capacity - buffer.size or buffer_try_grow(buffer, extra, buffer.capacity)


cdef size_t count_geohashes(const Skiplist* entries) noexcept:
    cdef Path path
    return seek_score(entries, 2.0**54, False, &path) - seek_score(entries, 0, False, &path)


cdef size_t sort_rows(const Task* task, Keyed* order) noexcept nogil:
    """List the rows that have a position, with neighbours together, and return how many."""
    cdef size_t row, count = 0
    cdef double lat
    for row in range(task.rows):
        if not (isnan(task.lon[row]) or isnan(task.lat[row])):
            lat = max(-MAX_LATITUDE, min(task.lat[row], MAX_LATITUDE))
            order[count] = Keyed(score_of_position(task.lon[row], lat), row)
            count += 1
    sort_keyed(order, order + count, count)
    return count


cdef void order_ties(Keyed* ranking, size_t count, const Neighbour* found) noexcept nogil:
    """Put those at the same distance in the order of their scores."""
    cdef size_t i, stop, start = 0
    cdef uint64_t key
    while start + 1 < count:
        key, stop = ranking[start].key, start + 1
        while stop < count and ranking[stop].key == key:
            stop += 1
        if stop - start > 1:
            for i in range(start, stop):
                ranking[i].key = found[ranking[i].value].score
            sort_keyed(ranking + start, ranking + count, stop - start)
            for i in range(start, stop):
                ranking[i].key = key
        start = stop


cdef Py_ssize_t match_row(Task* task, double lon, double lat) noexcept nogil:
    """Append a position's pairs, nearest first, and return how many, or -1 without memory."""
    if not (fabs(lon) <= 180 and fabs(lat) <= 90):  # another thread has changed the array
        return 0
    if task.counts_only and task.reachable:
        return min(task.reachable, task.tree.most)
    cdef size_t certain
    cdef Py_ssize_t candidates = quadtree_near(&task.tree, lon, lat)
    if candidates <= 0:
        return candidates
    if task.counts_only or PAIR_BYTES * <size_t>candidates > task.room:
        certain = count_certain(&task.tree, candidates)
        task.counts_only |= PAIR_BYTES * certain > task.room  # the call will be refused
        if task.counts_only:
            return certain
    if not has_room(&task.ranking, 2 * candidates * sizeof(Keyed)):
        return -1
    if not has_room(&task.pairs, candidates * sizeof(Pair)):
        return -1
    cdef const Neighbour* found = <const Neighbour*>task.tree.found.data
    cdef Keyed* ranking = <Keyed*>task.ranking.data
    cdef Pair* pairs = <Pair*>(task.pairs.data + task.pairs.size)
    cdef double metres, cos_lat = cos(lat * DEGREE)
    cdef size_t i, count = 0
    for i in range(<size_t>candidates):
        metres = metres_from(
            lon, lat, cos_lat, longitude_of(found[i].score), latitude_of(found[i].score)
        )
        memcpy(&ranking[count].key, &metres, 8)  # the bits of a positive double sort as it does
        ranking[count].value = i
        count += metres <= task.radius
    if count > 1:
        sort_keyed(ranking, ranking + count, count)
        order_ties(ranking, count, found)
    count = min(count, task.tree.most)
    for i in range(count):
        memcpy(&pairs[i].metres, &ranking[i].key, 8)
        pairs[i].ref = found[ranking[i].value].ref
    task.pairs.size += count * sizeof(Pair)
    task.tree.work += PAIR_WORK * candidates
    return count


cdef inline int64_t integer_of(Span text) noexcept nogil:
    cdef size_t i, sign = text.data[0] == c"-"
    cdef uint64_t size = 0
    for i in range(sign, text.size):
        size = 10 * size + (text.data[i] - c"0")
    return <int64_t>(-size if sign else size)


cdef size_t text_size(const Task* task) noexcept nogil:
    cdef const Pair* pairs = <const Pair*>task.pairs.data
    cdef size_t i, size = 0
    for i in range(task.count):
        size += record_key(task.index.members.records.data, pairs[i].ref).size
    return size


cdef void write_columns(Task* task, const Answer* answers) noexcept nogil:
    """Write the queries, the distances, and then the members: as int64, or offsets and text."""
    cdef const Pair* pairs = <const Pair*>task.pairs.data
    cdef const char* records = task.index.members.records.data
    cdef size_t row, i, at = 0, count = task.count
    cdef int64_t* queries = <int64_t*>task.columns
    cdef double* distances = <double*>(queries + count)
    cdef int64_t* integers = queries + 2 * count
    cdef int32_t* offsets = <int32_t*>integers
    cdef Span key
    cdef bint is_integer = common_type(task.index) == INTEGER
    for row in range(task.rows):  # until the members are looked up, their column has Refs
        prefetch(pairs + answers[min(row + AHEAD, task.rows - 1)].start)
        for i in range(answers[row].start, answers[row].start + answers[row].count):
            queries[at], distances[at] = task.first_row + row, pairs[i].metres / task.unit
            if is_integer:
                integers[at] = pairs[i].ref
            else:
                offsets[at] = <int32_t>pairs[i].ref
            at += 1
    if is_integer:
        for i in range(count):
            prefetch(records + 8 * integers[min(i + AHEAD, count - 1)])
            integers[i] = integer_of(record_key(records, integers[i]))
        return
    cdef char* text = <char*>(offsets + count + 1)
    at = 0
    for i in range(count):
        prefetch(records + 8 * <size_t><Ref>offsets[min(i + AHEAD, count - 1)])
        key = record_key(records, <Ref>offsets[i])
        copy_short(text + at, key.data, key.size)
        offsets[i], at = at, at + key.size
    offsets[count] = at


cdef Outcome match_rows(Task* task) noexcept nogil:
    if not has_room(&task.per_row, task.rows * (sizeof(Answer) + 2 * sizeof(Keyed))):
        return NO_MEMORY
    cdef Answer* answers = <Answer*>task.per_row.data
    cdef Keyed* order = <Keyed*>(answers + task.rows)
    cdef size_t i, row, before, heaviest = 0, placed = sort_rows(task, order)
    cdef Py_ssize_t count
    task.pairs.size = task.count = 0
    task.tree.work = ROW_WORK * task.rows
    for row in range(task.rows):
        answers[row] = Answer(0, 0)
    for i in range(placed):
        row = order[min(i + 4, placed - 1)].value
        prefetch(task.lon + row)
        prefetch(task.lat + row)
        row, before = order[i].value, task.tree.work
        count = match_row(task, task.lon[row], task.lat[row])
        if count < 0:
            return NO_MEMORY
        answers[row] = Answer(task.count, count)
        task.count += count
        heaviest = max(heaviest, task.tree.work - before)  # which no smaller batch would save
        if task.tree.work - heaviest > MOST_WORK:
            task.rows = i + 1
            return TOO_LONG
    cdef bint is_integer = common_type(task.index) == INTEGER
    cdef size_t text = 0 if is_integer or task.counts_only else text_size(task)
    task.work = task.tree.work + text
    task.size = PAIR_BYTES * task.count + (4 * task.count if is_integer else 4 + text)
    if task.counts_only:
        return DONE
    if task.size > task.room and task.count:
        return TOO_LARGE
    if text > MOST_WORK and task.rows > 1:
        return TOO_LONG
    if text > INT32_MAX:
        return TOO_WIDE
    task.columns = <char*>try_allocate(task.size)
    if not task.columns:
        return NO_MEMORY
    write_columns(task, answers)
    return DONE


cdef void run_task(void* task) noexcept nogil:
    (<Task*>task).outcome = match_rows(<Task*>task)


@cython.final
cdef class PairColumns:
    """The buffer that `write_columns` filled."""

    cdef char* data
    cdef size_t size
    cdef readonly size_t count
    cdef readonly int member_type

    def __dealloc__(self):
        release(self.data, self.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, False, flags)


@cython.final
cdef class Join:
    """One call's matching of positions with the `most` nearest members within `radius` metres."""

    cdef SortedSetBase places
    cdef Task tasks[MAX_WORKERS]
    cdef size_t most
    cdef size_t max_bytes
    cdef size_t size
    cdef size_t rows_done
    cdef size_t batch_rows
    cdef size_t growth
    cdef uint64_t version
    cdef bint counts_only
    cdef readonly list batches
    cdef readonly int member_type

    def __cinit__(
        self, SortedSetBase places not None, size_t most, double radius, double unit,
        size_t max_bytes, /,
    ):
        cdef int i
        self.places, self.most, self.max_bytes = places, most, max_bytes
        self.batches, self.batch_rows, self.growth = [], FIRST_ROWS, 32
        for i in range(MAX_WORKERS):
            self.tasks[i].index = &places.scored
            self.tasks[i].radius, self.tasks[i].unit = radius, unit

    def __dealloc__(self):
        cdef int i
        for i in range(MAX_WORKERS):
            quadtree_release(&self.tasks[i].tree)
            buffer_release(&self.tasks[i].per_row)
            buffer_release(&self.tasks[i].ranking)
            buffer_release(&self.tasks[i].pairs)
            release(self.tasks[i].columns, self.tasks[i].size)

    def extend(self, lon, lat, /):
        """Match the next rows, from two arrays of doubles, and add their pairs to `batches`."""
        cdef WordArray x = word_array(lon), y = word_array(lat)
        cdef const double* lons = <const double*>x.data
        cdef const double* lats = <const double*>y.data
        cdef size_t row, rows = min(x.length, y.length)
        for row in range(rows):
            if fabs(lons[row]) > 180 or fabs(lats[row]) > 90:
                check_row(lons[row], lats[row], self.rows_done + row)
        self.match(lons, lats, rows if self.most else 0)
        self.rows_done += 0 if self.most else rows

    cdef int match(self, const double* lon, const double* lat, size_t rows) except -1:
        cdef size_t done = 0, start = self.rows_done, start_size = self.size
        cdef bint is_counted = self.counts_only
        while True:
            self.collect(self.run_round(lon + done, lat + done, rows - done))
            if (done := self.rows_done - start) == rows:
                return 0
            yield_gil()
            if not is_counted and done:
                if start_size + (self.size - start_size) / <double>done * rows > self.max_bytes:
                    self.counter().match(lon + done, lat + done, rows - done)
                    is_counted = True

    cdef Join counter(self):
        """A join that goes on from this one, but only sizes its pairs."""
        cdef Join counter = Join(self.places, self.most, self.tasks[0].radius, 1, self.max_bytes)
        counter.counts_only, counter.size, counter.rows_done = True, self.size, self.rows_done
        return counter

    cdef int run_round(self, const double* lon, const double* lat, size_t rows) noexcept:
        """Run a task for each worker that has something to do, and return how many."""
        cdef const Scored* index = &self.places.scored
        cdef size_t start = 0, least = min(self.batch_rows, <size_t>FIRST_ROWS)
        cdef int i, workers = min(<size_t>workers_for(SIZE_MAX), (rows + least - 1) // least)
        rows = min(rows, workers * self.batch_rows)
        lock_acquire_long(&self.places.lock)
        self.member_type = common_type(index)
        for i in range(MAX_WORKERS):
            task = &self.tasks[i]
            if not task.tree.entries or index.version != self.version:
                quadtree_start(&task.tree, &index.entries, task.radius, self.most)
        self.version = index.version
        for i in range(workers):
            task = &self.tasks[i]
            task.lon, task.lat, task.first_row = lon + start, lat + start, self.rows_done + start
            task.rows = rows * (i + 1) // workers - start
            task.room, task.counts_only = self.max_bytes - self.size, self.counts_only
            task.reachable = count_geohashes(&index.entries) if task.radius == INFINITY else 0
            start += task.rows
        state = detach(SIZE_MAX)  # even one row may have millions of pairs
        if workers:
            run_together(run_task, &self.tasks[0], sizeof(Task), workers)
        lock_release_long(&self.places.lock)
        attach(state)
        return workers

    cdef int collect(self, int workers) except -1:
        """Keep the batches up to the first that was given up, and size the next ones."""
        cdef size_t most_rows = self.growth * self.batch_rows
        cdef PairColumns batch
        cdef int i
        cdef list batches = [self.take_batch(&self.tasks[i]) for i in range(workers)]
        for i in range(workers):
            task, batch = &self.tasks[i], batches[i]
            if task.outcome == TOO_LONG:
                self.batch_rows, self.growth = (task.rows + 3) // 4, 2
                break
            if task.outcome == NO_MEMORY:
                raise MemoryError("there is no memory for the pairs")
            if task.outcome == TOO_WIDE:
                raise ValueError("the members near one position take more than Arrow's 2 GiB")
            self.rows_done += task.rows
            self.batch_rows = max(<size_t>1, min(task.rows * USUAL_WORK // task.work, most_rows))
            if task.count:
                self.size += task.size
                self.batches.append(batch)
            if self.size > self.max_bytes:
                raise ValueError(
                    f"the pairs of the first {self.rows_done:,} positions take more than "
                    f"max_bytes={self.max_bytes:,}; raise it, ask for fewer members, or pass the "
                    "positions in parts"
                )
        return 0

    cdef PairColumns take_batch(self, Task* task):
        cdef PairColumns batch = PairColumns.__new__(PairColumns)
        batch.data, batch.size, task.columns = task.columns, task.size, NULL
        batch.count, batch.member_type = task.count, self.member_type
        return batch


cdef int check_row(double lon, double lat, size_t row) except -1:
    try:
        check_position(0 if isnan(lon) else lon, 0 if isnan(lat) else lat, 90)
    except ValueError as error:
        raise ValueError(f"{error}, at index {row}") from None
    return 0
