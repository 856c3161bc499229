"""An unrolled skiplist with ranks (Pugh, 1990), for the sorted set.

Entries  A score and a 32-bit tag, in leaves of up to 128. The tag is a member's Ref, and members
         break ties.
Links    Each carries its span, which gives ranks, and a fence, which lets a search decide without
         visiting the next leaf. A fence is only a bound, so removals never have to renew one.
Head     The first leaf starts with room for two entries and one link, so small lists are small.
         It doubles up to full size and gets all its links when it first splits.
Heights  A new leaf joins the highest level on which it is far from both neighbours. A seek then
         visits about half as many leaves as with Pugh's coin, and each is a cache miss.
Costs    Seeking, inserting and removing take O(log n) expected steps. The leaf also rises by
         chance, from the process's secret, so no input can make the heights bad.
"""

from libc.math cimport INFINITY, nextafter
from libc.string cimport memcpy, memmove

from .compat cimport prefetch, trailing_zeros
from .hashes cimport murmur3_finish
from .members cimport compare_keys, record_key
from .memory cimport allocate, release
from .secret cimport secret


cdef size_t full_capacity = FULL_LEAF


def use_leaf_capacity(size_t capacity=FULL_LEAF):
    """For tests: with small leaves, a few entries reach every split and merge."""
    global full_capacity
    full_capacity = max(2, min(capacity, <size_t>FULL_LEAF))


cdef inline size_t leaf_size(size_t capacity, size_t height) noexcept:
    return sizeof(Leaf) + height * sizeof(Link) + 12 * capacity


cdef Leaf* new_leaf(Skiplist* entries, size_t capacity, size_t height) except NULL:
    cdef Leaf* leaf = <Leaf*>allocate(leaf_size(capacity, height))
    leaf[0] = Leaf(NULL, 0, capacity, height)
    entries.size += leaf_size(capacity, height)
    return leaf


cdef void release_leaf(Skiplist* entries, Leaf* leaf) noexcept:
    entries.size -= leaf_size(leaf.capacity, leaf.height)
    release(leaf, leaf_size(leaf.capacity, leaf.height))


cdef void skiplist_release(Skiplist* entries) noexcept:
    cdef Leaf* leaf
    while entries.head:
        leaf, entries.head = entries.head, links_of(entries.head).next
        release_leaf(entries, leaf)
    entries.length = entries.levels = 0


cdef inline void prefetch_entries(const Leaf* leaf) noexcept nogil:
    """Fetch all of a leaf at once: bisecting it would wait for its lines one after another."""
    cdef size_t line
    for line in range((12 * leaf.capacity + 63) // 64):
        prefetch(<const char*>scores_of(leaf) + 64 * line)


cdef inline void prefetch_entry(const Link* top, size_t index) noexcept nogil:
    """Fetch an entry along with its leaf's header, not after it. A search enters by the top."""
    cdef size_t scores = <size_t>(top + 1), tags = scores + 8 * FULL_LEAF
    prefetch(<void*>(tags + 4 * index))
    prefetch(<void*>(tags + 4 * index + 36))
    prefetch(<void*>(scores + 8 * index))
    prefetch(<void*>(scores + 8 * index + 64))


cdef inline size_t seek_nothing(Path* path) noexcept nogil:
    path.leaves[0], path.ranks[0], path.index = NULL, 0, 0
    return 0


cdef size_t seek_rank(const Skiplist* entries, size_t rank, Path* path) noexcept nogil:
    """Each seek fills `path` and returns the rank that it found. `rank` may be the length."""
    cdef Leaf* leaf = entries.head
    cdef const Link* link
    cdef size_t passed = 0
    cdef int level
    if not leaf:
        return seek_nothing(path)
    for level in reversed(range(<int>entries.levels)):
        link = links_of(leaf) + level
        while passed + link.span <= rank and link.next:
            leaf, passed = link.next, passed + link.span
            link = links_of(leaf) + level
            if rank - passed < FULL_LEAF:
                prefetch_entry(link, rank - passed)
        path.leaves[level], path.ranks[level] = leaf, passed
    path.index = rank - passed
    return rank


cdef size_t seek_score(
    const Skiplist* entries, double score, bint after, Path* path
) noexcept nogil:
    """Seek the first entry whose score is at least `score` or, with `after`, above it."""
    cdef Leaf* leaf = entries.head
    cdef const Link* link
    cdef size_t passed = 0
    cdef int level
    if not leaf or (after and score == INFINITY):
        return seek_rank(entries, entries.length, path)
    if after:
        score = nextafter(score, INFINITY)
    for level in reversed(range(<int>entries.levels)):
        link = links_of(leaf) + level
        while link.fence < score:
            leaf, passed = link.next, passed + link.span
            link = links_of(leaf) + level
        path.leaves[level], path.ranks[level] = leaf, passed
    prefetch_entries(leaf)
    path.index = scores_below(scores_of(leaf), leaf.count, score)
    return passed + path.index


cdef inline bint starts_by(
    const Leaf* leaf, double score, Span key, const char* records
) noexcept nogil:
    return (
        leaf != NULL
        and scores_of(leaf)[0] == score
        and compare_keys(record_key(records, tags_of(leaf)[0]), key) <= 0
    )


cdef size_t seek_entry(
    const Skiplist* entries, double score, Span key, const char* records, Path* path
) noexcept nogil:
    """Seek a member with its score, or the place for it. Tags are Refs into `records`."""
    cdef Leaf* leaf = entries.head
    cdef const Link* link
    cdef size_t middle, passed = 0
    cdef int level
    if not leaf:
        return seek_nothing(path)
    for level in reversed(range(<int>entries.levels)):
        link = links_of(leaf) + level
        while link.fence <= score and (
            link.fence < score or starts_by(link.next, score, key, records)
        ):
            leaf, passed = link.next, passed + link.span
            link = links_of(leaf) + level
        path.leaves[level], path.ranks[level] = leaf, passed
    prefetch_entries(leaf)
    cdef const double* scores = scores_of(leaf)
    cdef size_t low = scores_below(scores, leaf.count, score), high = low
    while high < leaf.count and scores[high] == score:
        high += 1
    while low < high:
        middle = (low + high) // 2
        if compare_keys(record_key(records, tags_of(leaf)[middle]), key) < 0:
            low = middle + 1
        else:
            high = middle
    path.index = low
    return passed + low


cdef inline void append_entries(Leaf* leaf, const Leaf* source, size_t start) noexcept:
    cdef size_t count = source.count - start
    memcpy(scores_of(leaf) + leaf.count, scores_of(source) + start, 8 * count)
    memcpy(tags_of(leaf) + leaf.count, tags_of(source) + start, 4 * count)
    leaf.count += count


cdef int replace_head(Skiplist* entries, Path* path, size_t capacity, size_t height) except -1:
    """Give a list of at most one leaf a new one."""
    cdef Leaf* leaf = new_leaf(entries, capacity, height)
    links_of(leaf)[0] = Link(NULL, INFINITY, entries.length)
    if entries.head:
        append_entries(leaf, entries.head, 0)
        release_leaf(entries, entries.head)
    entries.head = path.leaves[0] = leaf
    entries.levels = 1
    return 0


cdef size_t height_at(
    const Skiplist* entries, const Path* path, size_t rank, bint is_first, bint is_last
) noexcept:
    """For a new leaf. At an end of the list more will come, so the distance to it is no matter."""
    cdef size_t chance = murmur3_finish(secret[2] + entries.size + <size_t>path.leaves[0])
    cdef size_t level, before, after, height = 1
    for level in range(1, entries.levels + 1):
        before, after = rank, entries.length - rank
        if level < entries.levels:
            before = rank - path.ranks[level]
            after = links_of(path.leaves[level])[level].span - before
        if 16 * (before if is_last else after if is_first else min(before, after)) >= (
            9 * <size_t>path.leaves[0].capacity << level
        ):
            height = level + 1
    return min(height + trailing_zeros(chance | 1ULL << 62) // 2, <size_t>MAX_LEVELS)


cdef int split(Skiplist* entries, Path* path, double score) except -1:
    """Split the full leaf on `path`, and move `path` to the half where `score` goes."""
    cdef Leaf* left = path.leaves[0]
    cdef size_t keep = left.count // 2
    # Scores often arrive in order. Splitting at the very end then leaves full leaves behind.
    cdef bint is_first = not (path.index + path.ranks[0])
    cdef bint is_last = path.index == left.count and not links_of(left).next
    if is_first or is_last:
        keep = path.index
    cdef size_t level, before, rank = path.ranks[0] + keep
    cdef size_t height = height_at(entries, path, rank, is_first, is_last)
    cdef Leaf* right = new_leaf(entries, left.capacity, height)
    append_entries(right, left, keep)
    left.count, right.previous = keep, left
    if links_of(left).next:
        links_of(left).next.previous = right

    cdef bint goes_right = path.index > keep or not right.count
    cdef double fence = scores_of(right)[0] if right.count else score
    cdef Link* link
    for level in range(entries.levels, height):
        links_of(entries.head)[level] = Link(NULL, INFINITY, entries.length)
        path.leaves[level], path.ranks[level] = entries.head, 0
        entries.levels += 1
    for level in range(height):
        link, before = links_of(path.leaves[level]) + level, rank - path.ranks[level]
        links_of(right)[level] = Link(link.next, link.fence, link.span - before)
        link[0] = Link(right, fence, before)
        if goes_right:
            path.leaves[level], path.ranks[level] = right, rank
    if goes_right:
        path.index -= keep
    return 0


cdef int make_room(Skiplist* entries, Path* path, double score) except -1:
    cdef Leaf* head = entries.head
    if not head:
        return replace_head(entries, path, 2, 1)
    if head.height == 1:
        if head.capacity < full_capacity:
            return replace_head(entries, path, min(2 * head.capacity, full_capacity), 1)
        replace_head(entries, path, head.capacity, MAX_LEVELS)
    return split(entries, path, score)


cdef int skiplist_insert(Skiplist* entries, Path* path, double score, uint32_t tag) except -1:
    """Insert at `path`, which then points after the new entry. On failure nothing has changed."""
    if not path.leaves[0] or path.leaves[0].count == path.leaves[0].capacity:
        make_room(entries, path, score)
    cdef Leaf* leaf = path.leaves[0]
    cdef double* scores = scores_of(leaf) + path.index
    cdef uint32_t* tags = tags_of(leaf) + path.index
    cdef size_t level, after = leaf.count - path.index
    if after:
        memmove(scores + 1, scores, 8 * after)
        memmove(tags + 1, tags, 4 * after)
    scores[0], tags[0] = score, tag
    leaf.count += 1
    entries.length += 1
    path.index += 1
    for level in range(entries.levels):
        links_of(path.leaves[level])[level].span += 1
    return 0


cdef void merge_next(Skiplist* entries, const Path* path) noexcept:
    cdef Leaf* left = path.leaves[0]
    cdef Leaf* right = links_of(left).next
    cdef Link* link
    cdef size_t level, span
    append_entries(left, right, 0)
    for level in range(right.height):
        link = links_of(path.leaves[level]) + level
        span = link.span
        link[0] = links_of(right)[level]
        link.span += span
    if links_of(left).next:
        links_of(left).next.previous = left
    release_leaf(entries, right)
    while entries.levels > 1 and not links_of(entries.head)[entries.levels - 1].next:
        entries.levels -= 1


cdef inline bint should_join(const Leaf* leaf, const Leaf* neighbour) noexcept:
    if not neighbour:
        return False
    return not leaf.count or 4 * (leaf.count + neighbour.count) <= 3 * leaf.capacity


cdef void skiplist_remove(Skiplist* entries, Path* path, size_t count) noexcept:
    """Remove entries of one leaf, from `path` on. `path` goes stale."""
    cdef Leaf* leaf = path.leaves[0]
    cdef double* scores = scores_of(leaf) + path.index
    cdef uint32_t* tags = tags_of(leaf) + path.index
    cdef size_t level, after = leaf.count - path.index - count
    memmove(scores, scores + count, 8 * after)
    memmove(tags, tags + count, 4 * after)
    leaf.count -= count
    entries.length -= count
    for level in range(entries.levels):
        links_of(path.leaves[level])[level].span -= count
    if not entries.length:
        skiplist_release(entries)
    elif 4 * leaf.count <= leaf.capacity:
        if should_join(leaf, leaf.previous):
            seek_rank(entries, path.ranks[0] - 1, path)
            merge_next(entries, path)
        elif should_join(leaf, links_of(leaf).next):
            merge_next(entries, path)


cdef void skiplist_remove_range(Skiplist* entries, size_t start, size_t count) noexcept:
    cdef Path path
    cdef size_t here
    while count:
        seek_rank(entries, start, &path)
        here = min(count, path.leaves[0].count - path.index)
        skiplist_remove(entries, &path, here)
        count -= here


cdef inline int require(bint holds, str rule) except -1:
    if not holds:
        raise AssertionError(f"skiplist: {rule}")
    return 0


cdef int skiplist_check(const Skiplist* entries) except -1:
    """Raise AssertionError unless links, spans, fences and the order of scores all agree."""
    cdef const Link* pending[MAX_LEVELS]
    cdef size_t ranks[MAX_LEVELS]
    cdef Leaf* leaf = entries.head
    cdef Leaf* previous = NULL
    cdef size_t i, level, rank = 0, size = 0
    cdef double last = -INFINITY
    while leaf:
        require(0 < leaf.count <= leaf.capacity, "a leaf is empty or overfull")
        require(leaf.previous == previous, "a back link is wrong")
        require(previous == NULL or leaf.height <= entries.levels, "a leaf is too high")
        for level in range(min(leaf.height, entries.levels)):
            if previous:
                require(pending[level].next == leaf, "a link skips a leaf of its level")
                require(pending[level].span == rank - ranks[level], "a span is wrong")
                require(last <= pending[level].fence <= scores_of(leaf)[0], "a fence is wrong")
            pending[level], ranks[level] = links_of(leaf) + level, rank
        for i in range(leaf.count):
            require(last <= scores_of(leaf)[i], "scores are out of order")
            last = scores_of(leaf)[i]
        rank, size = rank + leaf.count, size + leaf_size(leaf.capacity, leaf.height)
        previous, leaf = leaf, links_of(leaf).next
    for level in range(entries.levels):
        require(not pending[level].next and pending[level].fence == INFINITY, "a level runs on")
        require(pending[level].span == rank - ranks[level], "a last span is wrong")
    return require(rank == entries.length and size == entries.size, "the totals are wrong")
