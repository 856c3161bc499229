"""The entries nearest to a position, through a tree that is built only where queries go.

Promise  A query finds the `most` nearest within the radius, and maybe a few that rounding leaves
         in doubt. The caller settles those by exact distance. Equal scores stay in their order.
Why      Sorted geohashes are a quadtree already: a cell is a run of entries, which splits where
         its first and last scores differ. So one query opens O(log n) cells, many queries share
         theirs, and a change to the skiplist costs only what the next queries open again.
Bounds   A cell has a box in space, around its part of the unit sphere, and chords need no
         trigonometry. A box shrinks to its contents as those are opened.
Threads  A tree belongs to one thread, and is good until the skiplist changes. It needs no GIL.
"""

from libc.math cimport INFINITY, sin, sqrt
from libc.stdint cimport int64_t

from .compat cimport leading_zeros, prefetch, trailing_zeros
from .geohash cimport (
    EARTH_RADIUS,
    HALF_TURN,
    cosine_of,
    latitude_of,
    longitude_of,
    sine_of,
    unit_vectors,
)
from .memory cimport buffer_release, buffer_try_grow
from .processor cimport vector_level
from .skiplist cimport (
    Cursor,
    Path,
    cursor_at,
    score_at,
    scores_below,
    scores_of,
    seek_score,
    step_forward,
    tag_at,
)


cdef extern from "gaps.h" nogil:
    enum:
        WAYS
        BUCKET  # a cell with no more entries is not split

    ctypedef struct Boxes:
        double least[3][WAYS]
        double most[3][WAYS]

    uint32_t ways_within(int level, const double* gaps, double reach)
    uint32_t points_within(int level, const double* gaps, double reach)
    int box_gaps(int level, const Boxes* boxes, const double* query, double* gaps)
    double point_gaps(
        int level, const double* x, size_t stride, size_t count, const double* query, double* gaps
    )


cdef enum:
    MOST_BYTES = 32 << 20  # a larger tree starts again, which costs little if queries are sorted
    SEEK_WORK = 150
    NODE_WORK = 15
    POINT_WORK = 2

cdef double DOUBT = 1e-12  # above the error of a chord

ctypedef struct Run:  # the entries of a cell
    Cursor first
    uint32_t rank
    uint32_t count
    uint64_t low  # the first and the last score
    uint64_t high

ctypedef struct Node:
    Boxes boxes           # of each cell; inside out if there is no such cell
    size_t places[WAYS]   # where in `cells` it was opened, or 0
    uint32_t sizes[WAYS]  # its entries if it is a bucket, or 0
    Run runs[WAYS]

# A bucket is five arrays: x, y and z on the unit sphere, scores, and Refs. Each is padded to a
# multiple of four.


cdef void quadtree_start(
    Quadtree* tree, const Skiplist* entries, double radius, size_t most
) noexcept nogil:
    """Forget all cells. The radius is in metres, and `most` is at least 1."""
    tree.entries, tree.most, tree.cells.size = entries, most, 0
    tree.chord = 2 * sin(min(radius / EARTH_RADIUS, HALF_TURN) / 2)


cdef void quadtree_release(Quadtree* tree) noexcept nogil:
    buffer_release(&tree.cells)
    buffer_release(&tree.heap)
    buffer_release(&tree.found)


cdef inline bint has_room(Buffer* buffer, size_t extra) noexcept nogil:
    return extra <= buffer.capacity - buffer.size or buffer_try_grow(
        buffer, extra, buffer.capacity + 4096
    )


cdef inline Node* node_at(const Quadtree* tree, size_t place) noexcept nogil:
    return <Node*>(tree.cells.data + place)


cdef inline uint64_t score_before(Cursor cursor) noexcept nogil:
    if not cursor.index:
        cursor = Cursor(cursor.leaf.previous, cursor.leaf.previous.count)
    return <int64_t>scores_of(cursor.leaf)[cursor.index - 1]


cdef Run split(Quadtree* tree, Run* run) noexcept nogil:
    """Leave the lower half of its cell in a run, and return the upper half."""
    cdef int bit = 63 - leading_zeros(run.low ^ run.high)
    cdef double middle = <double><int64_t>(run.high >> bit << bit)
    cdef Cursor cursor = run.first
    cdef Path path
    cdef size_t below, here = min(<size_t>run.count, cursor.leaf.count - cursor.index)
    cdef const double* scores = scores_of(cursor.leaf) + cursor.index
    if scores[here - 1] >= middle:
        below = scores_below(scores, here, middle)
        cursor.index += below
    else:
        below = seek_score(tree.entries, middle, False, &path) - run.rank
        cursor = cursor_at(&path)
    cdef Run upper = Run(
        cursor, run.rank + below, run.count - below, <int64_t>score_at(cursor), run.high
    )
    run.count, run.high = below, score_before(cursor)
    tree.work += SEEK_WORK
    return upper


cdef inline void bound_product(
    Node* node, int axis, int way, double least, double most, double inner, double outer
) noexcept nogil:
    """Bound the products of a number from `least` to `most` and a positive one."""
    node.boxes.least[axis][way] = min(least * inner, least * outer)
    node.boxes.most[axis][way] = max(most * inner, most * outer)


cdef void bound_cell(Node* node, int way) noexcept nogil:
    """Find the box of the smallest cell that holds a run."""
    cdef uint64_t low = node.runs[way].low, high = node.runs[way].high
    cdef uint64_t free_bits = ~0ULL >> leading_zeros(low ^ high) if low != high else 0
    cdef double west = longitude_of(low & ~free_bits), east = longitude_of(low | free_bits)
    cdef double south = latitude_of(low & ~free_bits), north = latitude_of(low | free_bits)
    cdef double one = cosine_of(south), other = cosine_of(north)
    cdef double inner = min(one, other), outer = 1 if south < 0 < north else max(one, other)
    one, other = cosine_of(west), cosine_of(east)
    cdef double least = min(one, other), most = 1 if west < 0 < east else max(one, other)
    bound_product(node, 0, way, least, most, inner, outer)
    one, other = sine_of(west), sine_of(east)
    least = -1 if west < -90 < east else min(one, other)
    most = 1 if west < 90 < east else max(one, other)
    bound_product(node, 1, way, least, most, inner, outer)
    node.boxes.least[2][way], node.boxes.most[2][way] = sine_of(south), sine_of(north)


cdef inline bint is_bucket(const Run* run) noexcept nogil:
    return run.count <= BUCKET or run.low == run.high


cdef bint append_node(Quadtree* tree, Run run) noexcept nogil:
    """Divide a run among a new node's ways, by splitting the longest part again and again."""
    if not has_room(&tree.cells, sizeof(Node)):
        return False
    cdef Node* node = node_at(tree, tree.cells.size)
    cdef int axis, way, longest, ways = run.count > 0
    cdef size_t length
    tree.cells.size += sizeof(Node)
    node.runs[0] = run
    while ways < WAYS:
        length = 0
        for way in range(ways):
            if node.runs[way].count > length and not is_bucket(&node.runs[way]):
                longest, length = way, node.runs[way].count
        if not length:
            break
        node.runs[ways] = split(tree, &node.runs[longest])
        ways += 1
    for way in range(WAYS):
        node.places[way] = node.sizes[way] = 0
        for axis in range(3):
            node.boxes.least[axis][way], node.boxes.most[axis][way] = INFINITY, -INFINITY
        if way < ways:
            bound_cell(node, way)
    return True


cdef bint append_root(Quadtree* tree) noexcept nogil:
    """Its run leaves out the scores that are no geohash."""
    cdef Path path
    cdef Run run
    run.rank = seek_score(tree.entries, 0, False, &path)
    run.first = cursor_at(&path)
    run.count = seek_score(tree.entries, 2.0**54, False, &path) - run.rank
    if run.count:
        run.low = <int64_t>score_at(run.first)
        run.high = score_before(Cursor(path.leaves[0], path.index))
    return append_node(tree, run)


cdef inline void enclose(
    Node* node, int axis, int way, const double* least, const double* most, size_t count
) noexcept nogil:
    cdef double low = INFINITY, high = -INFINITY
    cdef size_t i
    for i in range(count):
        low, high = min(low, least[i]), max(high, most[i])
    node.boxes.least[axis][way], node.boxes.most[axis][way] = low, high


cdef inline size_t padded(size_t count) noexcept nogil:
    return (count + 3) & ~<size_t>3


cdef bint open_cell(Quadtree* tree, size_t place, int way) noexcept nogil:
    cdef Run run = node_at(tree, place).runs[way]
    node_at(tree, place).places[way] = tree.cells.size
    if not is_bucket(&run):
        return append_node(tree, run)
    # However many share a position, only the first can be among the nearest.
    cdef size_t i, count = min(<size_t>run.count, tree.most) if run.low == run.high else run.count
    cdef size_t stride = padded(count)
    if not has_room(&tree.cells, 36 * stride):
        return False
    cdef Node* node = node_at(tree, place)
    cdef double* x = <double*>(tree.cells.data + tree.cells.size)
    cdef uint64_t* scores = <uint64_t*>(x + 3 * stride)
    cdef uint32_t* refs = <uint32_t*>(scores + stride)
    cdef int axis
    for i in range(count):
        scores[i], refs[i] = <int64_t>score_at(run.first), tag_at(run.first)
        step_forward(&run.first)
    for i in range(count, stride):
        scores[i] = run.low
    unit_vectors(vector_level, scores, stride, x, x + stride, x + 2 * stride)
    for axis in range(3):
        enclose(node, axis, way, x + axis * stride, x + axis * stride, count)
    for i in range(count, stride):
        x[i] = INFINITY
    node.sizes[way] = count
    tree.cells.size += 36 * stride
    tree.work += 8 * POINT_WORK * count
    return True


cdef inline void keep_least(double* heap, size_t* length, size_t most, double gap) noexcept nogil:
    """Offer a gap to a heap of the `most` least, whose greatest is first."""
    cdef size_t child, at = length[0]
    if at < most:
        length[0] += 1
        while at and heap[(at - 1) // 2] < gap:
            heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
        heap[at] = gap
    elif gap < heap[0]:
        at = 0
        while (child := 2 * at + 1) < most:
            child += child + 1 < most and heap[child + 1] > heap[child]
            if heap[child] <= gap:
                break
            heap[at], at = heap[child], child
        heap[at] = gap


cdef inline double squared(double length) noexcept nogil:
    return length * length


cdef inline double rank_gaps(Quadtree* tree, const double* gaps) noexcept nogil:
    """Offer a bucket's gaps to the heap, and return its greatest once it is full."""
    cdef double* heap = <double*>tree.heap.data
    cdef size_t length = tree.heap.size // 8
    cdef uint32_t near = points_within(vector_level, gaps, tree.reach)
    while near:
        keep_least(heap, &length, tree.most, gaps[trailing_zeros(near)])
        near &= near - 1
    tree.heap.size = 8 * length
    return heap[0] if length == tree.most else INFINITY


cdef inline bint scan_bucket(Quadtree* tree, size_t place, size_t size) noexcept nogil:
    cdef size_t i, turn, start, stride = padded(size)
    cdef const double* x = <const double*>(tree.cells.data + place)
    cdef const uint64_t* scores = <const uint64_t*>(x + 3 * stride)
    cdef const uint32_t* refs = <const uint32_t*>(scores + stride)
    cdef double gaps[BUCKET]
    cdef double gap
    cdef uint32_t near
    cdef bint has_heap = 1 < tree.most < tree.entries.length
    for i in range(0, min(12 * stride, <size_t>(12 * BUCKET)), 64):
        prefetch(<const char*>scores + i)
    if not has_room(&tree.found, size * sizeof(Neighbour)):
        return False
    if has_heap and not has_room(&tree.heap, 8 * size):
        return False
    cdef Neighbour* found = <Neighbour*>(tree.found.data + tree.found.size)
    for turn in range((stride + BUCKET - 1) // BUCKET):  # only a shared position takes several
        start = turn * BUCKET
        gap = point_gaps(
            vector_level, x + start, stride, min(stride - start, <size_t>BUCKET), &tree.query[0],
            &gaps[0],
        )
        if gap > tree.reach:
            break
        if has_heap:
            gap = rank_gaps(tree, &gaps[0])
        if has_heap or tree.most == 1:
            tree.reach = min(tree.reach, squared(sqrt(gap) + DOUBT))
        near = points_within(vector_level, &gaps[0], tree.reach)
        while near:
            i, near = trailing_zeros(near), near & near - 1
            found[0] = Neighbour(gaps[i], scores[start + i], refs[start + i])
            found += 1
    tree.found.size = <char*>found - tree.found.data
    tree.work += POINT_WORK * size
    return True


cdef inline int nearest_of(const double* gaps, uint32_t ways) noexcept nogil:
    cdef int way, nearest = trailing_zeros(ways)
    while (ways := ways & ways - 1):
        way = trailing_zeros(ways)
        nearest = way if gaps[way] < gaps[nearest] else nearest
    return nearest


cdef void bound_from_antipode(const Node* node, const double* query, double* gaps) noexcept nogil:
    """On the far side of the Earth a box's nearest corner lies under the surface, and says little.

    The squared chords to a point from a query and from its antipode add up to 4.
    """
    cdef int axis, way
    cdef double gap
    for way in range(WAYS):
        gap = 4 - DOUBT
        for axis in range(3):
            gap -= max(
                squared(node.boxes.least[axis][way] + query[axis]),
                squared(node.boxes.most[axis][way] + query[axis]),
            )
        gaps[way] = max(gaps[way], gap)


cdef bint visit(Quadtree* tree, size_t place) noexcept nogil:
    """Search a node's cells, nearest first. Like all here, it returns False without memory."""
    cdef Node* node = node_at(tree, place)
    cdef double gaps[WAYS]
    cdef uint32_t ways = (1 << WAYS) - 1
    cdef int axis, way = box_gaps(vector_level, &node.boxes, &tree.query[0], &gaps[0])
    cdef size_t size
    if gaps[way] > 2:
        bound_from_antipode(node, &tree.query[0], &gaps[0])
        way = nearest_of(&gaps[0], ways)
    tree.work += NODE_WORK
    if gaps[way] > tree.reach:
        return True
    while True:
        size = tree.cells.size
        if not node.places[way]:
            if not open_cell(tree, place, way):
                return False
            node = node_at(tree, place)
        if node.sizes[way]:
            if not scan_bucket(tree, node.places[way], node.sizes[way]):
                return False
        elif not visit(tree, node.places[way]):
            return False
        elif tree.cells.size != size:
            node = node_at(tree, place)
            inner = &node_at(tree, node.places[way]).boxes
            for axis in range(3):
                enclose(node, axis, way, &inner.least[axis][0], &inner.most[axis][0], WAYS)
        ways &= ways_within(vector_level, &gaps[0], tree.reach) & ~(1 << way)
        if not ways:
            return True
        way = nearest_of(&gaps[0], ways)


cdef Py_ssize_t quadtree_near(Quadtree* tree, double lon, double lat) noexcept nogil:
    """Leave the candidates in `tree.found`, and return how many, or -1 without memory."""
    tree.query[0] = cosine_of(lat) * cosine_of(lon)
    tree.query[1] = cosine_of(lat) * sine_of(lon)
    tree.query[2] = sine_of(lat)
    tree.reach, tree.heap.size, tree.found.size = squared(tree.chord + DOUBT), 0, 0
    if tree.cells.size > MOST_BYTES:
        tree.cells.size = 0
    if not ((tree.cells.size or append_root(tree)) and visit(tree, 0)):
        tree.cells.size = 0
        return -1
    cdef Neighbour* found = <Neighbour*>tree.found.data
    cdef size_t i, kept = 0
    for i in range(tree.found.size // sizeof(Neighbour)):
        found[kept] = found[i]
        kept += found[i].gap <= tree.reach
    return kept


cdef size_t count_certain(const Quadtree* tree, size_t candidates) noexcept nogil:
    """How many the last query's answer has at the least, with no exact distance."""
    cdef const Neighbour* found = <const Neighbour*>tree.found.data
    cdef double inner = squared(tree.chord - DOUBT) if tree.chord > DOUBT else -1
    cdef size_t i, count = 0
    for i in range(candidates):
        count += found[i].gap <= inner
    return min(count, tree.most)
