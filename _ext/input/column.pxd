from libc.stdint cimport uint8_t, uint64_t

from .compat cimport Span
from .hashes cimport DECIMAL_ROOM, HashKind
from .items cimport ItemType


cdef enum:
    BLOCK = 256  # items handled together; their spans and digests stay in the first-level cache
    SAMPLED = 251  # one item in so many is measured; a prime, so as not to keep step with the data

cdef enum Layout:
    SPANS       # `values` holds Spans
    INTEGERS    # `width` bytes each, `stride` apart
    PADDED      # `width` bytes each, `stride` apart, less trailing zero bytes: numpy's S
    OFFSETS     # `values` holds offsets of `width` bytes into buffers[0]: Arrow's string
    VIEWS       # `values` holds Arrow's 16-byte views into `buffers`
    DICTIONARY  # INTEGERS that index `dictionary`
    DIGESTS     # already hashed: `values` is the first halves, buffers[0] the second

cdef struct Column:
    Layout layout
    ItemType type
    size_t length
    const char* values
    size_t width
    Py_ssize_t stride
    bint is_signed
    bint is_swapped
    const char** buffers
    const uint8_t* validity  # Arrow's bitmap, or NULL if there are no nulls
    size_t validity_offset
    const Column* dictionary

ctypedef struct Spans:
    size_t count
    Span items[BLOCK]
    char room[BLOCK][DECIMAL_ROOM]

ctypedef struct Digests:
    const uint64_t* a
    const uint64_t* b
    const uint8_t* present  # NULL if all are
    uint64_t a_room[BLOCK]
    uint64_t b_room[BLOCK]
    uint8_t present_room[BLOCK]

cdef size_t chunk_end(
    const Column* column, size_t start, size_t budget, size_t row_work
) noexcept nogil
cdef void column_spans(const Column* column, size_t start, size_t count, Spans* out) noexcept nogil
cdef void column_digests(
    const Column* column, size_t start, size_t count, HashKind kind, Digests* out
) noexcept nogil
cdef void digest_signed(
    const uint64_t* integers, size_t count, HashKind kind, uint64_t* a, uint64_t* b
) noexcept nogil
cdef void digest_spans(
    const Span* spans, size_t count, HashKind kind, uint64_t* a, uint64_t* b
) noexcept nogil


cdef class Columns:
    cdef Column column
    cdef bint advance(self) except -1


cdef inline bint is_present(const Column* column, size_t row) noexcept nogil:
    row += column.validity_offset
    return not column.validity or column.validity[row >> 3] >> (row & 7) & 1


cdef inline size_t rows_like_sample(size_t sample_work, size_t budget) noexcept nogil:
    """How many rows a sample stands for: fewer, if so many would be past the budget."""
    return SAMPLED if SAMPLED * sample_work <= budget else 1 + budget // sample_work
