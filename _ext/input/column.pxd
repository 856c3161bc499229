from libc.stdint cimport int64_t, uint8_t, uint64_t

from .compat cimport Span
from .hashes cimport HashKind
from .items cimport TypeCode
from .spellings cimport SPELLING_ROOM


cdef enum:
    BLOCK = 256  # items handled together; their spans and digests stay in the first-level cache
    SAMPLED = 251  # one item in so many is measured; a prime, so as not to keep step with the data

cdef enum Layout:
    SPANS       # `values` holds Spans
    INTEGERS    # `width` bytes each, `stride` apart
    PADDED      # `width` bytes each, `stride` apart, less trailing zero bytes: numpy's S
    FIXED       # the same, whole
    UUIDS       # FIXED, of 16 bytes
    DECIMALS    # FIXED: little-endian integers that are 10 ** `scale` times too large
    DATES       # INTEGERS, `scale` to a day
    TIMESTAMPS  # INTEGERS, `scale` to a second
    OFFSETS     # `values` holds offsets of `width` bytes into buffers[0]: Arrow's string
    VIEWS       # `values` holds Arrow's 16-byte views into `buffers`
    DICTIONARY  # INTEGERS that index `dictionary`
    DIGESTS     # already hashed: `values` is the first halves, buffers[0] the second
    ROWS        # `width` columns in `parts`, none of them ROWS. Only rows.pyx reads these.

cdef struct Column:
    Layout layout
    TypeCode type
    const TypeCode* types  # of each row, if they differ
    size_t length
    const char* values
    size_t width
    Py_ssize_t stride
    int64_t scale
    bint is_signed
    bint is_swapped
    const char** buffers
    const uint8_t* validity  # Arrow's bitmap, or NULL if there are no nulls
    size_t offset            # where row 0 is in `validity` and in `parts`
    const Column* dictionary
    const Column* parts

ctypedef struct Spans:
    size_t count
    Span items[BLOCK]
    char room[BLOCK * SPELLING_ROOM]

ctypedef struct Digests:
    const uint64_t* a
    const uint64_t* b
    const uint8_t* present  # NULL if all are
    uint64_t a_room[BLOCK]
    uint64_t b_room[BLOCK]
    uint8_t present_room[BLOCK]

cdef Column column_slice(const Column* column, size_t start, size_t stop) noexcept nogil
cdef void widen(const Column* column, size_t start, size_t count, uint64_t* out) noexcept nogil
cdef Span span_at(const Column* column, size_t row, char* room) noexcept nogil
cdef size_t first_fraction(const Column* column) noexcept nogil
cdef size_t work_at(const Column* column, size_t row) noexcept nogil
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
    cdef object owner        # with this object, it keeps the memory of `column` alive
    cdef object names        # of a table's columns, else None
    cdef object arrow_types  # of each column, as probds/_key_columns.py describes, else None
    cdef bint advance(self) except -1


cdef inline bint is_present(const Column* column, size_t row) noexcept nogil:
    row += column.offset
    return not column.validity or column.validity[row >> 3] >> (row & 7) & 1


cdef inline TypeCode type_at(const Column* column, size_t row) noexcept nogil:
    return column.types[row] if column.types else column.type


cdef inline size_t rows_like_sample(size_t sample_work, size_t budget) noexcept nogil:
    """How many rows a sample stands for: fewer, if so many would be past the budget."""
    return SAMPLED if SAMPLED * sample_work <= budget else 1 + budget // sample_work
