"""The owners of GCRA's levels: the plain limiter, and a server's string for RL.GCRA."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .levels cimport Levels, gcra_judge
from .limiter cimport LimiterBase, decision_of
from .rates cimport Outcome, Rate, Rates, add_rate, wait_for_expiry


cdef class GCRALimiterBase(LimiterBase):
    cdef size_t state_size(self, size_t rate_count) noexcept:
        return 8 + 8 * rate_count

    cdef Outcome judge(self, void* state, int64_t cost, bint charge, bint explain) except *:
        cdef Outcome outcome = gcra_judge(<Levels*>state, &self.rates, self.latest, cost, charge)
        if explain and 0 < outcome.retry_after < INFINITY:
            outcome.retry_after = wait_for_expiry(self.latest, outcome.retry_after, self.latest)
        return outcome

    cdef bytes dump_state(self, void* state):
        return PyBytes_FromStringAndSize(<const char*>state, self.keys.value_size)

    cdef int load_state(self, void* state, bytes data) except -1:
        cdef size_t i
        if len(data) != self.keys.value_size:
            raise ValueError("a key's state has the wrong length")
        cdef Levels* levels = <Levels*>memcpy(state, <const char*>data, len(data))
        for i in range(self.rates.count):
            if not 0 <= levels.each[i] <= self.rates.each[i].burst + 1:
                raise ValueError("a level is out of range")
        if not (isfinite(levels.last) and levels.last <= self.latest):
            raise ValueError("its times are out of order")
        return 0


def gcra_step(
    double level, double elapsed, int64_t limit, double window, int64_t burst, int64_t cost, /
):
    """Charge a level that was stored `elapsed` ago. Return the decision, and the level to store."""
    cdef Levels levels
    cdef Rates rates
    levels.last, levels.each[0] = 0, level
    rates.count = rates.longest = 0
    add_rate(&rates, Rate(limit, window, burst))
    decision = decision_of(gcra_judge(&levels, &rates, elapsed, cost, True))
    return decision, levels.each[0]
