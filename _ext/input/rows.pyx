"""The rows of a table as items, spelt as tuples are. A row of one column is that column's item."""

cimport cython
from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint64_t
from libc.string cimport memset

from .column cimport (
    BLOCK,
    OFFSETS,
    chunk_end,
    column_slice,
    column_spans,
    is_present,
)
from .compat cimport Span
from .items cimport ROW, TYPED_PARTS, with_part
from .locks cimport attach, detach
from .memory cimport Block, buffer_release, buffer_try_room, new_block
from .spellings cimport PART_OVERHEAD, write_part


cdef enum:
    BLOCK_BYTES = 1 << 20  # long rows make a short block
    SPELT_AT_ONCE = 1 << 16  # short parts, whose text stays in the second-level cache


cdef Py_ssize_t check_width(Py_ssize_t width) except -1:
    if not 1 <= width <= MAX_COLUMNS:
        raise ValueError(f"a table must have from 1 to {MAX_COLUMNS:,} columns, not {width:,}")
    return width


cdef Column rows_of(const Column* parts, size_t width) noexcept nogil:
    cdef Column rows
    memset(&rows, 0, sizeof(Column))
    rows.layout, rows.parts, rows.width, rows.length = ROWS, parts, width, parts[0].length
    return rows


cdef size_t rows_in_block(
    const Spans* parts, size_t width, size_t count, size_t* size
) noexcept nogil:
    """Return how many of the rows to copy at one go, and set `size` to their bytes."""
    cdef size_t i, place, total = 0
    for place in range(width):
        for i in range(min(count, parts[place].count)):
            total += parts[place].items[i].size
    size[0] = total
    if total > BLOCK_BYTES and count > 1:
        return rows_in_block(parts, width, count // 2, size)
    return count


cdef size_t append_rows(
    const Column* column, size_t start, size_t count, RowText* room, uint64_t* ends
) noexcept nogil:
    """Append up to BLOCK rows to `room.text`, and return how many: 0 if memory ran out.

    A null row is spelt as a row of nulls.
    """
    cdef size_t i, place, size = 0, width = column.width
    cdef Spans* parts = <Spans*>buffer_try_room(&room.parts, width * sizeof(Spans))
    if not parts:
        return 0
    for place in range(width):
        column_spans(&column.parts[place], column.offset + start, count, &parts[place])
        for i in range(count if column.validity else 0):
            if not is_present(column, start + i):
                parts[place].items[i] = Span(NULL, 0)
    count = rows_in_block(parts, width, count, &size)
    cdef char* out = buffer_try_room(&room.text, size + count * width * PART_OVERHEAD)
    cdef char* text = room.text.data
    if not out:
        return 0
    for i in range(count):
        for place in range(width):
            out = write_part(out, parts[place].items[i])
        ends[i] = out - text
    room.text.size = out - text
    return count


cdef size_t read_rows(
    const Column* column, size_t start, size_t count, RowText* room, Spans* out
) noexcept nogil:
    """Like `column_spans`, for ROWS too. Return how many were read: 0 if memory ran out."""
    cdef uint64_t ends[BLOCK + 1]
    cdef size_t i
    if column.layout != ROWS:
        column_spans(column, start, count, out)
    elif column.width == 1:
        column_spans(column.parts, column.offset + start, count, out)
        for i in range(count if column.validity else 0):
            if not is_present(column, start + i):
                out.items[i] = Span(NULL, 0)
    else:
        ends[0] = room.text.size = 0
        out.count = append_rows(column, start, count, room, ends + 1)
        for i in range(out.count):
            out.items[i] = Span(room.text.data + ends[i], ends[i + 1] - ends[i])
    return out.count


cdef void release_rows(RowText* room) noexcept nogil:
    buffer_release(&room.text)
    buffer_release(&room.parts)


@cython.final
@cython.internal
cdef class SpeltRows(Columns):
    """Turns ROWS into text, a part at a time. Unlike other sources, it reuses its memory."""

    cdef Columns source
    cdef Column unread
    cdef RowText room

    def __dealloc__(self):
        release_rows(&self.room)

    cdef int take_lone_column(self) except -1:
        cdef Column* rows = &self.unread
        cdef size_t row
        cdef Block validity
        self.column = column_slice(rows.parts, rows.offset, rows.offset + rows.length)
        if rows.validity:  # a null in either is a null
            self.owner = validity = new_block(rows.length // 8 + 1)
            for row in range(rows.length):
                if is_present(rows, row) and is_present(&self.column, row):
                    validity.data[row // 8] |= 1 << row % 8
            self.column.validity, self.column.offset = <const unsigned char*>validity.data, 0
        rows.length = 0
        return 0

    cdef TypeCode type_of(self, size_t row) noexcept:
        cdef TypeCode type = ROW
        cdef size_t place
        for place in range(min(self.unread.width, <size_t>TYPED_PARTS)):
            type = with_part(type, place, part_type(&self.unread, row, place))
        return type

    cdef int spell(self, size_t count) except -1:
        cdef Column* rows = &self.unread
        cdef size_t i, done = 0, step = 1
        cdef bint has_types = any([rows.parts[i].types != NULL for i in range(rows.width)])
        cdef Block block = new_block(8 * (count + 1 + has_types * count))
        cdef uint64_t* offsets = <uint64_t*>block.data
        self.room.text.size = 0
        cdef PyThreadState* state = detach(count * rows.width)
        while step and done < count:
            step = min(<size_t>BLOCK, count - done)
            step = append_rows(rows, done, step, &self.room, offsets + 1 + done)
            done += step
        attach(state)
        if not step:
            raise MemoryError("cannot allocate the text of a table's rows")
        for i in range(count if has_types else 0):
            offsets[count + 1 + i] = self.type_of(i)
        self.column, self.owner = column_slice(rows, 0, count), block
        self.column.layout, self.column.width, self.column.stride = OFFSETS, 8, 8
        self.column.values, self.column.buffers = block.data, <const char**>&self.room.text.data
        self.column.type = self.type_of(0)
        self.column.types = offsets + count + 1 if has_types else NULL
        rows[0] = column_slice(rows, count, rows.length)
        return 0

    cdef bint advance(self) except -1:
        while not self.unread.length:
            if not self.source.advance():
                return False
            self.unread = self.source.column
        if self.unread.width == 1:
            self.take_lone_column()
        else:
            self.spell(chunk_end(&self.unread, 0, SPELT_AT_ONCE, 1))
        return True


cdef Columns without_rows(Columns source):
    """Return a source of the same items in which no column is ROWS."""
    if source.names is None:
        return source
    cdef SpeltRows spelt = SpeltRows.__new__(SpeltRows)
    spelt.source = source
    return spelt
