/* Blocks of rows. Each loop does what cuckoo_chain.h's steps would, and
 * returns how many rows it did: the caller takes the rest one by one. A null's answer is 0. */
#ifndef PROBDS_CUCKOO_ROWS_H
#define PROBDS_CUCKOO_ROWS_H

#include "cuckoo_chain.h"

enum { MOST_ROWS = 256, ROWS_AHEAD = 32 };

typedef struct {
    const uint64_t *a, *b;
    const uint8_t *present; /* NULL if all are */
    size_t count;
    uint8_t *answers;
} Rows;

/* Fills ROWS_AHEAD more pairs than there are rows, so that a loop can prefetch with no check. */
INLINE void find_pairs(Shape shape, Rows rows, Pair *pairs) {
    for (size_t i = 0; i < rows.count; i++)
        pairs[i] = pair_of(shape, (Digest){rows.a[i], rows.b[i]});
    memset(pairs + rows.count, 0, ROWS_AHEAD * sizeof(Pair));
    for (size_t i = 0; i < ROWS_AHEAD; i++) fetch_pair(shape, pairs[i]);
}

INLINE size_t rows_with(int vectors, Table *table, Shape shape, Action action, Rows rows) {
    Pair pairs[MOST_ROWS + ROWS_AHEAD];
    find_pairs(shape, rows, pairs);
    for (size_t i = 0; i < rows.count; i++) {
        Digest digest = {rows.a[i], rows.b[i]};
        int result = 0;
        fetch_pair(shape, pairs[i + ROWS_AHEAD]);
        if (!rows.present || rows.present[i])
            result = step_with(vectors, table, 1, shape, pairs[i], action, digest, 0);
        if (result > 1) return i;
        rows.answers[i] = (uint8_t)result;
    }
    return rows.count;
}

static size_t plain_rows(Table *table, Action action, Rows rows) {
    return rows_with(0, table, table->shape, action, rows);
}

#ifdef HAVE_X86_VECTORS
/* Each row's two buckets, by their offsets, and its slot of 16 bits with the stamp. */
typedef struct {
    uint64_t homes[MOST_ROWS + ROWS_AHEAD], others[MOST_ROWS + ROWS_AHEAD];
    uint8_t slots[MOST_ROWS][8];
} Places;

/* `pair_of`, for four rows at a time and fewer than 2^32 buckets. */
AVX2 INLINE void find_places(Shape shape, Rows rows, Places *places) {
    typedef uint64_t Words __attribute__((vector_size(32), aligned(1), may_alias));
#define TIMES(x, y) ((Words)_mm256_mul_epu32((__m256i)(x), _mm256_set1_epi64x(y)))
    for (size_t i = 0; i < rows.count; i += 4) {
        Words a = *(const Words *)(rows.a + i), b = *(const Words *)(rows.b + i);
        Words home = (TIMES(a >> 32, shape.base) + (TIMES(a, shape.base) >> 32)) >> 32;
        Words tag = (b & 0xff) - (Words)((b & 0xff) == 0), mixed = TIMES(tag, TAG_FACTOR);
        mixed = TIMES(mixed ^ (mixed >> 16 & 0xffff), TAG_FACTOR);
        Words other = (TIMES(mixed, shape.base) >> 32) - home;
        other += other >> 32 & shape.base;
        *(Words *)(places->homes + i) = home * 32, *(Words *)(places->others + i) = other * 32;
        *(Words *)places->slots[i] = tag | (b & 0xf800) | (shape.generation & STAMP_MASK) << 8;
    }
#undef TIMES
    memset(places->homes + rows.count, 0, ROWS_AHEAD * 8);
    memset(places->others + rows.count, 0, ROWS_AHEAD * 8);
}

AVX2 INLINE __m256i load_planes(const uint8_t *home, const uint8_t *other) {
    __m256i low = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)home));
    return _mm256_inserti128_si256(low, _mm_loadu_si128((const __m128i *)other), 1);
}

/* If the two are one bucket, a change is in the half for `home`, so that goes last. */
AVX2 INLINE void store_planes(uint8_t *home, uint8_t *other, __m256i planes) {
    _mm_storeu_si128((__m128i *)other, _mm256_extracti128_si256(planes, 1));
    _mm_storeu_si128((__m128i *)home, _mm256_castsi256_si128(planes));
}

/* Adds to an expiring filter of 16-bit slots, which a rate of 1% has. There is room for every row,
 * none is null, and their number is a multiple of four.
 *
 * A register holds one plane of both buckets, and both are stored whole, changed or not. So repeats
 * mispredict nothing, and no row's loads wait to learn where the last row stores. */
AVX2 INLINE size_t add_narrow_rows(Table *table, Action action, Rows rows) {
    static const uint8_t one_slot[64] __attribute__((aligned(64))) = {[32] = 0xff};
    const Shape shape = table->shape;
    const __m256i zeros = _mm256_setzero_si256(), unstamped = _mm256_set1_epi8(~STAMP_MASK);
    Places places;
    uint8_t old_stamps[MOST_ROWS]; /* of the rows that were found, and 0xff for the others */
    size_t i;
    find_places(shape, rows, &places);
    for (i = 0; table->stale_pages && i < rows.count; i++)
        sweep_around(table, places.homes[i] / 32), sweep_around(table, places.others[i] / 32);
    for (i = 0; i < ROWS_AHEAD; i++)
        prefetch(shape.slots + places.homes[i]), prefetch(shape.slots + places.others[i]);
    for (i = 0; i < rows.count; i++) {
        prefetch(shape.slots + places.homes[i + ROWS_AHEAD]);
        prefetch(shape.slots + places.others[i + ROWS_AHEAD]);
        uint8_t *home = shape.slots + places.homes[i], *other = shape.slots + places.others[i];
        __m256i tags = load_planes(home, other), lasts = load_planes(home + SLOTS, other + SLOTS);
        __m256i tag = _mm256_set1_epi8(places.slots[i][0]);
        __m256i last = _mm256_set1_epi8(places.slots[i][1]);
        __m256i unlike = (tags ^ tag) | ((lasts ^ last) & unstamped);
        SlotSet found = _mm256_movemask_epi8(_mm256_cmpeq_epi8(unlike, zeros));
        SlotSet vacant = _mm256_movemask_epi8(_mm256_cmpeq_epi8(tags, zeros));
        if (__builtin_expect(!(found | vacant), 0)) {
            vacant = make_room(table, (Pair){places.homes[i] / 32, places.others[i] / 32});
            if (!vacant) break;
            tags = load_planes(home, other), lasts = load_planes(home + SLOTS, other + SLOTS);
        }
        /* The other bucket is the emptier if it has over half of the free slots. */
        vacant &= ~0u << ((count_ones(vacant) - 2 * count_ones(vacant >> SLOTS)) >> 31 & SLOTS);
        SlotSet is_new = 0 - (SlotSet)!found;
        uint64_t place = _tzcnt_u32((vacant & is_new) | (action == REFRESH ? found : 0));
        if (action == REFRESH)
            old_stamps[i] = ((place < SLOTS ? home + SLOTS : other)[place] & STAMP_MASK) | is_new;
        __m256i chosen = _mm256_loadu_si256((const __m256i *)(one_slot + 32 - place));
        store_planes(home, other, tags | (tag & chosen));
        store_planes(home + SLOTS, other + SLOTS, lasts ^ ((lasts ^ last) & chosen));
        rows.answers[i] = !found;
    }
    uint16_t added = 0;
    for (size_t row = 0; row < i; row++) added += rows.answers[row];
    for (uint8_t stamp = 0; action == REFRESH && stamp < STAMPS; stamp++) {
        uint16_t renewed = 0;
        for (size_t row = 0; row < i; row++) renewed += old_stamps[row] == stamp;
        table->by_stamp[stamp] -= renewed;
    }
    table->by_stamp[shape.generation & STAMP_MASK] += action == REFRESH ? i : added;
    table->count += added;
    return i;
}

/* The commonest jobs, at the widths that an error rate of 1% has, get loops of their own. */
AVX2 static size_t vector_rows(Table *table, Action action, Rows rows) {
    const Shape shape = table->shape;
    if (shape.ages && shape.width == 16) {
        if (action == FIND) return rows_with(1, table, known_shape(shape, 16, 1), FIND, rows);
        int has_room = table->count + rows.count <= table->limit;
        if (has_room && !rows.present && !shape.shift && !(shape.base >> 32)) {
            rows.count -= rows.count % 4;
            return action == REFRESH ? add_narrow_rows(table, REFRESH, rows)
                                     : add_narrow_rows(table, ADD_ABSENT, rows);
        }
    }
    if (!shape.ages && shape.width == 12 && action == ADD_COPY)
        return rows_with(1, table, known_shape(shape, 12, 0), ADD_COPY, rows);
    return action == FIND ? rows_with(1, table, shape, FIND, rows)
                          : rows_with(1, table, shape, action, rows);
}
#else
#define vector_rows plain_rows
#endif

/* A grown filter goes table by table, which keeps the loops tight: the rows are looked up in all
 * but the one that takes adds, and those still absent go to that. Other actions go by steps. */
static inline size_t chain_rows(int level, Table *tables, size_t length, Action action, Rows rows) {
    size_t (*table_rows)(Table *, Action, Rows) = level ? vector_rows : plain_rows;
    uint8_t is_absent[MOST_ROWS];
    size_t taker = 0;
    if (length == 1) return table_rows(tables, action, rows);
    if (action != FIND && action != ADD_ABSENT) return 0;
    while (taker < length - 1 && tables[taker].count >= tables[taker].limit) taker++;
    for (size_t row = 0; row < rows.count; row++)
        is_absent[row] = !rows.present || rows.present[row];
    const uint8_t *present = rows.present;
    rows.present = is_absent;
    for (size_t i = 0; i < length; i++) {
        if (action == ADD_ABSENT && i == taker) continue;
        table_rows(tables + i, FIND, rows);
        for (size_t row = 0; row < rows.count; row++) is_absent[row] &= !rows.answers[row];
    }
    if (action == ADD_ABSENT) return table_rows(tables + taker, action, rows);
    for (size_t row = 0; row < rows.count; row++)
        rows.answers[row] = !is_absent[row] && (!present || present[row]);
    return rows.count;
}

#endif
