"""Pairs of a group and a token, sorted roughly by group as they come.

Working through one bucket touches few groups, which then stay in the cache, and no group of another
bucket, so threads can take different ones. Neighbouring records share a bucket, as they may share
a cache line.

Pages  A bucket is a chain of pages in one pool. A page's last word is where the next begins.
"""

from libc.stdint cimport uint32_t, uint64_t

from .compat cimport prefetch_to_write
from .members cimport Ref


cdef enum:
    BUCKETS = 128
    PAGE = 256  # words
    EMPTY = PAGE - 1  # the end of the first page, which no bucket has

ctypedef struct Buckets:
    uint64_t* pool
    uint32_t used
    uint32_t starts[BUCKETS]
    uint32_t ends[BUCKETS]


cdef inline size_t pool_room(size_t pairs) noexcept nogil:
    return 8 * PAGE * (3 + pairs // (PAGE - 1) + min(pairs, <size_t>BUCKETS))


cdef inline void buckets_clear(Buckets* buckets, void* pool) noexcept nogil:
    cdef size_t i
    buckets.pool, buckets.used = <uint64_t*>pool, PAGE
    for i in range(BUCKETS):
        buckets.starts[i] = buckets.ends[i] = EMPTY


cdef inline void buckets_add(Buckets* buckets, Ref ref, uint32_t token) noexcept nogil:
    cdef size_t bucket = (ref >> 5) % BUCKETS
    cdef uint32_t end = buckets.ends[bucket]
    if end % PAGE == PAGE - 1:
        buckets.pool[end] = buckets.used
        if end == EMPTY:
            buckets.starts[bucket] = buckets.used
        end, buckets.used = buckets.used, buckets.used + PAGE
        prefetch_to_write(buckets.pool + buckets.used)
    prefetch_to_write(buckets.pool + end + 8)
    buckets.pool[end], buckets.ends[bucket] = <uint64_t>token << 32 | ref, end + 1


cdef inline size_t next_page(
    const Buckets* buckets, size_t bucket, uint32_t* at, const uint64_t** pairs
) noexcept nogil:
    """Return how many pairs the next page has, or 0. `at` begins as the bucket's start."""
    cdef uint32_t start = at[0], end = buckets.ends[bucket]
    pairs[0] = buckets.pool + start
    at[0] = end if start // PAGE == end // PAGE else buckets.pool[start + PAGE - 1]
    return end - start if start // PAGE == end // PAGE else PAGE - 1
