"""When keys expire: a heap with four children to a node, in pages, the earliest deadline first.

A key's slot notes its rank in the heap, so any deadline can be moved or removed in O(log N).
"""

from libc.stdint cimport uint32_t

from .key_slots cimport Slots, give_back, rank_of
from .memory cimport allocate, reallocate, release


cdef enum:
    DEADLINES_PER_PAGE = 4096
    CHILDREN = 4

ctypedef struct Deadline:
    double at
    uint32_t slot

ctypedef struct Deadlines:  # all zeros is an empty one
    Deadline** pages
    size_t page_count
    size_t page_room
    size_t count


cdef inline Deadline* deadline_at(const Deadlines* heap, size_t rank) noexcept:
    return heap.pages[rank // DEADLINES_PER_PAGE] + rank % DEADLINES_PER_PAGE


cdef inline void put_at(Deadlines* heap, Slots* slots, size_t rank, Deadline deadline) noexcept:
    deadline_at(heap, rank)[0] = deadline
    rank_of(slots, deadline.slot)[0] = <uint32_t>rank + 1


cdef inline void sift(Deadlines* heap, Slots* slots, size_t hole, Deadline deadline) noexcept:
    """Move a hole up or down to where this deadline belongs, and fill it."""
    cdef size_t first, child, earliest
    while hole and deadline_at(heap, (hole - 1) // CHILDREN).at > deadline.at:
        put_at(heap, slots, hole, deadline_at(heap, (hole - 1) // CHILDREN)[0])
        hole = (hole - 1) // CHILDREN
    while (first := CHILDREN * hole + 1) < heap.count:
        earliest = first
        for child in range(first + 1, min(first + CHILDREN, heap.count)):
            if deadline_at(heap, child).at < deadline_at(heap, earliest).at:
                earliest = child
        if deadline_at(heap, earliest).at >= deadline.at:
            break
        put_at(heap, slots, hole, deadline_at(heap, earliest)[0])
        hole = earliest
    put_at(heap, slots, hole, deadline)


cdef inline int add_page(Deadlines* heap) except -1:
    cdef size_t size = heap.page_room * sizeof(Deadline*)
    if heap.page_count == heap.page_room:
        heap.pages = <Deadline**>reallocate(heap.pages, size, size + sizeof(Deadline*))
        heap.page_room += 1
    heap.pages[heap.page_count] = <Deadline*>allocate(DEADLINES_PER_PAGE * sizeof(Deadline))
    heap.page_count += 1
    return 0


cdef inline int set_deadline(Deadlines* heap, Slots* slots, Deadline deadline) except -1:
    """Without memory, nothing changes."""
    cdef size_t rank = rank_of(slots, deadline.slot)[0]
    if not rank:
        if heap.count == heap.page_count * DEADLINES_PER_PAGE:
            add_page(heap)
        rank = heap.count = heap.count + 1
    sift(heap, slots, rank - 1, deadline)
    return 0


cdef inline void drop_deadline(Deadlines* heap, Slots* slots, size_t slot) noexcept:
    """It keeps a page to spare, or a count that hovers would take and release one every time."""
    cdef size_t rank = rank_of(slots, slot)[0], size = DEADLINES_PER_PAGE * sizeof(Deadline)
    if not rank:
        return
    rank_of(slots, slot)[0] = 0
    heap.count -= 1
    if rank <= heap.count:
        sift(heap, slots, rank - 1, deadline_at(heap, heap.count)[0])
    if heap.count + 2 * DEADLINES_PER_PAGE <= heap.page_count * DEADLINES_PER_PAGE:
        heap.page_count -= 1
        give_back(heap.pages[heap.page_count], size, size)


cdef inline void release_deadlines(Deadlines* heap) noexcept:
    cdef size_t i
    for i in range(heap.page_count):
        release(heap.pages[i], DEADLINES_PER_PAGE * sizeof(Deadline))
    release(heap.pages, heap.page_room * sizeof(Deadline*))
    heap[0] = Deadlines(NULL, 0, 0, 0)
