from .column cimport BLOCK, Column, Columns, Spans
from .hashes cimport HashKind
from .items cimport TypeCode
from .memory cimport Buffer


cdef enum:
    CHUNK = 1 << 20  # short items that a sketch takes at one go: some milliseconds
    # Any probe of more memory may fault a page in, from the disk or as 2 MB of new zeros.
    # So its chunks start short, and follow the clock.
    LARGE_MEMORY = 32 << 20


cdef class Batch:
    cdef Columns columns  # the source is either these, or objects
    cdef object objects   # the list or tuple being read
    cdef object more      # an iterator of further objects, or None
    cdef object failure   # what `more` raised, held back until the items before it are used
    cdef object held
    cdef bint is_whole    # the source is in memory, so it can be checked before it is used
    cdef bint has_column
    cdef size_t position
    cdef size_t since_yield
    cdef size_t length_hint
    cdef Buffer halves[2]
    cdef const char* second_halves
    cdef Column hashed

    cdef Spans spans
    cdef TypeCode types[BLOCK]

    cdef bint next_spans(self) except -1
    cdef const Column* next_column(self, HashKind kind) except? NULL

    cdef bint gather(self) except -1
    cdef int yield_after_spans(self) except -1
    cdef int read_objects(self) except -1
    cdef bint read_plain_objects(self, objects, size_t start, size_t count) except -1
    cdef Py_ssize_t hash_objects(self, HashKind kind) except -1


cdef Batch open_batch(object source)
cdef Batch open_checked_batch(object source)


cdef inline void pace(size_t* budget, double seconds, bint has_more) noexcept:
    """Set the next chunk's budget, less one, by how long the last took."""
    if seconds > 0.04:
        budget[0] = (budget[0] + 1) // 4
    elif seconds < 0.01 and has_more:
        budget[0] = min(2 * (budget[0] + 1), <size_t>CHUNK)
