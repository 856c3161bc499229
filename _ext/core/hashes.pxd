from libc.stdint cimport uint64_t

from .compat cimport Span


cdef extern from "hashes.h" nogil:
    enum:
        DECIMAL_ROOM

    ctypedef enum HashKind:
        HASH_HLL
        HASH_MURMUR3
        HASH_REDIS_BLOOM
        HASH_REDIS_CUCKOO

    ctypedef struct Digest:
        uint64_t a
        uint64_t b

    uint64_t load_tail(const char* data, size_t size, size_t count)
    Digest digest_of(HashKind kind, const char* data, size_t size)
    uint64_t keyed_hash(const char* data, size_t size, const uint64_t* secret)
    uint64_t murmur3_finish(uint64_t word)
    uint64_t eight_digits(uint64_t value)
    Span decimal_text(uint64_t bits, bint is_signed, char* room)
