"""The short way from the words of a request to a handler's parameters."""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from .numbers cimport parse_float, parse_int


cdef extern from "Python.h":
    object PyObject_VectorcallDict(object function, PyObject** args, size_t count, PyObject* named)


cdef enum:
    MOST_RAW_WORDS = 8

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
    cdef Py_ssize_t raw_words  # the length of a request that has nothing to convert, or -1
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
        self.raw_words = self.skip + len(head)
        if (
            switches is not None or repeated or optional is not None
            or not self.fewest <= self.raw_words <= min(most, <Py_ssize_t>MOST_RAW_WORDS)
            or any([type(converter) is not Converter for converter in head])
        ):
            self.raw_words = -1

    cdef object call_raw(self, context, tuple words):
        cdef PyObject* values[MOST_RAW_WORDS + 1]
        cdef Py_ssize_t at, count = len(words) - self.skip
        values[0] = <PyObject*>context
        for at in range(count):
            word = <bytes?>words[self.skip + at]  # which the tuple keeps alive
            values[at + 1] = <PyObject*>word
        return PyObject_VectorcallDict(self.handler, values, count + 1, NULL)

    def call(self, context, list request not None, /):
        if len(request) == self.raw_words:
            return self.call_raw(context, tuple(request))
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
