"""The geo index's Python face: arguments in, hits out. geosearch.pyx and areas.pyx find them."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, uint64_t
from libc.string cimport memset

from .areas cimport Selection, gather_bounds, gather_selection, new_selection, settle
from .arguments cimport WordArray, real, whole, word_array
from .geohash cimport (
    MAX_LATITUDE,
    check_position,
    checked_score,
    is_geohash,
    latitude_of,
    longitude_of,
    metres_in,
    score_of_position,
)
from .geojson cimport Bounds, bounds_of, outline_of
from .geosearch cimport (
    Search,
    Shape,
    list_candidates,
    rank_candidates,
    search_finish,
    search_release,
    search_shape,
)
from .hits cimport Hits, new_hits
from .items cimport Item, read_member
from .locks cimport lock_acquire, lock_release, yield_gil, yield_when_due
from .members cimport Slot
from .memory cimport buffer_room, new_block
from .ordering cimport Keyed
from .scored cimport score_of, scored_find
from .sortedset cimport SortedSetBase, put


cdef object NO_OFFSET = 0  # the default itself, which needs no checking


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


cdef inline size_t sum_of(size_t one, size_t other) noexcept:
    return min(one + other, <size_t>INT64_MAX)


cdef uint64_t lock_at_member(SortedSetBase places, member) except? 0:
    """Take the lock and return a member's geohash, or raise with the lock free."""
    cdef Item item
    _held = read_member(member, &item)
    lock_acquire(&places.lock)
    cdef const Slot* slot = scored_find(&places.scored, item.span)
    cdef double score = score_of(&places.scored, slot.ref) if slot else -1
    if not is_geohash(score):
        lock_release(&places.lock)
    if not slot:
        raise KeyError(member)
    return checked_score(score)


cdef Hits hits_about(Bounds bounds):
    """No hits yet, with distances from the middle of some bounds."""
    cdef double lon = (bounds.west + bounds.east) / 2
    if bounds.west > bounds.east:
        lon += 180 if lon < 0 else -180
    return new_hits(lon, (bounds.south + bounds.north) / 2, 1)


cdef size_t accept(Hits hits, where, dict verdicts, Keyed* passed, size_t most) except? 0:
    """List the first `most` hits that pass, and count them. `where` hears of a member only once."""
    cdef size_t index, count = 0, since_yield = 0
    for index in range(hits.count):
        if count == most:
            break
        member = hits.member(index)
        if (verdict := verdicts.get(member)) is None:
            verdict = verdicts[member] = bool(where(member))
        passed[count].value = index
        count += verdict is True
        yield_when_due(&since_yield, 1)
    return count


cdef Hits nearest_first(Hits hits, double lon, double lat, size_t most):
    """Return the `most` nearest of some hits, with distances from a new centre."""
    cdef Search search
    cdef size_t i
    memset(&search, 0, sizeof(search))
    hits.lon, hits.lat = lon, lat
    try:
        scores = <uint64_t*>buffer_room(&search.scores, 8 * hits.count)
        search.scores.size = 8 * hits.count
        for i in range(hits.count):
            scores[i] = hits.entries[i].score
        rank_candidates(&search, Shape(lon, lat, False, INFINITY, 0, 0), most)
        return hits.select(search.found, search.count)
    finally:
        search_release(&search)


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
    cdef Hits find(self, Shape shape, member, double unit, size_t offset, size_t most):
        """Search around the shape's own centre, or around a member as it is at that instant."""
        cdef SortedSetBase places = self.attached()
        cdef Search* search = &self.working
        cdef Hits hits = new_hits(shape.lon, shape.lat, unit)
        check_position(shape.lon, shape.lat, 90)
        if member is None:
            lock_acquire(&places.lock)
        else:
            score = lock_at_member(places, member)
            shape.lon = hits.lon = longitude_of(score)
            shape.lat = hits.lat = latitude_of(score)
        try:
            search.records = places.scored.members.records.data
            search_shape(search, &places.scored.entries, shape, sum_of(offset, most))
            offset = min(offset, search.count)
            search.found, search.count = search.found + offset, search.count - offset
            hits.fill(search)
        finally:
            search_finish(search)
            lock_release(&places.lock)
        return hits

    @cython.final
    cdef Hits find_where(self, Shape shape, member, double unit, size_t offset, size_t most, where):
        """Search ever further until enough pass. Only the last search counts, so it is atomic."""
        if not callable(where):
            raise TypeError(f"where must be a function of the member, not {type(where).__name__}")
        cdef size_t count, wanted = sum_of(offset, most)
        cdef size_t fetched = INT64_MAX if shape.is_box else sum_of(wanted, 8)
        cdef dict verdicts = {}
        while True:
            hits = self.find(shape, member, unit, 0, fetched)
            passed = new_block(min(wanted, hits.count) * sizeof(Keyed))
            count = accept(hits, where, verdicts, <Keyed*>passed.data, wanted)
            if count == wanted or hits.count < fetched:
                offset = min(offset, count)
                return hits.select(<Keyed*>passed.data + offset, count - offset)
            fetched *= 4

    @cython.final
    cdef inline Hits find_near(
        self, Shape shape, lon, lat, member, double unit, offset, size_t most, where
    ):
        cdef size_t skipped = 0 if offset is NO_OFFSET else whole(offset, "offset", 0, INT64_MAX)
        if member is None and lon is not None and lat is not None:
            shape.lon, shape.lat = real(lon, "lon"), real(lat, "lat")
        elif member is None or lon is not None or lat is not None:
            raise TypeError("a search needs either lon and lat, or member")
        if where is None:
            return self.find(shape, member, unit, skipped, most)
        return self.find_where(shape, member, unit, skipped, most, where)

    def search(
        self, *, lon=None, lat=None, radius=None, unit="m", count=None, member=None, width=None,
        height=None, offset=0, where=None,
    ):
        cdef double metres = metres_in(unit)
        cdef Shape shape = shape_of(radius, width, height, metres)
        return self.find_near(shape, lon, lat, member, metres, offset, most_of(count), where)

    def nearest(self, k=1, *, lon=None, lat=None, member=None, unit="m", offset=0, where=None):
        cdef size_t most = whole(k, "k", 0, INT64_MAX)
        cdef Shape earth = Shape(0, 0, False, INFINITY, 0, 0)
        return self.find_near(earth, lon, lat, member, metres_in(unit), offset, most, where)

    def _search_many(self, lon, lat, radius, width, height, unit, count, /):
        cdef WordArray x = word_array(lon), y = word_array(lat)
        cdef double metres = metres_in(unit)
        cdef Shape shape = shape_of(radius, width, height, metres)
        cdef size_t i, most = most_of(count)
        results = []
        for i in range(min(x.length, y.length)):
            shape.lon, shape.lat = (<const double*>x.data)[i], (<const double*>y.data)[i]
            results.append(self.find(shape, None, metres, 0, most))
            yield_gil()  # few hits can take a long search
        return results

    def within(self, *, bbox=None, polygon=None):
        if (bbox is None) == (polygon is None):
            raise TypeError("within needs either bbox or polygon")
        cdef Selection selection = None if polygon is None else new_selection(outline_of(polygon))
        cdef Bounds bounds = bounds_of(bbox) if selection is None else selection.outline.bounds
        cdef SortedSetBase places = self.attached()
        cdef Hits hits = hits_about(bounds)
        lock_acquire(&places.lock)
        try:
            self.working.records = places.scored.members.records.data
            if selection is None:
                gather_bounds(&self.working, &places.scored.entries, bounds)
            else:
                gather_selection(&self.working, &places.scored.entries, selection)
            list_candidates(&self.working)
            hits.fill(&self.working)
        finally:
            search_finish(&self.working)
            lock_release(&places.lock)
        return hits if selection is None else settle(selection, hits)

    def _search_polygon(self, *, polygon, double lon, double lat, count):
        """Return what `within` would, but the `count` nearest to a centre, nearest first."""
        check_position(lon, lat, 90)
        return nearest_first(self.within(polygon=polygon), lon, lat, most_of(count))
