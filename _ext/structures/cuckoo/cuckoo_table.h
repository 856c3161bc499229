/* One table of a cuckoo filter (Fan, Andersen, Kaminsky and Mitzenmacher, 2014), with the buckets
 * of planes.h. An item goes to the emptier of its two buckets. With 16 slots in each, few adds
 * below 90% load evict anything.
 *
 * Buckets    A table has `base << shift`, for any `base`. Dropping the low bits of an item's two
 *            buckets gives its two in a table of a smaller shift.
 * Evictions  A path to a free slot is found first and taken afterwards, so an add that fails has
 *            moved nothing. Nothing is random.
 * Ages       A slot lives through 8 generations. Nothing happens to it when the ninth begins.
 *            Instead `swept` has the generation of each page of buckets: a lookup reads ages from
 *            it, and a write first clears the page's dead slots. So a stamp never comes round
 *            again, however long the idle time, and no answer or saved byte shows when a page was
 *            swept.
 */
#ifndef PROBDS_CUCKOO_TABLE_H
#define PROBDS_CUCKOO_TABLE_H

#include "planes.h"

enum { PAGE_BUCKETS = 32, LONGEST_PATH = 3 };

#define TAG_FACTOR 0x85ebca6bu

/* What a call only reads. It is passed by value, since a store of a byte could alias anything. */
typedef struct {
    uint8_t *slots;
    uint64_t base;
    uint32_t shift, width;
    uint32_t stride; /* the bytes of a bucket */
    int ages;
    uint64_t *swept; /* if it ages */
    uint64_t generation;
} Shape;

typedef struct {
    Shape shape;
    uint64_t count, limit; /* of live slots */
    uint64_t stale_pages;
    uint64_t by_stamp[STAMPS];
} Table;

typedef struct {
    uint64_t home, other;
} Pair;

INLINE uint64_t bucket_count(Shape shape) { return shape.base << shape.shift; }

INLINE uint64_t page_count(Shape shape) {
    return (bucket_count(shape) + PAGE_BUCKETS - 1) / PAGE_BUCKETS;
}

INLINE uint8_t *bucket_at(Shape shape, uint64_t index) {
    return shape.slots + index * shape.stride;
}

/* It is its own inverse: a reflection within `base`, and an exclusive or of the bits below. */
INLINE uint64_t other_bucket(Shape shape, uint64_t index, uint8_t tag) {
    uint32_t mixed = tag * TAG_FACTOR;
    mixed = (mixed ^ mixed >> 16) * TAG_FACTOR;
    uint64_t mirror = multiply_high((uint64_t)mixed << 32, shape.base), high = index >> shape.shift;
    uint64_t flips = (uint64_t)(uint32_t)(mixed * TAG_FACTOR) << shape.shift >> 32;
    uint64_t low = index ^ high << shape.shift ^ flips;
    return (mirror - high + (mirror < high ? shape.base : 0)) << shape.shift | low;
}

INLINE Pair pair_of(Shape shape, Digest digest) {
    uint64_t home = multiply_high(digest.a, bucket_count(shape));
    return (Pair){home, other_bucket(shape, home, tag_of(digest))};
}

INLINE void fetch_pair(Shape shape, Pair pair) {
    prefetch(bucket_at(shape, pair.home));
    prefetch(bucket_at(shape, pair.other));
    if (shape.stride != 32 && shape.stride != 64) { /* it may cross a cache line */
        prefetch(bucket_at(shape, pair.home) + shape.stride - 1);
        prefetch(bucket_at(shape, pair.other) + shape.stride - 1);
    }
}

static void sweep_page(Table *table, uint64_t page) {
    const Shape shape = table->shape;
    uint64_t passed = shape.generation - shape.swept[page], stop = (page + 1) * PAGE_BUCKETS;
    uint8_t first = (shape.swept[page] + 1) & STAMP_MASK;
    uint8_t count = passed < STAMPS ? (uint8_t)passed : STAMPS;
    if (stop > bucket_count(shape)) stop = bucket_count(shape);
    if (shape.width == 16) /* the usual one, unrolled */
        for (uint64_t at = page * PAGE_BUCKETS; at < stop; at++)
            clear_stamps(shape.slots + 32 * at, 16, first, count);
    else
        for (uint64_t at = page * PAGE_BUCKETS; at < stop; at++)
            clear_stamps(bucket_at(shape, at), shape.width, first, count);
    shape.swept[page] = shape.generation;
    table->stale_pages--;
}

INLINE void sweep_around(Table *table, uint64_t index) {
    if (table->stale_pages && table->shape.swept[index / PAGE_BUCKETS] != table->shape.generation)
        sweep_page(table, index / PAGE_BUCKETS);
}

static inline void table_sweep(Table *table) {
    for (uint64_t at = 0; table->stale_pages; at += PAGE_BUCKETS) sweep_around(table, at);
}

/* How many slots will be live once `ahead` more generations, up to 8, have begun. */
static inline uint64_t count_ahead(const Table *table, unsigned ahead) {
    uint64_t count = table->count;
    for (unsigned step = 1; step <= ahead; step++)
        count -= table->by_stamp[(table->shape.generation + step) & STAMP_MASK];
    return count;
}

/* Begins from 1 to 8 generations. More would end no more slots. */
static inline void table_age(Table *table, unsigned steps) {
    table->count = count_ahead(table, steps);
    while (steps--) table->by_stamp[++table->shape.generation & STAMP_MASK] = 0;
    table->stale_pages = page_count(table->shape);
}

/* Fills in the counts of a table that was saved, and so has no dead slot. */
static inline void table_recount(Table *table) {
    const Shape shape = table->shape;
    for (uint64_t at = 0; at < bucket_count(shape); at++) {
        const uint8_t *bucket = bucket_at(shape, at);
        SlotSet used = free_slots(0, bucket) ^ 0xffff;
        table->count += count_ones(used);
        for (; shape.ages && used; used &= used - 1)
            table->by_stamp[stamp_of(bucket, shape.width, trailing_zeros(used))]++;
    }
    for (uint64_t page = 0; shape.ages && page < page_count(shape); page++)
        shape.swept[page] = shape.generation;
}

INLINE uint64_t index_in(Pair pair, unsigned place) {
    return place < SLOTS ? pair.home : pair.other;
}

/* The live slots with an item's fingerprint: 16 bits for its home, and 16 for its other bucket. */
INLINE SlotSet live_matches(int vectors, const Table *table, Shape shape, Pair pair, Digest digest,
                            unsigned ahead) {
    const uint8_t *home = bucket_at(shape, pair.home), *other = bucket_at(shape, pair.other);
    SlotSet found = matching_slots(vectors, home, shape.width, shape.ages, digest) |
                    matching_slots(vectors, other, shape.width, shape.ages, digest) << SLOTS;
    if (!shape.ages || !(table->stale_pages | ahead)) return found;
    for (SlotSet left = found; left; left &= left - 1) {
        unsigned place = trailing_zeros(left);
        uint64_t index = index_in(pair, place), swept = shape.swept[index / PAGE_BUCKETS];
        unsigned stamp = stamp_of(bucket_at(shape, index), shape.width, place % SLOTS);
        uint64_t born = swept - ((swept - stamp) & STAMP_MASK);
        if (shape.generation + ahead - born >= STAMPS) found ^= 1u << place;
    }
    return found;
}

/* Frees a slot of a full bucket by `moves` evictions, and returns it; or returns -1. No shorter
 * path exists, so this one cannot come back to a bucket. */
static int evict(Table *table, uint64_t index, int moves) {
    const Shape shape = table->shape;
    uint8_t *bucket = bucket_at(shape, index);
    for (int slot = 0; slot < SLOTS; slot++) {
        uint64_t next = other_bucket(shape, index, bucket[slot]);
        if (next == index) continue;
        sweep_around(table, next);
        SlotSet vacant = free_slots(0, bucket_at(shape, next));
        int place = vacant ? trailing_zeros(vacant) : -1;
        if (!vacant && moves > 1) place = evict(table, next, moves - 1);
        if (place >= 0) {
            move_slot(bucket, slot, bucket_at(shape, next), place, shape.width);
            return slot;
        }
    }
    return -1;
}

/* The place that it has freed in a full pair, as one bit of 32; or 0. */
static SlotSet make_room(Table *table, Pair pair) {
    for (int moves = 1, slot; moves <= LONGEST_PATH; moves++) {
        if ((slot = evict(table, pair.home, moves)) >= 0) return 1u << slot;
        if ((slot = evict(table, pair.other, moves)) >= 0) return 1u << (SLOTS + slot);
    }
    return 0;
}

INLINE void fill_place(Table *table, Shape shape, uint64_t index, unsigned slot, Digest digest) {
    unsigned stamp = shape.generation & STAMP_MASK;
    write_slot(bucket_at(shape, index), shape.width, slot, digest, shape.ages, stamp);
    table->count++;
    if (shape.ages) table->by_stamp[stamp]++;
}

/* The slot is live. */
INLINE void vacate_place(Table *table, Shape shape, uint64_t index, unsigned slot) {
    uint8_t *bucket = bucket_at(shape, index);
    if (shape.ages) {
        sweep_around(table, index);
        table->by_stamp[stamp_of(bucket, shape.width, slot)]--;
    }
    clear_slot(bucket, shape.width, slot);
    table->count--;
}

INLINE int table_insert(int vectors, Table *table, Shape shape, Pair pair, Digest digest) {
    if (table->count >= table->limit) return 0;
    if (shape.ages) sweep_around(table, pair.home), sweep_around(table, pair.other);
    SlotSet at_home = free_slots(vectors, bucket_at(shape, pair.home));
    SlotSet at_other = free_slots(vectors, bucket_at(shape, pair.other));
    /* By a mask: a branch would be mispredicted every other time. */
    uint64_t second = 0 - (uint64_t)(count_ones(at_other) > count_ones(at_home));
    uint64_t index = pair.home ^ ((pair.home ^ pair.other) & second);
    SlotSet vacant = at_home ^ ((at_home ^ at_other) & (SlotSet)second);
    if (!vacant) {
        if (!(vacant = make_room(table, pair))) return 0;
        index = index_in(pair, trailing_zeros(vacant));
    }
    fill_place(table, shape, index, trailing_zeros(vacant) % SLOTS, digest);
    return 1;
}

#endif
