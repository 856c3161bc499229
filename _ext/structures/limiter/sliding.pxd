"""The sliding window's decision, whatever keeps the hits: a ring, or a sorted set in a server.

A hit at t passes if, for each rate, the cost admitted in (t - window, t] leaves room for it.
"""

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t

from .rates cimport Outcome, Rate, Rates, Standing, tighter, wait_for_expiry


# The cost of the hits later than `start`.
ctypedef int64_t (*CostAfter)(const void* hits, double start) noexcept nogil
# The time of the newest hit that has to leave before the rest cost at most `room`.
ctypedef double (*LastToLeave)(const void* hits, int64_t room) noexcept nogil

ctypedef struct History:
    const void* hits
    double newest  # -inf without hits
    CostAfter cost_after
    LastToLeave last_to_leave


cdef inline Outcome window_judge(
    History history, const Rates* rates, double now, int64_t cost, bint charge, bint explain
) noexcept nogil:
    """With `charge`, the caller records a hit that passes. Only `explain` gives true waits."""
    cdef Outcome outcome = Outcome(True, INT64_MAX, 0, 0, 0, 0)
    cdef Standing binding = Standing(0, INT64_MAX, 0, 0)
    cdef const Rate* rate
    cdef int64_t room
    cdef double wait
    cdef size_t i
    for i in range(rates.count):
        rate = &rates.each[i]
        room, wait = rate.limit - history.cost_after(history.hits, now - rate.window), 0
        outcome.remaining = max(0, min(outcome.remaining, room))
        if cost > room:
            outcome.allowed, wait = False, INFINITY
            if explain and cost <= rate.limit:
                wait = history.last_to_leave(history.hits, rate.limit - cost)
                wait = wait_for_expiry(wait, rate.window, now)
            outcome.retry_after = max(outcome.retry_after, wait)
        if explain and rates.count > 1:
            binding = tighter(binding, Standing(rate.limit, max(0, room), wait, rate.window))
    outcome.binding_limit, outcome.binding_reset = binding.limit, binding.reset
    if charge and outcome.allowed:
        outcome.remaining -= cost
        outcome.reset_after = rates.longest
    elif explain:
        outcome.reset_after = wait_for_expiry(history.newest, rates.longest, now)
        if 0 < binding.wait < INFINITY:
            outcome.binding_reset = binding.wait
        elif binding.limit:
            outcome.binding_reset = wait_for_expiry(history.newest, binding.reset, now)
    return outcome
