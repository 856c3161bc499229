from libc.stdint cimport uint32_t, uint64_t


cdef extern from "compat.h" nogil:
    enum:
        VECTOR_PLAIN
        VECTOR_AVX2
        VECTOR_AVX512

    ctypedef struct Span:
        const char* data
        size_t size

    void prefetch(const void* address)
    void prefetch_to_write(const void* address)
    int trailing_zeros(uint64_t word)
    int leading_zeros(uint64_t word)
    int count_ones(uint64_t word)
    uint64_t multiply_high(uint64_t a, uint64_t b)
    uint64_t load64(const void* source)
    uint32_t load32(const void* source)
    char* copy_short(char* to, const char* source, size_t size)
    int best_vector_level()
