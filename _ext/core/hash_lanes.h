/* The hashes of hashes.h for many items: eight at a time with AVX-512, else one by one.
 *
 * Lane i of vector w holds word w of item i. Items get there by masked loads, which read nothing
 * outside them, and a transposition; integers are spelt in decimal inside the lanes. AVX2 has no
 * 64-bit multiplication and gains nothing here.
 */
#ifndef PROBDS_HASH_LANES_H
#define PROBDS_HASH_LANES_H

#include "hashes.h"

#ifdef HAVE_X86_VECTORS
typedef uint64_t Lanes __attribute__((vector_size(64)));
#define LANES AVX512 INLINE
#define ALL(value) ((Lanes)_mm512_set1_epi64((long long)(value)))
#define LOAD(from) ((Lanes)_mm512_loadu_si512(from))
#define AT_LEAST(lanes, value) _mm512_cmpge_epu64_mask((__m512i)(lanes), (__m512i)ALL(value))
#define CHOOSE(mask, yes, no) ((Lanes)_mm512_mask_mov_epi64((__m512i)(no), mask, (__m512i)(yes)))
#define ROTATE(lanes, by) ((Lanes)_mm512_rol_epi64((__m512i)(lanes), by))
#define TIMES32(lanes, value) ((Lanes)_mm512_mul_epu32((__m512i)(lanes), (__m512i)ALL(value)))
/* Unlike << and >>, these are defined for counts past 63, where they give zero. */
#define SHIFT_UP(lanes, by) ((Lanes)_mm512_sllv_epi64((__m512i)(lanes), (__m512i)(by)))
#define SHIFT_DOWN(lanes, by) ((Lanes)_mm512_srlv_epi64((__m512i)(lanes), (__m512i)(by)))

enum { LANE_BYTES = 256 }; /* a group with a longer item goes one by one */
enum { INTEGER_GROUPS = 16, LONGEST_DECIMAL = 20 };

/* No size is over `longest`, here and below. */
LANES Lanes murmur64a_lanes(const Lanes *words, size_t longest, Lanes sizes, Lanes seed) {
    Lanes h = seed ^ sizes * MURMUR2_M;
    for (size_t w = 0; 8 * w < longest; w++) {
        __mmask8 whole = AT_LEAST(sizes, 8 * w + 8), any = AT_LEAST(sizes, 8 * w + 1);
        Lanes word = words[w], mixed = word * MURMUR2_M;
        if (8 * w + 8 <= longest) word = CHOOSE(whole, (mixed ^ mixed >> 47) * MURMUR2_M, word);
        h = CHOOSE(any, (h ^ word) * MURMUR2_M, h);
    }
    h = (h ^ h >> 47) * MURMUR2_M;
    return h ^ h >> 47;
}

LANES Lanes murmur3_finish_lanes(Lanes h) {
    h = (h ^ h >> 33) * MURMUR3_F1;
    h = (h ^ h >> 33) * MURMUR3_F2;
    return h ^ h >> 33;
}

/* WordArray past an item's end are zero and change nothing. They are read in pairs. */
LANES void murmur3_lanes(const Lanes *words, size_t longest, Lanes sizes, Lanes *first,
                         Lanes *second) {
    Lanes a = ALL(0), b = ALL(0);
    for (size_t w = 0; 8 * w < longest; w += 2) {
        __mmask8 whole = AT_LEAST(sizes, 8 * w + 16);
        a ^= ROTATE(words[w] * MURMUR3_C1, 31) * MURMUR3_C2;
        a = CHOOSE(whole, (ROTATE(a, 27) + b) * 5 + 0x52dce729, a);
        b ^= ROTATE(words[w + 1] * MURMUR3_C2, 33) * MURMUR3_C1;
        b = CHOOSE(whole, (ROTATE(b, 31) + a) * 5 + 0x38495ab5, b);
    }
    b ^= sizes;
    a = (a ^ sizes) + b;
    b = murmur3_finish_lanes(b + a);
    *first = murmur3_finish_lanes(a) + b;
    *second = *first + b;
}

LANES void digest_lanes(HashKind kind, const Lanes *words, size_t longest, Lanes sizes,
                        uint64_t *a, uint64_t *b) {
    Lanes first, second;
    if (kind == HASH_MURMUR3) {
        murmur3_lanes(words, longest, sizes, &first, &second);
    } else {
        Lanes seed = ALL(kind == HASH_HLL ? HLL_SEED : kind == HASH_REDIS_BLOOM ? MURMUR2_M : 0);
        first = murmur64a_lanes(words, longest, sizes, seed);
        second = kind == HASH_REDIS_BLOOM ? murmur64a_lanes(words, longest, sizes, first) : first;
    }
    _mm512_storeu_si512(a, (__m512i)first);
    if (kind != HASH_HLL) _mm512_storeu_si512(b, (__m512i)second);
}

/* Bytes `from` to `from` + 63 of eight items, zero-padded, as eight vectors of words. */
LANES void load_words(const Span *spans, size_t from, Lanes *words) {
    __m512i rows[8], pairs[8], quads[8];
    for (int i = 0; i < 8; i++) {
        size_t size = spans[i].size > from ? spans[i].size - from : 0;
        rows[i] = _mm512_maskz_loadu_epi8(_bzhi_u64(~0ULL, size > 64 ? 64 : size),
                                          (const void *)((uintptr_t)spans[i].data + from));
    }
    for (int i = 0; i < 4; i++) {
        pairs[i] = _mm512_unpacklo_epi64(rows[2 * i], rows[2 * i + 1]);
        pairs[i + 4] = _mm512_unpackhi_epi64(rows[2 * i], rows[2 * i + 1]);
    }
    for (int i = 0; i < 4; i++) {
        quads[i] = _mm512_shuffle_i64x2(pairs[2 * i], pairs[2 * i + 1], 0x88);
        quads[i + 4] = _mm512_shuffle_i64x2(pairs[2 * i], pairs[2 * i + 1], 0xdd);
    }
    for (int i = 0; i < 4; i++) {
        words[i] = (Lanes)_mm512_shuffle_i64x2(quads[2 * i], quads[2 * i + 1], 0x88);
        words[i + 4] = (Lanes)_mm512_shuffle_i64x2(quads[2 * i], quads[2 * i + 1], 0xdd);
    }
}

/* Returns 0, having done nothing, if an item is too long. */
LANES int hash_eight_spans(HashKind kind, const Span *spans, uint64_t *a, uint64_t *b) {
    Lanes words[LANE_BYTES / 8];
    Lanes sizes = (Lanes)_mm512_permutex2var_epi64(_mm512_loadu_si512(spans),
                                                   (__m512i)(Lanes){1, 3, 5, 7, 9, 11, 13, 15},
                                                   _mm512_loadu_si512(spans + 4));
    if (!AT_LEAST(sizes, 65)) {
        load_words(spans, 0, words);
        if (AT_LEAST(sizes, 33)) digest_lanes(kind, words, 64, sizes, a, b);
        else if (AT_LEAST(sizes, 17)) digest_lanes(kind, words, 32, sizes, a, b);
        else digest_lanes(kind, words, 16, sizes, a, b);
        return 1;
    }
    size_t longest = _mm512_reduce_max_epu64((__m512i)sizes);
    if (longest > LANE_BYTES) return 0;
    for (size_t from = 0; from < longest; from += 64) load_words(spans, from, words + from / 8);
    digest_lanes(kind, words, longest, sizes, a, b);
    return 1;
}

/* GCC would turn a multiplication by a known constant into five shifts and additions. */
LANES __m512i times16(__m512i values, short factor) {
    __m512i factors = _mm512_set1_epi16(factor);
    __asm__("" : "+v"(factors));
    return _mm512_mullo_epi16(values, factors);
}

/* Each half of a lane holds a number below 1e4, and becomes its four digits. */
LANES Lanes four_digits_twice(Lanes halves) {
    __m512i fours = (__m512i)halves;
    __m512i hundreds = _mm512_srli_epi16(_mm512_mulhi_epu16(fours, _mm512_set1_epi16(5243)), 3);
    __m512i rest = _mm512_sub_epi16(fours, times16(hundreds, 100));
    __m512i twos = hundreds | _mm512_slli_epi32(rest, 16);
    __m512i tens = _mm512_mulhi_epu16(twos, _mm512_set1_epi16(6554));
    rest = _mm512_sub_epi16(twos, times16(tens, 10));
    return (Lanes)(tens | _mm512_slli_epi16(rest, 8));
}

LANES Lanes eight_digits_lanes(Lanes values) {
    Lanes high = TIMES32(values, 109951163) >> 40;
    return four_digits_twice(high | (values - TIMES32(high, 10000)) << 32);
}

/* Divides by 1e8 and returns the remainder. Doubles give the quotient to within one. */
LANES Lanes split_digits(Lanes *values) {
    __m512d estimate = _mm512_cvtepu64_pd((__m512i)*values) * 1e-8 - 0.25;
    Lanes quotient = (Lanes)_mm512_cvttpd_epi64(estimate);
    Lanes rest = (*values - TIMES32(quotient, 100000000)) & 0xffffffff; /* it is below 2e8 */
    __mmask8 short_by_one = AT_LEAST(rest, 100000000);
    *values = CHOOSE(short_by_one, quotient + 1, quotient);
    return CHOOSE(short_by_one, rest - 100000000, rest);
}

/* The bits of leading zero digits in each word of digits: 64 where all are zero. */
LANES Lanes zero_digit_bits(Lanes digits) {
    return (64 - (Lanes)_mm512_lzcnt_epi64((__m512i)((digits - 1) & ~digits))) & 0x78;
}

/* The decimal text of eight integers, on its way from numbers to words. */
typedef struct {
    Lanes words[4], sizes;
    __mmask8 negative;
} Decimals;

#define ZERO_DIGITS 0x3030303030303030ULL

LANES void split_integers(Lanes values, int is_signed, Decimals *text) {
    text->negative = is_signed ? AT_LEAST(values, 1ULL << 63) : 0;
    values = CHOOSE(text->negative, -values, values);
    text->words[2] = split_digits(&values);
    /* What is left is below 2^38, and 1e8 is 2^8 * 390625, so 32-bit factors divide it exactly. */
    text->words[0] = TIMES32(values >> 8, 2882303762) >> 50;
    text->words[1] = values - TIMES32(text->words[0], 100000000);
}

/* Of the 24 digits, drops the leading zeros, but keeps one to become a minus sign. */
LANES void align_digits(Decimals *text) {
    Lanes high = text->words[0], middle = text->words[1], low = text->words[2];
    __mmask8 has_high = AT_LEAST(high, 1), has_more = has_high | AT_LEAST(middle, 1);
    Lanes leading = CHOOSE(has_high, high, CHOOSE(has_more, middle, low | 1ULL << 56));
    Lanes skip = CHOOSE(has_high, ALL(0), CHOOSE(has_more, ALL(64), ALL(128)));
    skip += zero_digit_bits(leading);
    skip = CHOOSE(text->negative, skip - 8, skip);
    high |= ZERO_DIGITS, middle |= ZERO_DIGITS, low |= ZERO_DIGITS;
    Lanes first = SHIFT_DOWN(high, skip) | SHIFT_UP(middle, 64 - skip) |
                  SHIFT_DOWN(middle, skip - 64) | SHIFT_UP(low, 128 - skip) |
                  SHIFT_DOWN(low, skip - 128);
    text->words[0] = CHOOSE(text->negative, first - ('0' - '-'), first);
    text->words[1] =
        SHIFT_DOWN(middle, skip) | SHIFT_UP(low, 64 - skip) | SHIFT_DOWN(low, skip - 64);
    text->words[2] = SHIFT_DOWN(low, skip);
    text->words[3] = ALL(0);
    text->sizes = 24 - (skip >> 3);
}

/* Each stage runs over all the groups before the next starts. One group's stages form a chain of
 * some 200 cycles, too long for the processor to overlap with the next group's by itself. */
LANES void hash_integer_groups(HashKind kind, const uint64_t *integers, int is_signed,
                               size_t groups, uint64_t *a, uint64_t *b) {
    Decimals texts[INTEGER_GROUPS];
    __mmask8 is_long = 0;
    for (size_t g = 0; g < groups; g++) is_long |= AT_LEAST(LOAD(integers + 8 * g), 100000000);
    if (!is_long) {
        for (size_t g = 0; g < groups; g++) {
            Lanes digits = eight_digits_lanes(LOAD(integers + 8 * g));
            Lanes skip = zero_digit_bits(digits | 1ULL << 56);
            texts[g].words[0] = SHIFT_DOWN(digits | ZERO_DIGITS, skip);
            texts[g].words[1] = ALL(0);
            texts[g].sizes = 8 - (skip >> 3);
        }
        for (size_t g = 0; g < groups; g++)
            digest_lanes(kind, texts[g].words, 8, texts[g].sizes, a + 8 * g, b + 8 * g);
        return;
    }
    for (size_t g = 0; g < groups; g++)
        split_integers(LOAD(integers + 8 * g), is_signed, texts + g);
    for (size_t g = 0; g < groups; g++) {
        texts[g].words[0] = four_digits_twice(texts[g].words[0] << 32);
        for (int w = 1; w < 3; w++) texts[g].words[w] = eight_digits_lanes(texts[g].words[w]);
    }
    for (size_t g = 0; g < groups; g++) align_digits(texts + g);
    for (size_t g = 0; g < groups; g++)
        digest_lanes(kind, texts[g].words, LONGEST_DECIMAL, texts[g].sizes, a + 8 * g, b + 8 * g);
}

/* Both return how many of the leading items they hashed. */
AVX512 static size_t hash_spans_avx512(HashKind kind, const Span *spans, size_t count,
                                       uint64_t *a, uint64_t *b) {
    size_t i = 0;
    while (i + 8 <= count && hash_eight_spans(kind, spans + i, a + i, b + i)) i += 8;
    return i;
}

AVX512 static size_t hash_integers_avx512(HashKind kind, const uint64_t *integers, int is_signed,
                                          size_t count, uint64_t *a, uint64_t *b) {
    size_t i = 0;
    for (size_t groups; (groups = (count - i) / 8); i += 8 * groups) {
        if (groups > INTEGER_GROUPS) groups = INTEGER_GROUPS;
        hash_integer_groups(kind, integers + i, is_signed, groups, a + i, b + i);
    }
    return i;
}
#else
#define hash_spans_avx512(...) 0
#define hash_integers_avx512(...) 0
#endif

/* Digest i goes to a[i] and b[i]. HASH_HLL leaves `b` alone. */
static inline void hash_spans(int level, HashKind kind, const Span *spans, size_t count,
                              uint64_t *a, uint64_t *b) {
    for (size_t i = 0; i < count;) {
        size_t stop = count;
        if (level == VECTOR_AVX512) {
            i += hash_spans_avx512(kind, spans + i, count - i, a + i, b + i);
            if (i + 8 < count) stop = i + 8;
        }
        for (; i < stop; i++) {
            Digest digest = digest_of(kind, spans[i].data ? spans[i].data : "", spans[i].size);
            a[i] = digest.a;
            if (kind != HASH_HLL) b[i] = digest.b;
        }
    }
}

static inline void hash_integers(int level, HashKind kind, const uint64_t *integers, int is_signed,
                                 size_t count, uint64_t *a, uint64_t *b) {
    /* All texts are written before any is read: a load that straddles two fresh stores stalls. */
    char room[32][DECIMAL_ROOM];
    Span spans[32];
    size_t i = 0;
    if (level == VECTOR_AVX512) i = hash_integers_avx512(kind, integers, is_signed, count, a, b);
    for (size_t group; i < count; i += group) {
        group = count - i < 32 ? count - i : 32;
        for (size_t j = 0; j < group; j++)
            spans[j] = decimal_text(integers[i + j], is_signed, room[j]);
        hash_spans(VECTOR_PLAIN, kind, spans, group, a + i, b + i);
    }
}

#endif
