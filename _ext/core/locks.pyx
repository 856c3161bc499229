"""Each object's lock (locks.h), and the GIL: when a long job releases it, and when it yields."""


cdef extern from "locks.h":
    int32_t fork_generation
    void watch_forks()
    PyThreadState* detach_thread()
    void attach_thread(PyThreadState* state)
    void spin_acquire(int32_t* holder, int32_t* wanted)
    void yield_to_waiters(int32_t* wanted)


cdef enum:
    # Taking the GIL back from a busy thread takes 5 ms, so a stream's short batches keep it.
    LONG_BATCH = 1 << 13

watch_forks()

cdef object interpreted_call = eval("lambda: None", {})


cdef void lock_wait(Lock* lock) noexcept:
    spin_acquire(&lock.holder, &lock.wanted)
    if not FREE_THREADED:
        lock_release_long(lock)


cdef void lock_acquire_both(Lock* one, Lock* other) noexcept:
    """Acquire two different locks. Release each with `lock_release`."""
    if FREE_THREADED:  # always in the same order, or two merges could wait for each other
        lock_wait(one if one < other else other)
        lock_wait(other if one < other else one)
    else:
        while one.holder or other.holder:
            lock_wait(one if one.holder else other)


cdef void lock_acquire_long(Lock* lock) noexcept:
    yield_to_waiters(&lock.wanted)
    spin_acquire(&lock.holder, &lock.wanted)


cdef PyThreadState* detach(size_t items) noexcept:
    """Release the GIL if that many items are worth it. Call only `nogil` code until `attach`."""
    return detach_thread() if items >= LONG_BATCH else NULL


cdef void attach(PyThreadState* state) noexcept:
    if state:
        attach_thread(state)


cdef int yield_gil() except -1:
    """Between two parts of a long job, let other threads and signal handlers run.

    The interpreter does both on entering a function. Dropping the GIL for an instant would not:
    a waiting thread wakes too late to take it, and starts its wait of 5 ms again.
    """
    interpreted_call()
    return 0


cdef int32_t process_generation() noexcept:
    """A number that is higher in the child of a fork."""
    return fork_generation
