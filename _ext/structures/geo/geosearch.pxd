from libc.stdint cimport uint64_t

from .compat cimport leading_zeros
from .geohash cimport LATITUDE_BITS, LONGITUDE_BITS
from .memory cimport Buffer
from .ordering cimport Keyed
from .skiplist cimport Skiplist


cdef enum:
    LAST_CELL = (1 << 27) - 1  # every cell from 2^26 on decodes to the top edge

ctypedef struct Shape:
    double lon
    double lat
    bint is_box
    double radius  # all lengths are in metres
    double half_width
    double half_height

ctypedef struct Corners:  # a box of cells, by the scores of its south-west and its north-east
    uint64_t low
    uint64_t high

ctypedef struct Search:  # working memory, kept from one search to the next; all zeros to start
    Buffer scores  # of the candidates, as uint64
    Buffer refs
    Buffer work
    const char* records  # of the members; a candidate's is fetched as soon as it is gathered
    size_t limit   # gathering stops once `scores` has more bytes
    Keyed* found   # the result, in order; each value is a candidate's index
    size_t count

cdef bint gather_cells(
    Search* search, const Skiplist* entries, Corners corners, size_t limit
) except -1
cdef int list_candidates(Search* search) except -1
cdef int rank_candidates(Search* search, Shape shape, size_t most) except -1
cdef int search_shape(Search* search, const Skiplist* entries, Shape shape, size_t most) except -1
cdef void search_finish(Search* search) noexcept
cdef void search_release(Search* search) noexcept


cdef inline void split_corners(Corners box, Corners* lower, Corners* upper) noexcept:
    """Split a box of several cells where its corners' scores first differ."""
    cdef uint64_t bit = 1ULL << 63 - leading_zeros(box.low ^ box.high)
    cdef uint64_t below = (bit - 1) & (LATITUDE_BITS if bit & LATITUDE_BITS else LONGITUDE_BITS)
    lower[0] = Corners(box.low, (box.high ^ bit) | below)
    upper[0] = Corners((box.low | bit) & ~below, box.high)
