"""HyperLogLogMap's owner: the lock of its groups (groups.pyx), and Python's arguments and errors.

Threads  `lock` guards everything; even a count may drop a group's repeats. A batch holds it for one
         window at a time, and a merge, an export or a comparison throughout, without the GIL.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memset

from .arguments cimport whole
from .compat cimport Span, load64
from .group_columns cimport export_groups, import_groups
from .grouping cimport add_window, check_sketches, next_window, release_window
from .group cimport (
    Group,
    Scratch,
    group_add,
    group_count,
    group_string,
    scratch_close,
    scratch_open,
    string_room,
)
from .groups cimport (
    Groups,
    group_at,
    groups_compact,
    groups_drop_newest,
    groups_equal,
    groups_find,
    groups_init,
    groups_insert,
    groups_merge,
    groups_release,
    groups_remove,
    groups_set_width,
    key_hash,
)
from .hashes cimport HASH_HLL, digest_of
from .items cimport Item, plain_or_null, read_plain
from .keyed cimport KeyedRows
from .keys cimport MAX_KEY_PARTS, Key, read_key
from .locks cimport (
    Lock,
    attach,
    detach,
    lock_acquire,
    lock_acquire_long,
    lock_release,
    lock_release_long,
    yield_gil,
)
from .members cimport MAX_KEY_SIZE, Ref, Slot, members_resize_into, members_size
from .memory cimport Block, new_block, release, return_free_pages, try_allocate
from .sketch_strings cimport string_precision
from .tokens cimport FEW_TOKENS, token_of
from .windows cimport BAD_SKETCH, DONE, KEY_TOO_LONG, Outcome, Window


cdef enum:
    CLEARED_AT_ONCE = 8 << 20


cdef object no_memory():
    return MemoryError("cannot allocate the map's keys and sketches")


cdef object too_long():
    return ValueError("a key can have at most 512 MiB")


cdef int refuse_width(size_t width, size_t expected) except -1:
    raise ValueError(f"the map's keys have {expected} part{'s' * (expected > 1)}, not {width}")


cdef object sketch_fault(KeyedRows rows, size_t row, int precision):
    cdef bytes start = rows.value_start(row)
    cdef int found = string_precision(Span(start, len(start)))
    where = f"the sketch of row {rows.rows_before + row:,}"
    if found and found != precision:
        return ValueError(
            f"{where} has precision {found}, but the map has {precision}; "
            f"merge it into a HyperLogLogMap({found})"
        )
    from probds.storage import FormatError

    return FormatError(f"{where} is {'damaged' if found else 'not a HyperLogLog string'}")


cdef class HyperLogLogMapBase:
    cdef Lock lock
    cdef Groups groups
    cdef object columns  # what probds/_key_columns.py knows of the keys, or None
    cdef int64_t bytes_when_returned

    def __cinit__(self):
        groups_init(&self.groups, 14)

    def __init__(self, precision=14):
        cdef int bits = whole(precision, "precision", 4, 18)
        lock_acquire(&self.lock)
        groups_release(&self.groups)
        groups_init(&self.groups, bits)
        self.columns = None
        lock_release(&self.lock)

    def __dealloc__(self):
        groups_release(&self.groups)

    @cython.final
    cdef inline bint expect_width(self, size_t width) except -1:
        """Return whether these are the first keys, for `undo`."""
        if self.groups.width and width != self.groups.width:
            refuse_width(width, self.groups.width)
        if self.groups.width:
            return False
        groups_set_width(&self.groups, width)
        return True

    cdef void undo(self, size_t records_size, bint only_empty, bint were_first) noexcept:
        groups_drop_newest(&self.groups, records_size, only_empty)
        if were_first and not self.groups.table.count:
            groups_set_width(&self.groups, 0)

    cdef int add_to_full(self, Group* group, uint32_t token) except -1:
        cdef Scratch scratch
        scratch.precision, scratch.marks, scratch.grown = self.groups.precision, NULL, 0
        cdef bint added = (
            group.count <= FEW_TOKENS or scratch_open(&scratch, self.groups.precision, False)
        ) and group_add(group, token, &scratch)
        self.groups.body_bytes += scratch_close(&scratch)
        if not added:
            raise no_memory()
        return 0

    @cython.final
    cdef int add_hash(self, const Key* key, uint64_t item_hash) except -1:
        cdef bint is_first = self.expect_width(key.width)
        cdef uint32_t hash = key_hash(&self.groups, key.packed)
        cdef Ref ref = groups_find(&self.groups, key.packed, hash)
        if not ref and not (ref := groups_insert(&self.groups, key.packed, hash, key.types)):
            self.undo(self.groups.table.records.size, True, is_first)
            raise too_long() if key.packed.size > MAX_KEY_SIZE else no_memory()
        cdef Group* group = group_at(&self.groups, ref)
        cdef uint32_t token = token_of(item_hash, self.groups.precision)
        if group.capacity and group.count == group.capacity:
            return self.add_to_full(group, token)
        return group_add(group, token, NULL)

    def add(self, key, item, /):
        cdef Key read
        cdef Item value
        key = read_key(key, &read)
        if not read_plain(<PyObject*>item, &value.span, &value.type, value.room):
            if (item := plain_or_null(item)) is None:
                return
            read_plain(<PyObject*>item, &value.span, &value.type, value.room)
        cdef uint64_t hash = digest_of(HASH_HLL, value.span.data, value.span.size).a
        lock_acquire(&self.lock)
        try:
            self.add_hash(&read, hash)
        finally:
            lock_release(&self.lock)

    @cython.final
    cdef inline Ref find(self, const Key* key) noexcept:
        if key.width != self.groups.width:
            return 0
        return groups_find(&self.groups, key.packed, key_hash(&self.groups, key.packed))

    def count(self, key, /):
        cdef Key read
        cdef Scratch scratch
        cdef uint64_t count = 0
        key = read_key(key, &read)
        lock_acquire(&self.lock)
        try:
            if self.groups.width and read.width != self.groups.width:
                refuse_width(read.width, self.groups.width)
            if ref := self.find(&read):
                if not scratch_open(&scratch, self.groups.precision, False):
                    raise no_memory()
                count = group_count(group_at(&self.groups, ref), &scratch)
                self.groups.body_bytes += scratch_close(&scratch)
        finally:
            lock_release(&self.lock)
        return count

    def _string(self, key, /):
        """Return the key's sketch as a string, or None."""
        cdef Key read
        cdef Scratch scratch
        cdef Group* group
        key = read_key(key, &read)
        lock_acquire(&self.lock)
        try:
            ref = self.find(&read)
            if not ref:
                return None
            group = group_at(&self.groups, ref)
            room = PyBytes_FromStringAndSize(NULL, string_room(group, self.groups.precision))
            if not scratch_open(&scratch, self.groups.precision, True):
                raise no_memory()
            size = group_string(group, &scratch, PyBytes_AS_STRING(room))
            self.groups.body_bytes += scratch_close(&scratch)
        finally:
            lock_release(&self.lock)
        return room[:size]

    def __contains__(self, key):
        cdef Key read
        key = read_key(key, &read)
        lock_acquire(&self.lock)
        cdef Ref ref = self.find(&read)
        lock_release(&self.lock)
        return ref != 0

    def _discard(self, key, /):
        cdef Key read
        key = read_key(key, &read)
        lock_acquire(&self.lock)
        cdef Ref ref = self.find(&read)
        if ref:
            groups_remove(&self.groups, ref)
            groups_compact(&self.groups)
        lock_release(&self.lock)
        return ref != 0

    def __len__(self):
        lock_acquire(&self.lock)
        cdef size_t count = self.groups.table.count
        lock_release(&self.lock)
        return count

    @property
    def precision(self):
        return self.groups.precision

    @property
    def nbytes(self):
        lock_acquire(&self.lock)
        cdef size_t size = members_size(&self.groups.table) + self.groups.body_bytes
        lock_release(&self.lock)
        return size

    @property
    def _columns(self):
        lock_acquire(&self.lock)
        columns = self.columns
        lock_release(&self.lock)
        return columns

    cdef Outcome take_window(self, Window* window, size_t width, columns) except? KEY_TOO_LONG:
        cdef bint is_first = self.expect_width(width)
        cdef size_t records_size = self.groups.table.records.size
        cdef PyThreadState* state = detach(window.work)
        cdef Outcome outcome = add_window(window, &self.groups) if window.work else DONE
        attach(state)
        if outcome != DONE:
            self.undo(records_size, True, is_first)
        if self.groups.width and columns is not None:
            self.columns = columns
        return outcome

    cdef int resize_slots(self, size_t count) except -1:
        """Most of the time goes to the system's new pages, so those come first, between yields."""
        cdef size_t part, cleared = 0, size = count * sizeof(Slot)
        cdef char* slots = <char*>try_allocate(size)
        cdef PyThreadState* state
        try:
            while slots and (part := min(size - cleared, <size_t>CLEARED_AT_ONCE)):
                if cleared:
                    yield_gil()
                state = detach(part // 64)
                memset(slots + cleared, 0, part)
                attach(state)
                cleared += part
        except BaseException:
            release(slots, size)
            raise
        lock_acquire_long(&self.lock)
        if slots and 2 * self.groups.table.count < count:  # others may have added keys meanwhile
            state = detach(count // 8)
            members_resize_into(&self.groups.table, slots, count)
            attach(state)
        else:
            release(slots, size)
        lock_release_long(&self.lock)
        return 0

    cdef int take_rows(self, KeyedRows rows, Window* window, columns) except -1:
        cdef int precision = self.groups.precision
        cdef Outcome outcome = DONE
        cdef PyThreadState* state
        if (width := self.groups.width) and rows.width not in (0, width):
            refuse_width(rows.width, width)  # not only under the lock, where a finaliser might run
        while window.has_sketches and outcome == DONE and window.stop < window.rows:
            next_window(window)
            state = detach(window.work)
            outcome = check_sketches(window, precision)
            attach(state)
            yield_gil()
        window.stop = window.work = 0
        while rows.width and outcome == DONE:  # even no rows bring their columns
            next_window(window)
            lock_acquire_long(&self.lock)
            try:
                precision = self.groups.precision
                outcome = self.take_window(window, rows.width, columns)
            finally:
                lock_release_long(&self.lock)
            if window.wanted_slots and outcome == DONE:
                self.resize_slots(window.wanted_slots)
            if window.stop == window.rows:
                break
            yield_gil()
        if outcome == BAD_SKETCH:
            raise sketch_fault(rows, window.bad_row, precision)
        if outcome != DONE:
            raise too_long() if outcome == KEY_TOO_LONG else no_memory()
        return 0

    cdef void return_outgrown(self) noexcept:
        """Keys that grow together leave their old lists behind, which nothing else may ever fit."""
        lock_acquire(&self.lock)
        cdef int64_t grown = self.groups.body_bytes - self.bytes_when_returned
        cdef bint is_due = grown > max(<int64_t>4 << 20, self.groups.body_bytes // 16)
        if is_due or grown < 0:
            self.bytes_when_returned = self.groups.body_bytes
        lock_release(&self.lock)
        if is_due:
            with nogil:
                return_free_pages()

    def _add_rows(self, KeyedRows rows not None, columns, /):
        """Add the rows that are at hand, unless one has a bad sketch."""
        cdef Block block = new_block(sizeof(Window))
        cdef Window* window = <Window*>block.data
        window.chunks, window.rows = &rows.held.chunks, rows.held.rows
        window.has_sketches = rows.has_sketches
        try:
            self.take_rows(rows, window, columns)
        finally:
            release_window(window)
        self.return_outgrown()

    cdef int merge_locked(self, HyperLogLogMapBase other, columns) except -1:
        cdef size_t records_size = self.groups.table.records.size
        cdef Scratch scratch
        if other.groups.precision != self.groups.precision:
            raise RuntimeError("a map's precision changed during the merge")
        if not other.groups.width:
            return 0
        cdef bint is_first = self.expect_width(other.groups.width)
        cdef PyThreadState* state = detach(work_in(&other.groups))
        cdef bint merged = scratch_open(&scratch, self.groups.precision, False) and groups_merge(
            &self.groups, &other.groups, &scratch
        )
        self.groups.body_bytes += scratch_close(&scratch)
        attach(state)
        if not merged:
            self.undo(records_size, False, is_first)
            raise no_memory()
        self.columns = self.columns if columns is None else columns
        return 0

    def _merge(self, HyperLogLogMapBase other not None, columns, /):
        """Merge all of the other, or nothing."""
        if other is not self:
            lock_both(self, other)
            try:
                self.merge_locked(other, columns)
            finally:
                unlock_both(self, other)

    def _has_same(self, HyperLogLogMapBase other not None, /):
        cdef Scratch scratch
        if other is self:
            return True
        lock_both(self, other)
        cdef PyThreadState* state = detach(work_in(&self.groups))
        cdef bint has_room = scratch_open(&scratch, self.groups.precision, False)
        cdef bint same = has_room and groups_equal(&self.groups, &other.groups, &scratch)
        self.groups.body_bytes += scratch_close(&scratch)
        attach(state)
        unlock_both(self, other)
        if not has_room:
            raise no_memory()
        return same

    @property
    def _width(self):
        return self.groups.width

    def _export(self, *, bint counts=False, bint sketches=False):
        """Return the precision, the columns, and the buffers that group_columns.pyx describes:
        three for each part of the keys, the counts or None, and the sketches' two or None."""
        cdef list flat = []
        cdef size_t i, width
        cdef uint64_t numeric
        lock_acquire_long(&self.lock)
        try:
            precision, width, columns = self.groups.precision, self.groups.width, self.columns
            numeric = ~self.groups.spelt_parts if counts else 0
            export_groups(&self.groups, numeric, counts, sketches, flat)
        finally:
            lock_release_long(&self.lock)
        cdef size_t texts = 2 * width + counts + sketches
        strings = None
        if sketches:  # less the room that was not needed
            offsets = flat[texts - 1]
            end = load64((<Block>offsets).data + len(offsets) - 8)
            strings = offsets, memoryview(flat[texts + width])[:end]
        return (
            precision,
            columns,
            [
                (flat[2 * i], flat[2 * i + 1], None if numeric >> i & 1 else flat[texts + i])
                for i in range(width)
            ],
            flat[2 * width] if counts else None,
            strings,
        )

    @classmethod
    def _import(cls, precision, width, columns, buffers, /):
        """Undo `_export` with sketches, or raise ValueError."""
        cdef HyperLogLogMapBase made = cls.__new__(cls)
        made.groups.precision = whole(precision, "precision", 4, 18)
        groups_set_width(&made.groups, whole(width, "the parts of a key", 0, MAX_KEY_PARTS))
        made.columns = columns
        import_groups(&made.groups, list(buffers))
        return made


cdef inline size_t work_in(const Groups* groups) noexcept:
    return 8 * groups.table.count + groups.body_bytes // 16


cdef void lock_both(HyperLogLogMapBase one, HyperLogLogMapBase other) noexcept:
    """Always in the same order, or two merges could wait for each other."""
    lock_acquire_long(&one.lock if &one.lock < &other.lock else &other.lock)
    lock_acquire_long(&other.lock if &one.lock < &other.lock else &one.lock)


cdef void unlock_both(HyperLogLogMapBase one, HyperLogLogMapBase other) noexcept:
    lock_release_long(&one.lock)
    lock_release_long(&other.lock)
