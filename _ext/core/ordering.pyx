"""A stable bucket sort on 64-bit keys: linear on spread keys, and at most 13 passes on any."""

from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset

from .compat cimport leading_zeros
from .locks cimport yield_gil


cdef enum:
    MAX_BUCKET_BITS = 10
    FEW = 24
    STEP = 1 << 18  # items that take some milliseconds to sort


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


ctypedef struct Buckets:
    uint64_t least
    uint64_t most
    int shift
    size_t count


cdef inline void widen(Buckets* buckets, const Keyed* items, size_t count) noexcept nogil:
    cdef uint64_t least = buckets.least, most = buckets.most
    cdef size_t i
    for i in range(count):
        least, most = min(least, items[i].key), max(most, items[i].key)
    buckets.least, buckets.most = least, most


cdef inline void divide(Buckets* buckets, uint32_t* ends, size_t items) noexcept nogil:
    cdef int bits = min(MAX_BUCKET_BITS, 65 - leading_zeros(items))
    buckets.shift = max(0, 64 - leading_zeros(buckets.most - buckets.least) - bits)
    buckets.count = ((buckets.most - buckets.least) >> buckets.shift) + 1
    memset(ends, 0, 4 * (buckets.count + 1))


cdef inline void tally(
    Buckets buckets, uint32_t* ends, const Keyed* items, size_t count
) noexcept nogil:
    cdef size_t i
    for i in range(count):
        ends[((items[i].key - buckets.least) >> buckets.shift) + 1] += 1


cdef inline size_t accumulate(Buckets buckets, uint32_t* ends) noexcept nogil:
    """Turn the tallies into starts, which `scatter` moves to the ends. Return the largest."""
    cdef size_t bucket, largest = 0, start = 0
    for bucket in range(1, buckets.count + 1):
        largest = max(largest, ends[bucket])
        start += ends[bucket]
        ends[bucket] = start
    return largest


cdef inline void scatter(
    Buckets buckets, uint32_t* ends, Keyed* into, const Keyed* items, size_t count
) noexcept nogil:
    cdef size_t i, bucket
    for i in range(count):
        bucket = (items[i].key - buckets.least) >> buckets.shift
        into[ends[bucket]] = items[i]
        ends[bucket] += 1


cdef void sort_keyed(Keyed* items, Keyed* spare, size_t count) noexcept nogil:
    """Sort fewer than 2^32 items in place. `spare` has room for as many."""
    cdef uint32_t ends[(1 << MAX_BUCKET_BITS) + 1]
    cdef Buckets buckets = Buckets(<uint64_t>-1, 0, 0, 0)
    cdef size_t bucket, largest, start = 0
    if count <= FEW:
        insertion_sort(items, items, count)
        return
    widen(&buckets, items, count)
    if buckets.least == buckets.most:
        return
    divide(&buckets, ends, count)
    tally(buckets, ends, items, count)
    largest = accumulate(buckets, ends)
    scatter(buckets, ends, spare, items, count)
    for bucket in range(buckets.count if largest > FEW else 0):
        if ends[bucket] - start > FEW:
            sort_keyed(spare + start, items + start, ends[bucket] - start)
        start = ends[bucket]
    insertion_sort(items, spare, count)


cdef int copy_in_steps(Keyed* into, const Keyed* items, size_t count) except -1:
    cdef size_t at
    for at in range(0, count, STEP):
        memcpy(into + at, items + at, min(<size_t>STEP, count - at) * sizeof(Keyed))
        yield_gil()
    return 0


cdef int sort_in_steps(Keyed* items, Keyed* spare, size_t count) except -1:
    """Like `sort_keyed`, but yielding. If that raises, the items are left in no useful state."""
    cdef uint32_t ends[(1 << MAX_BUCKET_BITS) + 1]
    cdef Buckets buckets = Buckets(<uint64_t>-1, 0, 0, 0)
    cdef size_t at, bucket, start = 0
    if count <= STEP:
        sort_keyed(items, spare, count)
        return 0
    for at in range(0, count, STEP):
        widen(&buckets, items + at, min(<size_t>STEP, count - at))
        yield_gil()
    if buckets.least == buckets.most:
        return 0
    divide(&buckets, ends, count)
    for at in range(0, count, STEP):
        tally(buckets, ends, items + at, min(<size_t>STEP, count - at))
        yield_gil()
    accumulate(buckets, ends)
    for at in range(0, count, STEP):
        scatter(buckets, ends, spare, items + at, min(<size_t>STEP, count - at))
        yield_gil()
    for bucket in range(buckets.count):
        sort_in_steps(spare + start, items + start, ends[bucket] - start)
        copy_in_steps(items + start, spare + start, ends[bucket] - start)
        start = ends[bucket]
    return 0
