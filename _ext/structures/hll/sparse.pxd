from libc.stdint cimport uint8_t, uint32_t


ctypedef struct Runs:
    uint32_t* entries  # `count` runs, then one that starts after the last register
    uint32_t count
    uint32_t capacity
    uint32_t size      # of the opcodes, in bytes

cdef enum Edit:
    UNCHANGED
    RAISED
    NEEDS_DENSE

cdef int runs_clear(Runs* runs, int precision) except -1
cdef int runs_reserve(Runs* runs, int precision, size_t raises) except -1
cdef void runs_trim(Runs* runs) noexcept
cdef void runs_release(Runs* runs) noexcept
cdef Edit runs_raise(Runs* runs, int precision, uint32_t index, uint8_t value) noexcept nogil
cdef void runs_encode(const Runs* runs, uint8_t* opcodes) noexcept
cdef int runs_decode(Runs* runs, int precision, const uint8_t* opcodes, size_t size) except -1


cdef inline uint32_t run_start(uint32_t entry) noexcept nogil:
    return entry >> 8


cdef inline uint8_t run_value(uint32_t entry) noexcept nogil:
    return entry & 63


cdef inline uint32_t run_at(const Runs* runs, uint32_t index) noexcept nogil:
    """Return the position of the run that covers a register."""
    cdef uint32_t half, at = 0, left = runs.count, key = index << 8 | 255
    while left > 1:
        half = left >> 1
        at += half if runs.entries[at + half] <= key else 0
        left -= half
    return at
