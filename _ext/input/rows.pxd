from .column cimport ROWS, Column, Columns, Spans, type_at
from .items cimport TypeCode
from .memory cimport Buffer


cdef enum:
    MAX_COLUMNS = 4096

ctypedef struct RowText:  # all zeros is an empty one
    Buffer text
    Buffer parts  # a Spans for each column

cdef Py_ssize_t check_width(Py_ssize_t width) except -1
cdef Column rows_of(const Column* parts, size_t width) noexcept nogil
cdef size_t rows_in_block(
    const Spans* parts, size_t width, size_t count, size_t* size
) noexcept nogil
cdef size_t read_rows(
    const Column* column, size_t start, size_t count, RowText* room, Spans* out
) noexcept nogil
cdef void release_rows(RowText* room) noexcept nogil
cdef Columns without_rows(Columns source)


cdef inline TypeCode part_type(const Column* column, size_t row, size_t place) noexcept nogil:
    if column.layout == ROWS:
        return type_at(&column.parts[place], column.offset + row)
    return type_at(column, row)
