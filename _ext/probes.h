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
    uint8_t *bits;
    uint64_t size; /* in bytes */
    uint64_t capacity, count, probes;
    double error_rate, bits_per_item;
    void *owner; /* the Python object that keeps `bits` alive */
} Layer;

/* The layers of one filter. Only the last takes writes. */
typedef struct {
    Layer *layers;
    size_t length;
    int is_blocked, grows;
} Chain;

enum { PROBE_AHEAD = 32, MAX_KEYS = 256 };

INLINE Digest stirred(Digest digest) {
    uint64_t a = (digest.a + digest.b) * MURMUR3_F1;
    a ^= a >> 32;
    uint64_t b = (digest.b + a) * MURMUR3_F2;
    return (Digest){a, b ^ b >> 32};
}

INLINE uint8_t *line_of(const Layer *layer, Digest digest) {
    return layer->bits + 64 * multiply_high(digest.a, layer->size / 64);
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

INLINE int probe_layer(int vectors, int is_blocked, const Layer *layer, Digest digest, int set) {
    int found = 1;
    for (uint64_t left = layer->probes;; left--) {
        if (is_blocked) {
            uint8_t *line = line_of(layer, digest);
            found &= vectors ? probe_line_avx2(line, digest.b, set)
                             : probe_line_plain(line, digest.b, set);
        } else {
            uint64_t bit = digest.a % (8 * layer->size);
            found &= layer->bits[bit / 8] >> bit % 8;
            if (set) layer->bits[bit / 8] |= (uint8_t)(1 << bit % 8);
        }
        if (left == 1 || !(set || found)) return found;
        digest = is_blocked ? stirred(digest) : (Digest){digest.a + digest.b, digest.b};
    }
}

/* Newest first: the last layer holds about half of the items. */
INLINE int probe_layers(int vectors, const Chain *chain, size_t length, Digest digest) {
    while (length--)
        if (probe_layer(vectors, chain->is_blocked, chain->layers + length, digest, 0)) return 1;
    return 0;
}

/* Returns 1 if the key was new, 0 if not, and -1 if it is new but needs another layer. */
INLINE int probe_to_add(int vectors, const Chain *chain, Digest digest) {
    Layer *last = chain->layers + chain->length - 1;
    if (chain->grows && last->count >= last->capacity)
        return probe_layers(vectors, chain, chain->length, digest) - 1;
    if (probe_layers(vectors, chain, chain->length - 1, digest)) return 0;
    int is_new = !probe_layer(vectors, chain->is_blocked, last, digest, 1);
    last->count += is_new;
    return is_new;
}

INLINE void prefetch_probes(int is_blocked, const Layer *layer, Digest digest, uint64_t probes) {
    if (is_blocked) {
        for (prefetch(line_of(layer, digest)); --probes;)
            prefetch(line_of(layer, digest = stirred(digest)));
    } else if (layer->size > 1 << 20) {
        for (; probes--; digest.a += digest.b)
            prefetch(layer->bits + digest.a % (8 * layer->size) / 8);
    }
}

/* Some of a block's keys, by their rows in it. */
typedef struct {
    const uint64_t *a, *b;
    uint32_t *rows;
    size_t count;
} Keys;

/* Probes one layer with each key, and keeps the keys that were not there. `fetched` is how many
 * probes of each to prefetch. The layer is a copy, which stores to its bits cannot alias. */
INLINE size_t sift_keys(int vectors, int is_blocked, Layer layer, uint64_t probes, Keys keys,
                        int set, uint64_t fetched) {
    size_t kept = 0;
    layer.probes = probes;
    for (size_t i = 0; i < keys.count + PROBE_AHEAD; i++) {
        if (i < keys.count) {
            Digest digest = {keys.a[keys.rows[i]], keys.b[keys.rows[i]]};
            prefetch_probes(is_blocked, &layer, digest, fetched);
        }
        if (i >= PROBE_AHEAD) {
            uint32_t row = keys.rows[kept] = keys.rows[i - PROBE_AHEAD];
            Digest digest = {keys.a[row], keys.b[row]};
            kept += !probe_layer(vectors, is_blocked, &layer, digest, set);
        }
    }
    return kept;
}

/* An older layer nearly always says no at once, so only the last has all its probes fetched. */
INLINE size_t sift(int vectors, const Chain *chain, const Layer *layer, Keys keys, int set) {
    uint64_t probes = layer->probes;
    uint64_t fetched = layer == chain->layers + chain->length - 1 ? probes : 1;
    if (!chain->is_blocked) return sift_keys(vectors, 0, *layer, probes, keys, set, fetched);
    if (probes == 1) return sift_keys(vectors, 1, *layer, 1, keys, set, 1);
    return sift_keys(vectors, 1, *layer, probes, keys, set, fetched);
}

/* Goes layer by layer, not key by key: the loops stay tight, and older layers never change. */
INLINE size_t probe_many(int vectors, const Chain *chain, const uint64_t *a, const uint64_t *b,
                         const uint8_t *present, size_t count, int add, uint8_t *answers) {
    Layer *last = chain->layers + chain->length - 1;
    uint32_t rows[MAX_KEYS];
    Keys keys = {a, b, rows, 0};
    for (uint32_t row = 0; row < count; row++) {
        rows[keys.count] = row;
        keys.count += !present || present[row];
    }
    for (size_t row = 0; row < count; row++) answers[row] = !add && (!present || present[row]);
    for (size_t i = chain->length - add; i--;)
        keys.count = sift(vectors, chain, chain->layers + i, keys, 0);
    if (!add) {
        for (size_t i = 0; i < keys.count; i++) answers[rows[i]] = 0;
        return count;
    }
    while (keys.count && !(chain->grows && last->count >= last->capacity)) {
        Keys fitting = keys;
        if (chain->grows && keys.count > last->capacity - last->count)
            fitting.count = last->capacity - last->count;
        size_t added = sift(vectors, chain, last, fitting, 1);
        for (size_t i = 0; i < added; i++) answers[keys.rows[i]] = 1;
        last->count += added;
        keys.rows += fitting.count, keys.count -= fitting.count;
    }
    return keys.count && sift(vectors, chain, last, keys, 0) ? keys.rows[0] : count;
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
    static type name(int vectors, UNPACK parameters) { return call; }
#endif

WITH_AND_WITHOUT_VECTORS(int, chain_has, (const Chain *chain, Digest digest), (chain, digest),
                         probe_layers(vectors, chain, chain->length, digest))

WITH_AND_WITHOUT_VECTORS(int, chain_add, (const Chain *chain, Digest digest), (chain, digest),
                         probe_to_add(vectors, chain, digest))

/* Takes up to MAX_KEYS, and returns how many it answered: fewer if the next needs a new layer. */
WITH_AND_WITHOUT_VECTORS(size_t, chain_probe_many,
                         (const Chain *chain, const uint64_t *a, const uint64_t *b,
                          const uint8_t *present, size_t count, int add, uint8_t *answers),
                         (chain, a, b, present, count, add, answers),
                         probe_many(vectors, chain, a, b, present, count, add, answers))

#endif
