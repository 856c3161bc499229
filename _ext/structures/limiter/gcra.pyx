"""The owners of GCRA's levels: the plain limiter, and a server's string for RL.GCRA."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .holds cimport Hold, Ledger, gcra_settle, mark_levels
from .levels cimport HIGHEST_LEVEL, Levels, drain_time, gcra_judge
from .limiter cimport LimiterBase, decision_of
from .rates cimport Outcome, Rate, Rates, add_rate, wait_for_expiry


cdef class GCRALimiterBase(LimiterBase):
    cdef size_t state_size(self, size_t rate_count) noexcept:
        return 8 + 8 * rate_count

    cdef Outcome judge(self, void* state, int64_t cost, bint charge, bint explain) except *:
        cdef Levels* levels = <Levels*>state
        cdef Outcome outcome = Outcome(False, 0, 0, 0, 0, 0)
        if not explain:  # so that the compiler leaves out all else
            outcome.allowed = gcra_judge(levels, &self.rates, self.latest, cost, charge).allowed
            return outcome
        outcome = gcra_judge(levels, &self.rates, self.latest, cost, charge)
        if 0 < outcome.retry_after < INFINITY:
            outcome.retry_after = wait_for_expiry(self.latest, outcome.retry_after, self.latest)
        return outcome

    cdef void mark(self, void* state, const Ledger* ledger, Hold* hold) noexcept:
        mark_levels(hold, <Levels*>state, ledger, &self.rates)

    cdef int correct(self, void* state, Ledger* ledger, const Hold* hold, int64_t actual) except -1:
        gcra_settle(<Levels*>state, ledger, &self.rates, self.latest, hold, actual)
        return 0

    cdef double lifetime(self, void* state) noexcept:
        return drain_time(<Levels*>state, &self.rates)

    cdef bytes dump_state(self, void* state):
        return PyBytes_FromStringAndSize(<const char*>state, self.keys.value_size)

    cdef int load_state(self, void* state, bytes data) except -1:
        cdef size_t i
        if len(data) != self.keys.value_size:
            raise ValueError("a key's state has the wrong length")
        cdef Levels* levels = <Levels*>memcpy(state, <const char*>data, len(data))
        for i in range(self.rates.count):
            if not 0 <= levels.each[i] <= HIGHEST_LEVEL:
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
