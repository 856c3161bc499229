"""Requests in RESP: an array of bulk strings, or one line of words as typed into telnet.

The reader keeps its place between calls, so no byte of an array is scanned twice, and it allocates
for bytes that have arrived, never for the sizes that a header announces. It belongs to one
connection and has no lock.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int64_t
from libc.string cimport memchr, memmove

from .resp_buffer cimport Bytes, append, empty, size_in_resp

import re

cdef enum:
    LONGEST_LINE = 65536
    WORD_OBJECT = 64
    FEW_WORDS = 16  # a request of no more gets its whole list at once


class ProtocolError(Exception):
    """The bytes are not a request, so nothing after them can be trusted."""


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
    cdef readonly int64_t fed
    cdef Bytes buffer
    cdef Py_ssize_t start  # the first byte not yet consumed
    cdef Py_ssize_t searched  # bytes of an inline request known to hold no line end
    cdef list words  # the array being read, or None
    cdef Py_ssize_t arrived, missing, weight
    cdef list ahead  # requests that `read_ahead` has parsed, the next one last
    cdef object failure  # what it met after them

    def __cinit__(self):
        self.ahead = []

    def __init__(self, Py_ssize_t max_bytes, Py_ssize_t max_words):
        self.max_bytes, self.max_words = max_bytes, max_words

    def __dealloc__(self):
        PyMem_Free(self.buffer.data)

    def __sizeof__(self):
        words = 0 if self.words is None else self.weight + WORD_OBJECT * len(self.words)
        for request in self.ahead:
            words += size_in_resp(request) + WORD_OBJECT * len(request)
        return self.buffer.capacity + words

    def feed(self, bytes data not None, /):
        if self.start:
            self.buffer.size -= self.start
            memmove(self.buffer.data, self.buffer.data + self.start, self.buffer.size)
            self.start = 0
        append(&self.buffer, PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))
        self.fed += PyBytes_GET_SIZE(data)

    def __iter__(self):
        return self

    def __next__(self):
        if self.ahead:
            return self.ahead.pop()
        if self.failure is not None:
            failure, self.failure = self.failure, None
            raise failure
        cdef list request = self.read()
        if request is None:
            raise StopIteration
        return request

    def read_ahead(self, Py_ssize_t most, /):
        if not self.ahead and self.failure is None:
            try:
                while len(self.ahead) < most and (request := self.read()) is not None:
                    self.ahead.append(request)
            except Exception as error:
                self.failure = error
            self.ahead.reverse()
        return self.ahead[:]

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
                    self.words = [None] * (count if count <= FEW_WORDS else 0)
                    self.arrived, self.missing, self.weight = 0, count, 0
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
            word = PyBytes_FromStringAndSize(data + body, size)
            if self.arrived < len(self.words):
                self.words[self.arrived] = word
            else:
                self.words.append(word)
            self.start = body + size + 2
            self.weight += size
            self.arrived, self.missing = self.arrived + 1, self.missing - 1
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
    return size_in_resp(request)
