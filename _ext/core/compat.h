/* What differs between compilers and processors, behind one name each. */
#ifndef PROBDS_COMPAT_H
#define PROBDS_COMPAT_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "probds needs a little-endian processor: its kernels use stored bytes in place"
#endif

#if SIZE_MAX < UINT64_MAX
#error "probds needs a 64-bit Python"
#endif

enum { VECTOR_PLAIN, VECTOR_AVX2, VECTOR_AVX512 };

/* On Windows every compiler takes MSVC's branches, so that `make windows` runs what users do. */
#if defined(__GNUC__) && !defined(_WIN32)
#define HAVE_GNU_C 1
#endif

#if defined(HAVE_GNU_C)
#define INLINE static inline __attribute__((always_inline))
#define prefetch(address) __builtin_prefetch(address)
#if defined(__x86_64__)
/* It takes the line from another core's cache at once. Processors without it ignore it. */
#define prefetch_to_write(address) __asm__("prefetchw (%0)" : : "r"(address))
#else
#define prefetch_to_write(address) __builtin_prefetch(address, 1)
#endif
#define trailing_zeros(word) __builtin_ctzll(word)
#define leading_zeros(word) __builtin_clzll(word)
#define count_ones(word) __builtin_popcountll(word)
#else
#include <intrin.h>
#if defined(_MSC_VER)
#define INLINE static __forceinline
#else
#define INLINE static inline
#endif
#if defined(_M_X64)
#define prefetch(address) _mm_prefetch((const char *)(address), _MM_HINT_T0)
#else
#define prefetch(address) ((void)(address))
#endif
#define prefetch_to_write(address) prefetch(address)
INLINE int trailing_zeros(uint64_t word) {
    unsigned long at;
    _BitScanForward64(&at, word);
    return (int)at;
}
INLINE int leading_zeros(uint64_t word) {
    unsigned long at;
    _BitScanReverse64(&at, word);
    return 63 - (int)at;
}
INLINE int count_ones(uint64_t word) {
    word -= word >> 1 & 0x5555555555555555; /* __popcnt64 would fault on an old processor */
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    return (int)(((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56);
}
#endif

/* The top half of a 128-bit product. With `b` as a size, it maps a hash onto [0, b). */
INLINE uint64_t multiply_high(uint64_t a, uint64_t b) {
#if defined(__SIZEOF_INT128__)
    return (uint64_t)(((unsigned __int128)a * b) >> 64);
#else
    return __umulh(a, b);
#endif
}

INLINE uint64_t load64(const void *from) {
    uint64_t word;
    memcpy(&word, from, 8);
    return word;
}

INLINE uint32_t load32(const void *from) {
    uint32_t word;
    memcpy(&word, from, 4);
    return word;
}

/* memcpy without the call, for sizes that are mostly short. Returns the end. */
INLINE char *copy_short(char *to, const char *from, size_t size) {
    if (size > 32) {
        memcpy(to, from, size);
    } else if (size >= 16) {
        memcpy(to, from, 16), memcpy(to + size - 16, from + size - 16, 16);
    } else if (size >= 8) {
        memcpy(to, from, 8), memcpy(to + size - 8, from + size - 8, 8);
    } else if (size >= 4) {
        memcpy(to, from, 4), memcpy(to + size - 4, from + size - 4, 4);
    } else if (size) {
        to[0] = from[0], to[size / 2] = from[size / 2], to[size - 1] = from[size - 1];
    }
    return to + size;
}

/* An item's bytes. `data` is NULL for an Arrow null. */
typedef struct {
    const char *data;
    size_t size;
} Span;

#if defined(HAVE_GNU_C) && defined(__x86_64__)
#define HAVE_X86_VECTORS 1
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define AVX512 \
    __attribute__((target("avx512f,avx512bw,avx512cd,avx512dq,avx512vl,bmi,bmi2,popcnt")))

static inline int best_vector_level(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return VECTOR_PLAIN;
    int wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? VECTOR_AVX512 : VECTOR_AVX2;
}

/* Defines name(level, ...) from name_loop(...), compiled once for each instruction set. */
#define VECTORISED(name, parameters, arguments)                       \
    AVX2 static inline void name##_avx2 parameters { name##_loop arguments; }     \
    AVX512 static inline void name##_avx512 parameters { name##_loop arguments; } \
    static inline void name(int level, UNPACK parameters) {           \
        if (level == VECTOR_AVX512) name##_avx512 arguments;          \
        else if (level == VECTOR_AVX2) name##_avx2 arguments;         \
        else name##_loop arguments;                                   \
    }
#else
static inline int best_vector_level(void) { return VECTOR_PLAIN; }

#define VECTORISED(name, parameters, arguments) \
    static inline void name(int level, UNPACK parameters) { (void)level; name##_loop arguments; }
#endif
#define UNPACK(...) __VA_ARGS__

#endif
