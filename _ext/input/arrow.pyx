"""Columns from the Arrow C data and stream interfaces, read in place.

Their producer is trusted, as it is by every consumer: offsets and views are not checked.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from .arrow_abi cimport ArrowArray, ArrowArrayStream, ArrowSchema
from .arrow_types cimport describe
from .chunks cimport held
from .column cimport (
    DECIMALS,
    DICTIONARY,
    OFFSETS,
    ROWS,
    Column,
    column_slice,
    first_fraction,
)
from .memory cimport Block, new_block
from .rows cimport check_width, rows_of


cdef const char* NO_BYTES = b""


cdef void point_at(const ArrowArray* array, Column* column) noexcept:
    column.length, column.offset = array.length, array.offset
    if not column.width or not array.length:
        return
    column.validity = <const uint8_t*>array.buffers[0] if array.null_count else NULL
    if column.layout == ROWS:
        return
    column.values = array.buffers[1] + array.offset * column.width
    column.buffers = array.buffers + 2
    if column.layout == OFFSETS and not column.buffers[0]:  # allowed when all items are empty
        column.buffers = &NO_BYTES


cdef inline bint may_have_fractions(const Column* column) noexcept:
    if column.layout == DICTIONARY:
        column = column.dictionary
    return column.layout == DECIMALS and column.scale > 0


cdef int check_whole(const Column* column, size_t rows_before) except -1:
    cdef size_t row = first_fraction(column) if may_have_fractions(column) else column.length
    if row < column.length:
        raise TypeError(
            f"a decimal item must be whole, unlike that of row {rows_before + row:,}; "
            "cast the column to strings"
        )
    return 0


@cython.final
@cython.internal
cdef class ArrowChunk:
    """One array of a stream, and the columns that point into it."""

    cdef ArrowArray array
    cdef Block columns  # each field's, then each one's dictionary

    def __dealloc__(self):
        if self.array.release:
            self.array.release(&self.array)


@cython.final
@cython.internal
cdef class ArrowColumns(Columns):
    cdef object capsules
    cdef ArrowArrayStream* stream  # or else a lone `array`
    cdef ArrowArray* array
    cdef Block described  # as a chunk's `columns`, but pointing at no rows
    cdef size_t fields
    cdef size_t rows_read
    cdef bint has_decimals

    cdef int read_schema(self, const ArrowSchema* schema) except -1:
        cdef bint is_table = schema.format == b"+s"
        cdef const ArrowSchema* field
        cdef size_t i
        self.fields = check_width(schema.n_children) if is_table else 1
        self.described = new_block(2 * self.fields * sizeof(Column))
        cdef Column* columns = <Column*>self.described.data
        self.names, self.arrow_types = [] if is_table else None, []
        for i in range(self.fields):
            field = schema.children[i] if is_table else schema
            name = field.name.decode() if field.name else ""
            try:
                self.arrow_types.append(describe(field, &columns[i], &columns[self.fields + i]))
            except TypeError as error:
                raise TypeError(f"column {name!r}: {error}") if is_table else error from None
            if is_table:
                self.names.append(name)
            self.has_decimals |= may_have_fractions(&columns[i])
        return 0

    cdef int check(self, int status) except -1:
        cdef const char* message
        if status:
            message = self.stream.get_last_error(self.stream)
            raise OSError(status, message.decode(errors="replace") if message else "Arrow stream")
        return 0

    cdef int point_into(self, ArrowChunk chunk) except -1:
        cdef const ArrowArray* field
        cdef size_t i
        chunk.columns = new_block(self.described.size)
        cdef Column* columns = <Column*>chunk.columns.data
        memcpy(columns, self.described.data, self.described.size)
        for i in range(self.fields):
            field = &chunk.array if self.names is None else chunk.array.children[i]
            point_at(field, &columns[i])
            if field.dictionary:
                point_at(field.dictionary, &columns[self.fields + i])
                columns[i].dictionary = &columns[self.fields + i]
        self.column = columns[0]
        if self.names is not None:
            self.column = rows_of(columns, self.fields)
            point_at(&chunk.array, &self.column)
        return 0

    cdef int check_decimals(self) except -1:
        cdef Column part
        cdef size_t i, start = self.column.offset
        if self.names is None:
            return check_whole(&self.column, self.rows_read)
        for i in range(self.fields):
            part = column_slice(&self.column.parts[i], start, start + self.column.length)
            check_whole(&part, self.rows_read)
        return 0

    cdef bint advance(self) except -1:
        cdef ArrowChunk chunk = ArrowChunk.__new__(ArrowChunk)
        self.owner = None
        if self.stream:
            self.check(self.stream.get_next(self.stream, &chunk.array))
        elif self.array:
            chunk.array, self.array.release = self.array[0], NULL  # how Arrow moves an array
        if not chunk.array.release:
            self.stream, self.array, self.capsules = NULL, NULL, None  # DuckDB allows one at a time
            return False
        self.point_into(chunk)
        self.owner = chunk
        if self.has_decimals:
            self.check_decimals()
        self.rows_read += self.column.length
        return True


cdef Columns arrow_columns(object source):
    """Open an object that has __arrow_c_array__ or __arrow_c_stream__. A struct gives ROWS."""
    cdef ArrowColumns columns = ArrowColumns.__new__(ArrowColumns)
    cdef ArrowSchema schema
    if hasattr(source, "__arrow_c_array__"):
        schema_capsule, array_capsule = columns.capsules = tuple(source.__arrow_c_array__())
        columns.read_schema(<ArrowSchema*>PyCapsule_GetPointer(schema_capsule, "arrow_schema"))
        columns.array = <ArrowArray*>PyCapsule_GetPointer(array_capsule, "arrow_array")
        return columns
    columns.capsules = source.__arrow_c_stream__()
    columns.stream = <ArrowArrayStream*>PyCapsule_GetPointer(columns.capsules, "arrow_array_stream")
    columns.check(columns.stream.get_schema(columns.stream, &schema))
    try:
        columns.read_schema(&schema)
    finally:
        schema.release(&schema)
    # A fraction in a late chunk must be found before an early one is used.
    return held(columns) if columns.has_decimals and hasattr(source, "__len__") else columns
