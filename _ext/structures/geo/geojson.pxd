from libc.stdint cimport uint32_t

from .memory cimport Buffer


cdef extern from "orientation.h" nogil:
    ctypedef struct Point:
        double x
        double y

    int orientation(Point a, Point b, Point p)


ctypedef struct Bounds:
    double west
    double south
    double east
    double north

ctypedef struct Edge:
    Point start
    Point end
    uint32_t polygon  # its number; the edges of one polygon are together


cdef class Outline:
    cdef Buffer edges
    cdef Bounds bounds  # inside out if there are no edges
    cdef uint32_t polygons
    cdef size_t pieces

    cdef int count_pieces(self, size_t count) except -1
    cdef int read(self, source, int depth) except -1
    cdef int read_polygon(self, rings) except -1
    cdef int read_ring(self, positions) except -1


cdef Outline outline_of(object polygon)
cdef Bounds bounds_of(object bbox) except *


cdef inline void enclose(Bounds* bounds, Point point) noexcept nogil:
    bounds.west, bounds.east = min(bounds.west, point.x), max(bounds.east, point.x)
    bounds.south, bounds.north = min(bounds.south, point.y), max(bounds.north, point.y)
