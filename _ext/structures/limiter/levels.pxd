"""The core of GCRA: each rate has a level that hits raise and time drains.

Keeping a level beside the time of the last hit, not folded into it, makes a burst exact at any
clock reading. The caller owns the memory; a new key has levels of zero at the present time.
"""

from libc.math cimport INFINITY, floor
from libc.stdint cimport INT64_MAX, int64_t

from .rates cimport LEVEL_TOLERANCE, MAX_RATES, Outcome, Rate, Rates


ctypedef struct Levels:  # it needs only as many levels as there are rates
    double last
    double each[MAX_RATES]


cdef inline Outcome gcra_judge(
    Levels* stored, const Rates* rates, double now, int64_t cost, bint charge
) noexcept nogil:
    """Only a hit that passes, with `charge`, changes what is stored."""
    cdef Outcome outcome = Outcome(True, INT64_MAX, 0, 0)
    cdef double levels[MAX_RATES]
    cdef double excess, elapsed = now - stored.last
    cdef const Rate* rate
    cdef size_t i
    for i in range(rates.count):
        rate = &rates.each[i]
        levels[i] = max(0.0, stored.each[i] - elapsed * rate.limit / rate.window)
        if levels[i] + cost > rate.burst + LEVEL_TOLERANCE:
            outcome.allowed = False
            excess = INFINITY if cost > rate.burst else levels[i] + cost - rate.burst
            outcome.retry_after = max(outcome.retry_after, excess * (rate.window / rate.limit))
    for i in range(rates.count):
        rate = &rates.each[i]
        if outcome.allowed and charge:
            levels[i] += cost
            stored.last, stored.each[i] = now, levels[i]
        excess = max(0.0, floor(rate.burst - levels[i] + LEVEL_TOLERANCE))
        outcome.remaining = min(outcome.remaining, <int64_t>excess)
        outcome.reset_after = max(outcome.reset_after, levels[i] * rate.window / rate.limit)
    return outcome
