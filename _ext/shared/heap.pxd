"""A buddy allocator (Knowlton, 1965) in memory that is shared, can grow, and is not trusted.

Blocks  A block of order k has 2^k units of 64 bytes, and starts at a multiple of that. Its first
        word says its use and its order, so the heap can be walked. A freed block joins its buddy,
        so room that held small blocks can hold large ones, and the reverse.
Changes Each goes through the undo log, and the caller commits. It may fill a new block directly,
        past the first two words, if it has freed none since the last commit.
Damage  A place or an order that cannot be right sets `is_damaged`, and gives a dummy block.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from .compat cimport leading_zeros, trailing_zeros
from .undo_log cimport Region, commit, put, put32


cdef enum:
    UNIT = 64
    ORDERS = 32
    FIRST_UNIT = 128  # what comes before is the owner's
    FREE = 1          # as a block's use

ctypedef struct Head:
    uint8_t use
    uint8_t order
    uint16_t key_size
    uint32_t next  # in a list, by its unit; 0 at the end

ctypedef struct FreeBlock:
    Head head
    uint32_t previous

ctypedef struct HeapState:  # all zeros is an empty heap
    uint32_t length  # in units
    uint32_t cursor  # of a walk that goes on between calls; always at a block's start, or 0
    uint32_t free[ORDERS]

ctypedef struct Heap:
    Region region
    HeapState* state
    uint64_t end  # a checked copy, in units
    uint64_t dummy[8]  # one unit


cdef inline void heap_open(Heap* heap) noexcept nogil:
    heap.end = FIRST_UNIT + <uint64_t>heap.state.length
    if heap.end * UNIT > heap.region.size:
        heap.region.is_damaged, heap.end = True, FIRST_UNIT


cdef inline Head* head_at(Heap* heap, uint64_t unit) noexcept nogil:
    """One unit can be read from there."""
    if FIRST_UNIT <= unit < heap.end:
        return <Head*>(heap.region.base + unit * UNIT)
    heap.region.is_damaged = True
    return <Head*>heap.dummy


cdef inline bint block_fits(const Heap* heap, uint64_t unit, uint8_t order) noexcept nogil:
    if order >= ORDERS or unit & ((1ULL << order) - 1):
        return False
    return FIRST_UNIT <= unit and unit + (1ULL << order) <= heap.end


cdef inline Head block_at(Heap* heap, uint64_t unit) noexcept nogil:
    """A copy of the block's first word, with an order that can be trusted."""
    cdef Head head = head_at(heap, unit)[0]
    if not head.use or not block_fits(heap, unit, head.order):
        heap.region.is_damaged, head = True, Head(0, 0, 0, 0)
    return head


cdef inline uint8_t order_for(size_t size) noexcept nogil:
    return 0 if size <= UNIT else 64 - leading_zeros((size - 1) // UNIT)


cdef inline void put_head(Heap* heap, uint32_t unit, Head head) noexcept nogil:
    put(&heap.region, head_at(heap, unit), &head, sizeof(Head))


cdef inline void put_previous(Heap* heap, uint32_t unit, uint32_t previous) noexcept nogil:
    if unit:
        put32(&heap.region, &(<FreeBlock*>head_at(heap, unit)).previous, previous)


cdef inline void list_free(Heap* heap, uint32_t unit, uint8_t order) noexcept nogil:
    cdef uint32_t first = heap.state.free[order]
    put_head(heap, unit, Head(FREE, order, 0, first))
    put_previous(heap, unit, 0)
    put_previous(heap, first, unit)
    put32(&heap.region, &heap.state.free[order], unit)


cdef inline void unlist_free(Heap* heap, uint32_t unit, uint8_t order) noexcept nogil:
    cdef FreeBlock block = (<FreeBlock*>head_at(heap, unit))[0]
    cdef uint32_t* link = &heap.state.free[order]
    if block.previous:
        link = &head_at(heap, block.previous).next
    if block.head.use != FREE or block.head.order != order or link[0] != unit:
        heap.region.is_damaged = True
    put32(&heap.region, link, block.head.next)
    put_previous(heap, block.head.next, block.previous)


cdef inline uint32_t heap_allocate(Heap* heap, Head head) noexcept nogil:
    """Return the unit of a block that starts with `head`, or 0 if there is none."""
    cdef uint8_t order = head.order
    while order < ORDERS and not heap.state.free[order]:
        order += 1
    if order >= ORDERS:
        return 0
    cdef uint32_t unit = heap.state.free[order]
    heap.region.is_damaged |= not block_fits(heap, unit, order)
    unlist_free(heap, unit, order)
    while order > head.order:
        order -= 1
        list_free(heap, unit + (1U << order), order)
    put_head(heap, unit, head)
    return 0 if heap.region.is_damaged else unit


cdef inline void heap_free(Heap* heap, uint32_t unit, uint8_t order) noexcept nogil:
    cdef uint32_t buddy
    cdef Head other
    put_head(heap, unit, Head(0, 0, 0, 0))  # or a search of the whole heap would find it in use
    while order + 1 < ORDERS:
        buddy = unit ^ (1U << order)
        if not block_fits(heap, buddy, order):
            break
        other = head_at(heap, buddy)[0]
        if other.use != FREE or other.order != order:
            break
        unlist_free(heap, buddy, order)
        unit, order = min(unit, buddy), order + 1
    list_free(heap, unit, order)
    if unit < heap.state.cursor < unit + (1ULL << order):
        put32(&heap.region, &heap.state.cursor, unit)


cdef inline bint heap_extend(Heap* heap) noexcept nogil:
    """Take in the rest of the region, and commit. Return False if there was none."""
    cdef uint64_t start = heap.end, units = min(heap.region.size // UNIT, <size_t>0xFFFFFFFFU)
    cdef uint8_t order
    while heap.end < units and not heap.region.is_damaged:
        order = min(trailing_zeros(heap.end), 63 - leading_zeros(units - heap.end))
        heap.end += 1ULL << order
        put32(&heap.region, &heap.state.length, heap.end - FIRST_UNIT)
        heap_free(heap, heap.end - (1ULL << order), order)
        commit(&heap.region)
    return heap.end > start
