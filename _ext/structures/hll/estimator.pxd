"""Ertl's estimator (2017): a count, from how many registers hold each value."""

from libc.math cimport INFINITY, floor, sqrt
from libc.stdint cimport INT64_MAX, uint32_t, uint64_t


cdef inline double sigma(double x) noexcept nogil:
    cdef double total = x, previous = -1, weight = 1
    if x == 1:
        return INFINITY
    while total != previous:
        x *= x
        previous, total = total, total + x * weight
        weight *= 2
    return total


cdef inline double tau(double x) noexcept nogil:
    cdef double total = 1 - x, previous = -1, weight = 1
    if x == 0 or x == 1:
        return 0
    while total != previous:
        x = sqrt(x)
        weight *= 0.5
        previous, total = total, total - (1 - x) * (1 - x) * weight
    return total / 3


cdef inline uint64_t estimate(const uint32_t* histogram, int precision) noexcept nogil:
    cdef double m = 1 << precision
    cdef double z = m * tau((m - histogram[65 - precision]) / m)
    cdef int value
    for value in range(64 - precision, 0, -1):
        z = (z + histogram[value]) * 0.5
    z += m * sigma(histogram[0] / m)
    cdef double count = 0.7213475204444817 * m * m / z
    if count >= 2.0**63:
        return INT64_MAX
    return <uint64_t>count + (count - floor(count) >= 0.5)
