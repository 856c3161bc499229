"""A column of a file as text, whichever reader it came from, so that all formats count alike.

Promise  Text has no white space around it, as after str.strip. Other values have the spelling of
         items. An empty cell is a null.
Layout   Arrow's large string: the cells back to back, the offset of each, and a validity bitmap.
Threads  Cells do not change once made, and one consumer reads them. Long ones are made without
         the GIL.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy, memset

from .chunks cimport held, zipped
from .column cimport BLOCK, OFFSETS, Column, Columns, Spans, column_spans
from .compat cimport Span, copy_short
from .hashes cimport DECIMAL_ROOM
from .items cimport BYTES, ROW, TEXT, TypeCode, integer_in_place, read_plain, span_in_place
from .locks cimport attach, detach
from .memory cimport Buffer, buffer_release, buffer_room, buffer_try_room
from .rows cimport check_width
from .sources cimport columns_of
from .spellings cimport PART_OVERHEAD, are_same, write_part


cdef extern from "Python.h":
    bint Py_UNICODE_ISSPACE(unsigned character) nogil  # it only reads tables


cdef inline bint is_space(const uint8_t* at, size_t size) noexcept nogil:
    """Whether these bytes are one character of white space. None takes more than three."""
    if size == 1:
        return at[0] <= 32 and Py_UNICODE_ISSPACE(at[0])
    if size == 2:
        return at[0] == 0xc2 and at[1] in (0x85, 0xa0)
    return 0xe1 <= at[0] <= 0xe3 and Py_UNICODE_ISSPACE(
        (at[0] & 15) << 12 | (at[1] & 63) << 6 | at[2] & 63
    )


cdef inline Span trimmed(Span text) noexcept nogil:
    cdef const uint8_t* start = <const uint8_t*>text.data
    cdef const uint8_t* end = start + text.size
    cdef size_t size = 1
    if not text.size or (32 < start[0] < 128 and 32 < (end - 1)[0] < 128):
        return text
    while size <= min(<size_t>3, <size_t>(end - start)):
        if is_space(start, size):
            start, size = start + size, 1
        elif is_space(end - size, size):
            end, size = end - size, 1
        else:
            size += 1
    return Span(<const char*>start, end - start)


@cython.final
cdef class Cells(Columns):
    """Made by the functions below."""

    cdef Buffer text
    cdef Buffer offsets
    cdef Buffer validity
    cdef readonly size_t null_count
    cdef bint is_read

    def __cinit__(self):
        buffer_room(&self.text, 0)
        (<uint64_t*>buffer_room(&self.offsets, 8))[0] = 0
        self.offsets.size = 8

    def __dealloc__(self):
        buffer_release(&self.text)
        buffer_release(&self.offsets)
        buffer_release(&self.validity)

    cdef inline Span at(self, size_t row) noexcept nogil:
        cdef const uint64_t* offset = <const uint64_t*>self.offsets.data + row
        if offset[1] == offset[0]:
            return Span(NULL, 0)
        return Span(self.text.data + offset[0], offset[1] - offset[0])

    cdef bint append(self, Span* cells, size_t count, bint trims) noexcept nogil:
        """Return False if memory ran out."""
        cdef size_t i, size = 0
        for i in range(count):
            size += cells[i].size
        cdef uint64_t* ends = <uint64_t*>buffer_try_room(&self.offsets, 8 * count)
        cdef char* out = buffer_try_room(&self.text, size)
        cdef const char* text = self.text.data
        if not ends or not out:
            return False
        for i in range(count):
            cell = trimmed(cells[i]) if trims else cells[i]
            out = copy_short(out, cell.data, cell.size)
            ends[i] = out - text
        self.text.size = out - text
        self.offsets.size += 8 * count
        return True

    cdef bint append_column(self, const Column* column) noexcept nogil:
        cdef Spans spans
        cdef size_t start = 0
        while start < column.length:
            column_spans(column, start, min(<size_t>BLOCK, column.length - start), &spans)
            if not self.append(spans.items, spans.count, column.type == TEXT):
                return False
            start += spans.count
        return True

    cdef Cells finished(self):
        cdef const uint64_t* offsets = <const uint64_t*>self.offsets.data
        cdef size_t row, nulls = 0, length = self.offsets.size // 8 - 1
        cdef uint8_t* validity
        for row in range(length):  # a difference of zero alone borrows from the top bit
            nulls += offsets[row + 1] - offsets[row] - 1 >> 63
        if nulls:
            validity = <uint8_t*>buffer_room(&self.validity, length // 8 + 1)
            memset(validity, 0, length // 8 + 1)
            for row in range(length):
                validity[row // 8] |= (offsets[row + 1] > offsets[row]) << row % 8
            self.column.validity = validity
        self.column.layout, self.column.width, self.column.stride = OFFSETS, 8, 8
        self.column.values, self.column.buffers = self.offsets.data, <const char**>&self.text.data
        self.column.length, self.null_count = length, nulls
        return self

    cdef bint is_text(self) except -1:
        cdef size_t row
        try:
            if self.text.data[:self.text.size].decode().isascii():
                return True
        except UnicodeDecodeError:
            return False
        for row in range(self.column.length):
            if (cell := self.at(row)).size and cell.data[0] & 0xc0 == 0x80:
                return False
        return True

    cdef bint advance(self) except -1:
        self.is_read, was_read = True, self.is_read
        return not was_read

    def __len__(self):
        return self.column.length

    def __contains__(self, bytes cell not None):
        cdef Span wanted = Span(cell, len(cell))
        cdef size_t row
        for row in range(self.column.length if wanted.size else 0):
            found = self.at(row)
            if found.size == wanted.size and found.data[0] == wanted.data[0]:
                if are_same(found, wanted):
                    return True
        return not wanted.size and self.null_count > 0

    def tolist(self):
        """Return each cell's bytes, which for a null are empty."""
        cdef const uint64_t* offsets = <const uint64_t*>self.offsets.data
        cdef size_t row
        return [self.text.data[offsets[row]:offsets[row + 1]] for row in range(self.column.length)]

    def __reduce__(self):
        return unpickled, (self.text.data[:self.text.size], self.offsets.data[8:self.offsets.size])


def unpickled(bytes text not None, bytes ends not None, /):
    cdef Cells cells = Cells()
    cdef size_t row
    memcpy(buffer_room(&cells.text, len(text)), <const char*>text, len(text))
    memcpy(buffer_room(&cells.offsets, len(ends)), <const char*>ends, len(ends))
    cells.text.size, cells.offsets.size = len(text), 8 + len(ends) // 8 * 8
    cdef const uint64_t* offsets = <const uint64_t*>cells.offsets.data
    for row in range(<size_t>len(ends) // 8):
        if not offsets[row] <= offsets[row + 1] <= cells.text.size:
            raise ValueError("the offsets of these cells are damaged")
    return cells.finished()


def column_cells(source, /):
    """Copy an Arrow column or Lines."""
    cdef Columns columns = columns_of(source, False)
    cdef Cells cells = Cells()
    cdef PyThreadState* state
    if columns is None or columns.names is not None:
        raise TypeError(f"cells come from one column, not from a {type(source).__name__}")
    while columns.advance():
        state = detach(columns.column.length)
        has_room = cells.append_column(&columns.column)
        attach(state)
        if not has_room:
            raise MemoryError("cannot allocate a column's cells")
    return cells.finished()


def value_cells(list values not None, spell, /):
    """Copy objects. `spell` gives the text of those that are not plain text, bytes or ints."""
    cdef Cells cells = Cells()
    cdef char room[DECIMAL_ROOM]
    cdef uint64_t integer
    cdef TypeCode type
    cdef Span span
    for value in values:
        if value is None:
            span = Span(NULL, 0)
        elif integer_in_place(<PyObject*>value, &integer):
            read_plain(<PyObject*>value, &span, &type, room)
        elif not span_in_place(<PyObject*>value, &span.data, &span.size):
            text = value if isinstance(value, str) else spell(value)
            spelt = str.encode(text, "utf-8", "backslashreplace")  # JSON can hold half a character
            span = Span(spelt, len(spelt))
        if not cells.append(&span, 1, not isinstance(value, bytes)):
            raise MemoryError("cannot allocate a column's cells")
    return cells.finished()


cdef list checked(parts):
    cdef list listed = list(parts)
    cdef Cells part
    check_width(len(listed))
    for part in listed:
        if len(part) != len(listed[0]):
            raise ValueError("the parts of a key must have equal lengths")
    return listed


def joined(parts, /):
    """Return each row of the parts as one item, spelt as a tuple. One of only nulls is a null."""
    cdef list listed = checked(parts)
    cdef Cells part = listed[0], rows = Cells()
    cdef size_t row, size = 0, width = len(listed), length = part.column.length
    if width == 1:
        return part
    for part in listed:
        size += part.text.size + length * PART_OVERHEAD
    cdef char* out = buffer_room(&rows.text, size)
    cdef uint64_t* ends = <uint64_t*>buffer_room(&rows.offsets, 8 * length)
    for row in range(length):
        start = out
        for part in listed:
            out = write_part(out, part.at(row))
        if <size_t>(out - start) == width:
            out = start
        ends[row] = out - rows.text.data
    rows.text.size, rows.offsets.size = out - rows.text.data, 8 + 8 * length
    rows.column.type = ROW
    return rows.finished()


def group_keys(parts, names, /):
    """Return the parts as a table of keys for a map, which gives them back as text if they are."""
    cdef list listed = checked(parts)
    cdef Cells part
    for part in listed:
        part.column.type = TEXT if part.is_text() else BYTES
    cdef Columns table = zipped(listed, ["keys"] * len(listed))
    if names is not None:
        if len(names) != len(listed):
            raise ValueError("each part of a key must have one name")
        table.names, table.arrow_types = list(map(str, names)), [None] * len(listed)
    return held(table)
