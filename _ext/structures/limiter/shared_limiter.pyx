"""The limiter in a shared file: one set of rates, on a table of records (limit_records.pxd)."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, uint8_t

from .arguments cimport whole
from .hit_log cimport LARGEST_LIMIT, HitLog, Ring, SavedHit, log_save
from .items cimport Item, read_item
from .limit_records cimport (
    LEVELS,
    WINDOW,
    Hit,
    are_sound_levels,
    is_sound_window,
    levels_size,
    record_hit,
    ring_in,
)
from .limiter cimport checked_rates, decision_of
from .rates cimport Outcome, Rates, wait_for_expiry
from .records cimport Key, Place, Table
from .shared_table cimport SharedTable

from probds._native import limiter as plain

cdef object ONE = 1


cdef inline Outcome decide(
    SharedLimiterBase limiter, key, cost, bint charge, bint explain
) except *:
    cdef Hit hit
    cdef Item item
    hit.cost = 1 if cost is ONE else whole(cost, "cost", 1, INT64_MAX)
    hit.rates, hit.charge, hit.explain = &limiter.rates, charge, explain
    key = read_item(key, &item)
    cdef Key hashed = limiter.key(item.span, limiter.kind)
    cdef Table* table = &limiter.table
    limiter.begin()
    cdef double now = table.now
    while not record_hit(table, hashed, &hit) and limiter.make_room():
        pass
    limiter.end()
    if explain and hashed.kind == LEVELS and 0 < hit.outcome.retry_after < INFINITY:
        hit.outcome.retry_after = wait_for_expiry(now, hit.outcome.retry_after, now)
    return hit.outcome


cdef class SharedLimiterBase(SharedTable):
    cdef Rates rates
    cdef uint8_t kind

    @staticmethod
    def _check_rates(bint is_gcra, rates, /):
        checked_rates(rates, plain.MAX_COUNT if is_gcra else LARGEST_LIMIT)

    def _set_rates(self, bint is_gcra, rates, /):
        """`rates` are (limit, window, burst)."""
        self.rates = checked_rates(rates, plain.MAX_COUNT if is_gcra else LARGEST_LIMIT)
        self.kind = LEVELS if is_gcra else WINDOW

    cdef bint is_sound(self, uint8_t kind, Place place, double now) noexcept:
        if kind != self.kind or not place.record.expiry <= now + 2 * self.rates.longest + 1:
            return False
        if kind == WINDOW:
            return is_sound_window(place, now)
        return are_sound_levels(place, &self.rates, now)

    cdef bytes dump_state(self, Place place):
        if self.kind == LEVELS:
            return place.state[:levels_size(&self.rates)]
        cdef HitLog log
        cdef Ring ring = ring_in(place, &log)
        cdef bytes data = PyBytes_FromStringAndSize(NULL, log.count * sizeof(SavedHit))
        log_save(ring, <SavedHit*>PyBytes_AS_STRING(data))
        return data

    def allow(self, key, cost=1):
        return decide(self, key, cost, True, False).allowed

    def hit(self, key, cost=1):
        return decision_of(decide(self, key, cost, True, True))

    def peek(self, key, cost=1):
        return decision_of(decide(self, key, cost, False, True))

    def reset(self, key, /):
        cdef Item item
        key = read_item(key, &item)
        self.remove(self.key(item.span, self.kind))

    @property
    def _rates(self):
        return [(r.limit, r.window, r.burst) for r in self.rates.each[:self.rates.count]]
