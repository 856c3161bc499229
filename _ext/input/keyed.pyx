"""A batch of keys beside a batch of items or sketches.

A batch that has a length is read to its end and checked at once. Others are read side by side, a
part at a time.
"""

cimport cython
from libc.stdint cimport SIZE_MAX

from .chunks cimport Chunk, chunk_with, held, new_holder, zipped
from .column cimport ROWS, Column, Columns, Spans, span_at, type_at
from .items cimport BYTES, NOTHING, ROW
from .keys cimport check_key_width, nested_key
from .objects cimport object_columns
from .rows cimport read_rows
from .sources cimport columns_of, is_in_memory, objects_of
from .spellings cimport SPELLING_ROOM


cdef enum:
    STREAMED_ITEMS = 1 << 18
    STREAMED_SKETCHES = 1 << 12


cdef Columns opened(source, bint are_keys):
    first = next(iter(source.values()), None) if isinstance(source, dict) else None
    if hasattr(first, "__len__") and not isinstance(first, (str, bytes)):
        raise TypeError(
            "a dict could mean its keys or a table; pass its keys(), "
            "or make a table of it, as with polars.DataFrame"
        )
    cdef Columns columns = columns_of(source, are_keys)
    if columns is not None:
        return held(columns) if hasattr(source, "__len__") else columns
    columns = object_columns(objects_of(source), are_keys)
    return held(columns) if is_in_memory(source) else columns


cdef unsigned types_in(const Column* column) noexcept:
    """A bit for each ItemType that the columns of a chunk have."""
    cdef unsigned found = 0
    cdef size_t i
    if column.layout == ROWS:
        for i in range(column.width):
            found |= types_in(&column.parts[i])
        return found
    for i in range(column.length if column.types else 1):
        found |= 1 << (type_at(column, i) & 15)
    return found


cdef int note_categories(const Column* keys, list arrow_types) except -1:
    """Keep the order of an ordered dictionary, since the keys will come out in another."""
    cdef char room[SPELLING_ROOM]
    cdef const Column* values
    cdef size_t place, row
    for place, arrow_type in enumerate(arrow_types):
        if arrow_type and arrow_type.get("is_ordered") and "categories" not in arrow_type:
            values = keys.parts[place].dictionary if keys.layout == ROWS else keys.dictionary
            arrow_type["categories"] = []
            for row in range(values.length):
                if (span := span_at(values, row, room)).data:
                    arrow_type["categories"].append(span.data[:span.size].decode("latin-1"))
    return 0


@cython.final
cdef class KeyedRows:
    """Rows of keys and of items, or sketches. The first are at hand once it is made."""

    def __cinit__(self, keys, values, *, bint has_sketches):
        cdef Columns key_columns = opened(keys, True)  # to its end first, for DuckDB's sake
        cdef Columns value_columns = opened(values, False)
        cdef bint is_whole = isinstance(key_columns, HeldColumns) and (
            isinstance(value_columns, HeldColumns)
        )
        label = "sketches" if has_sketches else "items"
        if is_whole and (<HeldColumns>key_columns).rows != (<HeldColumns>value_columns).rows:
            raise ValueError(
                f"keys and {label} must have equal lengths, "
                f"not {(<HeldColumns>key_columns).rows:,} and {(<HeldColumns>value_columns).rows:,}"
            )
        if has_sketches and value_columns.names is not None and len(value_columns.names) > 1:
            raise TypeError('sketches must be one column, such as table["sketch"]')
        self.names, self.arrow_types = key_columns.names, key_columns.arrow_types
        self.width, self.has_sketches = len(self.arrow_types or ()), has_sketches
        self.held = new_holder(zipped([key_columns, value_columns], ["keys", label]))
        self.read(SIZE_MAX if is_whole else STREAMED_SKETCHES if has_sketches else STREAMED_ITEMS)

    cdef int read(self, size_t enough) except -1:
        cdef const Column* keys
        cdef size_t i
        self.rows_before += self.held.rows
        self.has_more = self.held.read(enough)
        for i in range(self.held.chunks.size // sizeof(Chunk)):
            keys = (<Chunk*>self.held.chunks.data)[i].column.parts
            self.width = self.width or (keys.width if keys.layout == ROWS else 1)
            if not i and self.arrow_types:
                note_categories(keys, self.arrow_types)
            if types_in(keys) & 1 << ROW:
                raise nested_key()
            if self.has_sketches and types_in(keys + 1) & ~(1 << BYTES | 1 << NOTHING):
                raise TypeError(
                    'sketches must be bytes: the "sketch" column of to_arrow(sketches=True), '
                    "a HyperLogLog's to_redis(), or what GET returns with decode_responses off"
                )
        check_key_width(self.width)
        return 0

    def read_more(self):
        """Replace the rows at hand with the next."""
        self.read(STREAMED_SKETCHES if self.has_sketches else STREAMED_ITEMS)

    cdef bytes value_start(self, size_t row):
        cdef const Chunk* chunk = chunk_with(&self.held.chunks, row)
        cdef Spans spans
        read_rows(&chunk.column.parts[1], row - chunk.start, 1, NULL, &spans)
        return spans.items[0].data[:min(spans.items[0].size, <size_t>64)]
