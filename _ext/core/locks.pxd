from cpython.pystate cimport PyThreadState
from libc.stdint cimport int32_t


cdef extern from "atomics.h" nogil:
    """
    #ifdef Py_GIL_DISABLED
    #define FREE_THREADED 1
    #else
    #define FREE_THREADED 0
    #endif
    """
    const bint FREE_THREADED
    void atomic_write32(int32_t* word, int32_t value)


ctypedef struct Gate:  # see locks.h; all zeros is an open one
    int32_t holder
    int32_t wanted

cdef enum:
    BREATH = 1 << 14  # short items between two breaths of a job that keeps the GIL

cdef void gate_wait(Gate* gate) noexcept
cdef void gate_enter_both(Gate* one, Gate* other) noexcept
cdef void gate_hold(Gate* gate) noexcept
cdef PyThreadState* detach(size_t items) noexcept
cdef void attach(PyThreadState* state) noexcept
cdef int breathe() except -1
cdef int32_t process_generation() noexcept


cdef inline void gate_release(Gate* gate) noexcept:
    atomic_write32(&gate.holder, 0)


cdef inline void gate_enter(Gate* gate) noexcept:
    if FREE_THREADED or gate.holder:
        gate_wait(gate)


cdef inline void gate_leave(Gate* gate) noexcept:
    if FREE_THREADED:
        gate_release(gate)


cdef inline int pace(size_t* since_breath, size_t work) except -1:
    """Note some work, in short items, and breathe once it adds up."""
    since_breath[0] += work
    if since_breath[0] >= BREATH:
        since_breath[0] = 0
        breathe()
    return 0


cdef inline size_t work_of(size_t size) noexcept nogil:
    """How many short items take as long as one of `size` bytes."""
    return 1 + size // 64
