/* A cuckoo filter that grows: tables of cuckoo_table.h, of 1, 1, 2, 4... times the first's buckets.
 *
 * Promise  An added item is found until it is removed or dies. At any size, an absent one is found
 *          with probability at most the error rate.
 * Error    A table is never over 95% full, which bounds the matches that a lookup can expect. The
 *          first takes at most 92% of the error rate, and each later one a quarter of what is left.
 * Removal  A later table is finer: two items that look alike in it look alike in all before it. A
 *          removal takes the latest match. If that was another item's slot, then the removed item's
 *          own slot is in that table or an earlier one, and stands in for it.
 * Order    An add takes the first table with room, so that the last ones empty as items leave.
 */
#ifndef PROBDS_CUCKOO_CHAIN_H
#define PROBDS_CUCKOO_CHAIN_H

#include <math.h>

#include "cuckoo_table.h"

enum {
    NARROWEST = 12,
    WIDEST = 128,
    MOST_TABLES = 34, /* a shift has at most 32 bits to draw on */
    MOST_COPIES = 4,  /* more of one item would keep its buckets from ever making room */
};

typedef enum { FIND, ADD_COPY, ADD_ABSENT, REFRESH, REMOVE } Action;

/* A step's lowest bit is its answer: whether the item was found, was absent, or was removed. With
 * one of these beside it, nothing was done. */
enum { ALL_FULL = 2, NO_PLACE = 4 };

INLINE uint64_t buckets_for(uint64_t items) { return (5 * items + 75) / 76; }

INLINE uint64_t limit_of(uint64_t buckets) { return buckets * 76 / 5; }

/* Two tags are equal once in 254 times, since 0 counts as 1. */
static inline double full_error_rate(unsigned width, int ages) {
    return ldexp(2 * SLOTS * 0.95 / 254, 8 + 3 * ages - (int)width);
}

static inline unsigned next_width(const Table *tables, size_t length, int ages, double error_rate) {
    unsigned width = length ? tables[length - 1].shape.width : NARROWEST;
    for (size_t i = 0; i < length; i++) error_rate -= full_error_rate(tables[i].shape.width, ages);
    error_rate *= length ? 0.25 : 0.92;
    while (width < WIDEST && full_error_rate(width, ages) > error_rate) width += 4;
    return width;
}

INLINE unsigned copies_among(SlotSet found, Pair pair) {
    return count_ones(pair.home == pair.other ? found & 0xffff : found);
}

static inline uint64_t chain_copies(const Table *tables, size_t length, Digest digest) {
    uint64_t copies = 0;
    for (const Table *table = tables; table < tables + length; table++) {
        Pair pair = pair_of(table->shape, digest);
        copies += copies_among(live_matches(0, table, table->shape, pair, digest, 0), pair);
    }
    return copies;
}

INLINE int insert_in_any(int vectors, Table *tables, size_t length, Digest digest) {
    for (Table *table = tables; table < tables + length; table++)
        if (table->count < table->limit &&
            table_insert(vectors, table, table->shape, pair_of(table->shape, digest), digest))
            return 1;
    return 0;
}

/* The first table's shape and pair come apart, so that a caller can make them constants. */
INLINE int step_with(int vectors, Table *tables, size_t length, Shape first, Pair first_pair,
                     Action action, Digest digest, unsigned ahead) {
    unsigned copies = 0;
    for (size_t i = length; i--;) {
        Shape shape = i ? tables[i].shape : first;
        Pair pair = i ? pair_of(shape, digest) : first_pair;
        SlotSet found = live_matches(vectors, tables + i, shape, pair, digest, ahead);
        if (action == FIND && !i) return found != 0;
        if (!found) continue;
        if (action == FIND || action == ADD_ABSENT) return action == FIND;
        if (action == ADD_COPY) {
            copies += copies_among(found, pair);
            continue;
        }
        unsigned place = trailing_zeros(found);
        vacate_place(tables + i, shape, index_in(pair, place), place % SLOTS);
        if (action == REMOVE) return 1;
        /* A coarser slot stands for all that this one did, and lets a late table empty. */
        if (!i || !insert_in_any(vectors, tables, i, digest))
            fill_place(tables + i, shape, index_in(pair, place), place % SLOTS, digest);
        return 0;
    }
    if (action == REMOVE) return 0;
    if (copies >= MOST_COPIES) return NO_PLACE;
    if (table_insert(vectors, tables, first, first_pair, digest)) return !copies;
    if (insert_in_any(vectors, tables + 1, length - 1, digest)) return !copies;
    for (size_t i = 0; i < length; i++)
        if (tables[i].count < tables[i].limit) return NO_PLACE | !copies;
    return ALL_FULL | !copies;
}

INLINE Shape known_shape(Shape shape, unsigned width, int ages) {
    shape.width = width, shape.stride = 2 * width, shape.ages = ages;
    return shape;
}

#define STEP(vectors, shape) \
    step_with(vectors, tables, length, shape, pair_of(shape, digest), action, digest, ahead)

static int plain_step(Table *tables, size_t length, Action action, Digest digest, unsigned ahead) {
    return STEP(0, tables->shape);
}

#ifdef HAVE_X86_VECTORS
AVX2 static int vector_step(Table *tables, size_t length, Action action, Digest digest,
                            unsigned ahead) {
    Shape shape = tables->shape;
    shape.shift = 0;
    if (length == 1 && shape.ages && shape.width == 16) return STEP(1, known_shape(shape, 16, 1));
    return STEP(1, shape);
}
#else
#define vector_step plain_step
#endif

/* A lookup can be for a time `ahead` generations on. Any other action needs 0. */
INLINE int chain_step(int level, Table *tables, size_t length, Action action, Digest digest,
                      unsigned ahead) {
    return (level ? vector_step : plain_step)(tables, length, action, digest, ahead);
}

INLINE void chain_fetch(const Table *tables, size_t length, Digest digest) {
    for (const Table *table = tables; table < tables + length; table++)
        fetch_pair(table->shape, pair_of(table->shape, digest));
}

#endif
