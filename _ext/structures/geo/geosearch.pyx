"""Finding the entries of a skiplist of geohash scores that lie in a circle or a box.

Promise  The result equals a full scan with Redis's formulas, nearest first, ties by score.
Gather   The shape's bounding box, in cells, runs through the scores from its lowest corner to its
         highest. While that chunk holds many entries and much that is outside the box, it is
         split where the two corners' scores first differ (Tropf and Herzog, 1981). So the number
         of seeks follows the density of the data, and not a fixed grid.
Order    A vectorised haversine filters and sorts the candidates. The exact distance is worked out
         only at the rim and for near ties.
Nearest  The centre's neighbours in score bound a circle that holds enough entries. Where that
         holds many more, as it does far from a crowd, quadtree.pyx finds the candidates instead.
"""

from libc.math cimport asin, cos, fabs, sin
from libc.stdint cimport SIZE_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from .compat cimport prefetch
from .geohash cimport (
    CELLS,
    DEGREE,
    EARTH_RADIUS,
    HALF_TURN,
    MAX_LATITUDE,
    cell_of,
    even_bits,
    haversines,
    interleave,
    latitude_of,
    longitude_of,
    metres_between,
    score_of_position,
)
from .memory cimport buffer_release, buffer_room
from .ordering cimport key_of_double, sort_keyed
from .processor cimport vector_level
from .quadtree cimport Neighbour, Quadtree, quadtree_near, quadtree_release, quadtree_start
from .skiplist cimport (
    FULL_LEAF,
    Cursor,
    Leaf,
    Path,
    cursor_at,
    cursor_at_rank,
    links_of,
    score_at,
    scores_below,
    scores_of,
    seek_score,
    step_forward,
    tags_of,
)


cdef enum:
    FEW = 48             # scanning this many entries costs less than another split
    CROWD = 512          # ranking this many costs as much as opening a quadtree
    KEPT_WORK = 1 << 20  # working memory past this is given back after a search

cdef double DOUBT = 1e-9  # far above the relative error of a haversine


cdef void search_release(Search* search) noexcept:
    buffer_release(&search.scores)
    buffer_release(&search.refs)
    buffer_release(&search.work)


cdef void search_finish(Search* search) noexcept:
    """Drop the candidates, ready for the next search."""
    search.scores.size = search.refs.size = 0
    if max(search.work.capacity, search.scores.capacity) > KEPT_WORK:
        search_release(search)


cdef inline void skip_to(const Skiplist* entries, Cursor* cursor, double score) noexcept:
    """Move forward to the first entry with at least that score."""
    cdef Path path
    cdef const double* scores = scores_of(cursor.leaf)
    if scores[cursor.leaf.count - 1] >= score:
        cursor.index += scores_below(scores + cursor.index, cursor.leaf.count - cursor.index, score)
    else:
        seek_score(entries, score, False, &path)
        cursor[0] = cursor_at(&path)


cdef inline bint few_remain(Cursor cursor, double end) noexcept:
    cdef size_t index = cursor.index + FEW
    if index < cursor.leaf.count:
        return scores_of(cursor.leaf)[index] >= end
    cdef Leaf* following = links_of(cursor.leaf).next
    if links_of(cursor.leaf).fence >= end:
        return True
    return scores_of(following)[min(index - cursor.leaf.count, following.count - 1)] >= end


cdef inline void prefetch_leaf(const Leaf* leaf) noexcept:
    cdef size_t line
    for line in range(12 * FULL_LEAF // 64 + 2):
        prefetch(<void*>(<size_t>leaf + 64 * line))


cdef bint scan(Search* search, Cursor* cursor, Corners box, double end) except -1:
    """Keep the entries up to `end` that are in a box. Return False on meeting a crowd outside."""
    cdef uint64_t west = box.low & LONGITUDE_BITS, width = (box.high & LONGITUDE_BITS) - west
    cdef uint64_t south = box.low & LATITUDE_BITS, height = (box.high & LATITUDE_BITS) - south
    cdef uint64_t* kept_scores
    cdef uint32_t* kept_refs
    cdef const double* scores
    cdef const uint32_t* refs
    cdef uint64_t whole[FULL_LEAF]
    cdef uint8_t inside[FULL_LEAF]
    cdef size_t i, kept, count, stop, missed = 0
    while cursor.leaf and search.scores.size <= search.limit:
        if missed > 4 * FULL_LEAF:
            return False
        scores, refs, count = scores_of(cursor.leaf), tags_of(cursor.leaf), cursor.leaf.count
        if links_of(cursor.leaf).fence < end:
            prefetch_leaf(links_of(cursor.leaf).next)
        kept_scores = <uint64_t*>buffer_room(&search.scores, 8 * count)
        kept_refs = <uint32_t*>buffer_room(&search.refs, 4 * count)
        stop = count if scores[count - 1] < end else scores_below(scores, count, end)
        # Two passes, so that no store's address has to wait for a conversion.
        for i in range(cursor.index, stop):
            whole[i] = <int64_t>scores[i]
            inside[i] = (
                ((whole[i] & LONGITUDE_BITS) - west <= width)
                & ((whole[i] & LATITUDE_BITS) - south <= height)
            )
        kept = 0
        for i in range(cursor.index, stop):
            kept_scores[kept], kept_refs[kept] = whole[i], refs[i]
            kept += inside[i]
        for i in range(kept):
            prefetch(search.records + 8 * <size_t>kept_refs[i] + 4)
        search.scores.size += 8 * kept
        search.refs.size += 4 * kept
        if stop < count:
            cursor.index = stop
            break
        missed = 0 if kept else missed + count
        cursor[0] = Cursor(links_of(cursor.leaf).next, 0)
    return True


cdef inline double not_below(uint64_t score) noexcept:
    """The least double that is at least `score`: past 2^53 there are only even ones."""
    return <double><int64_t>(score + (score >> 53 & score & 1))


cdef inline bint is_compact(Corners box) noexcept:
    """Whether a box has half of the cells between its corners' scores."""
    cdef double width = even_bits(box.high >> 1) - even_bits(box.low >> 1) + 1
    cdef double height = even_bits(box.high) - even_bits(box.low) + 1
    return 2 * width * height > <double>(box.high - box.low)


cdef int gather_box(Search* search, const Skiplist* entries, Cursor* cursor, Corners box) except -1:
    cdef double end = not_below(box.high + 1)
    cdef Corners lower, upper
    if cursor.leaf and score_at(cursor[0]) < not_below(box.low):
        skip_to(entries, cursor, not_below(box.low))
    if not cursor.leaf or score_at(cursor[0]) >= end or search.scores.size > search.limit:
        return 0
    if (few_remain(cursor[0], end) or is_compact(box)) and scan(search, cursor, box, end):
        return 0
    split_corners(box, &lower, &upper)
    gather_box(search, entries, cursor, lower)
    return gather_box(search, entries, cursor, upper)


cdef bint gather_cells(
    Search* search, const Skiplist* entries, Corners corners, size_t limit
) except -1:
    """Add a box's entries to the candidates, or none and return False if they are over `limit`."""
    cdef Cursor cursor = Cursor(entries.head, 0)
    cdef size_t before = search.scores.size
    search.limit = before + 8 * min(limit, <size_t>entries.length)
    gather_box(search, entries, &cursor, corners)
    if search.scores.size <= search.limit:
        return True
    search.scores.size, search.refs.size = before, before // 2
    return False


cdef inline uint32_t cell_before(double degrees, double limit) noexcept:
    return 0 if degrees <= -limit else max(1, cell_of(min(degrees, limit), limit)) - 1


cdef inline uint32_t cell_after(double degrees, double limit) noexcept:
    return LAST_CELL if degrees >= limit - 1e-5 else cell_of(max(degrees, -limit), limit) + 1


cdef double longitude_reach(Shape shape, double angle) noexcept:
    """How many degrees east and west the shape reaches, given the angle that it reaches north."""
    cdef double top = fabs(shape.lat) * DEGREE + angle, sine
    if shape.is_box:
        sine = sin(min(shape.half_width / EARTH_RADIUS, HALF_TURN) / 2)
        sine /= cos(min(top, MAX_LATITUDE * DEGREE))
        return 2 * asin(sine) / DEGREE if sine < 0.9999 else 180
    if top >= HALF_TURN / 2:
        return 180
    sine = angle / cos(shape.lat * DEGREE)
    if sine < 0.1:  # then asin(sine) < sine * 1.002, and two calls are saved
        return sine * 1.002 / DEGREE
    sine = sin(angle) / cos(shape.lat * DEGREE)
    return asin(sine) / DEGREE if sine < 0.9999 else 180


cdef bint gather(Search* search, const Skiplist* entries, Shape shape, size_t limit) except -1:
    """Make the entries about a shape the candidates, or none and return False if too many."""
    cdef double angle = (shape.half_height if shape.is_box else shape.radius) / EARTH_RADIUS
    cdef uint32_t south = cell_before(shape.lat - angle / DEGREE, MAX_LATITUDE)
    cdef uint32_t north = cell_after(shape.lat + angle / DEGREE, MAX_LATITUDE)
    cdef double reach = longitude_reach(shape, angle) + 1e-7
    cdef double west = shape.lon - reach, east = shape.lon + reach
    cdef uint32_t first = cell_before(west + 360 if west < -180 else west, 180)
    cdef uint32_t last = cell_after(east - 360 if east > 180 else east, 180)
    cdef Corners box
    if reach > 179:
        first, last = 0, LAST_CELL
    elif first > last:  # across the antimeridian
        box = Corners(interleave(0, south), interleave(last, north))
        if not gather_cells(search, entries, box, limit):
            return False
        last = LAST_CELL
    box = Corners(interleave(first, south), interleave(last, north))
    if gather_cells(search, entries, box, limit):
        return True
    search.scores.size = search.refs.size = 0  # those beyond the antimeridian
    return False


cdef int gather_nearest(
    Search* search, const Skiplist* entries, Shape shape, size_t most
) except -1:
    """Make the candidates a circle's `most` nearest entries, and a few more."""
    cdef Quadtree tree
    cdef const Neighbour* found
    cdef Py_ssize_t i, count
    memset(&tree, 0, sizeof(tree))
    quadtree_start(&tree, entries, shape.radius, most)
    try:
        if (count := quadtree_near(&tree, shape.lon, shape.lat)) < 0:
            raise MemoryError("there is no memory for the search")
        scores = <uint64_t*>buffer_room(&search.scores, 8 * count)
        refs = <uint32_t*>buffer_room(&search.refs, 4 * count)
        found = <const Neighbour*>tree.found.data
        for i in range(count):
            scores[i], refs[i] = found[i].score, found[i].ref
        search.scores.size, search.refs.size = 8 * count, 4 * count
    finally:
        quadtree_release(&tree)
    return 0


cdef inline double metres_to(Shape shape, uint64_t score) noexcept:
    return metres_between(shape.lon, shape.lat, longitude_of(score), latitude_of(score))


cdef bint contains(Shape shape, uint64_t score) noexcept:
    if not shape.is_box:
        return metres_to(shape, score) <= shape.radius
    cdef double lat = latitude_of(score)
    return (
        EARTH_RADIUS * fabs(lat * DEGREE - shape.lat * DEGREE) <= shape.half_height
        and metres_between(longitude_of(score), lat, shape.lon, lat) <= shape.half_width
    )


cdef void settle_ties(Search* search, Shape shape, Keyed* spare, size_t most) noexcept:
    """Sort each run of keys that are too close to trust by exact distance, then by score."""
    cdef const uint64_t* scores = <const uint64_t*>search.scores.data
    cdef Keyed* found = search.found
    cdef size_t i, stop, start = 0
    while start + 1 < search.count and start < most:
        stop = start + 1
        while stop < search.count and found[stop].key - found[stop - 1].key <= (
            (found[stop].key >> 36) + 2
        ):
            stop += 1
        if stop - start > 1:
            for i in range(start, stop):
                found[i].key = scores[found[i].value]
            sort_keyed(found + start, spare, stop - start)
            for i in range(start, stop):
                found[i].key = key_of_double(metres_to(shape, found[i].key))
            sort_keyed(found + start, spare, stop - start)
        start = stop


cdef int list_candidates(Search* search) except -1:
    """Make all the candidates the result, as they are."""
    cdef size_t i, count = search.scores.size // 8
    search.found, search.count = <Keyed*>buffer_room(&search.work, count * sizeof(Keyed)), count
    for i in range(count):
        search.found[i].value = i
    return 0


cdef int rank_candidates(Search* search, Shape shape, size_t most) except -1:
    """Make the `most` nearest candidates within a shape the result."""
    cdef size_t i, kept = 0, count = search.scores.size // 8
    cdef const uint64_t* scores = <const uint64_t*>search.scores.data
    cdef Keyed* found = <Keyed*>buffer_room(&search.work, 2 * count * sizeof(Keyed))
    cdef double* values = <double*>(found + count)  # later, the sort's spare room
    cdef double rim = 1 if shape.is_box else sin(min(shape.radius / EARTH_RADIUS, HALF_TURN) / 2)
    cdef double outer = rim * rim * (1 + DOUBT) + 1e-40
    cdef double inner = -1 if shape.is_box else rim * rim * (1 - DOUBT) - 1e-40
    cdef double scale = 2.0**62 / outer
    cdef Keyed item
    haversines(vector_level, scores, count, shape.lon, shape.lat, cos(shape.lat * DEGREE), values)
    for i in range(count):
        found[i].key = <int64_t>(min(values[i], outer) * scale)
        found[i].value = values[i] <= inner
        if (values[i] > inner) & (values[i] <= outer):
            found[i].value = contains(shape, scores[i])
    for i in range(count):
        item = found[i]
        found[kept] = Keyed(item.key, i)
        kept += item.value
    sort_keyed(found, found + count, kept)
    search.found, search.count = found, kept
    settle_ties(search, shape, found + count, most)
    search.count = min(kept, most)
    return 0


cdef int narrow(Search* search, const Skiplist* entries, Shape* shape, size_t most) except -1:
    """Shrink a circle that need only hold `most` entries: its neighbours in score bound it."""
    cdef Path path
    cdef double lat = max(-MAX_LATITUDE, min(shape.lat, MAX_LATITUDE))
    cdef size_t rank = seek_score(entries, score_of_position(shape.lon, lat), False, &path)
    cdef size_t count = 0, reach = most + 8
    cdef Cursor cursor = cursor_at_rank(entries, rank - min(rank, reach))
    cdef uint64_t* scores = <uint64_t*>buffer_room(&search.scores, 16 * reach)
    while cursor.leaf and count < 2 * reach and 0 <= score_at(cursor) < 4 * CELLS * CELLS:
        scores[count] = <uint64_t>score_at(cursor)
        count += 1
        step_forward(&cursor)
    search.scores.size = 8 * count
    rank_candidates(search, shape[0], most)
    search.scores.size = 0
    if search.count == most:
        shape.radius = metres_to(shape[0], scores[search.found[most - 1].value])
    return 0


cdef int search_shape(Search* search, const Skiplist* entries, Shape shape, size_t most) except -1:
    """Leave the `most` nearest entries within the shape in `search.found`."""
    cdef size_t limit = SIZE_MAX
    if not most:
        return list_candidates(search)
    if not shape.is_box and most < entries.length // 4:
        if most > CROWD and gather(search, entries, shape, 2 * most):  # narrowing would cost more
            return rank_candidates(search, shape, most)
        narrow(search, entries, &shape, most)
        limit = CROWD + 8 * most
    if not gather(search, entries, shape, limit):
        gather_nearest(search, entries, shape, most)
    return rank_candidates(search, shape, most)
