"""The words of a request as values: Redis's number syntax, its glob patterns, and the short
way from a request to a handler's parameters."""

cimport cython
from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.math cimport INFINITY, isinf
from libc.stdint cimport INT64_MAX, int64_t, uint64_t

import re


cdef extern from "Python.h":
    double PyOS_string_to_double(const char* text, char** end, PyObject* overflow) except? -1.0


cdef object HEXADECIMAL = re.compile(
    rb"[+-]?0x([0-9a-f]+(?:\.[0-9a-f]*)?|\.[0-9a-f]+)(?:p[+-]?[0-9]+)?", re.I
)


def parse_int(bytes word not None, /):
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


def parse_float(bytes word not None, bint saturate=False, /):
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


cdef Py_ssize_t match_one(
    const signed char* pattern, Py_ssize_t at, Py_ssize_t end, signed char byte
) noexcept nogil:
    """Return the position after the pattern element at `at` if it accepts `byte`, else 0."""
    if pattern[at] == b"?":
        return at + 1
    if pattern[at] != b"[":
        at += pattern[at] == b"\\" and at + 1 < end
        return at + 1 if pattern[at] == byte else 0
    at += 1
    cdef bint negated = at < end and pattern[at] == b"^", found = False
    at += negated
    while at < end and pattern[at] != b"]":
        if pattern[at] == b"\\" and at + 1 < end:
            found |= pattern[at + 1] == byte
            at += 2
        elif at + 2 < end and pattern[at + 1] == b"-":
            found |= min(pattern[at], pattern[at + 2]) <= byte <= max(pattern[at], pattern[at + 2])
            at += 3
        else:
            found |= pattern[at] == byte
            at += 1
    return min(at + 1, end) if found != negated else 0


def glob_match(bytes pattern not None, bytes subject not None, /):
    """Match in O(len(pattern) * len(subject)).

    Every element but the star takes exactly one byte. So when a match fails, only the last star
    needs to take more: whatever an earlier star could swallow, the last one can too.
    """
    cdef const signed char* elements = <const signed char*><const char*>pattern
    cdef const signed char* text = <const signed char*><const char*>subject
    cdef Py_ssize_t end = len(pattern), size = len(subject)
    cdef Py_ssize_t at = 0, taken = 0, after_star = 0, taken_at_star = 0, following
    if not size:
        return pattern == b"" or pattern == b"*"
    while taken < size:
        if at < end and elements[at] == b"*":
            at += 1
            after_star, taken_at_star = at, taken
            continue
        following = match_one(elements, at, end, text[taken]) if at < end else 0
        if following:
            at, taken = following, taken + 1
        elif after_star:
            taken_at_star += 1
            at, taken = after_star, taken_at_star
        else:
            return False
    while at < end and elements[at] == b"*":
        at += 1
    return at == end


@cython.final
cdef class Binding:
    """Calls a handler with the words of a request as its arguments.

    Most requests are their required words and no more, or end in a run of plain words. Those
    are converted here; any other goes to `general`, which walks the whole grammar.
    """

    cdef object handler, general
    cdef tuple converters  # one per required word, None where the word is passed as it is
    cdef Py_ssize_t skip  # words that name the command
    cdef bint variadic

    def __init__(
        self, handler, general, tuple converters not None, size_t skip, bint variadic
    ):
        self.handler, self.general, self.converters = handler, general, converters
        self.skip, self.variadic = skip, variadic

    def call(self, context, list request not None, /):
        cdef Py_ssize_t at, count = len(self.converters)
        cdef Py_ssize_t surplus = len(request) - self.skip - count
        if surplus < 0 or (surplus > 0) != self.variadic:
            return self.general(context, request)
        cdef tuple arguments = PyTuple_New(1 + count + self.variadic)
        place(arguments, 0, context)
        if self.variadic:
            place(arguments, 1 + count, request[self.skip + count:])
        for at in range(count):
            word, convert = request[self.skip + at], self.converters[at]
            place(arguments, 1 + at, word if convert is None else convert(word))
        return self.handler(*arguments)


cdef inline void place(tuple arguments, Py_ssize_t at, value) noexcept:
    Py_INCREF(value)
    PyTuple_SET_ITEM(arguments, at, value)
