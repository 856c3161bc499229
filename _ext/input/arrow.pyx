"""Columns from the Arrow C data and stream interfaces, read in place.

The structs are the ABI that https://arrow.apache.org/docs/format/CDataInterface.html defines.
Their producer is trusted, as it is by every consumer: offsets and views are not checked.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from .column cimport DICTIONARY, INTEGERS, OFFSETS, VIEWS, Column
from .items cimport BYTES, INTEGER, TEXT


cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags
    int64_t n_children
    ArrowSchema** children
    ArrowSchema* dictionary
    void (*release)(ArrowSchema*) noexcept
    void* private_data

cdef struct ArrowArray:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const char** buffers
    ArrowArray** children
    ArrowArray* dictionary
    void (*release)(ArrowArray*) noexcept
    void* private_data

cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream*, ArrowSchema*) noexcept
    int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept
    const char* (*get_last_error)(ArrowArrayStream*) noexcept
    void (*release)(ArrowArrayStream*) noexcept
    void* private_data


cdef dict INTEGER_WIDTHS = {b"c": 1, b"s": 2, b"i": 4, b"l": 8}
cdef const char* NO_BYTES = b""
cdef Column NO_ITEMS


cdef int describe(const ArrowSchema* schema, Column* column) except -1:
    cdef bytes code = schema.format
    memset(column, 0, sizeof(Column))
    if code.lower() in INTEGER_WIDTHS:
        column.layout, column.type, column.is_signed = INTEGERS, INTEGER, code.islower()
        column.width = INTEGER_WIDTHS[code.lower()]
    elif code in (b"u", b"U", b"z", b"Z"):
        column.layout, column.width = OFFSETS, 4 if code.islower() else 8
        column.type = TEXT if code.lower() == b"u" else BYTES
    elif code in (b"vu", b"vz"):
        column.layout, column.width, column.type = VIEWS, 16, TEXT if code == b"vu" else BYTES
    elif code == b"n":  # all nulls: as indices of no width into an empty dictionary
        column.layout, column.dictionary = DICTIONARY, &NO_ITEMS
    elif code == b"+s":
        raise TypeError("a batch is one column, not a table; select the column of the items")
    else:
        raise TypeError(
            f"an Arrow batch must hold strings, binary or integers, not the format "
            f"{code.decode()!r}; cast the column to strings"
        )
    column.stride = column.width
    return 0


cdef void point_at(const ArrowArray* array, Column* column) noexcept:
    column.length = array.length
    if not column.width or not array.length:
        return
    column.values = array.buffers[1] + array.offset * column.width
    column.validity = <const uint8_t*>array.buffers[0] if array.null_count else NULL
    column.validity_offset = array.offset
    column.buffers = array.buffers + 2
    if column.layout == OFFSETS and not column.buffers[0]:  # allowed when all items are empty
        column.buffers = &NO_BYTES


@cython.final
@cython.internal
cdef class ArrowColumns(Columns):
    cdef object capsules
    cdef ArrowArrayStream* stream  # or else a lone `array`
    cdef ArrowArray* array
    cdef ArrowArray chunk
    cdef Column dictionary

    def __dealloc__(self):
        if self.chunk.release:
            self.chunk.release(&self.chunk)

    cdef int read_schema(self, const ArrowSchema* schema) except -1:
        describe(schema, &self.column)
        if schema.dictionary:
            if schema.dictionary.dictionary:
                raise TypeError("an Arrow batch cannot be a dictionary of dictionaries")
            describe(schema.dictionary, &self.dictionary)
            self.column.layout, self.column.type = DICTIONARY, self.dictionary.type
            self.column.dictionary = &self.dictionary
        return 0

    cdef int check(self, int status) except -1:
        cdef const char* message
        if status:
            message = self.stream.get_last_error(self.stream)
            raise OSError(status, message.decode(errors="replace") if message else "Arrow stream")
        return 0

    cdef bint advance(self) except -1:
        cdef ArrowArray* array = self.array
        self.array = NULL
        if self.stream:
            if self.chunk.release:
                self.chunk.release(&self.chunk)
            self.check(self.stream.get_next(self.stream, &self.chunk))
            array = &self.chunk
        if not array or not array.release:
            return False
        point_at(array, &self.column)
        if array.dictionary:
            point_at(array.dictionary, &self.dictionary)
        return True


cdef Columns arrow_columns(object source):
    """Open an object that has __arrow_c_array__ or __arrow_c_stream__."""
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
    return columns
