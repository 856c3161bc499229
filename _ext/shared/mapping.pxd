from libc.stdint cimport uint8_t, uint64_t


cdef extern from "atomics.h" nogil:
    uint64_t atomic_read64(const uint64_t* word)
    void atomic_write64(uint64_t* word, uint64_t value)
    bint atomic_replace64(uint64_t* word, uint64_t old, uint64_t value)
    uint8_t atomic_read8(const uint8_t* word)
    bint atomic_replace8(uint8_t* word, uint8_t old, uint8_t value)
    void read_fence()


cdef extern from "mapping.h" nogil:
    const uint64_t FIRST_TICKET

    ctypedef struct Mapping:
        char* base
        uint64_t size
        uint64_t is_usable
        uint64_t ticket
        int fork_error

    void spin_pause()
    void yield_processor()
    double sleep_for(double seconds)
    void watch_mappings()
    Mapping* mapping_new()
    void mapping_close(Mapping* mapping)
    void mapping_release(Mapping* mapping)
    int mapping_open(Mapping* mapping, int file, const char* path)
    int mapping_begin_opening(Mapping* mapping)
    int mapping_end_opening(Mapping* mapping)
    int mapping_take_ticket(Mapping* mapping, uint64_t seed)
    bint are_tickets_held(const Mapping* mapping, uint64_t first, uint64_t count)
    int mapping_duplicate(const Mapping* mapping)
    uint64_t mapping_file_size(const Mapping* mapping)
    int mapping_allocate(const Mapping* mapping, uint64_t start, uint64_t size)
    int mapping_truncate(const Mapping* mapping, uint64_t size)
    int mapping_enlarge(Mapping* mapping, uint64_t size)
