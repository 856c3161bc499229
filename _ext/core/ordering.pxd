from libc.stdint cimport uint64_t
from libc.string cimport memcpy


ctypedef struct Keyed:
    uint64_t key
    uint64_t value

cdef void sort_keyed(Keyed* items, Keyed* spare, size_t count) noexcept nogil
cdef int sort_in_steps(Keyed* items, Keyed* spare, size_t count) except -1
cdef int copy_in_steps(Keyed* into, const Keyed* items, size_t count) except -1


cdef inline uint64_t key_of_double(double number) noexcept nogil:
    """An integer that sorts as the number does. Both zeros get the same one."""
    cdef uint64_t bits
    number += 0.0
    memcpy(&bits, &number, 8)
    return ~bits if bits >> 63 else bits | 1ULL << 63
