"""Replies in RESP2 or RESP3. A writer belongs to one connection and has no lock."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from .numbers cimport format_double
from .resp_buffer cimport append, empty, room

from probds._native import resp


cdef enum:
    LONGEST_HEADER = 32
    DEEPEST_REPLY = 64

cdef object DECLINED = resp.Declined
cdef object STATUS = resp.Status, ERROR = resp.CommandError, NULL_ARRAY = resp.NullArray
cdef object PAIRS = resp.Pairs, FIELDS = resp.Fields
cdef str OK = "OK"


cdef bytes encode_text(text):
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace")


@cython.final
cdef class ReplyWriter:
    """Collects encoded replies until `take` hands them over."""

    def __init__(self, Py_ssize_t max_bytes, int protocol=2):
        self.max_bytes, self.protocol = max_bytes, protocol

    def __dealloc__(self):
        PyMem_Free(self.buffer.data)

    def __len__(self):
        return self.buffer.size

    def __sizeof__(self):
        return self.buffer.capacity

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

    def add_or_raise(self, reply, /):
        """Like `add`, for a journal, where no error may stand in. Part of it may have got in."""
        self.reply_start = self.buffer.size
        self.write(reply, 0)
        return self.buffer.size

    def discard(self):
        empty(&self.buffer)

    cdef int write(self, reply, int depth) except -1:
        cdef type kind = type(reply)
        if kind is int:
            return self.header(b":", reply)
        if kind is bytes:
            return self.bulk(reply)
        if reply is None or kind is NULL_ARRAY:
            if self.protocol == 3:
                return append(&self.buffer, b"_\r\n", 3)
            return self.header(b"$" if reply is None else b"*", -1)
        if kind is bool:
            if self.protocol == 3:
                return append(&self.buffer, b"#t\r\n" if reply else b"#f\r\n", 4)
            return self.header(b":", reply is True)
        if kind is STATUS:
            if reply == OK:
                return append(&self.buffer, b"+OK\r\n", 5)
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
        if kind is DECLINED and self.protocol == 3:
            return self.write(False, depth)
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

    cdef int check_room(self, Py_ssize_t extra) except -1:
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
