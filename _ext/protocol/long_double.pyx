"""INCRBYFLOAT's sum. Redis takes it in C's `long double`, for which Python has no type."""

from libc.errno cimport ERANGE, errno
from libc.locale cimport localeconv
from libc.math cimport isfinite, isinf, isnan
from libc.stdio cimport snprintf
from libc.stdlib cimport strtold

cimport libc.errno


cdef enum:
    LONGEST = 5 * 1024  # characters of a number; the largest has 4,933 before the point

LONGEST_DECIMAL = LONGEST


cdef long double parse(bytes word, bytes point) except? -1:
    if not 0 < len(word) < LONGEST or word[:1].isspace() or (point != b"." and point in word):
        raise ValueError
    word = word.replace(b".", point)
    cdef const char* text = word
    cdef char* end = NULL
    libc.errno.errno = 0
    cdef long double value = strtold(text, &end)
    cdef bint is_out_of_range = errno == ERANGE and (value == 0 or isinf(value))
    if end != text + len(word) or is_out_of_range or isnan(value):
        raise ValueError
    return value


def add_decimals(bytes one not None, bytes other not None, /):
    """Return the sum to 17 decimals, without the zeros at its end.

    Raise ValueError if either is no number, and OverflowError if the sum is not finite.
    """
    cdef bytes point = localeconv().decimal_point  # C follows the program's locale
    cdef long double total = parse(one, point) + parse(other, point)
    cdef char text[LONGEST]
    if not isfinite(total):
        raise OverflowError
    cdef int size = snprintf(text, LONGEST, "%.17Lf", total)
    digits = text[:size].replace(point, b".").rstrip(b"0").rstrip(b".")
    return b"0" if digits == b"-0" else digits
