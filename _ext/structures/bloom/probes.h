/* Where a Bloom filter's bits are, in both layouts. Changing any of this changes the format.
 *
 * Blocked  A key sets one bit in each of a cache line's eight words, in `probes` lines. Its digest
 *          (a, b) picks the first line by a and the bits by b, and is stirred for each next line.
 * Redis    Probe i is bit (a + i * b) mod 2^64 mod the number of bits.
 */
#ifndef PROBDS_PROBES_H
#define PROBDS_PROBES_H

#include "hashes.h"

typedef struct {
    uint64_t offset, size; /* in bytes, from the base of its chain */
    uint64_t capacity, count, probes;
    double error_rate, bits_per_item;
    uint64_t reciprocal, shift; /* of `size`, to divide by multiplying */
} Layer;

/* Rounds 2^(64 + shift) / size up, where size <= 2^(shift + 3). The product with a number under
 * 2^61 then holds its exact quotient (Granlund and Montgomery, 1994). */
static inline void find_reciprocal(Layer *layer) {
    uint64_t quotient = 0, rest = 1;
    layer->shift = 61 - leading_zeros(layer->size - 1);
    for (uint64_t digit = 0; digit < 64 + layer->shift; digit++) {
        quotient = 2 * quotient + (2 * rest >= layer->size);
        rest = 2 * rest - (quotient & 1) * layer->size;
    }
    layer->reciprocal = quotient + (rest != 0);
}

/* Where this process finds the layers of one filter. Only the last takes writes. */
typedef struct {
    uintptr_t base; /* 0 if the layers are allocated apart, and their offsets are addresses */
    Layer *layers;
    size_t length;
    int is_blocked, grows;
} Chain;

/* What a probe needs of a layer. It is a copy, or every write to the bits would have the layer's
 * fields read again. */
typedef struct {
    uint8_t *start;
    uint64_t size, reciprocal, shift;
} Bits;

INLINE Bits bits_of(const Chain *chain, const Layer *layer) {
    uint8_t *start = (uint8_t *)(chain->base + layer->offset);
    return (Bits){start, layer->size, layer->reciprocal, layer->shift};
}

enum { PROBE_AHEAD = 32, MAX_KEYS = 256 };
enum { CACHED_SIZE = 1 << 14 }; /* a smaller layer is not worth prefetching */
enum { MAX_PROBES = 2048 }; /* the smallest error rate that a double holds needs 1,075 */

INLINE Digest next_probe(int is_blocked, Digest digest) {
    if (!is_blocked) return (Digest){digest.a + digest.b, digest.b};
    uint64_t a = (digest.a + digest.b) * MURMUR3_F1;
    a ^= a >> 32;
    uint64_t b = (digest.b + a) * MURMUR3_F2;
    return (Digest){a, b ^ b >> 32};
}

/* Returns the line or the word that a probe looks at. `pattern` says which bits of it. */
INLINE uint8_t *place_of(int is_blocked, Bits bits, Digest digest, uint64_t *pattern) {
    if (is_blocked) {
        *pattern = digest.b;
        return bits.start + 64 * multiply_high(digest.a, bits.size / 64);
    }
    uint64_t offset = digest.a / 64 * 8; /* a layer is whole words, so the bit stays a mod 64 */
    uint64_t laps = multiply_high(offset, bits.reciprocal) >> bits.shift;
    *pattern = digest.a;
    return bits.start + (offset - laps * bits.size);
}

/* Returns whether all eight bits were set already, and sets them if `set`. */
static inline int probe_line_plain(uint8_t *line, uint64_t pattern, int set) {
    uint64_t missing = 0;
    for (int w = 0; w < 8; w++) {
        uint64_t word = load64(line + 8 * w), bit = 1ULL << (pattern >> 6 * w & 63);
        missing |= bit & ~word;
        word |= bit;
        if (set) memcpy(line + 8 * w, &word, 8);
    }
    return !missing;
}

#ifdef HAVE_X86_VECTORS
AVX2 static inline int probe_line_avx2(uint8_t *line, uint64_t pattern, int set) {
    int found = 1;
    for (int half = 0; half < 2; half++) {
        __m256i *at = (__m256i *)line + half, words = _mm256_loadu_si256(at);
        __m256i shifts = _mm256_setr_epi64x(0, 6, 12, 18) + 24 * half;
        __m256i places = _mm256_srlv_epi64(_mm256_set1_epi64x((long long)pattern), shifts) & 63;
        __m256i bits = _mm256_sllv_epi64(_mm256_set1_epi64x(1), places);
        found &= _mm256_testc_si256(words, bits);
        if (set) _mm256_storeu_si256(at, words | bits);
    }
    return found;
}
#else
#define probe_line_avx2 probe_line_plain
#endif

INLINE int probe_place(int vectors, int is_blocked, uint8_t *place, uint64_t pattern, int set) {
    if (is_blocked && vectors) return probe_line_avx2(place, pattern, set);
    if (is_blocked) return probe_line_plain(place, pattern, set);
    uint64_t word = load64(place), marked = word | 1ULL << pattern % 64;
    if (set) memcpy(place, &marked, 8);
    return word >> pattern % 64 & 1;
}

/* Enough probes for nearly every absent key to fail. One bit of a full layer is a coin toss, so a
 * branch on it would mispredict. */
INLINE size_t screening_probes(int is_blocked) { return is_blocked ? 1 : 4; }

/* Makes `count` probes, with no branch on what they find, and moves the digest past them. */
INLINE int probe_run(int vectors, int is_blocked, Bits bits, Digest *digest, uint64_t count,
                     int set) {
    int found = 1;
    for (uint64_t pattern; count--; *digest = next_probe(is_blocked, *digest)) {
        uint8_t *place = place_of(is_blocked, bits, *digest, &pattern);
        found &= probe_place(vectors, is_blocked, place, pattern, set);
    }
    return found;
}

INLINE int layer_has(int vectors, int is_blocked, Bits bits, uint64_t left, Digest digest) {
    uint64_t first = screening_probes(is_blocked);
    if (left >= first) {
        if (!probe_run(vectors, is_blocked, bits, &digest, first, 0)) return 0;
        left -= first;
    }
    return probe_run(vectors, is_blocked, bits, &digest, left, 0);
}

/* Newest first: the last layer holds about half of the items. */
INLINE int layers_have(int vectors, int is_blocked, const Chain *chain, Digest digest) {
    for (size_t i = chain->length; i--;) {
        const Layer *layer = chain->layers + i;
        if (layer_has(vectors, is_blocked, bits_of(chain, layer), layer->probes, digest)) return 1;
    }
    return 0;
}

INLINE void prefetch_run(int is_blocked, Bits bits, Digest digest, uint64_t count) {
    for (uint64_t pattern; count--; digest = next_probe(is_blocked, digest))
        prefetch(place_of(is_blocked, bits, digest, &pattern));
}

/* Asks at once for what adding a new key will touch, or each layer would wait for its own. */
INLINE void prefetch_layers(int is_blocked, const Chain *chain, Digest digest) {
    const Layer *layer = chain->layers + chain->length - 1;
    if (layer->size < CACHED_SIZE) return;
    prefetch_run(is_blocked, bits_of(chain, layer), digest, layer->probes);
    while (layer != chain->layers && (--layer)->size >= CACHED_SIZE)
        prefetch_run(is_blocked, bits_of(chain, layer), digest, screening_probes(is_blocked));
}

/* Returns 1 if the key was new, 0 if not, and -1 if it is new but needs another layer. */
INLINE int add_to_layers(int vectors, int is_blocked, const Chain *chain, Digest digest) {
    Layer *last = chain->layers + chain->length - 1;
    int is_new = 1, is_full = chain->grows && last->count >= last->capacity;
    if (is_full || chain->length > 1) {
        prefetch_layers(is_blocked, chain, digest);
        if (layers_have(vectors, is_blocked, chain, digest)) return 0;
        if (is_full) return -1;
        probe_run(vectors, is_blocked, bits_of(chain, last), &digest, last->probes, 1);
    } else {
        is_new = !probe_run(vectors, is_blocked, bits_of(chain, last), &digest, last->probes, 1);
    }
    last->count += is_new;
    return is_new;
}

/* A constant layout gives each of them code of its own. */
#define IN_ITS_LAYOUT(function, chain, item)                                           \
    (chain->is_blocked                                                                 \
         ? function(vectors, 1, chain, digest_of(HASH_MURMUR3, item.data, item.size))  \
         : function(vectors, 0, chain, digest_of(HASH_REDIS_BLOOM, item.data, item.size)))

/* The usual filter has a path of its own, short enough for the processor to reach the next call
 * while this one's line is still on its way. */
INLINE int is_one_line(const Chain *chain) {
    return chain->length == 1 && chain->is_blocked && chain->layers->probes == 1;
}

INLINE int probe_only_line(int vectors, const Chain *chain, Span item, int set) {
    Layer *layer = chain->layers;
    uint64_t pattern;
    uint8_t *line = place_of(1, bits_of(chain, layer), murmur3(item.data, item.size), &pattern);
    int found = probe_place(vectors, 1, line, pattern, set);
    if (set && !found) layer->count++;
    return set ? !found : found;
}

/* Some of a block's keys, by their rows in it. */
typedef struct {
    const uint64_t *a, *b;
    uint32_t *rows;
    size_t count;
} Keys;

/* Sets found[i] to whether key i passes its first `probes` probes, in order.
 *
 * All addresses are worked out before any is used. That lets them be prefetched, and no load
 * has to wait for the address of a store before it. */
INLINE void probe_keys(int vectors, int is_blocked, Bits bits, Keys keys, size_t probes, int set,
                       uint8_t *found) {
    uint8_t *places[MAX_PROBES + PROBE_AHEAD];
    uint64_t patterns[MAX_PROBES];
    size_t count = 0;
    for (size_t key = 0; key < keys.count; key++) {
        Digest digest = {keys.a[keys.rows[key]], keys.b[keys.rows[key]]};
        for (size_t probe = 0; probe < probes; probe++, count++) {
            if (probe) digest = next_probe(is_blocked, digest);
            places[count] = place_of(is_blocked, bits, digest, patterns + count);
            if (count < PROBE_AHEAD) prefetch(places[count]);
        }
    }
    for (size_t i = 0; i < PROBE_AHEAD; i++) places[count + i] = bits.start;
    for (size_t key = 0, i = 0; key < keys.count; key++) {
        int all = 1;
        for (size_t probe = 0; probe < probes; probe++, i++) {
            prefetch(places[i + PROBE_AHEAD]);
            all &= probe_place(vectors, is_blocked, places[i], patterns[i], set);
        }
        found[key] = (uint8_t)all;
    }
}

/* Probes a layer with each key, keeps the keys that were not there, and returns their number. */
INLINE size_t keep_absent(int vectors, const Chain *chain, const Layer *layer, Keys keys, int set) {
    uint8_t found[MAX_KEYS];
    Bits bits = bits_of(chain, layer);
    size_t kept = 0, probes = layer->probes, enough = screening_probes(chain->is_blocked);
    /* An older layer nearly always says no at once, so its first probes go ahead alone. */
    if (layer < chain->layers + chain->length - 1 && probes > enough) probes = enough;
    for (size_t start = 0, step = MAX_PROBES / probes; start < keys.count; start += step) {
        Keys part = {keys.a, keys.b, keys.rows + start, keys.count - start};
        if (part.count > step) part.count = step;
        if (!chain->is_blocked) probe_keys(vectors, 0, bits, part, probes, set, found + start);
        else if (probes == 1) probe_keys(vectors, 1, bits, part, 1, set, found + start);
        else probe_keys(vectors, 1, bits, part, probes, set, found + start);
    }
    for (size_t i = 0; probes < layer->probes && i < keys.count; i++) {
        Digest digest = {keys.a[keys.rows[i]], keys.b[keys.rows[i]]};
        if (found[i]) found[i] = layer_has(vectors, chain->is_blocked, bits, layer->probes, digest);
    }
    for (size_t i = 0; i < keys.count; i++) {
        keys.rows[kept] = keys.rows[i];
        kept += !found[i];
    }
    return kept;
}

/* Goes layer by layer, not key by key: the loops stay tight, and older layers never change. */
INLINE size_t probe_many(int vectors, const Chain *chain, const uint64_t *a, const uint64_t *b,
                         const uint8_t *present, size_t count, int add, uint8_t *answers) {
    Layer *last = chain->layers + chain->length - 1;
    uint32_t rows[MAX_KEYS];
    Keys keys = {a, b, rows, 0};
    for (uint32_t row = 0; row < count; row++) rows[row] = row;
    for (uint32_t row = 0; present && row < count; row++) {
        rows[keys.count] = row;
        keys.count += present[row];
    }
    if (!present) keys.count = count;
    if (present && !add) memcpy(answers, present, count);
    else memset(answers, !add, count);
    for (size_t i = chain->length - add; i--;)
        keys.count = keep_absent(vectors, chain, chain->layers + i, keys, 0);
    if (!add) {
        for (size_t i = 0; i < keys.count; i++) answers[rows[i]] = 0;
        return count;
    }
    while (keys.count && !(chain->grows && last->count >= last->capacity)) {
        Keys fitting = keys;
        if (chain->grows && keys.count > last->capacity - last->count)
            fitting.count = last->capacity - last->count;
        size_t added = keep_absent(vectors, chain, last, fitting, 1);
        for (size_t i = 0; i < added; i++) answers[keys.rows[i]] = 1;
        last->count += added;
        keys.rows += fitting.count, keys.count -= fitting.count;
    }
    return keys.count && keep_absent(vectors, chain, last, keys, 0) ? keys.rows[0] : count;
}

/* Defines name(level, ...) as `call`, whose first argument says whether to use vectors. */
#ifdef HAVE_X86_VECTORS
#define WITH_AND_WITHOUT_VECTORS(type, name, parameters, arguments, call)         \
    AVX2 static type name##_avx2 parameters { const int vectors = 1; return call; } \
    static type name##_plain parameters { const int vectors = 0; return call; }     \
    INLINE type name(int level, UNPACK parameters) {                               \
        return level ? name##_avx2 arguments : name##_plain arguments;             \
    }
#else
#define WITH_AND_WITHOUT_VECTORS(type, name, parameters, arguments, call) \
    static inline type name(int vectors, UNPACK parameters) { return call; }
#endif

WITH_AND_WITHOUT_VECTORS(int, chain_has_any, (const Chain *chain, Span item), (chain, item),
                         IN_ITS_LAYOUT(layers_have, chain, item))

WITH_AND_WITHOUT_VECTORS(int, chain_add_any, (const Chain *chain, Span item), (chain, item),
                         IN_ITS_LAYOUT(add_to_layers, chain, item))

WITH_AND_WITHOUT_VECTORS(int, line_has, (const Chain *chain, Span item), (chain, item),
                         probe_only_line(vectors, chain, item, 0))

WITH_AND_WITHOUT_VECTORS(int, line_add, (const Chain *chain, Span item), (chain, item),
                         probe_only_line(vectors, chain, item, 1))

INLINE int chain_has(int level, const Chain *chain, Span item) {
    if (is_one_line(chain)) return line_has(level, chain, item);
    return chain_has_any(level, chain, item);
}

INLINE int chain_add(int level, const Chain *chain, Span item) {
    if (is_one_line(chain) && !chain->grows) return line_add(level, chain, item);
    return chain_add_any(level, chain, item);
}

/* Takes up to MAX_KEYS, and returns how many it answered: fewer if the next needs a new layer. */
WITH_AND_WITHOUT_VECTORS(size_t, chain_probe_many,
                         (const Chain *chain, const uint64_t *a, const uint64_t *b,
                          const uint8_t *present, size_t count, int add, uint8_t *answers),
                         (chain, a, b, present, count, add, answers),
                         probe_many(vectors, chain, a, b, present, count, add, answers))

#endif
