"""A stable bucket sort on 64-bit keys: linear on spread keys, and at most 13 passes on any."""

from libc.stdint cimport uint32_t
from libc.string cimport memset

from .compat cimport leading_zeros


cdef enum:
    MAX_BUCKET_BITS = 10
    FEW = 24


cdef inline void insertion_sort(Keyed* into, const Keyed* items, size_t count) noexcept nogil:
    """`into` may be `items`."""
    cdef Keyed item
    cdef size_t i, at
    for i in range(count):
        item, at = items[i], i
        while at and into[at - 1].key > item.key:
            into[at] = into[at - 1]
            at -= 1
        into[at] = item


cdef void sort_keyed(Keyed* items, Keyed* spare, size_t count) noexcept nogil:
    """Sort fewer than 2^32 items in place. `spare` has room for as many."""
    cdef uint32_t ends[(1 << MAX_BUCKET_BITS) + 1]
    cdef uint64_t least = <uint64_t>-1, most = 0
    cdef size_t i, bucket, largest = 0, start = 0
    if count <= FEW:
        insertion_sort(items, items, count)
        return
    for i in range(count):
        least, most = min(least, items[i].key), max(most, items[i].key)
    if least == most:
        return
    cdef int bits = min(MAX_BUCKET_BITS, 65 - leading_zeros(count))
    cdef int shift = max(0, 64 - leading_zeros(most - least) - bits)
    cdef size_t buckets = ((most - least) >> shift) + 1
    memset(ends, 0, 4 * (buckets + 1))
    for i in range(count):
        ends[((items[i].key - least) >> shift) + 1] += 1
    for bucket in range(1, buckets + 1):
        largest = max(largest, ends[bucket])
        start += ends[bucket]
        ends[bucket] = start
    for i in range(count):
        bucket = (items[i].key - least) >> shift
        spare[ends[bucket]] = items[i]
        ends[bucket] += 1
    start = 0
    for bucket in range(buckets if largest > FEW else 0):
        if ends[bucket] - start > FEW:
            sort_keyed(spare + start, items + start, ends[bucket] - start)
        start = ends[bucket]
    insertion_sort(items, spare, count)
