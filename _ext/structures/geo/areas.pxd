from libc.stdint cimport uint8_t

from .geojson cimport Bounds, Edge, Outline
from .geosearch cimport Search
from .hits cimport Hits
from .memory cimport Buffer
from .skiplist cimport Skiplist


cdef class Selection:
    cdef Outline outline
    cdef const Edge* edges
    cdef Search* search
    cdef const Skiplist* entries  # NULL while the index is not locked
    cdef Buffer lists      # a stack of the regions' edges, as uint32
    cdef Buffer unsettled  # Candidates that were gathered without a verdict
    cdef uint8_t* is_inside
    cdef size_t since_yield


cdef int gather_bounds(Search* search, const Skiplist* entries, Bounds bounds) except -1
cdef Selection new_selection(Outline outline)
cdef int gather_selection(Search* search, const Skiplist* entries, Selection selection) except -1
cdef Hits settle(Selection selection, Hits hits)
