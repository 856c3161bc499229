"""A file that several processes map, and the lock between them. probds/shared/_file.py opens it.

Lock     One word of the file holds the ticket (mapping.h) of whoever has the lock. A waiter spins,
         then sleeps, and takes the lock over once that ticket's process is dead. So a structure
         must be whole, or able to make itself so, after any instruction of the holder's.
Trust    Anything may write to the file, or cut it, at any time. Its identity is compared before
         and after each use, and no number read from it is used as an offset unchecked. Zeros from a
         cut would pass for a sketch's body, so that has the identity at its end too.
Threads  `lock` guards the mapping, and is held around the file's lock, since the threads of a
         process have one ticket. Whoever sleeps holds neither. Even making an exception can run
         Python code and switch threads, so under them a call only notes its `failure`.
"""

import os

from cpython.exc cimport PyErr_CheckSignals
from libc.errno cimport EACCES, EAGAIN

from .mapping cimport (
    FIRST_TICKET,
    are_tickets_held,
    mapping_allocate,
    mapping_begin_opening,
    mapping_close,
    mapping_duplicate,
    mapping_enlarge,
    mapping_end_opening,
    mapping_file_size,
    mapping_new,
    mapping_open,
    mapping_release,
    mapping_take_ticket,
    mapping_truncate,
    sleep_for,
    spin_pause,
    watch_mappings,
    yield_processor,
)

cdef enum:
    SPINS = 16
    YIELDS = 4
    CHECKED_A_SECOND = 50_000_000  # bytes, on a slow disk, by a process that opens a file alone

cdef double longest_wait = 10


def use_longest_wait(double seconds=10):
    """Set how long a call waits for a live holder of the lock. Tests shorten it."""
    global longest_wait
    longest_wait = seconds


cdef bint spin_for_lock(Mapping* mapping) noexcept nogil:
    """Try for some tens of microseconds. Looking seldom leaves the holder its cache lines."""
    cdef int attempt
    for attempt in range(SPINS + YIELDS):
        if attempt >= SPINS:
            yield_processor()  # the holder may be waiting for this core
        for _ in range(128 << min(attempt, 1)):
            spin_pause()
        if not atomic_read64(&control_of(mapping).holder) and try_lock(mapping):
            return True
    return False


cdef double sleep_on(str path, double slept, double most) except -1:
    """Return the seconds slept so far. A clock would also run while this process is stopped."""
    cdef double pause = min(20e-6 + slept, 1e-3)
    if slept > most:
        raise TimeoutError(
            f"{path} has been locked for {most:.0f} seconds by a process that is alive, and may be "
            "stopped; resume it or kill it"
        )
    with nogil:
        pause = sleep_for(pause)
    PyErr_CheckSignals()
    return slept + pause


cdef int check(int error, str path) except -1:
    if error:
        raise OSError(error, os.strerror(error), path)
    return 0


cdef class SharedFile:
    def __cinit__(self):
        self.mapping = mapping_new()
        if not self.mapping:
            raise MemoryError

    def __dealloc__(self):
        if self.mapping:
            mapping_release(self.mapping)

    cdef bint fail(self, int code, const char* text) noexcept:
        self.failure = Failure(code, text)
        return False

    cdef int refuse(self) except -1:
        """Release `lock`, and raise the call's failure, or why the file cannot be used."""
        cdef Failure failure = self.failure
        self.failure.code = 0
        if self.mapping.is_usable and not is_intact(self):
            self.was_lost = True
            mapping_close(self.mapping)  # which frees the file's lock, if this process has it
        if self.was_lost:
            failure = Failure(DAMAGED, "it has been cut or overwritten, or its disk has failed")
        elif self.mapping.fork_error:
            failure = Failure(self.mapping.fork_error, "the child of a fork cannot open it again")
        lock_release(&self.lock)
        if failure.code == DAMAGED:
            raise self._damaged(failure.text.decode())
        if failure.code == MISUSED:
            raise RuntimeError(f"{self.path}: {failure.text.decode()}")
        if failure.code:
            reason = f"{failure.text.decode()} ({os.strerror(failure.code)})"
            raise OSError(failure.code, reason, self.path)
        if self.path is None:
            raise RuntimeError(f"the {type(self).__name__} was never initialised")
        raise ValueError(f"the {type(self).__name__} is closed")

    cdef bint is_alive(self, uint64_t ticket) noexcept:
        """It is false of this mapping's own ticket."""
        return are_tickets_held(self.mapping, ticket, 1)

    cdef int wait_for_lock(self) except -1:
        cdef uint64_t holder
        cdef double slept = 0
        while not spin_for_lock(self.mapping):
            holder = atomic_read64(&control_of(self.mapping).holder)
            if not self.is_alive(holder):
                if atomic_replace64(&control_of(self.mapping).holder, holder, self.mapping.ticket):
                    break
            lock_release(&self.lock)
            slept = sleep_on(self.path, slept, longest_wait)
            enter(self)
        return 0

    cdef bint reach(self, uint64_t size) noexcept:
        """Map at least so much of the file, or fail. Pointers into it are then stale."""
        if size <= self.mapping.size:
            return True
        if mapping_file_size(self.mapping) < size:
            return self.fail(DAMAGED, "it is cut short")
        cdef int error = mapping_enlarge(self.mapping, size)
        return not error or self.fail(error, "the file cannot be mapped")

    cdef bint extend(self, uint64_t size) noexcept:
        """With the file's lock, enlarge the file beyond the mapping and then that, or fail."""
        if mapping_file_size(self.mapping) < self.mapping.size:
            return self.fail(DAMAGED, "it is cut short")
        cdef int error = mapping_allocate(self.mapping, self.mapping.size, size)
        if error:
            mapping_truncate(self.mapping, max(self.mapping.size, control_of(self.mapping).size))
            return self.fail(error, "the file cannot grow")
        if not self.reach(size):
            return False
        atomic_write64(&control_of(self.mapping).size, size)
        return True

    def _begin_opening(self, int descriptor, str path not None, /):
        """Wait until no other process is opening the file. Return whether none has it open."""
        cdef double slept = 0
        cdef bytes name = os.fsencode(path)
        cdef uint64_t seed = int.from_bytes(os.urandom(8), "little")
        self.path = path
        watch_mappings()
        check(mapping_open(self.mapping, descriptor, name), path)
        cdef int error = mapping_begin_opening(self.mapping)
        while error in (EAGAIN, EACCES):
            most = longest_wait + mapping_file_size(self.mapping) // CHECKED_A_SECOND
            slept, error = sleep_on(path, slept, most), mapping_begin_opening(self.mapping)
        check(error or mapping_take_ticket(self.mapping, seed), path)
        return not are_tickets_held(self.mapping, FIRST_TICKET, 0)

    def _allocate(self, uint64_t size, /):
        cdef int error
        with nogil:
            error = mapping_allocate(self.mapping, 0, size)
        check(error, self.path)

    def _map(self, uint64_t identity, uint64_t size, uint64_t tail_at=IDENTITY_AT, /):
        lock_acquire(&self.lock)
        self.tail_at = tail_at
        self.identity, self.mapping.is_usable = identity, self.reach(size)
        leave(self)

    def _end_opening(self):
        check(mapping_end_opening(self.mapping), self.path)

    def _duplicate_descriptor(self):
        enter(self)
        cdef int descriptor = 0
        if mapping_file_size(self.mapping) < self.mapping.size:
            self.fail(DAMAGED, "it is cut short")
        else:
            descriptor = mapping_duplicate(self.mapping)
        if descriptor < 0:
            self.fail(-descriptor, "the file cannot be opened again")
        leave(self)
        return descriptor

    def close(self):
        lock_acquire(&self.lock)
        mapping_close(self.mapping)
        lock_release(&self.lock)
