"""The words of a request as values: Redis's number syntax, its glob patterns, and the short
way from a request to a handler's parameters."""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport INFINITY, isinf
from libc.stdint cimport INT64_MAX, int64_t, uint64_t

import re


cdef extern from "Python.h":
    double PyOS_string_to_double(const char* text, char** end, PyObject* overflow) except? -1.0
    object PyObject_VectorcallDict(object function, PyObject** args, size_t count, PyObject* named)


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


cdef object REFUSED = object()


cdef class Converter:
    """Makes a value of one word, or refuses it. This one keeps the word as it is."""

    cdef object convert(self, bytes word):
        return word


@cython.final
cdef class IntConverter(Converter):
    cdef object least, most

    def __init__(self, least, most):
        self.least, self.most = least, most

    cdef object convert(self, bytes word):
        value = parse_int(word)
        return value if value is not None and self.least <= value <= self.most else REFUSED


@cython.final
cdef class FloatConverter(Converter):
    """Takes any double but NaN."""

    cdef object convert(self, bytes word):
        value = parse_float(word)
        return REFUSED if value is None else value


@cython.final
cdef class CallConverter(Converter):
    cdef object function

    def __init__(self, function):
        self.function = function

    cdef object convert(self, bytes word):
        try:
            return self.function(word)
        except Exception:
            return REFUSED


cdef inline object converted(converter, list request, Py_ssize_t at):
    return (<Converter?>converter).convert(<bytes?>request[at])


cdef object converted_group(tuple converters, list request, Py_ssize_t at):
    """Return the value of one word, or a tuple for several."""
    if len(converters) > len(request) - at:
        return REFUSED
    if len(converters) == 1:
        return converted(converters[0], request, at)
    cdef list values = []
    for converter in converters:
        if (value := converted(converter, request, at + len(values))) is REFUSED:
            return REFUSED
        values.append(value)
    return tuple(values)


@cython.final
cdef class Binding:
    """Calls a handler with the arguments of a request that is plainly right.

    It judges nothing. Whatever it cannot convert, from a repeated option to a mistake, goes to
    `general`, which walks the whole grammar and words the errors.

    A request is `skip` words of name, a word for each of `head`, none of `switches`, then either
    groups of `repeated` to the end, or a word for `optional` if there is one and then `options`.
    Those map a keyword to (parameter, tag or None, converters).
    """

    cdef object handler, general
    cdef Py_ssize_t skip, fewest, most
    cdef tuple head, repeated
    cdef frozenset switches
    cdef Converter optional
    cdef dict options

    def __init__(
        self, handler, general, *, size_t skip, Py_ssize_t fewest, Py_ssize_t most,
        tuple head not None, frozenset switches, tuple repeated not None, Converter optional,
        dict options not None,
    ):
        self.handler, self.general = handler, general
        self.skip, self.most = min(skip, <size_t>2), most
        self.fewest = max(fewest, self.skip + len(head))
        self.head, self.switches, self.repeated = head, switches, repeated
        self.optional, self.options = optional, options

    def call(self, context, list request not None, /):
        cdef list values = [context]
        cdef dict named = None
        cdef Py_ssize_t at = self.positional(request, values)
        if 0 < at < len(request):
            named = {}
            at = self.keywords(request, at, named)
        if not at:
            return self.general(context, request)
        return PyObject_VectorcallDict(
            self.handler, PySequence_Fast_ITEMS(values), len(values),
            NULL if named is None else <PyObject*>named,
        )

    cdef Py_ssize_t positional(self, list request, list values) except -1:
        """Fill `values`. Return where the options start, or 0 to give up."""
        cdef Py_ssize_t at = self.skip, end = len(request)
        if not self.fewest <= end <= self.most:
            return 0
        for converter in self.head:
            values.append(converted(converter, request, at))
            at += 1
        if self.switches is not None:
            if at == end or request[at].upper() in self.switches:
                return 0
            values.append(set())
        if self.repeated:
            groups = []
            while at < end:
                if (group := converted_group(self.repeated, request, at)) is REFUSED:
                    return 0
                groups.append(group)
                at += len(self.repeated)
            values.append(groups)
        elif self.optional is not None:
            values.append(converted(self.optional, request, at) if at < end else None)
            at = min(at + 1, end)
        for value in values:
            if value is REFUSED:
                return 0
        return at

    cdef Py_ssize_t keywords(self, list request, Py_ssize_t at, dict named) except -1:
        cdef tuple converters
        while at < len(request):
            if (option := self.options.get(request[at].upper())) is None:
                return 0
            parameter, tag, converters = option
            value = converted_group(converters, request, at + 1) if converters else True
            if value is REFUSED or parameter in named:
                return 0
            named[parameter] = value if tag is None else (tag, value)
            at += 1 + len(converters)
        return at
