"""A window: the rows of a batch that are added at one go, and each thread's share of the work."""

from libc.stdint cimport int32_t, uint64_t

from .buckets cimport BUCKETS, Buckets
from .chunks cimport Chunk, chunk_with
from .column cimport BLOCK, Column
from .group cimport Scratch
from .groups cimport Groups
from .memory cimport Buffer
from .rows cimport RowText
from .threads cimport MAX_WORKERS


cdef enum Outcome:
    DONE
    NO_MEMORY
    KEY_TOO_LONG
    BAD_SKETCH

cdef struct Share:
    Window* window
    size_t start  # of its rows
    size_t stop
    Outcome outcome
    size_t bad_row
    Buffer pool
    Buckets buckets
    Buffer known  # the group of each small code, or 0
    const Column* known_dictionary
    uint64_t known_removals
    Buffer misses
    Buffer missed_keys
    Buffer missed_tokens
    RowText key_text
    RowText item_text
    Scratch scratch

cdef struct Window:  # it begins as zeros, but for the first three fields
    const Buffer* chunks  # of two parts: the keys, and the items or sketches
    size_t rows
    bint has_sketches
    size_t start
    size_t stop
    size_t work  # in short items
    Groups* groups
    bint keys_are_new  # nearly all were, in the window before
    size_t repeated_misses  # of keys that an earlier row of the window had missed
    size_t wanted_slots  # by the table, before the next window, or 0
    int32_t is_taken[BUCKETS]
    size_t bad_row
    size_t share_count
    Share shares[MAX_WORKERS]

ctypedef struct Rows:  # neighbours within a chunk
    const Column* keys
    const Column* values
    size_t start  # in those columns
    size_t count


cdef inline Rows rows_from(const Window* window, size_t row, size_t stop) noexcept nogil:
    cdef const Chunk* chunk = chunk_with(window.chunks, row)
    cdef size_t count = min(<size_t>BLOCK, stop - row, chunk.start + chunk.column.length - row)
    return Rows(&chunk.column.parts[0], &chunk.column.parts[1], row - chunk.start, count)
