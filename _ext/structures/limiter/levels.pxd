"""The core of GCRA: each rate has a level that hits raise and time drains.

Keeping a level beside the time of the last hit, not folded into it, makes a burst exact at any
clock reading. The caller owns the memory; a new key has levels of zero at the present time.
"""

from libc.math cimport INFINITY, floor
from libc.stdint cimport INT64_MAX, int64_t

from .rates cimport LEVEL_TOLERANCE, MAX_RATES, Outcome, Rate, Rates, Standing, tighter


cdef extern from *:
    const double HIGHEST_LEVEL "18014398509481984.0"  # 2^54; only settling goes above the burst

ctypedef struct Levels:  # it needs only as many levels as there are rates
    double last
    double each[MAX_RATES]


cdef inline double level_at(double level, double elapsed, const Rate* rate) noexcept nogil:
    return max(0.0, level - elapsed * rate.limit / rate.window)


cdef inline double drain_time(const Levels* levels, const Rates* rates) noexcept nogil:
    """How long after its last hit a key is as good as new."""
    cdef double longest = rates.longest
    cdef size_t i
    for i in range(rates.count):
        longest = max(longest, levels.each[i] * rates.each[i].window / rates.each[i].limit)
    return longest


cdef inline Outcome gcra_judge(
    Levels* stored, const Rates* rates, double now, int64_t cost, bint charge
) noexcept nogil:
    """Only a hit that passes, with `charge`, changes what is stored."""
    cdef Outcome outcome = Outcome(True, INT64_MAX, 0, 0, 0, 0)
    cdef Standing own, binding = Standing(0, INT64_MAX, 0, 0)
    cdef double levels[MAX_RATES]
    cdef double waits[MAX_RATES]
    cdef double excess, elapsed = now - stored.last
    cdef const Rate* rate
    cdef size_t i
    for i in range(rates.count):
        rate = &rates.each[i]
        levels[i], waits[i] = level_at(stored.each[i], elapsed, rate), 0
        if levels[i] + cost > rate.burst + LEVEL_TOLERANCE:
            outcome.allowed = False
            excess = INFINITY if cost > rate.burst else levels[i] + cost - rate.burst
            waits[i] = excess * (rate.window / rate.limit)
            outcome.retry_after = max(outcome.retry_after, waits[i])
    for i in range(rates.count):
        rate = &rates.each[i]
        if outcome.allowed and charge:
            levels[i] += cost
            stored.last, stored.each[i] = now, levels[i]
        excess = max(0.0, floor(rate.burst - levels[i] + LEVEL_TOLERANCE))
        own = Standing(rate.limit, <int64_t>excess, waits[i], levels[i] * rate.window / rate.limit)
        outcome.remaining = min(outcome.remaining, own.remaining)
        outcome.reset_after = max(outcome.reset_after, own.reset)
        if rates.count > 1:
            binding = tighter(binding, own)
    outcome.binding_limit = binding.limit
    outcome.binding_reset = binding.wait if 0 < binding.wait < INFINITY else binding.reset
    return outcome
