"""A batch as lists of bytes, for items that go to a server instead of into a kernel."""

from .batch cimport Batch, open_batch
from .compat cimport Span


def pieces(batch, size_t size, /):
    """Return an iterator over lists of about `size` items. An Arrow null is None.

    A bad item in a list, tuple or array raises here, before any piece is used.
    """
    cdef Batch reader = open_batch(batch)
    lazily = _read_pieces(reader, size)
    return iter(list(lazily)) if reader.is_whole and reader.columns is None else lazily


def _read_pieces(Batch reader, size_t size):
    cdef list piece = []
    cdef Span span
    cdef size_t i
    while reader.next_spans():
        for i in range(reader.spans.count):
            span = reader.spans.items[i]
            piece.append(None if span.data == NULL else span.data[:span.size])
        if <size_t>len(piece) >= size:
            yield piece
            piece = []
    if piece:
        yield piece
