/* The hashes, one item at a time. hash_lanes.h has the same functions eight items at a time.
 *
 * MurmurHash64A and MurmurHash3 x64 128 (Austin Appleby, public domain) reach stored bits, so
 * they never change. No function reads a byte outside its item.
 */
#ifndef PROBDS_HASHES_H
#define PROBDS_HASHES_H

#include "compat.h"

#define MURMUR2_M 0xc6a4a7935bd1e995ULL
#define MURMUR3_C1 0x87c37b91114253d5ULL
#define MURMUR3_C2 0x4cf5ad432745937fULL
#define MURMUR3_F1 0xff51afd7ed558ccdULL
#define MURMUR3_F2 0xc4ceb9fe1a85ec53ULL
#define HLL_SEED 0xadc83b19ULL

typedef enum { HASH_HLL, HASH_MURMUR3, HASH_REDIS_BLOOM, HASH_REDIS_CUCKOO } HashKind;

/* Of HASH_HLL and HASH_REDIS_CUCKOO, only `a` counts. */
typedef struct {
    uint64_t a, b;
} Digest;

/* Two shifts, because one of 64 is undefined. Lengths vary, so a branch here would mispredict. */
INLINE uint64_t top_bytes(uint64_t word, size_t count) {
    return word >> (32 - 4 * count) >> (32 - 4 * count);
}

/* The last `count` (0 to 8) bytes of an item, as one integer. */
INLINE uint64_t load_tail(const char *data, size_t size, size_t count) {
    const uint8_t *tail = (const uint8_t *)data + size - count;
    if (size >= 8) return top_bytes(load64(data + size - 8), count);
    if (!count) return 0;
    if (count >= 4) return load32(tail) | (uint64_t)load32(tail + count - 4) << (8 * (count - 4));
    return tail[0] | (uint64_t)tail[count / 2] << (8 * (count / 2)) |
           (uint64_t)tail[count - 1] << (8 * (count - 1));
}

INLINE uint64_t murmur64a(const char *data, size_t size, uint64_t seed) {
    uint64_t h = seed ^ (size * MURMUR2_M);
    for (size_t at = 0; at + 8 <= size; at += 8) {
        uint64_t word = load64(data + at) * MURMUR2_M;
        h = (h ^ ((word ^ word >> 47) * MURMUR2_M)) * MURMUR2_M;
    }
    h = (h ^ load_tail(data, size, size & 7)) * (1 + (MURMUR2_M - 1) * ((size & 7) != 0));
    h = (h ^ h >> 47) * MURMUR2_M;
    return h ^ h >> 47;
}

INLINE uint64_t rotate_left(uint64_t word, int by) { return word << by | word >> (64 - by); }

INLINE uint64_t murmur3_finish(uint64_t h) {
    h = (h ^ h >> 33) * MURMUR3_F1;
    h = (h ^ h >> 33) * MURMUR3_F2;
    return h ^ h >> 33;
}

INLINE Digest murmur3(const char *data, size_t size) {
    uint64_t a = 0, b = 0;
    size_t at = 0, rest = size & 15;
    for (; at + 16 <= size; at += 16) {
        a ^= rotate_left(load64(data + at) * MURMUR3_C1, 31) * MURMUR3_C2;
        a = (rotate_left(a, 27) + b) * 5 + 0x52dce729;
        b ^= rotate_left(load64(data + at + 8) * MURMUR3_C2, 33) * MURMUR3_C1;
        b = (rotate_left(b, 31) + a) * 5 + 0x38495ab5;
    }
    size_t past_eight = (rest & 7) * (rest >> 3);
    uint64_t low, high = 0;
    if (size >= 8) {
        low = top_bytes(load64(data + size - past_eight - 8), rest - past_eight);
        high = top_bytes(load64(data + size - 8), past_eight);
    } else {
        low = load_tail(data, size, size);
    }
    a ^= rotate_left(low * MURMUR3_C1, 31) * MURMUR3_C2 ^ size;
    b ^= rotate_left(high * MURMUR3_C2, 33) * MURMUR3_C1 ^ size;
    a += b;
    b = murmur3_finish(b + a);
    a = murmur3_finish(a) + b;
    return (Digest){a, a + b};
}

INLINE Digest digest_of(HashKind kind, const char *data, size_t size) {
    if (kind == HASH_HLL) return (Digest){murmur64a(data, size, HLL_SEED), 0};
    if (kind == HASH_REDIS_CUCKOO) return (Digest){murmur64a(data, size, 0), 0};
    if (kind == HASH_MURMUR3) return murmur3(data, size);
    uint64_t a = murmur64a(data, size, MURMUR2_M);
    return (Digest){a, murmur64a(data, size, a)};
}

INLINE uint64_t folded_product(uint64_t a, uint64_t b) { return a * b ^ multiply_high(a, b); }

/* For tables keyed by outside input. Murmur will not do: it has collisions that hold for every
 * seed. Here each word meets a secret before it is multiplied. Shared files store it. */
INLINE uint64_t keyed_hash(const char *data, size_t size, const uint64_t *secret) {
    uint64_t state = secret[0] + size * secret[3], low, high;
    if (size >= 8) {
        size_t at = 0;
        for (; at + 16 < size; at += 16)
            state = folded_product(load64(data + at) ^ secret[1], load64(data + at + 8) ^ state);
        low = load64(data + (size > 16 ? size - 16 : 0));
        high = load64(data + size - 8);
    } else {
        low = high = load_tail(data, size, size);
    }
    return folded_product(folded_product(low ^ secret[1], high ^ state) ^ secret[2], MURMUR3_F1);
}

enum { DECIMAL_ROOM = 32 };

/* Eight digits of a number below 1e8, most significant first, as the bytes 0 to 9. */
INLINE uint64_t eight_digits(uint64_t value) {
    uint64_t fours = value / 10000 | value % 10000 << 32;
    uint64_t hundreds = fours * 10486 >> 20 & 0x0000007f0000007fULL;
    uint64_t twos = hundreds | (fours - hundreds * 100) << 16;
    uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000fULL;
    return tens | (twos - tens * 10) << 8;
}

/* Writes the decimal text of `bits` into `room`, which has DECIMAL_ROOM bytes. */
INLINE Span decimal_text(uint64_t bits, int is_signed, char *room) {
    size_t size = is_signed && (int64_t)bits < 0;
    uint64_t value = size ? 0 - bits : bits, groups[3];
    int count = 0;
    for (; value >= 100000000; value /= 100000000) groups[count++] = value % 100000000;
    uint64_t digits = eight_digits(value);
    int zeros = trailing_zeros(digits | 1ULL << 56) / 8;
    room[0] = '-';
    digits = (digits | 0x3030303030303030ULL) >> 8 * zeros;
    memcpy(room + size, &digits, 8);
    for (size += 8 - zeros; count--; size += 8) {
        digits = eight_digits(groups[count]) | 0x3030303030303030ULL;
        memcpy(room + size, &digits, 8);
    }
    return (Span){room, size};
}

#endif
