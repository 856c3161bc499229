"""Which part of a delimited text every CSV library reads alike, so that any may be given it.

They differ on text after a closing quote, on blanks before an opening one, and on whether a lone
carriage return ends a line.
"""

from libc.stdint cimport uint8_t
from libc.string cimport memchr


cdef inline const char* find(const char* start, const char* stop, char wanted) noexcept nogil:
    if stop - start > 1 and start[1] == wanted and start[0] != wanted:
        return start + 1  # as from one quoted cell to the next, which is not worth a call
    cdef const char* found = <const char*>memchr(start, wanted, stop - start)
    return found if found else stop


cdef size_t count_line_feeds(const char* start, const char* stop) noexcept nogil:
    cdef size_t i, total = 0
    cdef uint8_t few  # a narrow sum is what lets the compiler use whole vectors
    while stop - start >= 128:
        few = 0
        for i in range(128):
            few += start[i] == c"\n"
        start, total = start + 128, total + few
    for i in range(<size_t>(stop - start)):
        total += start[i] == c"\n"
    return total


cdef bint has_lone_return(const char* start, const char* stop) noexcept nogil:
    while (start := find(start, stop, c"\r") + 1) <= stop:
        if start == stop or start[0] != c"\n":
            return True
    return False


cdef const char* regular_end(const char* start, const char* stop, char separator) noexcept nogil:
    """Return where the last whole record ends, or NULL if one is irregular."""
    cdef const char* at = start
    cdef const char* record = start
    cdef const char* opening
    cdef const char* before
    while True:
        opening = before = find(at, stop, c'"')
        while before > at and (before - 1)[0] != c"\n":
            before -= 1
        if before > at:
            record = before
        if opening == stop:
            return record
        at, before = opening + 1, opening
        while before > start and (before - 1)[0] == c" ":
            before -= 1
        if before > start and <uint8_t>(before - 1)[0] == 0xbf:
            return NULL  # perhaps a byte-order mark, where files were joined
        if before > start and (before - 1)[0] != separator and (before - 1)[0] != c"\n":
            continue  # within a cell, it is text
        if before < opening:
            return NULL
        while (at := find(at, stop, c'"') + 1) < stop and at[0] == c'"':
            at += 1
        if at >= stop:
            return record
        if at[0] != separator and at[0] != c"\n" and at[0] != c"\r":
            return NULL
        if separator == c"\t" and find(opening, at, c"\t") < at:
            return NULL  # perhaps two stray quotes


def regular_records(bytes text not None, char separator, /):
    """Return the size and the lines of the whole records that start `text`; zeros if irregular."""
    cdef const char* start = text
    cdef const char* stop = start + len(text)
    cdef const char* end = NULL
    cdef size_t lines = 0
    with nogil:
        if not has_lone_return(start, stop) and (end := regular_end(start, stop, separator)):
            lines = count_line_feeds(start, end)
    return (end - start if end else 0), lines
