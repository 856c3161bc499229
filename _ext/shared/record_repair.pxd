"""Checking a table of records (records.pxd) as a whole, and filling a new one from a torn one."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from .hashes cimport murmur3_finish
from .heap cimport (
    FIRST_UNIT,
    FREE,
    ORDERS,
    UNIT,
    FreeBlock,
    Head,
    Heap,
    block_at,
    head_at,
)
from .records cimport (
    SEGMENT,
    Key,
    Place,
    Record,
    Table,
    bucket_link,
    bucket_of,
    is_damaged,
    keep_until,
    key_at,
    release_record,
    segment_of,
    segment_order,
    starts_segment,
    table_find,
    table_insert,
)
from .undo_log cimport commit


cdef inline uint64_t mark(uint32_t unit, uint64_t use, uint64_t order, uint32_t at) noexcept nogil:
    """Stands for a link to `unit` from `at`, which is a bucket or the free block before."""
    return murmur3_finish(murmur3_finish(use << 40 | order << 32 | at) + unit) if unit else 0


cdef inline bint are_links_whole(Table* table) noexcept nogil:
    """Whether each block is reached by just the link that should reach it.

    Following the links would miss the cache for each. Instead every link adds its mark, and every
    block takes away the one that it expects, so the heap is read once, in order.
    """
    cdef Heap* heap = &table.heap
    cdef uint32_t at, keys = 0, buckets = table.state.buckets
    cdef uint64_t order, balance = 0, unit = FIRST_UNIT
    cdef bint meets_cursor = not heap.state.cursor
    cdef Head head
    while unit < heap.end and not is_damaged(table):
        head = block_at(heap, unit)
        if head.use == FREE:
            at = (<FreeBlock*>head_at(heap, unit)).previous
            balance += mark(head.next, FREE, head.order, unit) - mark(unit, FREE, head.order, at)
        elif head.use == SEGMENT:
            balance -= mark(unit, SEGMENT, head.order, 0)
        else:
            keys, at = keys + 1, bucket_of((<Record*>head_at(heap, unit)).hash, buckets)
            balance += mark(head.next, 0, 0, at) - mark(unit, 0, 0, at)
        meets_cursor |= unit == heap.state.cursor
        unit += 1ULL << head.order
    for order in range(ORDERS):
        balance += mark(heap.state.free[order], FREE, order, 0)
    for at in range(max(1, min(buckets, heap.end * UNIT // 4))):
        balance += mark(bucket_link(table, at)[0], 0, 0, at)
        if buckets and starts_segment(at):
            unit = table.state.segments[segment_of(at)].unit
            balance += mark(unit, SEGMENT, segment_order(at), 0)
    if not (table.state.shortest_life >= 0 and fabs(table.state.sweep_start) < INFINITY):
        return False
    return keys == table.state.keys and meets_cursor and not balance and not is_damaged(table)


cdef inline bint adopt(Table* table, Place found) noexcept nogil:
    """Copy in another table's record, unless this has a later one. False if there is no room."""
    cdef Head head = found.record.head
    cdef Key key = Key(key_at(found, head), found.record.hash, head.use)
    cdef Place old = table_find(table, key)
    if not found.record.expiry > (old.record.expiry if old.unit else table.now):
        return True
    cdef Place place = table_insert(table, key, old, found.room)
    if place.unit:
        memcpy(place.state, found.state, found.room)
        keep_until(table, place, found.record.expiry, table.state.shortest_life)
        release_record(table, old)
        commit(&table.heap.region)
    return place.unit != 0
