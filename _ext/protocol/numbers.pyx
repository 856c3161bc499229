"""Numbers as Redis reads and writes them."""

import re

from cpython.ref cimport PyObject
from libc.math cimport INFINITY, fabs, floor, isinf, signbit
from libc.stdint cimport INT64_MAX, int64_t, uint64_t


cdef extern from "Python.h":
    double PyOS_string_to_double(const char* text, char** end, PyObject* overflow) except? -1.0


cdef object HEXADECIMAL = re.compile(
    rb"[+-]?0x([0-9a-f]+(?:\.[0-9a-f]*)?|\.[0-9a-f]+)(?:p[+-]?[0-9]+)?", re.I
)


cpdef object parse_int(bytes word):
    """Return the signed 64-bit integer that `word` spells in its one plain form, or None."""
    cdef const unsigned char* text = word
    cdef Py_ssize_t at, size = len(word)
    cdef bint negative = text[0] == b"-"
    cdef uint64_t value = 0
    if not 0 < size - negative <= 19 or (text[negative] == b"0" and size > 1):
        return None
    for at in range(negative, size):
        if not b"0" <= text[at] <= b"9":
            return None
        value = value * 10 + (text[at] - 48)
    if value > <uint64_t>INT64_MAX + negative:
        return None
    return <int64_t>(-value if negative else value)


cpdef object parse_float(bytes word, bint saturate=False):
    """Return the double that `word` spells, or None.

    NaN is never a number here. One too large or too small for a double is refused, or with
    `saturate` becomes infinity or zero.
    """
    cdef const char* text = word
    cdef char* end = NULL
    cdef double value
    try:
        value = PyOS_string_to_double(text, &end, NULL)
    except ValueError:
        return None
    if end == text + len(word):
        if value != 0 and not isinf(value):
            return value if value == value else None
        digits = word.lower().partition(b"e")[0]
    else:
        match = HEXADECIMAL.fullmatch(word)
        if match is None:
            return None
        digits = match[1]
        try:
            value = float.fromhex(word.decode())
        except OverflowError:
            value = -INFINITY if text[0] == b"-" else INFINITY
    overflow = isinf(value) and b"inf" not in digits
    underflow = value == 0 and digits.strip(b"+-.0") != b""
    return None if (overflow or underflow) and not saturate else value


cpdef bytes format_double(double value):
    """Lay out the shortest digits that read back as `value`, the way Redis does."""
    if value != value:
        return b"nan"
    if isinf(value):
        return b"inf" if value > 0 else b"-inf"
    if value == floor(value) and fabs(value) <= 4611686018427387904.0:
        return b"-0" if value == 0 and signbit(value) else b"%d" % <int64_t>value
    mantissa, _, exponent = repr(fabs(value)).partition("e")
    whole, _, fraction = mantissa.partition(".")
    cdef str padded = (whole + fraction).lstrip("0")
    cdef str digits = padded.rstrip("0")
    cdef Py_ssize_t power = int(exponent or 0) - len(fraction) + len(padded) - len(digits)
    cdef Py_ssize_t point = power + len(digits)
    if 0 <= power <= 7:
        text = digits + "0" * power
    elif power < 0 and (power > -7 or abs(point - 1) < 4):
        text = f"{digits[:point]}.{digits[point:]}" if point > 0 else f"0.{'0' * -point}{digits}"
    else:
        text = f"{digits[0]}{'.' if len(digits) > 1 else ''}{digits[1:]}e{point - 1:+d}"
    return (("-" if value < 0 else "") + text).encode()
