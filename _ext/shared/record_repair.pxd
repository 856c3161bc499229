"""Checking a table of records (records.pxd) as a whole, and repairing one that is torn."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint8_t, uint32_t, uint64_t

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
    heap_free,
)
from .records cimport (
    SEGMENT,
    Key,
    Place,
    Record,
    Table,
    bucket_link,
    bucket_of,
    chain_of,
    index_has_room,
    is_damaged,
    key_at,
    place_at,
    segment_of,
    segment_order,
    starts_segment,
    table_find,
    table_remove,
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


cdef inline void keep_record(Heap* heap, uint8_t order) noexcept nogil:
    """Lengthen the heap over a record that is there already."""
    heap.end += 1ULL << order
    heap.state.length = heap.end - FIRST_UNIT


cdef inline void reclaim_unit(Heap* heap) noexcept nogil:
    keep_record(heap, 0)
    heap_free(heap, heap.end - 1, 0)
    commit(&heap.region)


cdef inline bint relink(Table* table, Place place) noexcept nogil:
    """Enter a record in the index, unless that has a later one for its key, or is full."""
    cdef Head head = place.record.head
    cdef Place rival = table_find(table, Key(key_at(place, head), place.record.hash, head.use))
    if rival.unit and rival.record.expiry >= place.record.expiry:
        return False
    if rival.unit:
        table_remove(table, rival.unit, rival.order)
    if not index_has_room(table):
        return False
    cdef uint32_t* link = chain_of(table, place.record.hash)
    place.record.head.next, link[0] = link[0], place.unit
    table.state.keys += 1
    return True


cdef inline void relink_records(Table* table) noexcept nogil:
    """Fill an empty index from a heap of records and free blocks."""
    cdef Heap* heap = &table.heap
    cdef uint64_t unit = FIRST_UNIT
    cdef Place place
    table.may_overload = True
    while unit < heap.end and not is_damaged(table):
        place, heap.state.cursor = place_at(heap, unit, block_at(heap, unit), NULL), unit
        if place.unit and not relink(table, place):
            heap_free(heap, place.unit, place.order)  # the cursor follows it into a larger block
            commit(&heap.region)
        unit = heap.state.cursor + (1ULL << block_at(heap, heap.state.cursor).order)
    heap.state.cursor = 0
