"""Time as an expiring filter counts it: in generations of 0.145 ttl.

Life    A slot dies when the eighth generation after its own begins (cuckoo_table.h). That is from
        1.015 to 1.16 ttl after its add, which leaves room for rounding on both sides.
Behind  A clock that steps back begins no generation until it has caught up, since it may only be
        the times of a log that are out of order. But after one wild reading that could take years.
        So once it has run through a slot's whole life, over 32 ttl behind, it is followed.

A reading of NaN stands for none, and changes nothing.
"""

from libc.math cimport INFINITY, floor, isnan

from .cuckoo_chain cimport STAMPS


ctypedef struct Generations:
    double span
    double far
    double began  # the clock's reading at the start of the newest
    double behind_since  # the lowest of the readings that were far behind in a row, or infinity


cdef inline Generations generations_for(
    double ttl, double began, double behind_since
) noexcept nogil:
    return Generations(0.145 * ttl, 32 * ttl, began, behind_since)


cdef inline unsigned generations_due(const Generations* time, double now) noexcept nogil:
    """How many have begun since the newest, up to the number that ends every slot."""
    if not now - time.began >= time.span:
        return 0
    return <unsigned>min(floor((now - time.began) / time.span), <double>STAMPS)


cdef inline void begin_generations(Generations* time, unsigned due, double now) noexcept nogil:
    time.began = now if due == STAMPS else time.began + due * time.span


cdef inline void follow_if_far_behind(Generations* time, double now) noexcept nogil:
    if time.began - now > time.far:
        time.behind_since = min(time.behind_since, now)
        if now - time.behind_since > STAMPS * time.span:
            time.began, time.behind_since = now, INFINITY
    elif not isnan(now):
        time.behind_since = INFINITY
