"""The time of a table that several processes share. It never steps back, nor stands still for good.

System  A process adds an offset to its monotonic clock. Those on one boot and in one time namespace
        take the same offset. Any other finds its own by the wall clock, once.
Own     A user's clock is the time as it is, unless it has stepped back. The system's time then
        carries on from where that clock was, until it has caught up. Correcting it by an offset
        instead would let clocks that disagree drive each other on.

All of these run under the table's lock, with `uptime` read under it too: an older reading would
look like a clock that is behind.
"""

from libc.math cimport fabs
from libc.stdint cimport uint64_t


cdef extern from *:
    const double TIME_RANGE "1099511627776.0"  # 2^40 seconds, where a double still holds a ms
    const double LEAST_STEP "0.001"            # a clock that is behind by less is only rounded

ctypedef struct Times:
    double latest
    uint64_t clock_id  # of the boot and the time namespace that `offset` is for
    double offset
    double wall_lead   # the wall clock less the system's time
    double own_lead    # a user's clock less the system's time, when it was last the time


cdef inline bint are_in_range(const Times* times) noexcept nogil:
    cdef double leads = fabs(times.offset) + fabs(times.wall_lead) + fabs(times.own_lead)
    return fabs(times.latest) + leads < 16 * TIME_RANGE


cdef inline bint is_behind(double reading, double latest) noexcept nogil:
    return reading < latest - LEAST_STEP


cdef inline double caught_up(double offset, double reading, double latest) noexcept nogil:
    """An offset with which the reading is not behind."""
    return latest - reading if is_behind(reading + offset, latest) else offset


cdef inline double own_time(
    Times* times, double reading, double latest_before, double system_time
) noexcept nogil:
    """`latest_before` is from before the user's clock was read."""
    if not is_behind(reading, latest_before):
        if reading >= times.latest:
            times.own_lead = reading - system_time
        return reading
    times.own_lead = caught_up(times.own_lead, system_time, times.latest)
    return system_time + times.own_lead
