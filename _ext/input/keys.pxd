from libc.stdint cimport uint8_t, uint64_t

from .column cimport Column, Spans
from .compat cimport Span
from .rows cimport RowText


cdef enum:
    MAX_KEY_PARTS = 64

ctypedef struct Key:
    Span packed
    char room[256]
    size_t width
    uint8_t types[MAX_KEY_PARTS]

cdef int check_key_width(size_t width) except -1
cdef object nested_key()
cdef object read_key(object source, Key* key)
cdef bint read_codes(
    const Column* keys, size_t start, size_t count, Column* coded, uint64_t* codes,
    uint64_t* highest,
) noexcept nogil
cdef size_t pack_keys(
    const Column* keys, size_t start, size_t count, RowText* room, Spans* out
) noexcept nogil
