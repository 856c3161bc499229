"""A sketch as one string: what Redis keeps at precision 14, and its like at the others.

Bytes  magic:4 | is sparse:u8 | precision:u8 | 0:u16 | cached count:u64 | body
       At 14 the magic is HYLL and the precision 0. Otherwise it is HYLP, which Redis refuses.
Count  It is written as stale, as PFADD leaves it, and is not believed when read.
"""

from libc.stdint cimport uint8_t
from libc.string cimport memcmp, memcpy, memset

from .compat cimport Span
from .sketch cimport (
    Sketch,
    encoded_size,
    highest_register,
    is_dense,
    register_count,
    sketch_decode,
    sketch_encode,
)


cdef enum:
    HEADER_SIZE = 16
    REDIS_PRECISION = 14


cdef inline size_t write_string(const Sketch* sketch, const void* body, char* out) noexcept nogil:
    """Return its size."""
    memset(out, 0, HEADER_SIZE)
    memcpy(out, b"HYLL", 4)
    if sketch.precision != REDIS_PRECISION:
        out[3], out[5] = c"P", sketch.precision
    out[4], out[15] = not is_dense(sketch), <char>0x80
    sketch_encode(sketch, body, <uint8_t*>out + HEADER_SIZE)
    return HEADER_SIZE + encoded_size(sketch)


cdef inline int string_precision(Span string) noexcept nogil:
    """It is 0 for what does not begin as a sketch does."""
    if string.size < HEADER_SIZE or <uint8_t>string.data[4] > 1:
        return 0
    if not memcmp(string.data, b"HYLL", 4):
        return REDIS_PRECISION
    if memcmp(string.data, b"HYLP", 4) or not 4 <= string.data[5] <= 18:
        return 0
    return string.data[5]


cdef inline bint read_string(Span string, int precision, Sketch* sketch, void* body) noexcept nogil:
    """Return whether it is a whole sketch of that precision. `body` has room for any."""
    if string_precision(string) != precision or not sketch_decode(
        sketch, body, precision, string.data[4], <const uint8_t*>string.data + HEADER_SIZE,
        string.size - HEADER_SIZE,
    ):
        return False
    if not is_dense(sketch):
        return True
    return highest_register(<uint8_t*>body, register_count(sketch)) <= 65 - precision
