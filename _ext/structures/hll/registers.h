/* Loops over the dense registers of a HyperLogLog, one byte each. */
#ifndef PROBDS_REGISTERS_H
#define PROBDS_REGISTERS_H

#include "compat.h"

/* The low bits of a hash pick the register. This is the value that the others offer it. */
INLINE uint8_t rank_of(uint64_t hash, int precision) {
    return (uint8_t)(1 + trailing_zeros(hash >> precision | 1ULL << (64 - precision)));
}

INLINE void raise_each(uint8_t *registers, int precision, const uint64_t *hashes, size_t count) {
    uint64_t mask = (1ULL << precision) - 1;
    for (size_t i = 0; i < count; i++) {
        uint8_t value = rank_of(hashes[i], precision), old = registers[hashes[i] & mask];
        registers[hashes[i] & mask] = value > old ? value : old;
    }
}

enum { MAX_HASHES = 256 };

#ifdef HAVE_X86_VECTORS
AVX512 static size_t keep_candidates(const uint64_t *hashes, size_t count, uint64_t zeros,
                                  uint64_t *kept) {
    size_t length = 0;
    for (size_t i = 0; i < count; i += 8) {
        __mmask8 given = (__mmask8)_bzhi_u32(255, count - i > 8 ? 8 : count - i);
        __m512i eight = _mm512_maskz_loadu_epi64(given, hashes + i);
        __mmask8 candidates = _mm512_mask_testn_epi64_mask(given, eight, _mm512_set1_epi64(zeros));
        _mm512_storeu_si512(kept + length, _mm512_maskz_compress_epi64(candidates, eight));
        length += count_ones(candidates);
    }
    return length;
}
#endif

/* Takes up to MAX_HASHES. No register is below `least`, so only one hash in 2^least can count. */
static inline void raise_registers(int level, uint8_t *registers, int precision, uint8_t least,
                                   const uint64_t *hashes, size_t count) {
#ifdef HAVE_X86_VECTORS
    uint64_t kept[MAX_HASHES];
    if (level == VECTOR_AVX512 && least) {
        count = keep_candidates(hashes, count, ((1ULL << least) - 1) << precision, kept);
        hashes = kept;
    }
#endif
    raise_each(registers, precision, hashes, count);
}

static inline uint8_t least_register(const uint8_t *registers, size_t count) {
    uint8_t least = 63;
    for (size_t i = 0; i < count; i++) least = registers[i] < least ? registers[i] : least;
    return least;
}

static inline uint8_t highest_register(const uint8_t *registers, size_t count) {
    uint8_t most = 0;
    for (size_t i = 0; i < count; i++) most = registers[i] > most ? registers[i] : most;
    return most;
}

INLINE void take_maximum_loop(uint8_t *restrict into, const uint8_t *restrict from, size_t count) {
    for (size_t i = 0; i < count; i++) into[i] = from[i] > into[i] ? from[i] : into[i];
}
VECTORISED(take_maximum, (uint8_t *into, const uint8_t *from, size_t count), (into, from, count))

/* Adds to histogram[v] the number of registers that hold v. Only about twenty values occur, and
 * a vector pass for each beats one scalar pass, whose increments wait for each other. */
INLINE void count_values_loop(const uint8_t *registers, size_t count, uint32_t *histogram) {
    enum { WIDTH = 64, SPAN = WIDTH * 64 };
    size_t at = 0;
    for (; at + SPAN <= count; at += SPAN) {
        uint8_t least = 255, most = 0;
        for (size_t i = at; i < at + SPAN; i++) {
            least = registers[i] < least ? registers[i] : least;
            most = registers[i] > most ? registers[i] : most;
        }
        for (uint8_t value = least; value <= most; value++) {
            uint8_t lanes[WIDTH] = {0};
            uint32_t total = 0;
            for (size_t i = at; i < at + SPAN; i += WIDTH)
                for (int lane = 0; lane < WIDTH; lane++) lanes[lane] += registers[i + lane] == value;
            for (int lane = 0; lane < WIDTH; lane++) total += lanes[lane];
            histogram[value] += total;
        }
    }
    for (; at < count; at++) histogram[registers[at]]++;
}
VECTORISED(count_values, (const uint8_t *registers, size_t count, uint32_t *histogram),
           (registers, count, histogram))

#endif
