"""A map's key in memory: its parts one after another, padded with zeros to eight bytes or more.

A part  n:u8 | n bytes             for n below LONG
        LONG | n:u32 | n bytes
        NUMBER | i64               for whatever is spelt as an int of 64 bits: 7, "7" or b"7"
        ABSENT                     a null

So two keys are equal exactly if their parts' spellings are, yet a column of integers is never
spelt, which would take longer than looking it up. It is never stored.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .compat cimport Span, copy_short, load32, load64
from .hashes cimport decimal_text


cdef enum:
    LONG = 253
    NUMBER = 254
    ABSENT = 255
    PACKING_ROOM = 32  # for a part, beyond its own bytes


cdef inline bint read_integer(Span text, int64_t* value) noexcept nogil:
    cdef size_t i, start = text.data[0] == c"-"
    cdef uint64_t magnitude = 0
    if not start < text.size <= 19 + start or (text.data[start] == c"0" and text.size > 1):
        return False
    if text.size > 8 and ~load64(text.data + text.size - 8) & 0x1010101010101010ULL:
        return False  # most dates and addresses, at once
    for i in range(start, text.size):
        if <uint8_t>(text.data[i] - c"0") > 9:
            return False
        magnitude = 10 * magnitude + (text.data[i] - c"0")
    value[0] = -magnitude if start else magnitude
    return magnitude - start < 1ULL << 63


cdef inline char* pack_number(char* out, int64_t value) noexcept nogil:
    out[0] = <char>NUMBER
    memcpy(out + 1, &value, 8)
    return out + 9


cdef inline char* pack_part(char* out, Span part) noexcept nogil:
    """Return the new end."""
    cdef uint32_t size = part.size
    cdef int64_t value
    if not part.data:
        out[0] = <char>ABSENT
        return out + 1
    if 0 < part.size <= 20 and read_integer(part, &value):
        return pack_number(out, value)
    if part.size < LONG:
        out[0] = <char>size
        return copy_short(out + 1, part.data, part.size)
    out[0] = <char>LONG
    memcpy(out + 1, &size, 4)
    return copy_short(out + 5, part.data, part.size)


cdef inline Span padded_key(char* start, char* end) noexcept nogil:
    memset(end, 0, 8)
    return Span(start, max(end - start, 8))


cdef inline bint is_number(const char* part) noexcept nogil:
    return <uint8_t>part[0] == NUMBER


cdef inline const char* unpack_part(const char* part, Span* out) noexcept nogil:
    """Point `out` at a part's bytes, which for a number are the i64, and return the next part."""
    cdef uint8_t tag = part[0]
    if tag == ABSENT:
        out[0] = Span(NULL, 0)
        return part + 1
    if tag == LONG:
        out[0] = Span(part + 5, load32(part + 1))
    else:
        out[0] = Span(part + 1, 8 if tag == NUMBER else tag)
    return out.data + out.size


cdef inline const char* spell_part(const char* part, Span* out, char* room) noexcept nogil:
    cdef const char* after = unpack_part(part, out)
    if is_number(part):
        out[0] = decimal_text(load64(out.data), True, room)
    return after


cdef inline bint is_same_key(Span one, Span other) noexcept nogil:
    cdef size_t at = 0, last = one.size - 8
    if one.size != other.size:
        return False
    cdef uint64_t difference = load64(one.data + last) ^ load64(other.data + last)
    while at < last:
        difference |= load64(one.data + at) ^ load64(other.data + at)
        at += 8
    return not difference
