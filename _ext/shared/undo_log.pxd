"""Changes to shared memory that a killed process leaves either whole or undone.

Before a word changes, its old value goes into a log in the same memory. `commit` empties the log
with one store, and whoever finds it not empty calls `roll_back`. A killed process's stores all
arrive, so only the compiler has to be kept from reordering them.
"""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from .compat cimport load64


cdef extern from "atomics.h" nogil:
    void compiler_fence()


cdef enum:
    UNDO_ROOM = 383  # moving a record splits and merges a block of each order, in under 200 words

ctypedef struct Undo:
    uint64_t offset
    uint64_t old

ctypedef struct UndoLog:
    uint64_t count
    Undo entries[UNDO_ROOM]

ctypedef struct Region:  # where this process finds the memory
    char* base
    size_t size
    UndoLog* log
    bint is_damaged  # from then on nothing is written, and the caller must roll back


cdef inline void put(Region* region, void* field, const void* value, size_t size) noexcept nogil:
    """Write a field that lies within one word."""
    cdef uint64_t count = region.log.count, offset = (<char*>field - region.base) & ~7
    region.is_damaged |= count >= UNDO_ROOM
    if region.is_damaged:
        return
    region.log.entries[count] = Undo(offset, load64(region.base + offset))
    compiler_fence()
    region.log.count = count + 1
    compiler_fence()
    memcpy(field, value, size)


cdef inline void put32(Region* region, uint32_t* field, uint32_t value) noexcept nogil:
    put(region, field, &value, 4)


cdef inline void put_time(Region* region, double* field, double value) noexcept nogil:
    put(region, field, &value, 8)


cdef inline void commit(Region* region) noexcept nogil:
    compiler_fence()
    if not region.is_damaged:
        region.log.count = 0
    compiler_fence()


cdef inline void roll_back(Region* region, size_t first_offset) noexcept nogil:
    """It may itself be killed, and done again."""
    cdef uint64_t i, count = region.log.count
    cdef Undo undo
    region.is_damaged = count > UNDO_ROOM
    for i in range(0 if region.is_damaged else count):
        undo = region.log.entries[count - 1 - i]
        if not first_offset <= undo.offset <= region.size - 8:
            region.is_damaged = True
            break
        memcpy(region.base + undo.offset, &undo.old, 8)
    commit(region)
