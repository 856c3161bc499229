"""A column is a run of items in someone else's memory, which any thread can read in any order."""

from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from .compat cimport load32, load64, prefetch
from .hashes cimport decimal_text
from .locks cimport work_of
from .processor cimport vector_level
from .spellings cimport (
    date_text,
    floor_divide,
    timestamp_text,
    unscaled_text,
    uuid_text,
    wide_integer_text,
)


cdef extern from "hash_lanes.h" nogil:
    void hash_spans(
        int level, HashKind kind, const Span* spans, size_t count, uint64_t* a, uint64_t* b
    )
    void hash_integers(
        int level, HashKind kind, const uint64_t* integers, bint is_signed, size_t count,
        uint64_t* a, uint64_t* b
    )


cdef class Columns:
    """A source of columns. Whoever needs one after the next `advance` keeps its `owner`."""

    cdef bint advance(self) except -1:
        """Move `column` to the next one, or return False at the end."""
        return False


cdef Column column_slice(const Column* column, size_t start, size_t stop) noexcept nogil:
    cdef Column part = column[0]
    part.length, part.offset = stop - start, column.offset + start
    if start and part.values:
        part.values += <Py_ssize_t>start * column.stride
    if part.types:
        part.types += start
    return part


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


cdef void widen(const Column* column, size_t start, size_t count, uint64_t* out) noexcept nogil:
    """Read rows of integers as 64 bits."""
    cdef Column rows = column[0]  # or each write would have it read again
    cdef const char* first = rows.values + <Py_ssize_t>start * rows.stride
    cdef bint is_plain = rows.stride == <Py_ssize_t>rows.width and not rows.is_swapped
    cdef size_t i
    if is_plain and rows.width == 8:
        memcpy(out, first, 8 * count)
    elif is_plain and rows.width == 4:
        for i in range(count):
            word = load32(first + 4 * i)
            out[i] = <int64_t><int32_t>word if rows.is_signed else word
    else:
        for i in range(count):
            out[i] = integer_at(&rows, start + i)


cdef inline Span offset_span(const char* offsets, size_t width, const char* data) noexcept nogil:
    cdef size_t begin = load32(offsets) if width == 4 else load64(offsets)
    cdef size_t end = load32(offsets + 4) if width == 4 else load64(offsets + 8)
    return Span(data + begin, end - begin)


cdef inline Span view_span(const char* view, const char** buffers) noexcept nogil:
    cdef size_t size = load32(view)
    if size <= 12:
        return Span(view + 4, size)
    return Span(buffers[<int32_t>load32(view + 8)] + load32(view + 12), size)


cdef inline Span time_span(const Column* column, int64_t ticks, char* room) noexcept nogil:
    if column.layout == TIMESTAMPS:
        return timestamp_text(ticks, column.scale, room)
    return date_text(ticks if column.scale == 1 else floor_divide(ticks, column.scale), room)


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
    if column.layout in (DATES, TIMESTAMPS):
        return time_span(column, integer_at(column, row), room)
    span = Span(column.values + <Py_ssize_t>row * column.stride, column.width)
    if column.layout == FIXED:
        return span
    if column.layout == UUIDS:
        return uuid_text(span.data, room)
    if column.layout == DECIMALS:
        span = wide_integer_text(span.data, span.size, column.is_signed, room)
        return unscaled_text(span, column.scale, room)
    while span.size >= 8 and not load64(span.data + span.size - 8):
        span.size -= 8
    while span.size and not span.data[span.size - 1]:
        span.size -= 1
    return span


cdef size_t first_fraction(const Column* column) noexcept nogil:
    """Return the first row with a fraction, of DECIMALS or their DICTIONARY, or the length."""
    cdef char room[SPELLING_ROOM]
    cdef const Column* values = column.dictionary if column.layout == DICTIONARY else column
    cdef size_t row, at
    for row in range(column.length):
        at = integer_at(column, row) if column.layout == DICTIONARY else row
        if is_present(column, row) and at < values.length and is_present(values, at):
            if not span_at(values, at, room).data:
                return row
    return column.length


cdef size_t work_at(const Column* column, size_t row) noexcept nogil:
    cdef char room[SPELLING_ROOM]
    cdef size_t i, work = 0
    if column.layout != ROWS:
        return work_of(span_at(column, row, room).size)
    for i in range(column.width):
        work += work_at(&column.parts[i], column.offset + row)
    return work


cdef size_t chunk_end(
    const Column* column, size_t start, size_t budget, size_t row_work
) noexcept nogil:
    """Where to stop for `budget` short items' work, if using a row takes `row_work` of them."""
    cdef size_t step, each, work = 0
    if column.layout == INTEGERS or column.layout == DIGESTS:
        return min(column.length, start + 1 + budget // row_work)
    while start < column.length and work < budget:
        each = row_work - 1 + work_at(column, start)
        step = rows_like_sample(each, budget)
        start, work = start + step, work + step * each
    return min(column.length, start)


cdef void time_spans(const Column* column, size_t start, size_t count, Spans* out) noexcept nogil:
    """Dates and hours repeat, so a block's are spelt once, unless they meet in `spelt_at`."""
    cdef uint64_t ticks[BLOCK]
    cdef uint8_t spelt_at[256]
    cdef size_t i, slot
    widen(column, start, count, ticks)
    memset(spelt_at, 0, sizeof(spelt_at))
    for i in range(count):
        slot = ticks[i] * 0x9e3779b97f4a7c15ULL >> 56
        if i and ticks[spelt_at[slot]] == ticks[i]:
            out.items[i] = out.items[spelt_at[slot]]
        else:
            out.items[i] = time_span(column, ticks[i], out.room + SPELLING_ROOM * i)
            spelt_at[slot] = i


cdef void looked_up_spans(
    const Column* column, size_t start, size_t count, Spans* out
) noexcept nogil:
    cdef Column values = column.dictionary[0]
    cdef uint64_t rows[BLOCK]
    cdef const char* offsets
    cdef size_t i, row
    widen(column, start, count, rows)
    for i in range(count):
        row = rows[i]
        if not (is_present(column, start + i) and row < values.length and is_present(&values, row)):
            out.items[i] = Span(NULL, 0)
        elif values.layout == VIEWS:
            out.items[i] = view_span(values.values + 16 * row, values.buffers)
        else:
            offsets = values.values + row * values.width
            out.items[i] = offset_span(offsets, values.width, values.buffers[0])
        prefetch(out.items[i].data)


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
    elif column.layout in (DATES, TIMESTAMPS) and not column.validity:
        time_spans(column, start, count, out)
    elif column.layout == DICTIONARY and column.dictionary.layout in (OFFSETS, VIEWS):
        looked_up_spans(column, start, count, out)
    else:
        for i in range(count):
            out.items[i] = span_at(column, start + i, out.room + SPELLING_ROOM * i)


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
    widened[0] = 0  # for the compiler, which cannot see that `count` is never 0
    if column.width != 8 or column.stride != 8 or column.is_swapped or <size_t>column.values & 7:
        integers = widened
        widen(column, start, count, widened)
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
