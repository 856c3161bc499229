from libc.stdint cimport int64_t, uint32_t, uint64_t

from .compat cimport Span
from .holds cimport Hold, Ledger
from .locks cimport Lock
from .members cimport Members, Ref
from .memory cimport Drain
from .rates cimport Outcome, Rates


cdef class Ticket:
    cdef Hold hold


cdef class LimiterBase:
    cdef Lock lock
    cdef Members keys
    cdef readonly object _clock
    cdef double offset  # from the clock to the limiter's time
    cdef double latest
    cdef double next_sweep
    cdef Ref sweeping        # the next key to look at, or 0 between sweeps
    cdef bint is_compacting
    cdef size_t extra_bytes  # that states hold outside the table
    cdef Drain drain         # of those
    cdef Rates rates
    cdef Members ledgers     # of the keys that have had a reservation
    cdef uint64_t epochs

    # An algorithm fills these in. A key's state starts with the time of its last hit, as a double,
    # and for a new key that is the present and the rest is zeros.
    cdef int64_t max_limit(self) noexcept
    cdef size_t state_size(self, size_t rate_count) noexcept
    cdef Outcome judge(self, void* state, int64_t cost, bint charge, bint explain) except *
    cdef void mark(self, void* state, const Ledger* ledger, Hold* hold) noexcept
    cdef int correct(self, void* state, Ledger* ledger, const Hold* hold, int64_t actual) except -1
    cdef double lifetime(self, void* state) noexcept
    cdef void release_state(self, void* state) noexcept
    cdef bytes dump_state(self, void* state)
    cdef int load_state(self, void* state, bytes data) except -1

    cdef double read_clock(self) except? -1
    cdef int insert(self, Span key, uint32_t hash, void* state) except -1
    cdef Ledger* open_ledger(self, Span key) except NULL
    cdef void close_ledger(self, Span key) noexcept
    cdef void forget(self, Ref ref) noexcept
    cdef void forget_all(self) noexcept
    cdef void sweep(self) noexcept
    cdef void forget_idle(self) noexcept


cdef object decision_of(Outcome outcome)
cdef Rates checked_rates(rates, int64_t max_limit) except *
