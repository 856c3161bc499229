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


ctypedef struct Lock:  # see locks.h; all zeros is a free one
    int32_t holder
    int32_t wanted

cdef enum:
    YIELD_INTERVAL = 1 << 14  # short items between two yields of a job that keeps the GIL

cdef void lock_wait(Lock* lock) noexcept
cdef void lock_acquire_both(Lock* one, Lock* other) noexcept
cdef void lock_acquire_long(Lock* lock) noexcept
cdef PyThreadState* detach(size_t items) noexcept
cdef void attach(PyThreadState* state) noexcept
cdef int yield_gil() except -1
cdef int32_t process_generation() noexcept


cdef inline void lock_release_long(Lock* lock) noexcept:
    atomic_write32(&lock.holder, 0)


cdef inline void lock_acquire(Lock* lock) noexcept:
    if FREE_THREADED or lock.holder:
        lock_wait(lock)


cdef inline void lock_release(Lock* lock) noexcept:
    if FREE_THREADED:
        lock_release_long(lock)


cdef inline int yield_when_due(size_t* since_yield, size_t work) except -1:
    """Note some work, in short items, and yield the GIL once it adds up."""
    since_yield[0] += work
    if since_yield[0] >= YIELD_INTERVAL:
        since_yield[0] = 0
        yield_gil()
    return 0


cdef inline size_t work_of(size_t size) noexcept nogil:
    """How many short items take as long as one of `size` bytes."""
    return 1 + size // 64
