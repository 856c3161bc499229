"""What a geo search found.

The members' bytes and the scores are copied out of the set, already in order. Python objects are
made only for the hits that are looked at, and later changes to the index do not show.
"""

cimport cython
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.ref cimport Py_INCREF
from libc.math cimport cos
from libc.string cimport memcpy

from .arguments cimport WordArray, word_array
from .compat cimport load32, prefetch
from .geohash cimport DEGREE, latitude_of, longitude_of, metres_from
from .member_objects cimport member_object
from .members cimport Ref, record_key, record_type
from .memory cimport allocate, reallocate, release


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


cdef enum:
    SHORT = 12


cdef inline void set_field(hit, Py_ssize_t index, value) noexcept:
    Py_INCREF(value)
    PyStructSequence_SetItem(hit, index, value)


@cython.final
@cython.collection_type("sequence")
cdef class Hits:
    def __dealloc__(self):
        release(self.entries, self.size)

    cdef int fill(self, const Search* search) except -1:
        cdef const char* records = search.records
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

    cdef Hits select(self, const Keyed* chosen, size_t count):
        """Return those at some indexes, holding on to none of the others' memory."""
        cdef Hits some = new_hits(self.lon, self.lat, self.unit)
        cdef size_t i, end = count * sizeof(Entry), size = end
        cdef Span key
        for i in range(count):
            key = self.key(chosen[i].value)
            size += key.size * (key.size > SHORT)
        some.entries, some.size, some.count = <Entry*>allocate(size), size, count
        for i in range(count):
            some.entries[i], key = self.entries[chosen[i].value], self.key(chosen[i].value)
            if key.size > SHORT:
                memcpy(<char*>some.entries + end, key.data, key.size)
                some.entries[i].record[1] = end
                end += key.size
        return some

    cdef inline uint64_t score(self, size_t index) noexcept:
        return self.entries[index].score

    cdef inline Span key(self, size_t index) noexcept:
        cdef Span key = record_key(<const char*>self.entries[index].record, 0)
        if key.size > SHORT:
            key.data = <const char*>self.entries + self.entries[index].record[1]
        return key

    cdef object member(self, size_t index):
        cdef int type = record_type(<const char*>self.entries[index].record, 0)
        return member_object(self.key(index), type)

    cdef inline double distance(self, double lon, double lat) noexcept:
        if self.cos_lat < 0:
            self.cos_lat = cos(self.lat * DEGREE)
        return metres_from(self.lon, self.lat, self.cos_lat, lon, lat) / self.unit

    cdef object hit(self, size_t index):
        cdef double x = longitude_of(self.score(index)), y = latitude_of(self.score(index))
        member, distance = self.member(index), <object>self.distance(x, y)
        lon, lat = <object>x, <object>y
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
        cdef list members = PyList_New(self.count)  # making a member starts no collection
        for index in range(self.count):
            member = self.member(index)
            Py_INCREF(member)
            PyList_SET_ITEM(members, index, member)
        return members

    cdef object column(self, int field):
        import numpy

        array = numpy.empty(self.count)
        cdef WordArray words = word_array(array, True)
        cdef size_t i
        cdef double lon, lat
        for i in range(self.count):
            lon, lat = longitude_of(self.score(i)), latitude_of(self.score(i))
            (<double*>words.data)[i] = (
                self.distance(lon, lat) if field == 1 else lon if field == 2 else lat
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


cdef Hits new_hits(double lon, double lat, double unit):
    """No hits yet, with the centre that their distances are from."""
    cdef Hits hits = Hits.__new__(Hits)
    hits.lon, hits.lat, hits.unit, hits.cos_lat = lon, lat, unit, -1
    return hits
