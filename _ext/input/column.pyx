"""A column is a run of items in someone else's memory, which any thread can read in any order."""

from libc.stdint cimport int32_t, int64_t

from .compat cimport load32, load64, prefetch
from .hashes cimport decimal_text
from .locks cimport work_of
from .processor cimport vector_level


cdef extern from "hash_lanes.h" nogil:
    void hash_spans(
        int level, HashKind kind, const Span* spans, size_t count, uint64_t* a, uint64_t* b
    )
    void hash_integers(
        int level, HashKind kind, const uint64_t* integers, bint is_signed, size_t count,
        uint64_t* a, uint64_t* b
    )


cdef class Columns:
    """A source of columns. It keeps the memory of `column` alive until the next `advance`."""

    cdef bint advance(self) except -1:
        """Move `column` to the next one, or return False at the end."""
        return False


cdef inline uint64_t integer_at(const Column* column, size_t row) noexcept nogil:
    cdef const char* at = column.values + <Py_ssize_t>row * column.stride
    cdef uint64_t bits = 0
    cdef size_t i, spare = 64 - 8 * column.width
    if column.width >= 4 and not column.is_swapped:
        bits = load64(at) if column.width == 8 else load32(at)
    else:
        for i in range(column.width):
            bits = bits << 8 | <uint8_t>at[i if column.is_swapped else column.width - 1 - i]
    return <uint64_t>(<int64_t>(bits << spare) >> spare) if column.is_signed else bits


cdef inline Span offset_span(const char* offsets, size_t width, const char* data) noexcept nogil:
    cdef size_t begin = load32(offsets) if width == 4 else load64(offsets)
    cdef size_t end = load32(offsets + 4) if width == 4 else load64(offsets + 8)
    return Span(data + begin, end - begin)


cdef inline Span view_span(const char* view, const char** buffers) noexcept nogil:
    cdef size_t size = load32(view)
    if size <= 12:
        return Span(view + 4, size)
    return Span(buffers[<int32_t>load32(view + 8)] + load32(view + 12), size)


cdef Span span_at(const Column* column, size_t row, char* room) noexcept nogil:
    cdef Span span
    if row >= column.length or not is_present(column, row):
        return Span(NULL, 0)
    if column.layout == OFFSETS:
        return offset_span(column.values + row * column.width, column.width, column.buffers[0])
    if column.layout == VIEWS:
        return view_span(column.values + 16 * row, column.buffers)
    if column.layout == INTEGERS:
        return decimal_text(integer_at(column, row), column.is_signed, room)
    if column.layout == DICTIONARY:
        return span_at(column.dictionary, integer_at(column, row), room)
    if column.layout == SPANS:
        return (<const Span*>column.values)[row]
    span = Span(column.values + <Py_ssize_t>row * column.stride, column.width)
    while span.size >= 8 and not load64(span.data + span.size - 8):
        span.size -= 8
    while span.size and not span.data[span.size - 1]:
        span.size -= 1
    return span


cdef size_t chunk_end(
    const Column* column, size_t start, size_t budget, size_t row_work
) noexcept nogil:
    """Where to stop for `budget` short items' work, if using a row takes `row_work` of them."""
    cdef char room[DECIMAL_ROOM]
    cdef size_t step, each, work = 0
    if column.layout == INTEGERS or column.layout == DIGESTS:
        return min(column.length, start + 1 + budget // row_work)
    while start < column.length and work < budget:
        each = row_work - 1 + work_of(span_at(column, start, room).size)
        step = rows_like_sample(each, budget)
        start, work = start + step, work + step * each
    return min(column.length, start)


cdef void column_spans(const Column* column, size_t start, size_t count, Spans* out) noexcept nogil:
    """Read up to BLOCK rows. A null has no data."""
    cdef const char* values = column.values
    cdef const char** buffers = column.buffers
    cdef size_t i, width = column.width
    out.count = count
    if column.layout == OFFSETS and not column.validity:
        for i in range(count):
            out.items[i] = offset_span(values + (start + i) * width, width, buffers[0])
            prefetch(out.items[i].data)
    elif column.layout == VIEWS and not column.validity:
        for i in range(count):
            out.items[i] = view_span(values + 16 * (start + i), buffers)
            prefetch(out.items[i].data)
    else:
        for i in range(count):
            out.items[i] = span_at(column, start + i, out.room[i])


cdef void digest_spans(
    const Span* spans, size_t count, HashKind kind, uint64_t* a, uint64_t* b
) noexcept nogil:
    hash_spans(vector_level, kind, spans, count, a, b)


cdef void digest_signed(
    const uint64_t* integers, size_t count, HashKind kind, uint64_t* a, uint64_t* b
) noexcept nogil:
    hash_integers(vector_level, kind, integers, True, count, a, b)


cdef void digest_integers(
    const Column* column, size_t start, size_t count, HashKind kind, Digests* out
) noexcept nogil:
    cdef uint64_t widened[BLOCK]
    cdef const uint64_t* integers = <const uint64_t*>column.values + start
    cdef size_t i
    widened[0] = 0  # for the compiler, which cannot see that `count` is never 0
    if column.width != 8 or column.stride != 8 or column.is_swapped or <size_t>column.values & 7:
        integers = widened
        for i in range(count):
            widened[i] = integer_at(column, start + i)
    hash_integers(vector_level, kind, integers, column.is_signed, count, out.a_room, out.b_room)


cdef void column_digests(
    const Column* column, size_t start, size_t count, HashKind kind, Digests* out
) noexcept nogil:
    """Hash up to BLOCK rows. A null gets a digest too, and is marked in `out.present`."""
    cdef Spans spans
    cdef size_t i
    out.a, out.b, out.present = out.a_room, out.b_room, NULL
    if column.layout == DIGESTS:
        out.a = <const uint64_t*>column.values + start
        out.b = <const uint64_t*>column.buffers[0] + start
    elif column.layout == INTEGERS:
        digest_integers(column, start, count, kind, out)
    else:
        column_spans(column, start, count, &spans)
        digest_spans(spans.items, count, kind, out.a_room, out.b_room)
        if column.validity or column.layout == DICTIONARY or column.layout == SPANS:
            out.present = out.present_room
            for i in range(count):
                out.present_room[i] = spans.items[i].data != NULL
    if column.validity and not out.present:
        out.present = out.present_room
        for i in range(count):
            out.present_room[i] = is_present(column, start + i)
