"""The core of a table of keys that each have their own kind of state and their own expiry.

Records  A record is one block of the heap (heap.pxd): the key, whole, and then its state, which has
         the rest of the block. The block's use is the kind, and keys of different kinds differ.
         A state that outgrows its block moves to a new record, which replaces the old.
Index    Linear hashing (Litwin, 1980): each new key past the peak splits one chain, so the table
         never stops to grow. Its buckets are in segments that double, also blocks of the heap.
         The hash has a secret, so keys cannot be chosen to collide.
Expiry   A sweep walks the heap a few blocks at a time, and frees the records whose time has come.
Changes  Between two commits, a call makes a bounded number. When it finds no room it has changed no
         key, and the caller enlarges the region or sweeps, and calls again.
"""

from libc.math cimport fabs
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from .compat cimport Span, leading_zeros, prefetch
from .hashes cimport keyed_hash
from .heap cimport (
    FIRST_UNIT,
    UNIT,
    Head,
    Heap,
    block_at,
    block_fits,
    head_at,
    heap_allocate,
    heap_free,
    order_for,
)
from .undo_log cimport commit, put32, put_time


cdef enum:
    SEGMENT = 2  # as a block's use; those above are kinds of record
    LONGEST_KEY = 65535
    KEY_AT = 20
    FIRST_SEGMENT_BITS = 8
    SEGMENTS = 25
    MOST_LOAD = 8  # keys a bucket, so that splitting a chain still fits the undo log
    DISPLACED = 2  # buckets at the start of a segment, where its block has its first word

ctypedef struct Record:  # its key follows `hash` at once
    Head head
    double expiry
    uint32_t hash

ctypedef struct Segment:
    uint32_t unit
    uint32_t displaced[DISPLACED]

ctypedef struct TableState:  # all zeros is an empty table
    uint32_t keys
    uint32_t buckets
    double sweep_start
    double shortest_life  # that a record was ever given
    Segment segments[SEGMENTS]

ctypedef struct Table:
    Heap heap
    TableState* state
    double now
    bint may_overload  # a new key may go without a new bucket, if that has no room

ctypedef struct Key:
    Span span
    uint32_t hash
    uint8_t kind

ctypedef struct Place:  # of a record, good until the table next changes
    uint32_t unit  # 0 if there is no record
    uint8_t order
    uint32_t* link  # what leads to it
    Record* record
    char* state
    size_t room  # of the state


cdef inline Key key_of(Span span, uint8_t kind, const uint64_t* secret) noexcept nogil:
    return Key(span, keyed_hash(span.data, span.size, secret) >> 32, kind)


cdef inline bint is_damaged(const Table* table) noexcept nogil:
    return table.heap.region.is_damaged


cdef inline size_t state_offset(size_t key_size) noexcept nogil:
    return (KEY_AT + key_size + 7) & ~<size_t>7


cdef inline Place nowhere() noexcept nogil:
    return Place(0, 0, NULL, NULL, NULL, 0)


cdef inline Place place_at(Heap* heap, uint32_t unit, Head head, uint32_t* link) noexcept nogil:
    """`nowhere`, unless a record that starts with `head` can be there."""
    cdef size_t offset = state_offset(head.key_size)
    if head.use <= SEGMENT or not block_fits(heap, unit, head.order):
        return nowhere()
    cdef size_t size = <size_t>UNIT << head.order
    cdef char* start = <char*>head_at(heap, unit)
    if offset > size:
        return nowhere()
    return Place(unit, head.order, link, <Record*>start, start + offset, size - offset)


cdef inline Span key_at(Place place, Head head) noexcept nogil:
    return Span(<char*>place.record + KEY_AT, head.key_size)


cdef inline uint32_t bucket_of(uint32_t hash, uint32_t buckets) noexcept nogil:
    cdef uint64_t half = 1ULL << (63 - leading_zeros(buckets | 1)), bucket = hash & (2 * half - 1)
    return bucket if bucket < buckets else bucket & (half - 1)


cdef inline int segment_of(uint32_t bucket) noexcept nogil:
    return max(0, 64 - leading_zeros(bucket | 1) - FIRST_SEGMENT_BITS)


cdef inline uint32_t segment_length(int segment) noexcept nogil:
    return 1U << (FIRST_SEGMENT_BITS + max(0, segment - 1))


cdef inline bint starts_segment(uint32_t bucket) noexcept nogil:
    return not bucket & (segment_length(segment_of(bucket)) - 1)


cdef inline uint8_t segment_order(uint32_t bucket) noexcept nogil:
    return order_for(4 * <size_t>segment_length(segment_of(bucket)))


cdef inline uint32_t* bucket_link(Table* table, uint32_t bucket) noexcept nogil:
    cdef Segment* segment = &table.state.segments[segment_of(bucket)]
    cdef uint32_t slot = bucket & (segment_length(segment_of(bucket)) - 1)
    if slot < DISPLACED:
        return &segment.displaced[slot]
    cdef uint64_t unit = <uint64_t>segment.unit + slot // (UNIT // 4)
    return <uint32_t*>head_at(&table.heap, unit) + slot % (UNIT // 4)


cdef inline uint32_t* chain_of(Table* table, uint32_t hash) noexcept nogil:
    return bucket_link(table, bucket_of(hash, table.state.buckets))


cdef inline Record* follow(Table* table, uint32_t unit, uint64_t* steps) noexcept nogil:
    """The record that a link names; NULL at a chain's end, or in one that has no end."""
    if not unit:
        return NULL
    cdef Record* record = <Record*>head_at(&table.heap, unit)
    steps[0] += 1
    table.heap.region.is_damaged |= record.head.use <= SEGMENT or steps[0] > table.heap.end
    return NULL if is_damaged(table) else record


cdef inline Place table_find(Table* table, Key key) noexcept nogil:
    """The record may have expired."""
    cdef uint32_t* link = chain_of(table, key.hash)
    cdef uint32_t unit = link[0]
    cdef uint64_t steps = 0
    cdef Record* record = follow(table, unit, &steps)
    cdef Place place
    cdef Head head
    while record:
        head = record.head
        if record.hash == key.hash and head.use == key.kind and head.key_size == key.span.size:
            place = place_at(&table.heap, unit, head, link)
            if not place.unit:
                table.heap.region.is_damaged = True
            elif not memcmp(key_at(place, head).data, key.span.data, key.span.size):
                return place
        link, unit = &record.head.next, head.next
        record = follow(table, unit, &steps)
    return nowhere()


cdef inline bint add_bucket(Table* table) noexcept nogil:
    """Split one chain, and commit. Return False if there is no room for another segment."""
    cdef uint32_t unit, bucket = table.state.buckets
    if starts_segment(bucket):
        unit = heap_allocate(&table.heap, Head(SEGMENT, segment_order(bucket), 0, 0))
        if not unit:
            return False
        put32(&table.heap.region, &table.state.segments[segment_of(bucket)].unit, unit)
    cdef uint32_t* moved = bucket_link(table, bucket)
    cdef uint32_t* link = bucket_link(table, bucket_of(bucket, bucket))
    cdef uint64_t steps = 0
    put32(&table.heap.region, moved, 0)
    cdef Record* record = follow(table, link[0], &steps)
    while record:
        if bucket_of(record.hash, bucket + 1) == bucket:
            unit = link[0]
            put32(&table.heap.region, link, record.head.next)
            put32(&table.heap.region, &record.head.next, moved[0])
            put32(&table.heap.region, moved, unit)
        else:
            link = &record.head.next
        record = follow(table, link[0], &steps)
    put32(&table.heap.region, &table.state.buckets, bucket + 1)
    commit(&table.heap.region)
    unit = bucket_link(table, bucket_of(bucket + 1, bucket + 1))[0]  # the next to be split
    prefetch(table.heap.region.base + <size_t>unit * UNIT)
    return True


cdef inline bint index_has_room(Table* table) noexcept nogil:
    """For one more key. Call it with nothing to commit."""
    if table.state.keys < table.state.buckets or add_bucket(table):
        return True
    return table.may_overload and table.state.keys // MOST_LOAD < table.state.buckets


cdef inline Place table_insert(Table* table, Key key, Place old, size_t room) noexcept nogil:
    """Make the key a new record, or return `nowhere`. Call it with nothing to commit.

    The caller fills its state directly, drops the `old` one with `release_record`, and commits.
    """
    cdef Head head = Head(key.kind, order_for(state_offset(key.span.size) + room), key.span.size, 0)
    if not old.unit and not index_has_room(table):
        return nowhere()
    cdef uint32_t* link = old.link if old.unit else chain_of(table, key.hash)
    head.next = old.record.head.next if old.unit else link[0]
    cdef uint32_t unit = heap_allocate(&table.heap, head)
    if not unit:
        return nowhere()
    cdef Place place = place_at(&table.heap, unit, head, link)
    place.record.hash = key.hash
    memcpy(<char*>place.record + KEY_AT, key.span.data, key.span.size)
    put32(&table.heap.region, link, unit)
    if not old.unit:
        put32(&table.heap.region, &table.state.keys, table.state.keys + 1)
    return place


cdef inline void release_record(Table* table, Place replaced) noexcept nogil:
    if replaced.unit:
        heap_free(&table.heap, replaced.unit, replaced.order)


cdef inline void keep_until(Table* table, Place place, double expiry, double life) noexcept nogil:
    """`life` is how long records like this one last, which sets the pace of the sweeps."""
    put_time(&table.heap.region, &place.record.expiry, expiry)
    if not 0 < table.state.shortest_life <= life:
        put_time(&table.heap.region, &table.state.shortest_life, life)


cdef inline void table_remove(Table* table, uint32_t unit, uint8_t order) noexcept nogil:
    """Remove a record, and commit."""
    cdef Record* removed = <Record*>head_at(&table.heap, unit)
    cdef uint32_t* link = chain_of(table, removed.hash)
    cdef uint64_t steps = 0
    cdef Record* record = follow(table, link[0], &steps)
    while record and record != removed:
        link = &record.head.next
        record = follow(table, link[0], &steps)
    table.heap.region.is_damaged |= not record
    put32(&table.heap.region, link, removed.head.next)
    put32(&table.heap.region, &table.state.keys, table.state.keys - 1)
    heap_free(&table.heap, unit, order)
    commit(&table.heap.region)


cdef inline bint is_sweep_due(const Table* table, double share) noexcept nogil:
    """Whether one is under way, or the last began over that share of the shortest life ago."""
    cdef double pause = fabs(table.now - table.state.sweep_start)
    return table.heap.state.cursor or pause > share * fabs(table.state.shortest_life)


cdef inline void table_sweep(Table* table, uint64_t blocks, double until) noexcept nogil:
    """Go on over so many blocks, or to the heap's end, and remove what expires by `until`."""
    cdef Heap* heap = &table.heap
    cdef uint64_t unit = heap.state.cursor
    cdef Head head
    if not unit:
        unit = FIRST_UNIT
        put_time(&heap.region, &table.state.sweep_start, table.now)
    while blocks and unit < heap.end and not is_damaged(table):
        blocks, head = blocks - 1, block_at(heap, unit)
        if head.use > SEGMENT and not (<Record*>head_at(heap, unit)).expiry > until:
            put32(&heap.region, &heap.state.cursor, unit)
            table_remove(table, unit, head.order)
            unit = heap.state.cursor  # the start of the free block that it has joined
            head = block_at(heap, unit)
        unit += 1ULL << head.order
    put32(&heap.region, &heap.state.cursor, unit if unit < heap.end else 0)
    commit(&heap.region)
