"""Cuckoo filters with RedisBloom's bytes, over the descriptors of cuckoo_chain.pxd.

Bytes    A table has `base` buckets, a power of two, of `stride` slots of one byte. 0 is free.
Items    With h the item's hash, the fingerprint is h % 255 + 1. Its buckets are h and
         h ^ fingerprint * 0x5BD1E995, modulo each table's buckets. So no table is coarser than the
         one before, and a removal is safe for the reason given in cuckoo_chain.h.
Order    Adds and removals try the newest table first, and only the newest evicts.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memchr

from .compat cimport load64, prefetch
from .cuckoo_chain cimport Shape, Table, bucket_at, slot_bytes


ctypedef struct RedisFigures:  # as in the header of CF.SCANDUMP
    uint64_t items
    uint64_t deletes  # since the last compaction
    uint32_t most_evictions
    uint32_t expansion


cdef inline uint8_t fingerprint_of(uint64_t hash) noexcept nogil:
    return hash % 255 + 1


cdef inline uint64_t partner(uint64_t hash, uint8_t fingerprint) noexcept nogil:
    return hash ^ fingerprint * <uint64_t>0x5BD1E995


cdef inline uint8_t* bucket_for(Shape shape, uint64_t hash) noexcept nogil:
    return bucket_at(shape, hash & (shape.base - 1))


cdef inline uint8_t* slot_in(Shape shape, uint64_t hash, uint8_t value) noexcept nogil:
    cdef uint8_t* bucket = bucket_for(shape, hash)
    if shape.stride == 2:
        return bucket if bucket[0] == value else bucket + 1 if bucket[1] == value else NULL
    return <uint8_t*>memchr(bucket, value, shape.stride)


cdef inline uint8_t* slot_in_pair(
    Shape shape, uint64_t hash, uint8_t fingerprint, uint8_t value
) noexcept nogil:
    cdef uint8_t* slot = slot_in(shape, hash, value)
    return slot if slot else slot_in(shape, partner(hash, fingerprint), value)


cdef inline uint8_t* newest_slot(
    const Table* tables, size_t length, uint64_t hash, uint8_t value
) noexcept nogil:
    """The first of an item's slots that holds `value`, or NULL."""
    cdef uint8_t* slot = NULL
    while length and not slot:
        length -= 1
        slot = slot_in_pair(tables[length].shape, hash, fingerprint_of(hash), value)
    return slot


cdef inline bint redis_has(const Table* tables, size_t length, uint64_t hash) noexcept nogil:
    return newest_slot(tables, length, hash, fingerprint_of(hash)) != NULL


cdef inline void redis_fetch(const Table* tables, size_t length, uint64_t hash) noexcept nogil:
    cdef size_t i
    for i in range(length):
        prefetch(bucket_for(tables[i].shape, hash))
        prefetch(bucket_for(tables[i].shape, partner(hash, fingerprint_of(hash))))


cdef inline uint64_t redis_copies(const Table* tables, size_t length, uint64_t hash) noexcept nogil:
    cdef uint8_t fingerprint = fingerprint_of(hash)
    cdef const uint8_t* home
    cdef const uint8_t* other
    cdef uint64_t copies = 0
    cdef size_t i, slot
    for i in range(length):
        home = bucket_for(tables[i].shape, hash)
        other = bucket_for(tables[i].shape, partner(hash, fingerprint))
        for slot in range(tables[i].shape.stride):
            copies += (home[slot] == fingerprint) + (other[slot] == fingerprint)
    return copies


cdef inline uint8_t exchange(Shape shape, uint64_t hash, size_t step, uint8_t held) noexcept nogil:
    cdef uint8_t* slot = bucket_for(shape, hash) + step % shape.stride
    held, slot[0] = slot[0], held
    return held


cdef inline bint evict_for(Shape shape, uint64_t hash, size_t most) noexcept nogil:
    """Walk from an item's full bucket to a free slot. A walk that finds none is walked back."""
    cdef uint8_t held = fingerprint_of(hash)
    cdef uint8_t* vacant
    cdef size_t step
    for step in range(most):
        held = exchange(shape, hash, step, held)
        hash = partner(hash, held)
        vacant = slot_in(shape, hash, 0)
        if vacant:
            vacant[0] = held
            return True
    for step in range(most):
        hash = partner(hash, held)
        held = exchange(shape, hash, most - 1 - step, held)
    return False


cdef inline bint redis_insert(
    const Table* tables, size_t length, RedisFigures* figures, uint64_t hash
) noexcept nogil:
    cdef uint8_t* vacant = newest_slot(tables, length, hash, 0)
    if vacant:
        vacant[0] = fingerprint_of(hash)
    elif not evict_for(tables[length - 1].shape, hash, figures.most_evictions):
        return False
    figures.items += figures.items < <uint64_t>1 << 62
    return True


cdef inline bint redis_remove(
    const Table* tables, size_t length, RedisFigures* figures, uint64_t hash
) noexcept nogil:
    cdef uint8_t* slot = newest_slot(tables, length, hash, fingerprint_of(hash))
    if slot:
        slot[0] = 0
        figures.items -= figures.items > 0  # a loaded header may have understated them
        figures.deletes += figures.deletes < <uint64_t>1 << 62
    return slot != NULL


cdef inline bint move_to_older(const Table* tables, size_t newer) noexcept nogil:
    """Move what fits of a table to the oldest free slots. Return whether that emptied it."""
    cdef Shape shape = tables[newer].shape
    cdef size_t older, at = 0, size = slot_bytes(shape)
    cdef uint8_t* vacant
    cdef bint is_empty = True
    while at < size:
        if at + 8 <= size and not load64(shape.slots + at):
            at += 8
            continue
        for older in range(newer if shape.slots[at] else 0):
            vacant = slot_in_pair(tables[older].shape, at // shape.stride, shape.slots[at], 0)
            if vacant:
                vacant[0], shape.slots[at] = shape.slots[at], 0
                break
        is_empty &= not shape.slots[at]
        at += 1
    return is_empty
