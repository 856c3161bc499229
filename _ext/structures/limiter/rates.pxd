"""What both algorithms take and give. Times are in any one unit, and never step back."""

from libc.math cimport fabs
from libc.stdint cimport int64_t


cdef extern from *:
    const double LEVEL_TOLERANCE "1e-9"  # in GCRA, a hit that misses by less passes

cdef enum:
    MAX_RATES = 16

ctypedef struct Rate:
    int64_t limit
    double window
    int64_t burst

ctypedef struct Rates:  # a hit must fit them all
    size_t count
    double longest  # after this long without a hit, a key is as good as new
    Rate each[MAX_RATES]

ctypedef struct Outcome:  # a Decision's fields
    bint allowed
    int64_t remaining
    double retry_after
    double reset_after
    int64_t binding_limit  # with several rates, that of the one which binds; otherwise 0
    double binding_reset   # and its own wait or, if that is 0 or infinite, its `reset_after`

ctypedef struct Standing:  # under one rate alone
    int64_t limit
    int64_t remaining
    double wait
    double reset


cdef inline void add_rate(Rates* rates, Rate rate) noexcept nogil:
    rates.each[rates.count] = rate
    rates.count += 1
    rates.longest = max(rates.longest, rate.window * max(1.0, <double>rate.burst / rate.limit))


cdef inline Standing tighter(Standing one, Standing other) noexcept nogil:
    """The one that binds: it has less remaining, or else a longer wait, or else a later reset."""
    if one.remaining != other.remaining:
        return one if one.remaining < other.remaining else other
    if one.wait != other.wait:
        return one if one.wait > other.wait else other
    return one if one.reset >= other.reset else other


cdef inline double wait_for_expiry(double stamp, double window, double now) noexcept nogil:
    """A wait after which `stamp` is surely outside the window, however the sums round."""
    cdef double wait = max(0.0, window - (now - stamp)), nudge = 1e-16 * (fabs(now) + window)
    while now + wait - window < stamp:
        wait += nudge
        nudge = 2 * nudge + 1e-300
    return wait
