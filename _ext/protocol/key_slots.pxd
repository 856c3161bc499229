"""The slots of a keyspace. A key keeps one for as long as it exists, so its number is a cursor.

A slot holds an address, or else twice the next free slot's place in its page, and one. Slots come
in pages, so none is copied as they grow in number, and a page is released with its last key.
"""

from libc.stdint cimport uint32_t, uintptr_t

from .memory cimport allocate, reallocate, release


cdef extern from "glibc_heap.h":
    void drop_whole_pages(void* block, size_t size)


cdef enum:
    PAGE_LENGTH = 8192
    WORTH_DROPPING = 16384  # bytes

ctypedef struct SlotPage:
    uintptr_t slots[PAGE_LENGTH]
    uint32_t ranks[PAGE_LENGTH]  # of each key among the deadlines, and one; or 0

ctypedef struct PageHead:
    SlotPage* page
    uint32_t used
    uint32_t length  # the slots from here on were never written
    uint32_t first_free  # like `next_open`, a place and one, or 0 for none
    uint32_t next_open

ctypedef struct Slots:  # all zeros is an empty one
    PageHead* heads
    size_t page_count
    size_t end  # above every slot in use
    size_t first_open  # a stack of the pages that are not full


cdef inline void give_back(void* block, size_t size, size_t written) noexcept:
    """Release a block. Left to itself, glibc would return all of them in the last call of free."""
    if written >= WORTH_DROPPING:
        drop_whole_pages(block, size)
    release(block, size)


cdef inline void* slot_in_use(const Slots* slots, size_t slot) noexcept:
    return <void*>slots.heads[slot // PAGE_LENGTH].page.slots[slot % PAGE_LENGTH]


cdef inline uint32_t* rank_of(const Slots* slots, size_t slot) noexcept:
    return slots.heads[slot // PAGE_LENGTH].page.ranks + slot % PAGE_LENGTH


cdef inline size_t next_in_use(const Slots* slots, size_t slot, size_t stop) noexcept:
    """Return the first slot in use from this one on, or else `stop`, which is at most `end`."""
    cdef const PageHead* head
    while slot < stop:
        head = slots.heads + slot // PAGE_LENGTH
        if slot % PAGE_LENGTH >= head.length:
            slot += PAGE_LENGTH - slot % PAGE_LENGTH
        elif head.page.slots[slot % PAGE_LENGTH] & 1:
            slot += 1
        else:
            return slot
    return stop


cdef inline int reserve_slot(Slots* slots) except -1:
    cdef size_t size = slots.page_count * sizeof(PageHead)
    if not slots.first_open:
        slots.heads = <PageHead*>reallocate(slots.heads, size, size + sizeof(PageHead))
        slots.heads[slots.page_count] = PageHead(NULL, 0, 0, 0, 0)
        slots.first_open = slots.page_count = slots.page_count + 1
    if not slots.heads[slots.first_open - 1].page:
        slots.heads[slots.first_open - 1].page = <SlotPage*>allocate(sizeof(SlotPage))
    return 0


cdef inline size_t take_slot(Slots* slots, void* address) noexcept:
    """It follows `reserve_slot`."""
    cdef PageHead* head = slots.heads + slots.first_open - 1
    cdef size_t at = head.first_free - 1 if head.first_free else head.length
    cdef size_t slot = (slots.first_open - 1) * PAGE_LENGTH + at
    if head.first_free:
        head.first_free = <uint32_t>(head.page.slots[at] >> 1)
    else:
        head.length += 1
    head.page.slots[at], head.page.ranks[at] = <uintptr_t>address, 0
    head.used += 1
    if head.used == PAGE_LENGTH:
        slots.first_open = head.next_open
    slots.end = max(slots.end, slot + 1)
    return slot


cdef inline void free_slot(Slots* slots, size_t slot) noexcept:
    cdef PageHead* head = slots.heads + slot // PAGE_LENGTH
    if head.used == PAGE_LENGTH:
        head.next_open, slots.first_open = <uint32_t>slots.first_open, slot // PAGE_LENGTH + 1
    head.page.slots[slot % PAGE_LENGTH] = <uintptr_t>head.first_free << 1 | 1
    head.first_free = slot % PAGE_LENGTH + 1
    head.used -= 1
    if not head.used:
        give_back(head.page, sizeof(SlotPage), head.length * sizeof(uintptr_t))
        head[0] = PageHead(NULL, 0, 0, 0, head.next_open)


cdef inline void release_slots(Slots* slots) noexcept:
    cdef size_t i
    for i in range(slots.page_count):
        release(slots.heads[i].page, sizeof(SlotPage))
    release(slots.heads, slots.page_count * sizeof(PageHead))
    slots[0] = Slots(NULL, 0, 0, 0)
