"""Time as an expiring filter counts it: in generations of 0.145 ttl.

A slot dies when the eighth generation after its own begins (cuckoo_table.h). That is from 1.015 to
1.16 ttl after its add, which leaves room for rounding on both sides of the promise. A clock that
steps back begins no generation until it has caught up.
"""

from libc.math cimport floor

from .cuckoo_chain cimport STAMPS


ctypedef struct Generations:
    double span
    double began  # the clock's reading at the start of the newest


cdef inline Generations generations_for(double ttl, double began) noexcept nogil:
    return Generations(0.145 * ttl, began)


cdef inline unsigned generations_due(const Generations* time, double now) noexcept nogil:
    """How many have begun since the newest, up to the number that ends every slot."""
    if now - time.began < time.span:
        return 0
    return <unsigned>min(floor((now - time.began) / time.span), <double>STAMPS)


cdef inline void begin_generations(Generations* time, unsigned due, double now) noexcept nogil:
    time.began = now if due == STAMPS else time.began + due * time.span
