"""Lines of text as a batch, split without making an object for any of them."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.string cimport memchr, memcpy

from .column cimport SPANS, Columns
from .compat cimport Span
from .memory cimport Buffer, buffer_release, buffer_room


cdef inline bint is_blank(char character) noexcept:
    return character == c" " or character == c"\t"


cdef inline Span field_of(Span line, size_t field) noexcept:
    """A field as awk counts them: from 1, between runs of blanks. It is empty if there is none."""
    cdef size_t start = 0, end = 0
    while field and start < line.size:
        start = end
        while start < line.size and is_blank(line.data[start]):
            start += 1
        end = start
        while end < line.size and not is_blank(line.data[end]):
            end += 1
        field -= 1
    return Span(line.data + start, end - start)


@cython.final
cdef class Lines(Columns):
    """The lines of `text` that end in a line feed, less that and a carriage return before it.

    With `field`, only that field of each. With `skip_empty`, empty ones are left out.
    """

    cdef bytes text
    cdef Buffer spans
    cdef bint is_read

    def __cinit__(self, bytes text not None, size_t field=0, bint skip_empty=False):
        cdef const char* start = text
        cdef const char* stop = start + len(text)
        cdef const char* end
        cdef Span line
        self.text = text
        buffer_room(&self.spans, len(text) // 2)  # enough for lines of 32 bytes
        while (end := <const char*>memchr(start, c"\n", stop - start)) != NULL:
            line = Span(start, end - start - (end > start and (end - 1)[0] == c"\r"))
            if field:
                line = field_of(line, field)
            if line.size or not skip_empty:
                (<Span*>buffer_room(&self.spans, sizeof(Span)))[0] = line
                self.spans.size += sizeof(Span)
            start = end + 1
        self.column.layout, self.column.values = SPANS, self.spans.data
        self.column.stride = sizeof(Span)
        self.column.length = self.spans.size // sizeof(Span)

    def __dealloc__(self):
        buffer_release(&self.spans)

    cdef bint advance(self) except -1:
        self.is_read, was_read = True, self.is_read
        return not was_read

    def __len__(self):
        return self.column.length

    def select(self, bytes wanted not None, /):
        """Join the lines whose byte in `wanted` is set, each with its own line ending."""
        cdef const Span* lines = <const Span*>self.spans.data
        cdef bytes joined = PyBytes_FromStringAndSize(NULL, len(self.text))
        cdef char* out = PyBytes_AS_STRING(joined)
        cdef const char* flags = wanted
        cdef size_t i, size, total = 0
        for i in range(min(<size_t>len(wanted), self.column.length)):
            if flags[i]:
                size = lines[i].size + 1 + (lines[i].data[lines[i].size] == c"\r")
                memcpy(out + total, lines[i].data, size)
                total += size
        return joined[:total]


def braced_lines(bytes text not None, /):
    """Return how many lines there are if each is between braces, and otherwise -1."""
    cdef const char* start = text
    cdef const char* stop = start + len(text)
    cdef const char* end
    cdef Py_ssize_t count = 0
    while (end := <const char*>memchr(start, c"\n", stop - start)) != NULL:
        if start[0] != c"{" or (end - 1 - ((end - 1)[0] == c"\r"))[0] != c"}":
            return -1
        start, count = end + 1, count + 1
    return count
