from .geojson cimport Bounds, Outline
from .geosearch cimport Search
from .skiplist cimport Skiplist


cdef int gather_bounds(Search* search, const Skiplist* entries, Bounds bounds) except -1
cdef int gather_outline(Search* search, const Skiplist* entries, Outline outline) except -1
