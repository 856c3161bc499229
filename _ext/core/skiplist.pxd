from libc.stdint cimport uint16_t, uint32_t

from .compat cimport Span


cdef enum:
    MAX_LEVELS = 24
    FULL_LEAF = 128

cdef struct Leaf:  # followed by `height` Links, `capacity` scores and `capacity` tags
    Leaf* previous
    uint16_t count
    uint16_t capacity
    uint16_t height

ctypedef struct Link:
    Leaf* next
    double fence  # no score before `next` is above it, and none from there on is below
    size_t span   # entries from the start of this leaf to the start of `next`, or to the end

ctypedef struct Skiplist:  # all zeros is an empty one
    Leaf* head
    size_t size  # in bytes
    uint32_t length
    uint32_t levels

ctypedef struct Path:  # the last leaf at or before a position on each level, and its first rank
    Leaf* leaves[MAX_LEVELS]
    size_t ranks[MAX_LEVELS]
    size_t index  # in leaves[0]; it may equal the leaf's count

ctypedef struct Cursor:
    Leaf* leaf  # NULL past the end
    size_t index

cdef size_t seek_rank(const Skiplist* entries, size_t rank, Path* path) noexcept nogil
cdef size_t seek_score(const Skiplist* entries, double score, bint after, Path* path) noexcept nogil
cdef size_t seek_entry(
    const Skiplist* entries, double score, Span key, const char* records, Path* path
) noexcept nogil
cdef int skiplist_insert(Skiplist* entries, Path* path, double score, uint32_t tag) except -1
cdef void skiplist_remove(Skiplist* entries, Path* path, size_t count) noexcept
cdef void skiplist_remove_range(Skiplist* entries, size_t start, size_t count) noexcept
cdef void skiplist_release(Skiplist* entries) noexcept
cdef int skiplist_check(const Skiplist* entries) except -1


cdef inline Link* links_of(const Leaf* leaf) noexcept nogil:
    return <Link*>(leaf + 1)


cdef inline double* scores_of(const Leaf* leaf) noexcept nogil:
    return <double*>(links_of(leaf) + leaf.height)


cdef inline uint32_t* tags_of(const Leaf* leaf) noexcept nogil:
    return <uint32_t*>(scores_of(leaf) + leaf.capacity)


cdef inline size_t scores_below(const double* scores, size_t count, double score) noexcept nogil:
    cdef size_t half, at = 0
    while count > 1:
        half = count >> 1
        at += half * (scores[at + half - 1] < score)
        count -= half
    return at + (count > 0 and scores[at] < score)


cdef inline Cursor cursor_at(const Path* path) noexcept nogil:
    cdef Leaf* leaf = path.leaves[0]
    if leaf and path.index == leaf.count:
        return Cursor(links_of(leaf).next, 0)
    return Cursor(leaf, path.index)


cdef inline Cursor cursor_at_rank(const Skiplist* entries, size_t rank) noexcept nogil:
    cdef Path path
    seek_rank(entries, rank, &path)
    return cursor_at(&path)


cdef inline double score_at(Cursor cursor) noexcept nogil:
    return scores_of(cursor.leaf)[cursor.index]


cdef inline uint32_t tag_at(Cursor cursor) noexcept nogil:
    return tags_of(cursor.leaf)[cursor.index]


cdef inline void step_forward(Cursor* cursor) noexcept nogil:
    cursor.index += 1
    if cursor.index == cursor.leaf.count:
        cursor[0] = Cursor(links_of(cursor.leaf).next, 0)
