from libc.stdint cimport uint8_t, uint32_t, uint64_t

from .hashes cimport Digest


cdef extern from "cuckoo_rows.h" nogil:
    enum:
        STAMPS
        NARROWEST
        WIDEST
        MOST_TABLES
        ROWS_AHEAD
        ALL_FULL
        NO_PLACE

    ctypedef enum Action:
        FIND
        ADD_COPY
        ADD_ABSENT
        REFRESH
        REMOVE

    ctypedef struct Shape:
        uint8_t* slots
        uint64_t base
        uint32_t shift
        uint32_t width
        uint32_t stride
        bint ages
        uint64_t* swept
        uint64_t generation

    ctypedef struct Table:
        Shape shape
        uint64_t count
        uint64_t limit
        uint64_t stale_pages

    ctypedef struct Rows:
        const uint64_t* a
        const uint64_t* b
        const uint8_t* present
        size_t count
        uint8_t* answers

    uint64_t bucket_count(Shape shape)
    uint64_t page_count(Shape shape)
    uint8_t* bucket_at(Shape shape, uint64_t index)
    uint64_t buckets_for(uint64_t items)
    uint64_t limit_of(uint64_t buckets)
    unsigned next_width(const Table* tables, size_t length, bint ages, double error_rate)
    uint64_t count_ahead(const Table* table, unsigned ahead)
    void table_age(Table* table, unsigned steps)
    void table_sweep(Table* table)
    void table_recount(Table* table)
    size_t chain_rows(int level, Table* tables, size_t length, Action action, Rows rows)
    int chain_step(
        int level, Table* tables, size_t length, Action action, Digest digest, unsigned ahead
    )
    uint64_t chain_copies(const Table* tables, size_t length, Digest digest)
    void chain_fetch(const Table* tables, size_t length, Digest digest)


cdef inline size_t slot_bytes(Shape shape) noexcept nogil:
    return bucket_count(shape) * shape.stride


cdef inline size_t swept_bytes(Shape shape) noexcept nogil:
    return 8 * page_count(shape) if shape.ages else 0
