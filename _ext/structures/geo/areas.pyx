"""Gathering the entries in a bounding box or in polygons, on the plane of longitude and latitude.

Promise  An entry is gathered if its stored position is on an edge, or within an odd number of the
         rings of some polygon. No rounding decides that.
Regions  A region is a convex piece of the plane. It lists the edges that may touch it, and knows
         which polygons cover one point in it. Any other point differs from that one by the edges
         between the two, so a region with no edges is all inside or all outside.
Halving  While a box of cells holds far more entries than edges, it is halved unread. Its entries
         are then halved among themselves, along the edges where that helps: a comb's teeth or a
         star's rays would be cut again and again by a grid.
Threads  Entries among many edges can take long. They are gathered whole, and settled once the
         index's lock is free, with yields.
Ties     To count crossings, points are taken to lie a hair east, and far less north, of where
         they are. Then none is on an edge, and no corner is between two of them.
"""

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport SIZE_MAX, uint32_t, uint64_t
from libc.string cimport memset

from .geohash cimport MAX_LATITUDE, cell_middle, cell_of, interleave, latitude_of, longitude_of
from .geojson cimport Point, enclose, orientation
from .geosearch cimport LAST_CELL, Corners, gather_cells, split_corners
from .hashes cimport murmur3_finish
from .locks cimport yield_when_due
from .memory cimport Block, buffer_release, buffer_room, new_block
from .ordering cimport Keyed
from .processor cimport vector_level


cdef extern from "crossings.h" nogil:
    enum:
        LANES
    ctypedef struct Lanes:
        double x[LANES]
        double y[LANES]
        double flips[LANES]
        double margin[LANES]
    void cross_edge(
        int level, Lanes* lanes, size_t count, Point origin, bint is_left, Point a, Point b
    )


cdef enum:  # a listed edge is its index, shifted past these
    LEFT = 1     # the region's own point is to its left
    COVERED = 2  # and is covered by its polygon
    FLAG_BITS = 2

cdef enum:
    FEW_ENTRIES = 1024
    FEW_TESTS = 64  # of a point against an edge
    FEW_EDGES = 32
    EDGES_TOGETHER = 40  # up to here, testing every point against all beats halving
    MANY_EDGES = 1024
    SAMPLES = 16
    SLANTS = 6
    MAX_SLANTED = 48  # then come only halvings of a box, of which 54 leave one position

cdef double DOUBT = 1e-12  # degrees; above the error of a sum of products of coordinates

ctypedef struct Region:
    Point point
    size_t covering  # how many polygons cover it
    size_t start     # of its edges in `lists`
    size_t count

ctypedef struct HalfPlane:  # the points whose product with `normal` is below `limit`
    Point normal
    double limit

ctypedef struct Candidate:
    Point point
    size_t index

cdef HalfPlane EVERYWHERE = HalfPlane(Point(0, 0), 1)
cdef Bounds NOWHERE = Bounds(INFINITY, INFINITY, -INFINITY, -INFINITY)


cdef uint32_t cells_below(double degrees, double limit, bint or_at) noexcept:
    """How many cells have their middle below a coordinate."""
    if degrees > limit or (or_at and degrees == limit):
        return LAST_CELL + 1
    cdef uint32_t cell = max(1, cell_of(max(degrees, -limit), limit)) - 1
    while cell_middle(cell, limit) < degrees or (or_at and cell_middle(cell, limit) == degrees):
        cell += 1
    return cell


cdef bint find_corners(Bounds bounds, Corners* corners) noexcept:
    """Find the cells whose middles are within bounds, or return False if there are none."""
    cdef uint32_t west = cells_below(bounds.west, 180, False)
    cdef uint32_t east = cells_below(bounds.east, 180, True)
    cdef uint32_t south = cells_below(bounds.south, MAX_LATITUDE, False)
    cdef uint32_t north = cells_below(bounds.north, MAX_LATITUDE, True)
    corners[0] = Corners(interleave(west, south), interleave(east - 1, north - 1))
    return west < east and south < north


cdef int gather_bounds(Search* search, const Skiplist* entries, Bounds bounds) except -1:
    cdef Corners corners
    if bounds.west > bounds.east:
        if find_corners(Bounds(bounds.west, bounds.south, 180, bounds.north), &corners):
            gather_cells(search, entries, corners, SIZE_MAX)
        bounds.west = -180
    if find_corners(bounds, &corners):
        gather_cells(search, entries, corners, SIZE_MAX)
    return 0


cdef inline bint is_left(Point a, Point b, int side) noexcept:
    """Whether a point is to the left of a line, given its `orientation` before the nudge."""
    return side > 0 if side else b.y < a.y if b.y != a.y else b.x > a.x


cdef inline bint straddles(const Edge* edge, Point a, Point b) noexcept:
    """Whether an edge's ends are on two sides of the line through two nudged points."""
    return is_left(a, b, -orientation(a, b, edge.start)) != is_left(
        a, b, -orientation(a, b, edge.end)
    )


cdef inline const uint32_t* listed(Selection selection, const Region* region) noexcept:
    return <const uint32_t*>selection.lists.data + region.start


cdef inline bint is_between(double one, double middle, double other) noexcept:
    return min(one, other) <= middle <= max(one, other)


cdef bint covers(Selection selection, const Region* region, Point point) noexcept:
    cdef const uint32_t* items = listed(selection, region)
    cdef const Edge* edge
    cdef size_t i, covering = region.covering, polygon = SIZE_MAX
    cdef bint is_covered = False
    cdef int side
    for i in range(region.count):
        edge = selection.edges + (items[i] >> FLAG_BITS)
        side = orientation(edge.start, edge.end, point)
        if not side and is_between(edge.start.x, point.x, edge.end.x):
            if is_between(edge.start.y, point.y, edge.end.y):
                return True
        if is_left(edge.start, edge.end, side) != items[i] & LEFT:
            if straddles(edge, region.point, point):
                if edge.polygon != polygon:
                    polygon, is_covered = edge.polygon, items[i] & COVERED != 0
                is_covered = not is_covered
                covering += 1 if is_covered else -1
    return covering > 0


cdef void cover_together(
    Selection selection, const Region* region, const Candidate* points, size_t count
) noexcept:
    """As `covers`, for up to LANES points. It gets those that rounding leaves in doubt."""
    cdef const uint32_t* items = listed(selection, region)
    cdef const Edge* edge
    cdef double covering[LANES]
    cdef Lanes lanes
    cdef size_t i, at, padded = (count + 7) // 8 * 8
    for i in range(padded):
        at = min(i, count - 1)
        lanes.x[i], lanes.y[i] = points[at].point.x, points[at].point.y
        lanes.flips[i], lanes.margin[i], covering[i] = 1, 1, region.covering
    for at in range(region.count):
        edge = selection.edges + (items[at] >> FLAG_BITS)
        cross_edge(
            vector_level, &lanes, padded, region.point, items[at] & LEFT, edge.start, edge.end
        )
        if at + 1 == region.count or (
            selection.edges[items[at + 1] >> FLAG_BITS].polygon != edge.polygon
        ):
            for i in range(padded):
                covering[i] += (1 - lanes.flips[i]) * (-0.5 if items[at] & COVERED else 0.5)
                lanes.flips[i] = 1
    for i in range(count):
        selection.is_inside[points[i].index] = (
            covering[i] > 0 if lanes.margin[i] > 0 else covers(selection, region, points[i].point)
        )


cdef inline double along(Point normal, Point point) noexcept:
    return normal.x * point.x + normal.y * point.y


cdef inline bint may_touch(const Edge* edge, Bounds box, HalfPlane half) noexcept:
    cdef Point a = edge.start, b = edge.end, normal = Point(a.y - b.y, b.x - a.x)
    cdef Point middle = Point((box.west + box.east) / 2 - a.x, (box.south + box.north) / 2 - a.y)
    cdef Point reach = Point((box.east - box.west) / 2 + DOUBT, (box.north - box.south) / 2 + DOUBT)
    return (
        (max(a.x, b.x) >= box.west) & (min(a.x, b.x) <= box.east)
        & (max(a.y, b.y) >= box.south) & (min(a.y, b.y) <= box.north)
        & (fabs(along(normal, middle)) <= along(Point(fabs(normal.x), fabs(normal.y)), reach))
        & (min(along(half.normal, a), along(half.normal, b)) <= half.limit + DOUBT)
    )


cdef Region narrow(
    Selection selection, const Region* outer, Point point, Bounds box, HalfPlane half
) except *:
    """Return the part of a region in a box and a half plane, all of which hold `point`.

    Its edges go after the outer one's, in place of any earlier part's.
    """
    cdef Region inner = Region(point, outer.covering, outer.start + outer.count, 0)
    selection.lists.size = 4 * inner.start
    cdef uint32_t* kept = <uint32_t*>buffer_room(&selection.lists, 4 * outer.count)
    cdef const uint32_t* items = listed(selection, outer)
    cdef const Edge* edge
    cdef size_t j, first_kept, i = 0, partly_covering = 0
    cdef uint32_t polygon, left, flipped
    while i < outer.count:
        polygon = selection.edges[items[i] >> FLAG_BITS].polygon
        first_kept, flipped = inner.count, 0
        while i < outer.count:
            edge = selection.edges + (items[i] >> FLAG_BITS)
            if edge.polygon != polygon:
                break
            left = is_left(edge.start, edge.end, orientation(edge.start, edge.end, point))
            if left != items[i] & LEFT and straddles(edge, outer.point, point):
                flipped ^= COVERED
            kept[inner.count] = items[i] & ~LEFT | left
            inner.count += may_touch(edge, box, half)
            i += 1
        if flipped:
            inner.covering += -1 if items[i - 1] & COVERED else 1
            for j in range(first_kept, inner.count):
                kept[j] ^= COVERED
        partly_covering += inner.count > first_kept and kept[first_kept] & COVERED != 0
    if inner.covering > partly_covering:  # one polygon covers it all, so no other matters
        inner.count = 0
    return inner


cdef inline HalfPlane half_of(Bounds box) noexcept:
    if box.east - box.west > box.north - box.south:
        return HalfPlane(Point(1, 0), (box.west + box.east) / 2)
    return HalfPlane(Point(0, 1), (box.south + box.north) / 2)


cdef inline const Edge* sample(Selection selection, const Region* region, size_t n) noexcept:
    cdef size_t index = murmur3_finish(region.start * SAMPLES + n) % region.count
    return selection.edges + (listed(selection, region)[index] >> FLAG_BITS)


cdef size_t tests_left(
    Selection selection, const Region* region, const Candidate* points, size_t count, HalfPlane half
) noexcept:
    """Of SAMPLES points times SAMPLES edges, how many pairs a line leaves on one side."""
    cdef size_t i, points_in = 0, edges_in = 0, edges_out = 0
    cdef const Edge* edge
    cdef double start, end
    for i in range(SAMPLES):
        edge = sample(selection, region, i)
        start, end = along(half.normal, edge.start), along(half.normal, edge.end)
        edges_in += min(start, end) <= half.limit
        edges_out += max(start, end) >= half.limit
        points_in += along(half.normal, points[i * count // SAMPLES].point) < half.limit
    return points_in * edges_in + (SAMPLES - points_in) * edges_out


cdef HalfPlane slanted_half(
    Selection selection, const Region* region, const Candidate* points, size_t count,
    HalfPlane upright,
) noexcept:
    """Choose the best of some lines: `upright`, edges, and their parallels through a point."""
    cdef size_t i, tests, least = tests_left(selection, region, points, count, upright)
    cdef HalfPlane half, best = upright
    cdef const Edge* edge
    cdef double length
    for i in range(SLANTS):
        edge = sample(selection, region, SAMPLES + i)
        length = fabs(edge.end.x - edge.start.x) + fabs(edge.end.y - edge.start.y)
        if 8 * least <= 5 * SAMPLES * SAMPLES or length < DOUBT:  # a half is the best there is
            break
        half.normal.x = (edge.start.y - edge.end.y) / length
        half.normal.y = (edge.end.x - edge.start.x) / length
        half.limit = along(half.normal, points[i * count // SLANTS].point if i & 1 else edge.start)
        if (tests := tests_left(selection, region, points, count, half)) < least:
            best, least = half, tests
    return best


cdef size_t partition(Candidate* points, size_t count, HalfPlane half) noexcept:
    """Move the points in a half plane to the front, and return how many they are."""
    cdef size_t i, front = 0
    cdef Candidate point
    for i in range(count):
        point = points[i]
        points[i] = points[front]
        points[front] = point
        front += along(half.normal, point.point) < half.limit
    return front


cdef int classify(
    Selection selection, const Region* outer, Candidate* points, size_t count, HalfPlane half,
    int depth,
) except -1:
    """Set `is_inside` for some points, all in a region and a half plane."""
    cdef Bounds box = NOWHERE
    cdef size_t i, front = 0
    cdef bint is_inside
    if not selection.entries:
        yield_when_due(&selection.since_yield, count + outer.count)
    if count <= 2 or count * outer.count <= FEW_TESTS:
        for i in range(count):
            selection.is_inside[points[i].index] = covers(selection, outer, points[i].point)
        return 0
    if outer.count <= EDGES_TOGETHER:
        for i in range(0, count, LANES):
            cover_together(selection, outer, points + i, min(count - i, <size_t>LANES))
        return 0
    for i in range(count):
        enclose(&box, points[i].point)
    cdef Region region = narrow(selection, outer, points[count // 2].point, box, half)
    if not region.count or (box.west == box.east and box.south == box.north):
        is_inside = covers(selection, &region, region.point)
        for i in range(count):
            selection.is_inside[points[i].index] = is_inside
        return 0
    if region.count > FEW_EDGES and depth < MAX_SLANTED:
        half = slanted_half(selection, &region, points, count, half_of(box))
        front = partition(points, count, half)
    if not 0 < front < count:
        half = half_of(box)
        front = partition(points, count, half)
    classify(selection, &region, points, front, half, depth + 1)
    half = HalfPlane(Point(-half.normal.x, -half.normal.y), -half.limit)
    return classify(selection, &region, points + front, count - front, half, depth + 1)


cdef inline Point position_of(uint64_t score) noexcept:
    return Point(longitude_of(score), latitude_of(score))


cdef int drop_uncovered(Selection selection, const Region* region, size_t start) except -1:
    """Of the entries gathered from `start` on, which are in a region, keep those that may be in."""
    cdef Search* search = selection.search
    cdef size_t i, kept = 0, count = search.scores.size // 8 - start
    if not count:
        return 0
    cdef uint64_t* scores = <uint64_t*>search.scores.data + start
    cdef uint32_t* refs = <uint32_t*>search.refs.data + start
    cdef Candidate* points
    if region.count > MANY_EDGES:
        points = <Candidate*>buffer_room(&selection.unsettled, count * sizeof(Candidate))
        selection.unsettled.size += count * sizeof(Candidate)
        for i in range(count):
            points[i] = Candidate(position_of(scores[i]), start + i)
        return 0
    points = <Candidate*>buffer_room(&search.work, count * (sizeof(Candidate) + 1))
    selection.is_inside = <uint8_t*>(points + count)
    for i in range(count):
        points[i] = Candidate(position_of(scores[i]), i)
    classify(selection, region, points, count, EVERYWHERE, 0)
    for i in range(count):
        scores[kept], refs[kept] = scores[i], refs[i]
        kept += selection.is_inside[i]
    search.scores.size, search.refs.size = 8 * (start + kept), 4 * (start + kept)
    return 0


cdef int gather_region(Selection selection, const Region* region, Corners corners) except -1:
    """Gather what is inside, from a box of cells within a region."""
    cdef size_t limit = FEW_ENTRIES + 16 * region.count, start = selection.search.scores.size // 8
    cdef Corners halves[2]
    cdef Point low, high
    cdef Region half
    cdef int i
    if not region.count:
        return region.covering and gather_cells(
            selection.search, selection.entries, corners, SIZE_MAX
        )
    if corners.low == corners.high:
        limit = SIZE_MAX
    if gather_cells(selection.search, selection.entries, corners, limit):
        return drop_uncovered(selection, region, start)
    split_corners(corners, &halves[0], &halves[1])
    for i in range(2):
        low, high = position_of(halves[i].low), position_of(halves[i].high)
        half = narrow(selection, region, low, Bounds(low.x, low.y, high.x, high.y), EVERYWHERE)
        gather_region(selection, &half, halves[i])
    return 0


cdef inline Region whole_plane(Selection selection) noexcept:
    return Region(Point(-256, -128), 0, 0, selection.outline.edges.size // sizeof(Edge))


@cython.final
cdef class Selection:
    """One search in an outline: `gather_selection` under the index's lock, and then `settle`."""

    def __dealloc__(self):
        buffer_release(&self.lists)
        buffer_release(&self.unsettled)


cdef Selection new_selection(Outline outline):
    cdef Selection selection = Selection.__new__(Selection)
    cdef const Edge* edges = <const Edge*>outline.edges.data
    selection.outline, selection.edges = outline, edges
    cdef Region plane = whole_plane(selection)
    cdef uint32_t* items = <uint32_t*>buffer_room(&selection.lists, 16 * plane.count)
    cdef size_t i
    for i in range(plane.count):
        items[i] = i << FLAG_BITS | is_left(
            edges[i].start, edges[i].end, orientation(edges[i].start, edges[i].end, plane.point)
        )
    return selection


cdef int gather_selection(Search* search, const Skiplist* entries, Selection selection) except -1:
    cdef Region plane = whole_plane(selection)
    cdef Corners corners
    selection.search, selection.entries = search, entries
    if find_corners(selection.outline.bounds, &corners):
        gather_region(selection, &plane, corners)
    selection.search, selection.entries = NULL, NULL
    return 0


cdef Hits settle(Selection selection, Hits hits):
    """Of the hits that were gathered, in that order, return those inside."""
    if not selection.unsettled.size:
        return hits
    cdef Region plane = whole_plane(selection)
    cdef Block block = new_block(hits.count * (sizeof(Keyed) + 1))
    cdef Keyed* inside = <Keyed*>block.data
    cdef size_t i, kept = 0, count = selection.unsettled.size // sizeof(Candidate)
    selection.is_inside = <uint8_t*>(inside + hits.count)
    memset(selection.is_inside, True, hits.count)
    classify(selection, &plane, <Candidate*>selection.unsettled.data, count, EVERYWHERE, 0)
    for i in range(hits.count):
        inside[kept].value = i
        kept += selection.is_inside[i]
    return hits.select(inside, kept)
