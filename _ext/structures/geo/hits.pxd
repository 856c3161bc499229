from libc.stdint cimport uint64_t

from .compat cimport Span
from .geosearch cimport Search
from .ordering cimport Keyed


ctypedef struct Entry:
    uint64_t score
    uint64_t record[2]  # the start of the member's record; if it is not short, then its offset


cdef class Hits:
    cdef Entry* entries  # followed by the bytes of the long members
    cdef size_t size
    cdef size_t count
    cdef double lon, lat, unit
    cdef double cos_lat  # below 0 until a distance is asked for

    cdef int fill(self, const Search* search) except -1
    cdef Hits select(self, const Keyed* chosen, size_t count)
    cdef inline uint64_t score(self, size_t index) noexcept
    cdef inline Span key(self, size_t index) noexcept
    cdef object member(self, size_t index)
    cdef inline double distance(self, double lon, double lat) noexcept
    cdef object hit(self, size_t index)
    cdef object column(self, int field)


cdef Hits new_hits(double lon, double lat, double unit)
