"""RESP, the Redis wire protocol: requests in, replies out.

Requests  An array of bulk strings, or one line of words as typed into telnet. The reader keeps
          its place between calls, so no byte of an array is scanned twice, and it allocates for
          bytes that have arrived, never for the sizes that a header announces.
Replies   Plain Python values, and the few classes here for what Python has no type for.
Threads   A reader or writer belongs to one connection and has no lock.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport fabs, floor, isinf, signbit
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memchr, memcpy, memmove

import re

cdef enum:
    LONGEST_LINE = 65536
    LONGEST_HEADER = 32
    DEEPEST_REPLY = 64
    IDLE_CAPACITY = 65536  # an empty buffer larger than this is given back
    WORD_OVERHEAD = 16  # at least the framing of one bulk string


class ProtocolError(Exception):
    """The bytes are not a request, so nothing after them can be trusted."""


class CommandError(Exception):
    """An error reply. Raise it, or return it inside an array. Its first word is the code."""

    __module__ = "probds.commands"


class Status(str):
    """A short fixed text such as OK, sent as a simple string."""

    __module__ = "probds.commands"
    __slots__ = ()


class Pairs(list):
    """(member, score) pairs: nested in RESP3, one flat array in RESP2."""

    __module__ = "probds.commands"
    __slots__ = ()


class Fields(dict):
    """A map in RESP3, and an array of its values alone in RESP2."""

    __module__ = "probds.commands"
    __slots__ = ()


@cython.final
cdef class NullArray:
    """No result where an array was due: RESP2 spells that apart from a missing string."""

    def __repr__(self):
        return "NULL_ARRAY"


NULL_ARRAY = NullArray()
cdef object STATUS = Status, ERROR = CommandError, PAIRS = Pairs, FIELDS = Fields


cdef struct Bytes:
    char* data
    Py_ssize_t size
    Py_ssize_t capacity


cdef inline char* room(Bytes* buffer, Py_ssize_t extra) except NULL:
    cdef Py_ssize_t capacity
    cdef char* grown
    if extra >= buffer.capacity - buffer.size:
        capacity = max(buffer.size + extra + 256, buffer.capacity + buffer.capacity // 2)
        grown = <char*>PyMem_Realloc(buffer.data, capacity)
        if not grown:
            raise MemoryError
        buffer.data, buffer.capacity = grown, capacity
    return buffer.data + buffer.size


cdef inline int append(Bytes* buffer, const char* data, Py_ssize_t size) except -1:
    memcpy(room(buffer, size), data, size)
    buffer.size += size
    return 0


cdef inline void empty(Bytes* buffer) noexcept:
    buffer.size = 0
    if buffer.capacity > IDLE_CAPACITY:
        PyMem_Free(buffer.data)
        buffer.data, buffer.capacity = NULL, 0


# A bare part, then at most one quoted part, which must end the word.
cdef object INLINE_WORD = re.compile(
    rb"""([^\s"']*)(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\'|\\(?!'))*)')?(?:\s+|\Z)""", re.S
)
cdef object ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|.)", re.S)
cdef dict ESCAPED = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}


cdef bytes unescape(match):
    code = match[1]
    return bytes([int(code[1:], 16)]) if len(code) == 3 else ESCAPED.get(code, code)


cdef list split_inline(bytes line):
    if b'"' not in line and b"'" not in line:
        return line.split()
    line = line.lstrip()
    cdef list words = []
    cdef Py_ssize_t at = 0
    while at < len(line):
        match = INLINE_WORD.match(line, at)
        if match is None:
            raise ProtocolError("unbalanced quotes in request")
        bare, escaped, literal = match.groups(b"")
        words.append(bare + ESCAPE.sub(unescape, escaped) + literal.replace(b"\\'", b"'"))
        at = match.end()
    return words


@cython.final
cdef class RequestReader:
    """Feed it bytes as they arrive, and iterate for the requests that are complete."""

    cdef public Py_ssize_t max_bytes, max_words
    cdef Bytes buffer
    cdef Py_ssize_t start  # the first byte not yet consumed
    cdef Py_ssize_t searched  # bytes of an inline request known to hold no line end
    cdef list words  # the array being read, or None
    cdef Py_ssize_t missing, weight

    def __init__(self, Py_ssize_t max_bytes, Py_ssize_t max_words):
        self.max_bytes, self.max_words = max_bytes, max_words

    def __dealloc__(self):
        PyMem_Free(self.buffer.data)

    def feed(self, bytes data not None, /):
        if self.start:
            self.buffer.size -= self.start
            memmove(self.buffer.data, self.buffer.data + self.start, self.buffer.size)
            self.start = 0
        append(&self.buffer, PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))

    def __iter__(self):
        return self

    def __next__(self):
        cdef list request = self.read()
        if request is None:
            raise StopIteration
        return request

    cdef list read(self):
        cdef list request = None
        cdef int64_t count = 0
        while not request and self.start < self.buffer.size:
            if self.words is not None:
                if not self.read_words():
                    break
                request, self.words = self.words, None
            elif self.buffer.data[self.start] != b"*":
                request = self.read_inline()
                if request is None:
                    break
            else:
                after = self.read_header(&count, "invalid multibulk length")
                if not after:
                    break
                self.check_count(count)
                self.start = after
                if count > 0:
                    self.words, self.missing, self.weight = [], count, 0
        if self.start == self.buffer.size:
            self.start = 0
            empty(&self.buffer)
        return request or None

    cdef int check_count(self, int64_t count) except -1:
        if count > self.max_words:
            raise ProtocolError(f"invalid multibulk length, the limit is {self.max_words}")
        return 0

    cdef int check_size(self, int64_t size) except -1:
        if size > self.max_bytes - self.weight:
            raise ProtocolError(f"invalid bulk length, a request is limited to {self.max_bytes}")
        return 0

    cdef Py_ssize_t read_header(self, int64_t* number, str complaint) except -1:
        """Read the number after a type byte. Return where its line ends, or 0 to wait."""
        cdef const char* data = self.buffer.data
        cdef Py_ssize_t first = self.start + 1, end = self.buffer.size
        cdef bint negative = first < end and data[first] == b"-"
        first += negative
        cdef Py_ssize_t at = first
        cdef int64_t value = 0
        while at < end and at - first < 18 and b"0" <= data[at] <= b"9":
            value = value * 10 + (data[at] - 48)
            at += 1
        if at == end:
            return 0
        if at == first or data[at] != b"\r" or (data[first] == b"0" and at - first > 1):
            raise ProtocolError(complaint)
        if at + 1 == end:
            return 0
        if data[at + 1] != b"\n":
            raise ProtocolError(complaint)
        number[0] = -value if negative else value
        return at + 2

    cdef bint read_words(self) except -1:
        cdef const char* data = self.buffer.data
        cdef Py_ssize_t body
        cdef int64_t size = 0
        while self.missing:
            if self.start == self.buffer.size:
                return False
            if data[self.start] != b"$":
                seen = data[self.start:self.start + 1].decode("utf-8", "surrogateescape")
                raise ProtocolError(f"expected '$', got '{seen}'")
            body = self.read_header(&size, "invalid bulk length")
            if not body:
                return False
            if size < 0:
                raise ProtocolError("invalid bulk length")
            self.check_size(size)
            if self.buffer.size - body < size + 2:
                return False
            if data[body + size] != b"\r" or data[body + size + 1] != b"\n":
                raise ProtocolError("bulk string is longer than its stated length")
            self.words.append(PyBytes_FromStringAndSize(data + body, size))
            self.start = body + size + 2
            self.weight += size
            self.missing -= 1
        return True

    cdef list read_inline(self):
        cdef const char* line = self.buffer.data + self.start
        cdef Py_ssize_t size = self.buffer.size - self.start
        cdef const char* end = <const char*>memchr(line + self.searched, 10, size - self.searched)
        if end:
            size = end - line
        if size > min(<Py_ssize_t>LONGEST_LINE, self.max_bytes):
            raise ProtocolError("too big inline request")
        if not end:
            self.searched = size
            return None
        self.start += size + 1
        self.searched = 0
        words = split_inline(line[:size])
        self.check_count(len(words))
        # A web page can make a browser post commands to a loopback port.
        if words and words[0].upper() in (b"POST", b"HOST:"):
            raise ProtocolError("this is not an HTTP server")
        return words


def request_size(list request not None, /):
    """Return an upper bound on the bytes that this request takes in RESP."""
    cdef Py_ssize_t size = WORD_OVERHEAD
    for word in request:
        size += len(<bytes?>word) + WORD_OVERHEAD
    return size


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


cdef bytes encode_text(text):
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace")


@cython.final
cdef class ReplyWriter:
    """Collects encoded replies until `take` hands them over."""

    cdef public int protocol
    cdef Bytes buffer
    cdef Py_ssize_t max_bytes, reply_start

    def __init__(self, Py_ssize_t max_bytes, int protocol=2):
        self.max_bytes, self.protocol = max_bytes, protocol

    def __dealloc__(self):
        PyMem_Free(self.buffer.data)

    def __len__(self):
        return self.buffer.size

    def take(self):
        data = PyBytes_FromStringAndSize(self.buffer.data, self.buffer.size)
        empty(&self.buffer)
        return data

    cpdef Py_ssize_t add(self, reply) except -1:
        """Append one reply and return the bytes now held. One that cannot be sent is an error."""
        self.reply_start = self.buffer.size
        try:
            self.write(reply, 0)
        except (MemoryError, OverflowError, TypeError, ValueError) as error:
            self.buffer.size = self.reply_start
            self.line(b"-", f"ERR cannot send the reply: {str(error) or 'out of memory'}")
        return self.buffer.size

    cdef int write(self, reply, int depth) except -1:
        cdef type kind = type(reply)
        if kind is int:
            return self.header(b":", reply)
        if kind is bytes:
            return self.bulk(reply)
        if reply is None or kind is NullArray:
            if self.protocol == 3:
                return append(&self.buffer, b"_\r\n", 3)
            return self.header(b"$" if reply is None else b"*", -1)
        if kind is bool:
            if self.protocol == 3:
                return append(&self.buffer, b"#t\r\n" if reply else b"#f\r\n", 4)
            return self.header(b":", reply is True)
        if kind is STATUS:
            return self.line(b"+", reply)
        if isinstance(reply, float):
            if self.protocol == 3:
                return self.line(b",", format_double(reply).decode())
            return self.bulk(format_double(reply))
        if isinstance(reply, (list, tuple, dict, set, frozenset)):
            return self.collection(reply, depth + 1)
        if isinstance(reply, str):
            return self.bulk(encode_text(reply))
        if isinstance(reply, ERROR):
            return self.line(b"-", str(reply))
        if isinstance(reply, (bytes, bytearray, memoryview)):
            return self.bulk(bytes(memoryview(reply)))
        if isinstance(reply, int):
            return self.header(b":", reply)
        raise TypeError(f"{kind.__name__} is not a reply type")

    cdef int collection(self, items, int depth) except -1:
        if depth > DEEPEST_REPLY:
            raise ValueError("it is nested too deeply")
        cdef bint modern = self.protocol == 3
        cdef bint paired = type(items) is PAIRS and not modern
        cdef char tag = b"~" if modern and isinstance(items, (set, frozenset)) else b"*"
        if type(items) is FIELDS and not modern:
            items = items.values()
        elif isinstance(items, dict):
            items, paired = items.items(), True
            tag = b"%" if modern else b"*"
        self.header(tag, len(items) * (2 if paired and not modern else 1))
        for item in items:
            if paired:
                first, item = item
                self.write(first, depth)
            self.write(item, depth)
            self.check_room(0)
        return 0

    cdef inline int check_room(self, Py_ssize_t extra) except -1:
        if extra > self.max_bytes - (self.buffer.size - self.reply_start):
            raise ValueError(f"it is larger than the limit of {self.max_bytes} bytes")
        return 0

    cdef int bulk(self, bytes data) except -1:
        cdef Py_ssize_t size = PyBytes_GET_SIZE(data)
        self.check_room(size)
        self.header(b"$", size)
        append(&self.buffer, PyBytes_AS_STRING(data), size)
        return append(&self.buffer, b"\r\n", 2)

    cdef int line(self, char tag, text) except -1:
        """Line ends become spaces, so that no text can pass for a further reply."""
        cdef bytes data = encode_text(text)
        cdef const char* source = PyBytes_AS_STRING(data)
        cdef Py_ssize_t at, size = PyBytes_GET_SIZE(data)
        cdef char* out = room(&self.buffer, size + 3)
        out[0] = tag
        for at in range(size):
            out[at + 1] = 32 if source[at] == 13 or source[at] == 10 else source[at]
        memcpy(out + size + 1, b"\r\n", 2)
        self.buffer.size += size + 3
        return 0

    cdef int header(self, char tag, int64_t number) except -1:
        cdef char text[LONGEST_HEADER]
        cdef Py_ssize_t at = LONGEST_HEADER - 2
        cdef uint64_t rest = -<uint64_t>number if number < 0 else <uint64_t>number
        memcpy(text + at, b"\r\n", 2)
        while True:
            at -= 1
            text[at] = 48 + rest % 10
            rest //= 10
            if not rest:
                break
        if number < 0:
            at -= 1
            text[at] = b"-"
        text[at - 1] = tag
        return append(&self.buffer, text + at - 1, LONGEST_HEADER - at + 1)
