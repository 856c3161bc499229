from libc.stdint cimport uint8_t, uint64_t

from .compat cimport Span


cdef extern from "probes.h" nogil:
    enum:
        MAX_PROBES

    ctypedef struct Layer:
        uint8_t* bits
        uint64_t size
        uint64_t capacity
        uint64_t count
        uint64_t probes
        double error_rate
        double bits_per_item
        void* owner
        uint64_t reciprocal
        uint64_t shift

    ctypedef struct Chain:
        Layer* layers
        size_t length
        bint is_blocked
        bint grows

    void find_reciprocal(Layer* layer)
    bint chain_has(int level, const Chain* chain, Span item)
    int chain_add(int level, const Chain* chain, Span item)
    size_t chain_probe_many(
        int level, const Chain* chain, const uint64_t* a, const uint64_t* b,
        const uint8_t* present, size_t count, bint add, uint8_t* answers
    )


cdef Layer plan_first(bint is_blocked, bint grows, uint64_t capacity, double error_rate) except *
cdef Layer plan_next(const Chain* chain, uint64_t growth) except *
cdef double measured_error_rate(const Layer* layer, bint is_blocked) noexcept
cdef uint64_t estimated_count(const Layer* layer, bint is_blocked) noexcept nogil
