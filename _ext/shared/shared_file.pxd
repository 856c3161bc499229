from libc.stdint cimport uint64_t

from .locks cimport (
    FREE_THREADED,
    Lock,
    lock_acquire,
    lock_acquire_long,
    lock_release,
    lock_release_long,
)
from .mapping cimport Mapping, atomic_read64, atomic_replace64, atomic_write64


cdef enum:
    IDENTITY_AT = 16
    CONTROL_AT = 512
    STATE_AT = 528  # a structure's own words, the first of them in the lock's cache line
    BODY_AT = 4096

ctypedef struct Control:
    uint64_t holder  # the ticket that has the lock, or 0
    uint64_t size    # how much of the file has been allocated

ctypedef struct Failure:  # of a call, kept until it has let go of the locks
    int code  # an errno, one of those below, or 0
    const char* text

cdef enum:
    DAMAGED = -1
    MISUSED = -2


cdef class SharedFile:
    cdef Lock lock
    cdef Mapping* mapping
    cdef uint64_t identity
    cdef uint64_t tail_at  # where the file has its identity again, after the body
    cdef readonly str path
    cdef Failure failure
    cdef bint was_lost

    cdef int refuse(self) except -1
    cdef int wait_for_lock(self) except -1
    cdef bint is_alive(self, uint64_t ticket) noexcept
    cdef bint fail(self, int code, const char* text) noexcept
    cdef bint reach(self, uint64_t size) noexcept
    cdef bint extend(self, uint64_t size) noexcept


cdef bint spin_for_lock(Mapping* mapping) noexcept nogil


cdef inline Control* control_of(const Mapping* mapping) noexcept nogil:
    return <Control*>(mapping.base + CONTROL_AT)


cdef inline bint try_lock(Mapping* mapping) noexcept nogil:
    return atomic_replace64(&control_of(mapping).holder, 0, mapping.ticket)


cdef inline void unlock(Mapping* mapping) noexcept nogil:
    atomic_write64(&control_of(mapping).holder, 0)


cdef inline bint is_intact(SharedFile file) noexcept:
    if not file.mapping.is_usable:
        return False
    cdef uint64_t head = atomic_read64(<uint64_t*>(file.mapping.base + IDENTITY_AT))
    return head == file.identity == atomic_read64(<uint64_t*>(file.mapping.base + file.tail_at))


cdef inline int enter(SharedFile file) except -1:
    """Start a use of the mapping, which stays where it is until `leave`."""
    lock_acquire(&file.lock)
    return 0 if is_intact(file) else file.refuse()


cdef inline int leave(SharedFile file) except -1:
    """Raise the call's failure, or if what was read since `enter` was not the file."""
    if file.failure.code or not is_intact(file):
        file.refuse()
    lock_release(&file.lock)
    return 0


cdef inline int enter_locked(SharedFile file) except -1:
    """Like `enter`, and keep other processes out."""
    enter(file)
    return 0 if try_lock(file.mapping) else file.wait_for_lock()


cdef inline int leave_locked(SharedFile file) except -1:
    unlock(file.mapping)
    return leave(file)


cdef inline int enter_long(SharedFile file) except -1:
    """Like `enter`, for work that may drop the GIL."""
    lock_acquire_long(&file.lock)
    return 0 if is_intact(file) else leave_long(file)


cdef inline int leave_long(SharedFile file) except -1:
    if not FREE_THREADED:  # the GIL is enough from here
        lock_release_long(&file.lock)
    return leave(file)
