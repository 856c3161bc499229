/* Probing a grown filter in Redis's layout with a few keys, such as one request brings.
 *
 * For ten keys, chain_probe_many spends more on each layer's lists of addresses and on mispredicted
 * branches than on its probes. Here every pair of a key and a layer is screened before any branch
 * depends on a bit, which adds in half to two thirds of the time. The bits are the same.
 */
#ifndef PROBDS_FEW_KEYS_H
#define PROBDS_FEW_KEYS_H

#include "probes.h"

enum { FEW_KEYS = 32, FEW_LAYERS = 32 };
enum { FAR_SIZE = 1 << 18 }; /* a smaller layer is near enough to need no prefetch */
enum { FIRST_SCREEN = 3, SECOND_SCREEN = 7 }; /* probes so far; each about halves the pairs left */

/* Whether chain_probe_few can take this many keys. */
static inline int suits_few(const Chain *chain, size_t count) {
    int suits = !chain->is_blocked && count <= FEW_KEYS;
    suits = suits && chain->length > 1 && chain->length <= FEW_LAYERS;
    for (size_t i = 0; suits && i < chain->length; i++)
        suits = chain->layers[i].probes >= SECOND_SCREEN;
    return suits;
}

/* Makes a key's probes from `start` up to `stop`. */
INLINE int passes(Bits bits, Digest digest, uint64_t start, uint64_t stop, int set) {
    digest.a += start * digest.b;
    return probe_run(0, 0, bits, &digest, stop - start, set);
}

/* Returns a bit for each key that is in one of the oldest `layers`. */
INLINE uint64_t find_few(const Chain *chain, size_t layers, const Digest *keys, size_t count) {
    uint16_t pairs[FEW_LAYERS * FEW_KEYS];
    size_t passed = 0, kept = 0;
    uint64_t found = 0;
    for (size_t i = 0; i < layers; i++) {
        Bits bits = bits_of(chain, chain->layers + i);
        for (size_t key = 0; key < count; key++) {
            pairs[passed] = (uint16_t)(i * FEW_KEYS + key);
            passed += passes(bits, keys[key], 0, FIRST_SCREEN, 0);
        }
    }
    for (size_t i = 0; i < passed; i++) {
        uint16_t pair = pairs[kept] = pairs[i];
        Bits bits = bits_of(chain, chain->layers + pair / FEW_KEYS);
        kept += passes(bits, keys[pair % FEW_KEYS], FIRST_SCREEN, SECOND_SCREEN, 0);
    }
    for (size_t i = 0; i < kept; i++) {
        const Layer *layer = chain->layers + pairs[i] / FEW_KEYS;
        size_t key = pairs[i] % FEW_KEYS;
        uint64_t has = passes(bits_of(chain, layer), keys[key], SECOND_SCREEN, layer->probes, 0);
        found |= has << key;
    }
    return found;
}

/* Of each large layer its first screen, and to add, all that the last one will be asked for. */
INLINE void prefetch_few(const Chain *chain, const Digest *keys, size_t count, int add) {
    for (size_t i = 0; i < chain->length; i++) {
        const Layer *layer = chain->layers + i;
        uint64_t probes = add && i == chain->length - 1 ? layer->probes : FIRST_SCREEN;
        for (size_t key = 0; layer->size >= FAR_SIZE && key < count; key++)
            prefetch_run(0, bits_of(chain, layer), keys[key], probes);
    }
}

INLINE size_t probe_few(const Chain *chain, const Span *items, size_t count, int add,
                        uint8_t *answers) {
    Digest keys[FEW_KEYS];
    for (size_t key = 0; key < count; key++)
        keys[key] = digest_of(HASH_REDIS_BLOOM, items[key].data, items[key].size);
    prefetch_few(chain, keys, count, add);
    uint64_t found = find_few(chain, chain->length - add, keys, count);
    for (size_t key = 0; key < count; key++) answers[key] = !add && found >> key & 1;
    if (!add) return count;
    Layer *last = chain->layers + chain->length - 1;
    Bits bits = bits_of(chain, last);
    uint64_t probes = last->probes, added = 0;
    for (uint64_t absent = found ^ ((1ULL << count) - 1); absent; absent &= absent - 1) {
        size_t key = trailing_zeros(absent);
        added += answers[key] = !passes(bits, keys[key], 0, probes, 1);
    }
    last->count += added;
    return count;
}

/* To add, the last layer must have room for all. AVX2 comes with cheaper shifts. */
WITH_AND_WITHOUT_VECTORS(size_t, chain_probe_few,
                         (const Chain *chain, const Span *items, size_t count, int add,
                          uint8_t *answers),
                         (chain, items, count, add, answers),
                         ((void)vectors, probe_few(chain, items, count, add, answers)))

#endif
