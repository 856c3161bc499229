"""The one spelling of each item that is not text, bytes or an int. They reach stored bits.

UUID       1b4e28ba-2fa1-11d2-883f-0016d3cca427
Date       2024-05-17, in the proleptic Gregorian calendar. A year has four digits or more, after
           a minus sign if it is before year 0.
Timestamp  2024-05-17T10:05:03.25Z, in UTC. The fraction has no trailing zero, and may be absent.
Decimal    as the int
Row        1:a,2:bc,, is ("a", "bc", None): netstrings, with a bare comma for a null

A writer takes SPELLING_ROOM bytes. A reader takes any bytes, and says whether they are exactly what
the writer makes of the value that it returns.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from .compat cimport Span, copy_short, load64
from .hashes cimport decimal_text, eight_digits


cdef enum:
    SPELLING_ROOM = 96
    PART_OVERHEAD = 32  # the room that a row needs for a part, beyond the part's own bytes
    DAY = 86400
    BILLION = 1000000000
    ERA = 146097  # days in 400 years
    UNIX_DAY = 719468  # 1970-01-01, counted from 0000-03-01, so that a leap day ends its year


cdef inline int64_t floor_divide(int64_t value, int64_t by) noexcept nogil:
    return value // by - (value % by < 0)


cdef inline int64_t floor_remainder(int64_t value, int64_t by) noexcept nogil:
    return value % by + (by if value % by < 0 else 0)


cdef inline void write_digits(char* out, uint64_t value, size_t count) noexcept nogil:
    """Write the last `count` digits, at most eight, of a number below 1e8. It takes eight bytes."""
    cdef uint64_t digits = (eight_digits(value) | 0x3030303030303030ULL) >> 8 * (8 - count)
    memcpy(out, &digits, 8)


cdef inline bint are_same(Span one, Span other) noexcept nogil:
    return one.size == other.size and not memcmp(one.data, other.data, one.size)


cdef inline Span uuid_text(const char* value, char* room) noexcept nogil:
    cdef const char* digits = b"0123456789abcdef"
    cdef size_t i, at
    room[8] = room[13] = room[18] = room[23] = c"-"
    for i in range(16):
        at = 2 * i + (i >= 4) + (i >= 6) + (i >= 8) + (i >= 10)
        room[at], room[at + 1] = digits[<uint8_t>value[i] >> 4], digits[value[i] & 15]
    return Span(room, 36)


cdef inline bint read_uuid(Span text, char* value) noexcept nogil:
    cdef char room[SPELLING_ROOM]
    cdef const uint8_t* pair
    cdef size_t i
    if text.size != 36:
        return False
    for i in range(16):
        pair = <const uint8_t*>text.data + 2 * i + (i >= 4) + (i >= 6) + (i >= 8) + (i >= 10)
        value[i] = <char>(pair[0] + 9 * (pair[0] >> 6) << 4 | pair[1] + 9 * (pair[1] >> 6) & 15)
    return are_same(text, uuid_text(value, room))


cdef inline Span calendar_text(
    int64_t year, uint32_t month, uint32_t day, char* room
) noexcept nogil:
    """It takes no more than DECIMAL_ROOM."""
    cdef uint64_t digits, magnitude = -year if year < 0 else year
    cdef size_t size = year < 0
    room[0] = c"-"
    if magnitude >= 10000:
        size += decimal_text(magnitude // 10000, False, room + size).size
        magnitude %= 10000
    digits = eight_digits(magnitude * 10000 + month * 100 + day) | 0x3030303030303030ULL
    room[size + 8], room[size + 9] = <char>(digits >> 48), <char>(digits >> 56)
    digits = digits & 0xffffffffULL | (digits & 0xffff00000000ULL) << 8 | 0x2d00002d00000000ULL
    memcpy(room + size, &digits, 8)
    return Span(room, size + 10)


cdef inline Span date_text(int64_t days, char* room) noexcept nogil:
    """The day that many after 1970-01-01."""
    cdef uint32_t day = floor_remainder(days, ERA) + UNIX_DAY
    cdef uint32_t centuries = (4 * day + 3) // ERA
    day = (4 * day + 3) % ERA // 4
    cdef uint32_t years = (4 * day + 3) // 1461
    day = (4 * day + 3) % 1461 // 4
    cdef uint32_t months = (5 * day + 2) // 153  # since March
    return calendar_text(
        400 * floor_divide(days, ERA) + 100 * centuries + years + (months >= 10),
        months - 9 if months >= 10 else months + 3,
        day - (153 * months + 2) // 5 + 1,
        room,
    )


cdef inline uint64_t day_number(int64_t year, uint32_t month, uint32_t day) noexcept nogil:
    """The days since 1970-01-01. Unsigned, so that an absurd year wraps."""
    year -= month < 3
    cdef uint32_t years = floor_remainder(year, 400), months = (month + 9) % 12
    day += 365 * years + years // 4 - years // 100 + (153 * months + 2) // 5
    return <uint64_t>floor_divide(year, 400) * ERA + day - 1 - UNIX_DAY


cdef inline uint64_t next_number(Span* text) noexcept nogil:
    """Take up to 18 digits, and the character after them."""
    cdef uint64_t value = 0
    cdef size_t i = 0
    while i < min(text.size, <size_t>18) and c"0" <= text.data[i] <= c"9":
        value, i = 10 * value + (text.data[i] - c"0"), i + 1
    i += i < text.size
    text[0] = Span(text.data + i, text.size - i)
    return value


cdef inline uint64_t next_date(Span* text) noexcept nogil:
    cdef int64_t year = next_number(text) if text.size and text.data[0] != c"-" else -1
    if year < 0:
        next_number(text)
        year = -<int64_t>next_number(text)
    cdef uint32_t month = next_number(text)
    return day_number(year, month, next_number(text))


cdef inline bint read_date(Span text, int64_t* days) noexcept nogil:
    cdef char room[SPELLING_ROOM]
    cdef Span rest = text
    days[0] = next_date(&rest)
    return are_same(text, date_text(days[0], room))


cdef inline Span timestamp_text(int64_t ticks, int64_t per_second, char* room) noexcept nogil:
    """The instant that many ticks after 1970-01-01T00:00:00Z. A tick is whole nanoseconds."""
    cdef int64_t seconds = floor_divide(ticks, per_second)
    cdef uint32_t nanoseconds = floor_remainder(ticks, per_second) * (BILLION // per_second)
    cdef uint32_t second = floor_remainder(seconds, DAY)
    cdef size_t size = date_text(floor_divide(seconds, DAY), room).size
    cdef uint32_t clock = second // 3600 * 1000000 + second // 60 % 60 * 1000 + second % 60
    write_digits(room + size + 1, clock, 8)  # with zeros where the colons go
    room[size], room[size + 3], room[size + 6] = c"T", c":", c":"
    size += 9
    if nanoseconds:
        room[size], room[size + 1] = c".", c"0" + nanoseconds // 100000000
        write_digits(room + size + 2, nanoseconds % 100000000, 8)
        size += 10
        while room[size - 1] == c"0":
            size -= 1
    room[size] = c"Z"
    return Span(room, size + 1)


cdef inline bint read_timestamp(Span text, int64_t per_second, int64_t* ticks) noexcept nogil:
    """It is False too for an instant that such ticks cannot hold."""
    cdef char room[SPELLING_ROOM]
    cdef Span rest = text
    cdef uint64_t seconds = next_date(&rest)
    seconds = seconds * 24 + next_number(&rest)
    seconds = seconds * 60 + next_number(&rest)
    seconds = seconds * 60 + next_number(&rest)
    cdef size_t digits = max(rest.size, <size_t>1) - 1
    cdef uint64_t nanoseconds = next_number(&rest)
    while digits < 9:
        nanoseconds, digits = 10 * nanoseconds, digits + 1
    ticks[0] = seconds * per_second + nanoseconds // (BILLION // per_second)
    return are_same(text, timestamp_text(ticks[0], per_second, room))


cdef inline Span wide_integer_text(
    const char* value, size_t width, bint is_signed, char* room
) noexcept nogil:
    """A little-endian integer of 4, 8, 16 or 32 bytes."""
    cdef uint32_t words[8]
    cdef uint32_t groups[10]
    cdef bint is_negative = is_signed and <uint8_t>value[width - 1] >= 128
    cdef uint64_t carry = is_negative
    cdef size_t i, size = is_negative, count = 0, used = 8
    memset(words, 255 * is_negative, 32)
    memcpy(words, value, width)
    for i in range(8 if is_negative else 0):
        carry += ~words[i]
        words[i], carry = <uint32_t>carry, carry >> 32
    while used > 2:
        if not words[used - 1]:
            used -= 1
            continue
        carry = 0
        for i in reversed(range(used)):
            carry = carry << 32 | words[i]
            words[i], carry = carry // 100000000, carry % 100000000
        groups[count], count = carry, count + 1
    room[0] = c"-"
    size += decimal_text(load64(words), False, room + size).size
    for i in range(count):
        write_digits(room + size + 8 * i, groups[count - 1 - i], 8)
    return Span(room, size + 8 * count)


cdef inline Span unscaled_text(Span digits, int64_t scale, char* room) noexcept nogil:
    """Divide an integer in `room` by 10 ** scale. It has no data if that leaves a fraction."""
    cdef size_t i
    if room[0] == c"0":
        return digits
    if scale < 0:
        memset(room + digits.size, c"0", -scale)
    for i in range(max(scale, 0)):
        if room[digits.size - 1 - i] != c"0":  # the first digit stops it
            return Span(NULL, 0)
    return Span(room, digits.size - scale)


cdef inline bint is_integer_text(Span text) noexcept nogil:
    cdef size_t i, start = text.size and text.data[0] == c"-"
    for i in range(start, text.size):
        if not c"0" <= text.data[i] <= c"9":
            return False
    return text.size > start and (text.data[start] != c"0" or text.size == 1)


cdef inline char* write_part(char* out, Span part) noexcept nogil:
    """Append a part to a row, and return the new end."""
    cdef size_t has_tens = part.size >= 10
    if part.data:
        if part.size < 100:
            out[0], out[has_tens] = c"0" + part.size // 10, c"0" + part.size % 10
            out += 1 + has_tens
        else:
            out += decimal_text(part.size, False, out).size
        out[0] = c":"
        out = copy_short(out + 1, part.data, part.size)
    out[0] = c","
    return out + 1


cdef inline bint next_part(Span* row, Span* part) noexcept nogil:
    """Take the first part off a row, or return False if there is none."""
    cdef Span rest = row[0]
    part[0] = Span(NULL, 0)
    if rest.size and rest.data[0] != c",":
        part.size = next_number(&rest)
        if part.size >= rest.size or (rest.data - 1)[0] != c":":
            return False
        part.data, rest = rest.data, Span(rest.data + part.size, rest.size - part.size)
    if not rest.size or rest.data[0] != c",":
        return False
    row[0] = Span(rest.data + 1, rest.size - 1)
    return True
