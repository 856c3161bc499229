"""The geo index's Python face, and its results. geosearch.pyx does the searching.

A search copies the members' bytes and the scores out of the set, already in order. Python objects
are made only for the hits that are looked at, and later changes to the index do not show.
"""

cimport cython
from cpython.ref cimport Py_INCREF
from libc.stdint cimport INT64_MAX, uint64_t
from libc.string cimport memcpy

from .arguments cimport WordArray, real, whole, word_array
from .compat cimport Span, load32, prefetch
from .geohash cimport (
    MAX_LATITUDE,
    check_position,
    checked_score,
    latitude_of,
    longitude_of,
    metres_between,
    metres_in,
    score_of_position,
)
from .geosearch cimport Search, Shape, search_release, search_shape
from .items cimport ItemType, item_object
from .locks cimport lock_acquire, lock_release, yield_gil
from .members cimport Ref, record_key, record_type
from .memory cimport allocate, reallocate, release
from .ordering cimport Keyed
from .sortedset cimport SortedSetBase, put


cdef extern from "Python.h":
    """
    static PyStructSequence_Field hit_fields[] = {
        {"member", NULL}, {"distance", "in the unit of the search"}, {"lon", NULL}, {"lat", NULL},
        {NULL, NULL}};
    static PyStructSequence_Desc hit_description = {
        "probds.geo.Hit", "A member that a search found.", hit_fields, 4};
    #define new_hit_type() ((PyObject *)PyStructSequence_NewType(&hit_description))
    #define new_hit(type) PyStructSequence_New((PyTypeObject *)(type))
    """
    object new_hit_type()
    object new_hit(object type)
    void PyStructSequence_SetItem(object hit, Py_ssize_t index, object value)


cdef object hit_type = new_hit_type()
Hit = hit_type

cdef size_t KEPT_WORK = 1 << 20  # working memory past this is given back after a search


cdef enum:
    SHORT = 12

ctypedef struct Entry:
    uint64_t score
    uint64_t record[2]  # the start of the member's record; if it is not short, then its offset


cdef inline void set_field(hit, Py_ssize_t index, value) noexcept:
    Py_INCREF(value)
    PyStructSequence_SetItem(hit, index, value)


@cython.final
@cython.collection_type("sequence")
cdef class Hits:
    cdef Entry* entries  # followed by the bytes of the long members
    cdef size_t size
    cdef size_t count
    cdef double lon, lat, unit

    def __dealloc__(self):
        release(self.entries, self.size)

    cdef int fill(self, const Search* search, const char* records) except -1:
        cdef const uint64_t* scores = <const uint64_t*>search.scores.data
        cdef const Ref* refs = <const Ref*>search.refs.data
        cdef const Keyed* found = search.found
        cdef size_t i, size, count = search.count, long_size = 0
        cdef const char* record
        cdef Entry* entries = <Entry*>allocate(count * sizeof(Entry))
        self.entries, self.size = entries, count * sizeof(Entry)
        for i in range(count):
            prefetch(records + 8 * <size_t>refs[found[min(i + 24, count - 1)].value])
            record = records + 8 * <size_t>refs[found[i].value]
            entries[i].score = scores[found[i].value]
            memcpy(entries[i].record, record, 16)  # a Buffer always has eight bytes to spare
            size = load32(record) >> 2
            long_size += size * (size > SHORT)
        if long_size:
            self.entries = <Entry*>reallocate(entries, self.size, self.size + long_size)
            self.size, long_size = self.size + long_size, self.size
        for i in range(count if long_size else 0):
            key = record_key(records, refs[found[i].value])
            if key.size > SHORT:
                memcpy(<char*>self.entries + long_size, key.data, key.size)
                self.entries[i].record[1] = long_size
                long_size += key.size
        self.count = count
        return 0

    cdef inline uint64_t score(self, size_t index) noexcept:
        return self.entries[index].score

    cdef inline object member(self, size_t index):
        cdef const char* record = <const char*>self.entries[index].record
        cdef Span key = record_key(record, 0)
        if key.size > SHORT:
            key.data = <const char*>self.entries + self.entries[index].record[1]
        return item_object(key, <ItemType>record_type(record, 0))

    cdef inline double distance(self, size_t index) noexcept:
        cdef double lon = longitude_of(self.score(index)), lat = latitude_of(self.score(index))
        return metres_between(self.lon, self.lat, lon, lat) / self.unit

    cdef object hit(self, size_t index):
        member, distance = self.member(index), <object>self.distance(index)
        lon, lat = <object>longitude_of(self.score(index)), <object>latitude_of(self.score(index))
        hit = new_hit(hit_type)
        set_field(hit, 0, member)
        set_field(hit, 1, distance)
        set_field(hit, 2, lon)
        set_field(hit, 3, lat)
        return hit

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        positions = range(self.count)[index]
        if isinstance(positions, int):
            return self.hit(positions)
        return [self.hit(position) for position in positions]

    def __iter__(self):
        cdef size_t index
        for index in range(self.count):
            yield self.hit(index)

    def __eq__(self, other):
        return list(self) == list(other) if isinstance(other, (Hits, list)) else NotImplemented

    def __reduce__(self):
        return list, (list(self),)

    def __repr__(self):
        return repr(list(self))

    @property
    def members(self):
        cdef size_t index
        return [self.member(index) for index in range(self.count)]

    cdef object column(self, int field):
        import numpy

        array = numpy.empty(self.count)
        cdef WordArray words = word_array(array, True)
        cdef size_t i
        for i in range(self.count):
            (<double*>words.data)[i] = (
                self.distance(i) if field == 1
                else longitude_of(self.score(i)) if field == 2
                else latitude_of(self.score(i))
            )
        return array

    @property
    def distances(self):
        return self.column(1)

    @property
    def lons(self):
        return self.column(2)

    @property
    def lats(self):
        return self.column(3)


cdef inline double length_of(value, str name, double unit) except -1:
    cdef double length = real(value, name)
    if not length >= 0:
        raise ValueError(f"{name} must be at least 0, not {length}")
    return length * unit


cdef inline Shape shape_of(radius, width, height, double unit) except *:
    if radius is not None and width is None and height is None:
        return Shape(0, 0, False, length_of(radius, "radius", unit), 0, 0)
    if radius is not None or width is None or height is None:
        raise TypeError("a search needs either radius, or width and height")
    return Shape(
        0, 0, True, 0, length_of(width, "width", unit) / 2, length_of(height, "height", unit) / 2
    )


cdef inline size_t most_of(count) except? 0:
    return INT64_MAX if count is None else whole(count, "count", 0, INT64_MAX)


@cython.no_gc_clear  # so that `places` is never None once it is set
cdef class GeoIndexBase:
    cdef SortedSetBase places
    cdef Search working  # guarded by the lock of `places`

    def __dealloc__(self):
        search_release(&self.working)

    def _attach(self, SortedSetBase places not None, /):
        if self.places is not None:
            raise RuntimeError("a geo index can be initialised only once")
        self.places = places

    @cython.final
    cdef inline SortedSetBase attached(self):
        if self.places is None:
            raise RuntimeError("the geo index was never initialised")
        return self.places

    @property
    def sorted_set(self):
        return self.attached()

    def add(self, member, *, lon, lat):
        cdef double x = real(lon, "lon"), y = real(lat, "lat")
        check_position(x, y, MAX_LATITUDE)
        return put(self.attached(), member, score_of_position(x, y))

    @cython.final
    cdef Hits find(self, Shape shape, double unit, size_t most):
        cdef SortedSetBase places = self.attached()
        cdef Hits hits = Hits.__new__(Hits)
        check_position(shape.lon, shape.lat, 90)
        hits.lon, hits.lat, hits.unit = shape.lon, shape.lat, unit
        lock_acquire(&places.lock)
        try:
            search_shape(&self.working, &places.scored.entries, shape, most)
            hits.fill(&self.working, places.scored.members.records.data)
        finally:
            if self.working.work.capacity > KEPT_WORK:
                search_release(&self.working)
            lock_release(&places.lock)
        return hits

    def search(
        self, *, lon=None, lat=None, radius=None, unit="m", count=None, member=None, width=None,
        height=None,
    ):
        cdef double metres = metres_in(unit)
        cdef Shape shape = shape_of(radius, width, height, metres)
        cdef uint64_t score
        if member is None and lon is not None and lat is not None:
            shape.lon, shape.lat = real(lon, "lon"), real(lat, "lat")
        elif member is not None and lon is None and lat is None:
            score = checked_score(self.attached()[member])
            shape.lon, shape.lat = longitude_of(score), latitude_of(score)
        else:
            raise TypeError("a search needs either lon and lat, or member")
        return self.find(shape, metres, most_of(count))

    def _search_many(self, lon, lat, radius, width, height, unit, count, /):
        cdef WordArray x = word_array(lon), y = word_array(lat)
        cdef double metres = metres_in(unit)
        cdef Shape shape = shape_of(radius, width, height, metres)
        cdef size_t i, most = most_of(count)
        results = []
        for i in range(min(x.length, y.length)):
            shape.lon, shape.lat = (<const double*>x.data)[i], (<const double*>y.data)[i]
            results.append(self.find(shape, metres, most))
            yield_gil()  # few hits can take a long search
        return results
