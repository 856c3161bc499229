"""The core of the sliding window: one key's admitted hits, oldest first, in a ring.

Hits    Each has its time and the cost admitted before it, modulo 2^32, so the cost in any window is
        one subtraction. All of a limiter's rates share the one log.
Memory  A `HitLog` and an array of `capacity` hits, which the caller owns and may move between
        calls. All zeros is an empty log. Before it appends to a full one, the caller enlarges it.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memmove

from .rates cimport Outcome, Rates
from .sliding cimport History, window_judge


cdef extern from *:
    const int64_t LARGEST_LIMIT "(1LL << 31)"  # costs are summed in 32 bits

cdef packed struct SavedHit:
    double time
    uint32_t cost

cdef packed struct LoggedHit:
    double time
    uint32_t cost_before

ctypedef struct HitLog:
    uint32_t first
    uint32_t count
    uint32_t capacity
    uint32_t total

ctypedef struct Ring:  # where this process finds a log
    HitLog* log
    LoggedHit* hits


cdef inline LoggedHit* hit_at(Ring ring, size_t rank) noexcept nogil:
    cdef size_t at = ring.log.first + rank
    return ring.hits + (at if at < ring.log.capacity else at - ring.log.capacity)


cdef inline uint32_t cost_from(Ring ring, size_t rank) noexcept nogil:
    return ring.log.total - hit_at(ring, rank).cost_before if rank < ring.log.count else 0


cdef inline uint32_t cost_at(Ring ring, size_t rank) noexcept nogil:
    return cost_from(ring, rank) - cost_from(ring, rank + 1)


cdef inline void log_drop(Ring ring, size_t oldest) noexcept nogil:
    if oldest:
        ring.log.first = hit_at(ring, oldest) - ring.hits
        ring.log.count -= oldest


cdef inline double newest_time(Ring ring) noexcept nogil:
    return hit_at(ring, ring.log.count - 1).time if ring.log.count else -INFINITY


cdef inline size_t rank_after(Ring ring, double start) noexcept nogil:
    """The first hit later than `start`. It is mostly among the oldest, so the search gallops."""
    cdef size_t middle, low = 0, high = 0
    while high < ring.log.count and hit_at(ring, high).time <= start:
        low, high = high + 1, min(2 * high + 1, <size_t>ring.log.count)
    while low < high:
        middle = (low + high) // 2
        if hit_at(ring, middle).time <= start:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline int64_t ring_cost_after(const void* ring, double start) noexcept nogil:
    return cost_from((<Ring*>ring)[0], rank_after((<Ring*>ring)[0], start))


cdef inline double ring_last_to_leave(const void* hits, int64_t room) noexcept nogil:
    cdef Ring ring = (<Ring*>hits)[0]
    cdef size_t low = 1, high = ring.log.count, middle = low  # mostly, the oldest will do
    while low < high:
        if cost_from(ring, middle) <= room:
            high = middle
        else:
            low = middle + 1
        middle = (low + high) // 2
    return hit_at(ring, low - 1).time


cdef inline Outcome log_judge(
    Ring ring, const Rates* rates, double now, int64_t cost, bint charge, bint explain
) noexcept nogil:
    """Drop the hits that have left every window, and decide as `window_judge` does."""
    log_drop(ring, rank_after(ring, now - rates.longest))
    cdef History history = History(&ring, newest_time(ring), ring_cost_after, ring_last_to_leave)
    return window_judge(history, rates, now, cost, charge, explain)


cdef inline void log_append(Ring ring, double time, uint32_t cost) noexcept nogil:
    hit_at(ring, ring.log.count)[0] = LoggedHit(time, ring.log.total)
    ring.log.count += 1
    ring.log.total += cost


cdef inline size_t next_capacity(const HitLog* log, const Rates* rates) noexcept nogil:
    """What a full log should grow to. It needs no more hits than the highest limit."""
    cdef size_t i, most = 0, grown = log.count + max(2, min(log.count, 128), log.count // 4)
    for i in range(rates.count):
        most = max(most, <size_t>rates.each[i].limit)
    return min(grown, most) if log.count < most else grown


cdef inline void log_enlarged(Ring ring, size_t capacity) noexcept nogil:
    """Carry on in a full log whose array now has room for `capacity`."""
    cdef size_t first = ring.log.first, older = ring.log.capacity - first
    if first:
        ring.log.first = capacity - older
        memmove(ring.hits + ring.log.first, ring.hits + first, older * sizeof(LoggedHit))
    ring.log.capacity = capacity


cdef inline void log_move(Ring ring, LoggedHit* hits, size_t capacity) noexcept nogil:
    """Carry on in another array."""
    cdef size_t rank
    for rank in range(ring.log.count):
        hits[rank] = hit_at(ring, rank)[0]
    ring.log.first, ring.log.capacity = 0, capacity


cdef inline void log_save(Ring ring, SavedHit* saved) noexcept nogil:
    cdef size_t i
    for i in range(ring.log.count):
        saved[i] = SavedHit(hit_at(ring, i).time, cost_at(ring, i))
