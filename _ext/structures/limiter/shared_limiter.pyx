"""The limiter in a shared file: one set of rates, on a table of records (limit_records.pxd)."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t

from .arguments cimport whole
from .hashes cimport murmur3_finish
from .hit_log cimport LARGEST_LIMIT, HitLog, Ring, SavedHit, log_save
from .holds cimport Hold
from .items cimport Item, read_item
from .levels cimport Levels, drain_time
from .limit_records cimport (
    LEVELS,
    WINDOW,
    Hit,
    are_sound_levels,
    is_sound_window,
    levels_size,
    record_hit,
    record_settle,
    ring_in,
)
from .limiter cimport Ticket, checked_rates, decision_of
from .rates cimport Outcome, Rates, wait_for_expiry
from .records cimport Key, Place, Table
from .shared_table cimport SharedTable

from probds._native import limiter as plain

cdef object ONE = 1


cdef inline Outcome decide(
    SharedLimiterBase limiter, key, cost, bint charge, bint explain, Hold* hold
) except *:
    cdef Hit hit
    cdef Item item
    hit.cost = 1 if cost is ONE else whole(cost, "cost", 1, INT64_MAX)
    hit.rates, hit.charge, hit.explain, hit.hold = &limiter.rates, charge, explain, hold
    key = read_item(key, &item)
    cdef Key hashed = limiter.key(item.span, limiter.kind)
    cdef Table* table = &limiter.table
    limiter.begin()
    cdef double now = table.now
    if hold:
        limiter.epochs += 1
        hold.time, hold.cost = now, hit.cost
        hold.epoch = murmur3_finish(limiter.mapping.ticket + limiter.epochs) | 1
    while not record_hit(table, hashed, &hit) and limiter.make_room():
        pass
    limiter.end()
    if explain and hashed.kind == LEVELS and 0 < hit.outcome.retry_after < INFINITY:
        hit.outcome.retry_after = wait_for_expiry(now, hit.outcome.retry_after, now)
    return hit.outcome


cdef class SharedLimiterBase(SharedTable):
    cdef Rates rates
    cdef uint8_t kind
    cdef uint64_t epochs

    @staticmethod
    def _check_rates(bint is_gcra, rates, /):
        checked_rates(rates, plain.MAX_COUNT if is_gcra else LARGEST_LIMIT)

    def _set_rates(self, bint is_gcra, rates, /):
        """`rates` are (limit, window, burst)."""
        self.rates = checked_rates(rates, plain.MAX_COUNT if is_gcra else LARGEST_LIMIT)
        self.kind = LEVELS if is_gcra else WINDOW

    cdef bint is_sound(self, uint8_t kind, Place place, double now) noexcept:
        cdef double life = self.rates.longest
        if kind != self.kind or (kind == WINDOW and not is_sound_window(place, now)):
            return False
        if kind == LEVELS:
            if not are_sound_levels(place, &self.rates, now):
                return False
            life = drain_time(<Levels*>place.state, &self.rates)
        return place.record.expiry <= now + 2 * life + 1

    cdef bytes dump_state(self, Place place):
        if self.kind == LEVELS:
            return place.state[:levels_size(&self.rates)]
        cdef HitLog log
        cdef Ring ring = ring_in(place, &log)
        cdef bytes data = PyBytes_FromStringAndSize(NULL, log.count * sizeof(SavedHit))
        log_save(ring, <SavedHit*>PyBytes_AS_STRING(data))
        return data

    def allow(self, key, cost=1):
        return decide(self, key, cost, True, False, NULL).allowed

    def hit(self, key, cost=1):
        return decision_of(decide(self, key, cost, True, True, NULL))

    def peek(self, key, cost=1):
        return decision_of(decide(self, key, cost, False, True, NULL))

    def _reserve(self, key, cost, /):
        cdef Ticket ticket = Ticket.__new__(Ticket)
        return decision_of(decide(self, key, cost, True, True, &ticket.hold)), ticket

    def _settle(self, key, Ticket ticket not None, int64_t actual, /):
        cdef Item item
        key = read_item(key, &item)
        cdef Key hashed = self.key(item.span, self.kind)
        self.begin()
        while not record_settle(&self.table, hashed, &self.rates, &ticket.hold, actual):
            if not self.make_room():
                break
        self.end()

    def reset(self, key, /):
        cdef Item item
        key = read_item(key, &item)
        self.remove(self.key(item.span, self.kind))

    @property
    def _rates(self):
        return [(r.limit, r.window, r.burst) for r in self.rates.each[:self.rates.count]]
