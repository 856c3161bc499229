"""The owners of the sliding window: the plain limiter, and a server's sorted set for RL.HIT."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from libc.math cimport INFINITY, ceil, isfinite
from libc.stdint cimport int64_t

from .hit_log cimport (
    LARGEST_LIMIT,
    HitLog,
    LoggedHit,
    Ring,
    SavedHit,
    log_append,
    log_enlarged,
    log_judge,
    log_move,
    log_save,
    next_capacity,
)
from .holds cimport Correction, Hold, Ledger, log_correction, log_lower, log_raise
from .limiter cimport LimiterBase
from .memory cimport allocate, reallocate, release, try_allocate
from .rates cimport Outcome, Rate, Rates, add_rate
from .sliding cimport History, LastToLeave, window_judge

cdef object NEVER  # a C variable, so that this module does not export the name too
from probds._native.limiter import NEVER


cdef extern from "Python.h":
    void raise_pending "PyErr_Occurred" () except *


ctypedef struct Window:  # a key's state
    LoggedHit last  # its time is the last hit's, and it is all the array that a log of one needs
    HitLog log
    LoggedHit* hits


cdef inline Ring ring_of(Window* window) noexcept:
    cdef LoggedHit* hits = window.hits if window.hits else &window.last
    return Ring(&window.log, hits)


cdef inline size_t array_size(size_t capacity) noexcept:
    return capacity * sizeof(LoggedHit) if capacity > 1 else 0


cdef inline void store_hit(void* _context, LoggedHit* slot, LoggedHit hit) noexcept nogil:
    slot[0] = hit


cdef class SlidingWindowLimiterBase(LimiterBase):
    def __dealloc__(self):
        self.forget_all()

    cdef int64_t max_limit(self) noexcept:
        return LARGEST_LIMIT

    cdef size_t state_size(self, size_t rate_count) noexcept:
        return sizeof(Window)

    cdef int enlarge(self, Window* window, size_t capacity) except -1:
        cdef size_t size = array_size(window.log.capacity)
        cdef LoggedHit* hits
        if size:
            window.hits = <LoggedHit*>reallocate(window.hits, size, array_size(capacity))
            log_enlarged(ring_of(window), capacity)
        elif capacity > 1:
            hits = <LoggedHit*>allocate(array_size(capacity))
            log_move(ring_of(window), hits, capacity)
            window.hits = hits
        window.log.capacity = capacity
        self.extra_bytes += array_size(capacity) - size
        return 0

    cdef void shrink(self, Window* window) noexcept:
        cdef Window old = window[0]
        cdef size_t capacity = max(2, next_capacity(&window.log, &self.rates))
        cdef LoggedHit* hits = <LoggedHit*>try_allocate(capacity * sizeof(LoggedHit))
        if hits:
            log_move(ring_of(window), hits, capacity)
            window.hits = hits
            self.extra_bytes += capacity * sizeof(LoggedHit)
            self.release_state(&old)

    cdef Outcome judge(self, void* state, int64_t cost, bint charge, bint explain) except *:
        cdef Window* window = <Window*>state
        cdef Ring ring = ring_of(window)
        cdef Outcome outcome = Outcome(False, 0, 0, 0, 0, 0)
        if explain:
            outcome = log_judge(ring, &self.rates, self.latest, cost, charge, True)
        else:  # so that the compiler leaves out all else
            outcome.allowed = log_judge(ring, &self.rates, self.latest, cost, charge, False).allowed
        if window.log.count + 2 < window.log.capacity // 4:
            self.shrink(window)
        if charge and outcome.allowed:
            self.append(window, cost)
        return outcome

    @cython.final
    cdef inline int append(self, Window* window, int64_t cost) except -1:
        if window.log.count == window.log.capacity:
            self.enlarge(window, next_capacity(&window.log, &self.rates) if window.log.count else 1)
        log_append(ring_of(window), self.latest, cost)
        window.last.time = self.latest
        return 0

    cdef int correct(self, void* state, Ledger* ledger, const Hold* hold, int64_t actual) except -1:
        cdef Ring ring = ring_of(<Window*>state)
        cdef Correction correction = log_correction(
            ring, &self.rates, self.latest, hold, ledger != NULL, actual
        )
        if correction.change < 0:
            log_lower(ring, correction, store_hit, NULL)
        elif correction.change and correction.rank == ring.log.count:
            self.append(<Window*>state, correction.change)
        elif correction.change:
            ring.log.total += correction.change
            log_raise(ring, correction, store_hit, NULL)
        return 0

    cdef void release_state(self, void* state) noexcept:
        cdef Window* window = <Window*>state
        cdef size_t size = array_size(window.log.capacity)
        self.extra_bytes -= size
        release(window.hits, size)
        window.log, window.hits = HitLog(0, 0, 0, 0), NULL

    cdef bytes dump_state(self, void* state):
        cdef Ring ring = ring_of(<Window*>state)
        cdef bytes data = PyBytes_FromStringAndSize(NULL, ring.log.count * sizeof(SavedHit))
        log_save(ring, <SavedHit*>PyBytes_AS_STRING(data))
        return data

    cdef int load_state(self, void* state, bytes data) except -1:
        cdef Window* window = <Window*>state
        cdef const SavedHit* saved = <const SavedHit*>PyBytes_AS_STRING(data)
        cdef size_t i, count = len(data) // sizeof(SavedHit)
        if not 0 < count <= self.max_limit() or len(data) % sizeof(SavedHit):
            raise ValueError("a key's state has the wrong length")
        window.last.time = -INFINITY
        for i in range(count):
            if not (isfinite(saved[i].time) and window.last.time <= saved[i].time <= self.latest):
                raise ValueError("its times are out of order")
            window.last.time = saved[i].time
        self.enlarge(window, count)
        for i in range(count):
            log_append(ring_of(window), saved[i].time, saved[i].cost)
        return 0


ctypedef struct ZsetHits:
    PyObject* zset
    int64_t used


cdef int64_t zset_cost_after(const void* hits, double _start) noexcept nogil:
    return (<ZsetHits*>hits).used


cdef double zset_last_to_leave(const void* hits, int64_t room) except *:
    return ceil((<object>(<ZsetHits*>hits).zset).score_at(-1 - room))


def window_step(
    zset, int64_t used, double newest, double now, int64_t limit, double window, int64_t cost,
    bint charge, /,
):
    """Return RL.HIT's reply, from a member for each unit of cost, `used` in the window."""
    cdef ZsetHits hits = ZsetHits(<PyObject*>zset, used)
    cdef Rates rates
    rates.count = rates.longest = 0
    add_rate(&rates, Rate(limit, window, limit))
    # This thread has the GIL, and with one rate the core calls nothing after a failure.
    cdef LastToLeave last_to_leave = <LastToLeave><void*>zset_last_to_leave
    cdef History history = History(&hits, newest, zset_cost_after, last_to_leave)
    cdef Outcome outcome = window_judge(history, &rates, now, cost, charge, True)
    raise_pending()
    retry_after = NEVER if outcome.retry_after == INFINITY else <int64_t>outcome.retry_after
    return [<int>outcome.allowed, outcome.remaining, retry_after, <int64_t>outcome.reset_after]
