"""Columns from Python objects, among which None is a null. Their bytes are copied as they come."""

from itertools import chain

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from .column cimport OFFSETS, Column
from .compat cimport Span
from .items cimport NOTHING, Item, TypeCode, loaded, plain_or_null, read_plain
from .locks cimport work_of, yield_gil
from .memory cimport Block, Buffer, buffer_release, buffer_room, new_block
from .rows cimport check_width, rows_of


cdef enum:
    MOST_WORK = 1 << 14  # short items in a chunk

ctypedef struct Cells:  # one column of a chunk
    Buffer text
    Buffer offsets
    Buffer types     # of every row, from the first whose type is another than `type`
    Buffer validity
    TypeCode type
    bint has_nulls


@cython.final
@cython.internal
cdef class ObjectChunk:
    cdef Block cells
    cdef Block columns
    cdef size_t width

    def __cinit__(self, size_t width):
        self.cells = new_block(width * sizeof(Cells))
        self.columns = new_block(width * sizeof(Column))
        self.width = width

    def __dealloc__(self):
        cdef size_t i
        for i in range(self.width):
            cells = <Cells*>self.cells.data + i
            buffer_release(&cells.text)
            buffer_release(&cells.offsets)
            buffer_release(&cells.types)
            buffer_release(&cells.validity)


cdef inline int append_word(Buffer* buffer, uint64_t word) except -1:
    if buffer.capacity - buffer.size < 16:
        buffer_room(buffer, 256 + buffer.size)
    memcpy(buffer.data + buffer.size, &word, 8)
    buffer.size += 8
    return 0


cdef inline Py_ssize_t append_cell(Cells* cells, size_t row, source) except -1:
    """Return the work that it took."""
    cdef Item item
    if not read_plain(<PyObject*>source, &item.span, &item.type, item.room):
        item.span, item.type = Span(&item.room[0], 0), NOTHING
        if (source := plain_or_null(source)) is not None:
            read_plain(<PyObject*>source, &item.span, &item.type, item.room)
    if not row:
        cells.type = item.type
        append_word(&cells.offsets, 0)
    if not row % 64:
        append_word(&cells.validity, ~0ULL)
    if item.type == NOTHING:
        cells.validity.data[row // 8] ^= 1 << row % 8
        cells.has_nulls = True
    elif cells.type == NOTHING:
        cells.type = item.type
    if cells.types.size or item.type not in (cells.type, NOTHING):
        while cells.types.size < 8 * row:
            append_word(&cells.types, cells.type)
        append_word(&cells.types, item.type)
    if cells.text.capacity - cells.text.size < item.span.size + 8:
        buffer_room(&cells.text, item.span.size + 256 + cells.text.size // 2)
    memcpy(cells.text.data + cells.text.size, item.span.data, item.span.size)
    cells.text.size += item.span.size
    append_word(&cells.offsets, cells.text.size)
    return work_of(item.span.size)


cdef void point_at(const Cells* cells, size_t length, Column* column) noexcept:
    column.layout, column.length, column.width, column.stride = OFFSETS, length, 8, 8
    column.values, column.buffers = cells.offsets.data, <const char**>&cells.text.data
    column.type, column.types = cells.type, <const TypeCode*>cells.types.data
    column.validity = <const uint8_t*>cells.validity.data if cells.has_nulls else NULL


cdef tuple parts_of(object row):
    """A tuple's or a numpy record's parts. Anything else is its own one part."""
    if isinstance(row, tuple) or (
        PyObject_CheckBuffer(row) and isinstance(row, loaded("numpy", "void")) and row.dtype.names
    ):
        return tuple(row)
    return (row,)


@cython.final
@cython.internal
cdef class ObjectColumns(Columns):
    cdef object objects
    cdef bint splits_tuples
    cdef size_t width
    cdef size_t rows_read

    cdef tuple checked(self, tuple row):
        self.width = self.width or check_width(len(row))
        if <size_t>len(row) != self.width:
            raise ValueError(
                f"every key must have as many parts as the first, {self.width}, "
                f"but that of row {self.rows_read:,} has {len(row)}"
            )
        return row

    cdef bint advance(self) except -1:
        cdef ObjectChunk chunk = None
        cdef size_t i, length = 0, work = 0
        cdef tuple parts
        self.owner = None
        yield_gil()
        for row in self.objects:
            parts = None
            if self.splits_tuples and not (self.width == 1 and type(row) in (str, int)):
                parts = self.checked(parts_of(row))
            if chunk is None:
                chunk = ObjectChunk(self.width)
            for i in range(self.width):
                part = row if parts is None else parts[i]
                work += append_cell(<Cells*>chunk.cells.data + i, length, part)
            length, self.rows_read = length + 1, self.rows_read + 1
            if work >= MOST_WORK:
                break
        if chunk is None:
            return False
        cdef Column* columns = <Column*>chunk.columns.data
        for i in range(self.width):
            point_at(<Cells*>chunk.cells.data + i, length, &columns[i])
        self.column = rows_of(columns, self.width) if self.width > 1 else columns[0]
        self.owner = chunk
        return True


def in_slices(sequence):
    """Slicing reads many scattered objects at once, where a plain loop waits for each."""
    return chain.from_iterable(sequence[at:at + 512] for at in range(0, len(sequence), 512))


cdef Columns object_columns(object objects, bint splits_tuples):
    """With `splits_tuples`, tuples give ROWS, and all the objects must have equally many parts."""
    cdef ObjectColumns columns = ObjectColumns.__new__(ObjectColumns)
    columns.objects = in_slices(objects) if type(objects) in (list, tuple) else iter(objects)
    columns.splits_tuples, columns.width = splits_tuples, not splits_tuples
    return columns
