from libc.stdint cimport uint32_t, uint64_t

from .memory cimport Buffer
from .skiplist cimport Skiplist


ctypedef struct Neighbour:
    double gap  # the square of its chord to the query
    uint64_t score
    uint32_t ref

ctypedef struct Quadtree:  # all zeros, then `quadtree_start`
    const Skiplist* entries
    size_t most
    double chord     # of the radius
    Buffer cells     # Nodes and buckets, the root first
    Buffer heap      # the `most` least gaps so far
    Buffer found     # Neighbours
    double query[3]
    double reach     # no gap above it can be among the nearest
    size_t work      # done so far, in units of about a nanosecond

cdef void quadtree_start(
    Quadtree* tree, const Skiplist* entries, double radius, size_t most
) noexcept nogil
cdef Py_ssize_t quadtree_near(Quadtree* tree, double lon, double lat) noexcept nogil
cdef size_t count_certain(const Quadtree* tree, size_t candidates) noexcept nogil
cdef void quadtree_release(Quadtree* tree) noexcept nogil
