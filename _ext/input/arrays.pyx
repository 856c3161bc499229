"""Columns from the buffer protocol: numpy's integers, S, U, V and datetime64, and array.array."""

from importlib import import_module

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint8_t, uint32_t

from .column cimport DATES, FIXED, INTEGERS, PADDED, SPANS, TIMESTAMPS, Column
from .compat cimport Span, load32, load64
from .items cimport BYTES, DATE, INTEGER, TEXT, TIMESTAMP, loaded
from .locks cimport yield_gil
from .memory cimport Block, new_block
from .ticks cimport in_known_ticks, ticks_per_second


cdef enum:
    ENCODED_AT_ONCE = 1 << 21  # bytes of a U array


@cython.internal
cdef class ArrayColumns(Columns):
    cdef Py_buffer view
    cdef bytes validity
    cdef size_t rows_read

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef bint advance(self) except -1:
        cdef bint has_more = self.rows_read < self.column.length
        self.rows_read = self.column.length
        return has_more


cdef inline size_t encode_row(const char* row, size_t width, char* out) noexcept:
    """Write a row of UTF-32, less its trailing zeros, as UTF-8, and return the size."""
    cdef size_t i, size = 0, length = width // 4
    cdef uint32_t code, highest = 0
    cdef int rest
    while length >= 2 and not load64(row + 4 * length - 8):
        length -= 2
    length -= length > 0 and not load32(row + 4 * length - 4)
    for i in range(length):
        highest |= load32(row + 4 * i)
        out[i] = <char>load32(row + 4 * i)
    if highest < 0x80:
        return length
    for i in range(length):
        code = load32(row + 4 * i)
        rest = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        out[size] = (0xff80 >> rest | code >> 6 * rest) & 0xff if rest else code
        size += 1
        while rest:
            rest -= 1
            out[size] = 0x80 | code >> 6 * rest & 0x3f
            size += 1
    return size


@cython.final
@cython.internal
cdef class UnicodeColumns(ArrayColumns):
    """A U array, encoded a part at a time."""

    cdef Column rows

    cdef inline const char* row(self, size_t index) noexcept:
        return self.rows.values + <Py_ssize_t>index * self.rows.stride

    cdef int check(self) except -1:
        """Raise now for a row that has no UTF-8, so that none of the batch is used."""
        cdef size_t index, i, width = self.rows.width, work = 0
        cdef uint32_t code, is_bad
        cdef const char* row
        for index in range(self.rows.length):
            row, is_bad = self.row(index), 0
            for i in range(width // 4):
                code = load32(row + 4 * i)
                is_bad |= (code >> 11 == 0xd800 >> 11) | (code > 0x10ffff)
            if is_bad:
                row[:width].decode("utf-32-le", "surrogatepass").encode()
            work += 16 + width
            if work > 16 * ENCODED_AT_ONCE:
                work = yield_gil()
        return 0

    cdef bint advance(self) except -1:
        cdef size_t i, width = self.rows.width
        cdef size_t most = 1 + ENCODED_AT_ONCE // (width + 16)
        cdef size_t count = min(self.rows.length - self.rows_read, most)
        self.owner = None  # unless it was kept, its memory serves again
        cdef Block block = new_block(count * (sizeof(Span) + width) + 8)
        cdef Span* spans = <Span*>block.data
        cdef char* text = <char*>(spans + count)
        for i in range(count):
            spans[i] = Span(text, encode_row(self.row(self.rows_read + i), width, text))
            text += spans[i].size
        self.column.values, self.column.length = <const char*>spans, count
        self.owner = block
        self.rows_read += count
        return count > 0


cdef Columns array_columns(object source):
    """Return the column in a buffer, or None if its elements have to be read as objects."""
    cdef bytes code = memoryview(source).format.encode()
    cdef bint is_swapped = code.startswith((b">", b"!"))
    code = code.lstrip(b"@=<>!0123456789")
    cdef bint is_text = code == b"w" and not is_swapped and hasattr(source, "dtype")
    cdef ArrayColumns array = UnicodeColumns() if is_text else ArrayColumns()
    PyObject_GetBuffer(source, &array.view, PyBUF_RECORDS_RO)
    if array.view.ndim != 1:
        raise ValueError(f"a batch has one dimension, not {array.view.ndim}; pass array.ravel()")
    cdef Column* column = &array.column
    column.values, column.length = <const char*>array.view.buf, array.view.shape[0]
    column.width, column.is_swapped = array.view.itemsize, is_swapped
    column.stride = array.view.strides[0] if array.view.strides else array.view.itemsize
    if is_text:
        (<UnicodeColumns>array).rows = column[0]
        column.layout, column.type, column.stride = SPANS, TEXT, sizeof(Span)
        (<UnicodeColumns>array).check()
        arrow_format = "u"
    elif code == b"s":
        column.layout, column.type, arrow_format = PADDED, BYTES, "z"
    elif code == b"x" and column.width:
        column.layout, column.type, arrow_format = FIXED, BYTES, f"w:{column.width}"
    elif len(code) == 1 and code in b"bhilqnBHILQN":
        column.layout, column.type, column.is_signed = INTEGERS, INTEGER, code.islower()
        arrow_format = (" cs i   l" if column.is_signed else " CS I   L")[column.width]
    else:
        return None
    array.arrow_types = [{"format": arrow_format}]
    return array


cdef bint has_mask(object array) except -1:
    return isinstance(array, loaded("numpy.ma", "MaskedArray")) and array.mask.ndim > 0


cdef Columns numpy_columns(object array):
    """The same for a numpy array of one dimension. Masked entries and NaT are nulls."""
    kind, nulls = array.dtype.kind, array.mask if has_mask(array) else None
    numpy = import_module("numpy") if kind == "M" or nulls is not None else None
    if kind not in "iuSUVM" or (kind == "U" and nulls is not None):
        return None
    if kind == "M":
        times = in_known_ticks(numpy.asarray(array))
        nulls = numpy.isnat(times) if nulls is None else nulls | numpy.isnat(times)
        array = times.view(f"{times.dtype.byteorder}i8")
    cdef ArrayColumns columns = <ArrayColumns>array_columns(array)
    if columns is None:
        return None
    cdef Column* column = &columns.column
    if nulls is not None and nulls.any():
        columns.validity = numpy.invert(numpy.packbits(nulls, bitorder="little")).tobytes()
        column.validity = <const uint8_t*>columns.validity
    if kind == "M" and (per_second := ticks_per_second(times.dtype)):
        column.layout, column.type, column.scale = TIMESTAMPS, TIMESTAMP, per_second
        columns.arrow_types = [{"format": f"ts{numpy.datetime_data(times.dtype)[0][0]}:"}]
    elif kind == "M":
        column.layout, column.type, column.scale = DATES, DATE, 1
        columns.arrow_types = [{"format": "tdD"}]
    return columns
