from .column cimport Column, Columns
from .memory cimport Buffer


ctypedef struct Chunk:
    Column column
    size_t start  # the rows before it


cdef class HeldColumns(Columns):
    cdef Columns source
    cdef list owners
    cdef Buffer chunks
    cdef size_t rows
    cdef size_t replayed

    cdef bint read(self, size_t enough) except -1


cdef HeldColumns new_holder(Columns source)
cdef Columns held(Columns source)
cdef Columns chained(list sources)
cdef Columns zipped(list sources, list labels)


cdef inline const Chunk* chunk_with(const Buffer* chunks, size_t row) noexcept nogil:
    cdef const Chunk* first = <const Chunk*>chunks.data
    cdef size_t half, left = chunks.size // sizeof(Chunk)
    while left > 1:
        half = left >> 1
        first += half if first[half].start <= row else 0
        left -= half
    return first
