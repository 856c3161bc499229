"""INCRBYFLOAT's sum. Redis takes it in C's `long double`, for which Python has no type.

On Windows and Apple's own processors that is only a double, in which 10.5 + 0.1 would be
10.59999999999999964. There the sum is worked out in fractions, as x86's 64-bit mantissa rounds it.
"""

from libc.errno cimport ERANGE, errno
from libc.locale cimport localeconv
from libc.math cimport isfinite, isinf, isnan
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod, strtold

cimport libc.errno


cdef extern from "<float.h>":
    """
    #if defined(_WIN32) || LDBL_MANT_DIG == DBL_MANT_DIG
    #define HAVE_LONG_DOUBLE 0
    #else
    #define HAVE_LONG_DOUBLE 1
    #endif
    """
    const bint HAVE_LONG_DOUBLE


cdef enum:
    MANTISSA = 64
    LEAST_EXPONENT = -16445  # of the lowest bit
    EXPONENT_END = 16384
    LONGEST = 5 * 1024  # characters of a number; the largest has 4,933 before the point

LONGEST_DECIMAL = LONGEST


cdef bytes localised(bytes word, bytes point):
    if not 0 < len(word) < LONGEST or word[:1].isspace() or (point != b"." and point in word):
        raise ValueError
    return word.replace(b".", point)


cdef bytes trimmed(bytes digits):
    digits = digits.rstrip(b"0").rstrip(b".")
    return b"0" if digits == b"-0" else digits


cdef object rounded(value):
    """The nearest fraction that x86's long double holds, or None if it is too large."""
    two = type(value)(2)
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent += abs(value) >= two ** exponent
    unit = two ** max(exponent - MANTISSA, LEAST_EXPONENT)
    value = round(value / unit) * unit
    return value if abs(value) < two ** EXPONENT_END else None


cdef object parse_fraction(bytes word):
    """Return None for an infinity."""
    from decimal import Decimal  # whose digits, unlike an int's, may be any number
    from fractions import Fraction

    cdef bytes local = localised(word, localeconv().decimal_point)
    cdef const char* text = local
    cdef char* end = NULL
    if isnan(strtod(text, &end)) or end != text + len(local):
        raise ValueError
    spelt = word.decode().lower()
    if "i" in spelt:
        return None
    is_hex = "x" in spelt
    digits, _, power = spelt.partition("p" if is_hex else "e")
    whole, _, part = digits.partition(".")
    if is_hex:
        value = Fraction(int(whole + part, 16), 1 << 4 * <object>len(part))
    else:
        value = Fraction(Decimal(digits))
    if not value:
        return value
    power = Decimal(power or 0)
    if not -8 * LONGEST < power < 8 * LONGEST:
        raise ValueError
    value = rounded(value * Fraction(2 if is_hex else 10) ** int(power))
    if not value:
        raise ValueError
    return value


def add_in_fractions(bytes one not None, bytes other not None, /):
    """`add_decimals`, as x86 would answer."""
    from decimal import Decimal

    terms = parse_fraction(one), parse_fraction(other)
    total = None if None in terms else rounded(sum(terms))
    if total is None:
        raise OverflowError
    sign, digits, _ = Decimal(round(total * 100_000_000_000_000_000)).as_tuple()
    return trimmed(format(Decimal((sign, digits, -17)), "f").encode())


cdef long double parse(bytes word, bytes point) except? -1:
    word = localised(word, point)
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
    if not HAVE_LONG_DOUBLE:
        return add_in_fractions(one, other)
    cdef bytes point = localeconv().decimal_point  # C follows the program's locale
    cdef long double total = parse(one, point) + parse(other, point)
    cdef char text[LONGEST]
    if not isfinite(total):
        raise OverflowError
    cdef int size = snprintf(text, LONGEST, "%.17Lf", total)
    return trimmed(text[:size].replace(point, b"."))
