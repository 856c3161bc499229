"""The core of settling: changing the cost of a hit that was admitted earlier.

Window  The hit keeps its time, and is known by that and its cost; two that agree in both are as
        good as each other. If it has left any rate's window, what it cost above the estimate is a
        new hit, so that no rate misses it.
GCRA    What it cost above the estimate raises the levels now. A refund is at most what is surely
        left of the hit, taking levels to drain oldest first. Any refund since may have been of an
        older hit, and so have brought this one forward, which is why a `Ledger` sums them.
"""

from libc.stdint cimport UINT32_MAX, int64_t, uint32_t, uint64_t

from .hit_log cimport (
    LARGEST_LIMIT,
    LoggedHit,
    Ring,
    cost_at,
    cost_from,
    hit_at,
    log_drop,
    rank_after,
)
from .levels cimport HIGHEST_LEVEL, Levels, level_at
from .rates cimport MAX_RATES, Rates


ctypedef struct Ledger:  # of a key that has had a reservation; it needs a sum for each rate only
    uint64_t epoch  # never 0, and another after the key is reset
    double refunded[MAX_RATES]

ctypedef struct Hold:  # what the caller keeps of a reservation
    double time
    int64_t cost
    uint64_t epoch
    double marks[MAX_RATES]  # each level just after the hit, plus its refunds until then

ctypedef struct Correction:
    int64_t change
    size_t rank  # the log's count, for a new hit

# Replaces one hit. The log is valid after each, with the change at worst on a later hit.
ctypedef void (*StoreHit)(void* context, LoggedHit* slot, LoggedHit hit) noexcept nogil


cdef inline size_t rank_of(Ring ring, const Hold* hold) noexcept nogil:
    """The log's count, if the hit is no longer there."""
    cdef size_t rank = rank_after(ring, hold.time)
    while rank and hit_at(ring, rank - 1).time == hold.time:
        rank -= 1
        if cost_at(ring, rank) == hold.cost:
            return rank
    return ring.log.count


cdef inline Correction log_correction(
    Ring ring, const Rates* rates, double now, const Hold* hold, bint is_held, int64_t actual
) noexcept nogil:
    """Drop the hits that no longer matter, and say what is to change."""
    log_drop(ring, rank_after(ring, now - rates.longest))
    cdef size_t i, rank = rank_of(ring, hold) if is_held else ring.log.count
    cdef int64_t change = actual - hold.cost
    if change <= 0:
        return Correction(change if rank < ring.log.count else 0, rank)
    for i in range(rates.count):
        if hold.time <= now - rates.each[i].window:
            rank = ring.log.count
    # Costs are summed in 32 bits. Beyond any limit, neither more nor older ones change an answer.
    change = min(change, LARGEST_LIMIT - (hold.cost if rank < ring.log.count else 0))
    while cost_from(ring, 0) + change > UINT32_MAX:
        log_drop(ring, 1)
        if not rank:
            return Correction(0, 0)
        rank -= 1
    return Correction(change, rank)


cdef inline void log_raise(
    Ring ring, Correction correction, StoreHit store, void* context
) noexcept nogil:
    """Move back to its hit a cost that the caller has added to the log's total."""
    cdef LoggedHit* slot
    cdef size_t rank
    for rank in range(<size_t>ring.log.count - 1, correction.rank, -1):
        slot = hit_at(ring, rank)
        store(context, slot, LoggedHit(slot.time, slot.cost_before + correction.change))


cdef inline void log_lower(
    Ring ring, Correction correction, StoreHit store, void* context
) noexcept nogil:
    """Move a refund on to the newest hit, and take it off. A hit of no cost goes with it."""
    cdef uint32_t refund = -correction.change
    cdef bint is_removed = refund == cost_at(ring, correction.rank)
    cdef LoggedHit* slot
    cdef LoggedHit lowered
    cdef size_t rank
    for rank in range(correction.rank + 1, ring.log.count):
        slot = hit_at(ring, rank)
        lowered = LoggedHit(slot.time, slot.cost_before - refund)
        if is_removed:  # it changes places with this one
            store(context, hit_at(ring, rank - 1), lowered)
            lowered.cost_before += cost_at(ring, rank)
        store(context, slot, lowered)
    ring.log.count -= is_removed
    ring.log.total -= refund


cdef inline size_t ledger_size(const Rates* rates) noexcept nogil:
    return 8 + 8 * rates.count


cdef inline void mark_levels(
    Hold* hold, const Levels* levels, const Ledger* ledger, const Rates* rates
) noexcept nogil:
    cdef size_t i
    for i in range(rates.count):
        hold.marks[i] = levels.each[i] + ledger.refunded[i]


cdef inline void gcra_settle(
    Levels* levels, Ledger* ledger, const Rates* rates, double now, const Hold* hold, int64_t actual
) noexcept nogil:
    """`ledger` is NULL if the key has been reset or forgotten since."""
    cdef double level, left, refund
    cdef size_t i
    for i in range(rates.count):
        level = level_at(levels.each[i], now - levels.last, &rates.each[i])
        if actual > hold.cost:
            level = min(level + (actual - hold.cost), HIGHEST_LEVEL)
        elif ledger:
            left = max(<double>hold.cost, hold.marks[i] - ledger.refunded[i])
            left = level_at(left, now - hold.time, &rates.each[i])
            refund = min(<double>(hold.cost - actual), left, level)
            level -= refund
            ledger.refunded[i] += refund
        levels.each[i] = level
    levels.last = now
