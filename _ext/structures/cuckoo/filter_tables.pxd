from libc.stdint cimport uint8_t, uint64_t

from .column cimport Column, Digests
from .cuckoo_chain cimport Action, Shape, Table
from .hashes cimport Digest, HashKind
from .locks cimport Lock


cdef enum:
    NO_MEMORY = 8  # beside the core's ALL_FULL and NO_PLACE


cdef class FilterTables:
    cdef Lock lock
    cdef Table* tables
    cdef size_t length
    cdef size_t room  # for tables
    cdef list blocks  # each table's slots
    cdef HashKind hash_kind
    cdef uint64_t stated_capacity
    cdef double stated_error_rate
    cdef size_t chunk_budgets[2]  # for a chunk of lookups, and of changes, in large tables

    cdef int require_tables(self) except -1
    cdef int append_table(self, Shape shape, saved) except -1
    cdef int make_chain(self, uint64_t items, bint ages, saved) except -1
    cdef Shape next_shape(self, size_t length) except *
    cdef void drop_table(self) noexcept nogil
    cdef void drop_empty_tables(self, uint64_t eighths) noexcept nogil
    cdef void release_dropped(self) noexcept
    cdef int copy_tables(self, FilterTables source) except -1
    cdef int take_over(self, FilterTables other) except -1
    cdef uint64_t live_slots(self, unsigned ahead) noexcept
    cdef int finish_step(self, Action action, Digest digest, int result) except -1
    cdef size_t work_block(
        self, Action action, const Digests* digests, size_t count, uint8_t* answers
    ) noexcept nogil
    cdef size_t work_chunk(
        self, Action action, const Column* column, size_t start, uint8_t* answers
    ) except? 0
    cdef bytearray work_batch(self, batch, Action action, bint wants_answers)

    # For a subclass to override:
    cdef double read_clock(self) except? -1
    cdef void catch_up(self, double now) noexcept
    cdef bint is_plain(self) noexcept nogil
    cdef void fetch(self, Digest digest) noexcept nogil
    cdef int step(self, Action action, Digest digest) noexcept nogil
    cdef int make_room(self, int result) except -1
    cdef size_t size_beside_tables(self) noexcept
