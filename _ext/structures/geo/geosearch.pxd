from .memory cimport Buffer
from .ordering cimport Keyed
from .skiplist cimport Skiplist


ctypedef struct Shape:
    double lon
    double lat
    bint is_box
    double radius  # all lengths are in metres
    double half_width
    double half_height

ctypedef struct Search:  # working memory, kept from one search to the next; all zeros to start
    Buffer scores  # of the candidates, as uint64
    Buffer refs
    Buffer work
    Keyed* found   # nearest first; each value is a candidate's index
    size_t count

cdef int search_shape(Search* search, const Skiplist* entries, Shape shape, size_t most) except -1
cdef void search_release(Search* search) noexcept
