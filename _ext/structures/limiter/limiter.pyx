"""What the plain limiters share: a table of keys, a clock and a lock. window.pyx and gcra.pyx each
add an algorithm.

Time    The limiter's time never steps back: it waits at its latest reading for the clock.
Idle    Once per longest window, a sweep starts over the keys, a few with each call. The table
        is compacted after it, likewise.
Holds   A key's ledger (holds.pxd) is in a second table, so that other keys pay nothing for it. It
        goes with the key, and is not saved.
Threads `lock` guards everything. The clock is read before it is acquired.
"""

import time

cimport cython
from cpython.time cimport monotonic
from libc.math cimport INFINITY, isfinite
from libc.stdint cimport INT64_MAX
from libc.string cimport memcpy, memset

from .arguments cimport in_seconds, whole
from .compaction cimport compaction_slide
from .holds cimport ledger_size
from .items cimport BYTES, Item, read_item
from .locks cimport lock_acquire, lock_release
from .members cimport (
    REMOVED,
    Slot,
    member_hash,
    member_value,
    members_find,
    members_init,
    members_insert,
    members_release,
    members_remove,
    members_remove_ref,
    members_shrink,
    members_size,
    next_record,
    record_key,
    record_type,
    wants_compaction,
)
from .memory cimport drain_free_blocks, drain_stop, merge_free_blocks
from .rates cimport LEVEL_TOLERANCE, MAX_RATES, Rate, add_rate
from .secret cimport secret

# Every limiter takes its limits from here: the plain ones, the commands and the scripts.
MAX_COUNT = 2**53  # of a limit or a burst, so that it is exact as a double
MAX_IN_REDIS = 2**52  # of counts and milliseconds there, so that a sum of two is exact too
MAX_COST_IN_REDIS = 1_000_000  # of one hit on a window, which keeps a member for each unit
NEVER = -1  # a command's reply, in place of an infinite wait
TOLERANCE = LEVEL_TOLERANCE

cdef enum:
    SWEEP_STEP = 8

cdef object system_clock = time.monotonic
cdef object ONE = 1


@cython.final
@cython.freelist(8)
cdef class Decision:
    cdef readonly bint allowed
    cdef readonly int64_t remaining
    cdef readonly double retry_after
    cdef readonly double reset_after
    cdef public int64_t _binding_limit
    cdef public double _binding_reset

    def __init__(self, bint allowed, int64_t remaining, double retry_after, double reset_after):
        self.allowed, self.remaining = allowed, remaining
        self.retry_after, self.reset_after = retry_after, reset_after

    cdef tuple fields(self):
        return self.allowed, self.remaining, self.retry_after, self.reset_after

    def __bool__(self):
        return self.allowed

    def __eq__(self, other):
        if not isinstance(other, Decision):
            return NotImplemented
        return self.fields() == (<Decision>other).fields()

    def __hash__(self):
        return hash(self.fields())

    def __reduce__(self):
        return Decision, self.fields()

    def __repr__(self):
        return "Decision(allowed=%r, remaining=%r, retry_after=%r, reset_after=%r)" % self.fields()


cdef object decision_of(Outcome outcome):
    cdef Decision decision = Decision.__new__(Decision)
    decision.allowed, decision.remaining = outcome.allowed, outcome.remaining
    decision.retry_after, decision.reset_after = outcome.retry_after, outcome.reset_after
    decision._binding_limit, decision._binding_reset = outcome.binding_limit, outcome.binding_reset
    return decision


@cython.final
cdef class Ticket:
    pass


cdef Rates checked_rates(rates, int64_t max_limit) except *:
    cdef Rates parsed
    parsed.count = parsed.longest = 0
    if not 0 < len(rates) <= MAX_RATES:
        raise ValueError(f"a limiter has from 1 to {MAX_RATES} rates, not {len(rates)}")
    for limit, window, burst in tuple(rates)[:MAX_RATES]:
        limit = whole(limit, "limit", 1, max_limit)
        add_rate(&parsed, Rate(limit, window, whole(burst, "burst", 1, MAX_COUNT)))
        if not 0 < window < INFINITY:
            raise ValueError(f"window must be above 0 and finite, not {window}")
    return parsed


def check_clock(clock, /):
    if not callable(clock):
        raise TypeError(f"clock must be a function that returns seconds, not {clock!r}")


cdef inline Outcome judge_key(
    LimiterBase limiter, Span key, int64_t cost, bint charge, bint explain
) except *:
    cdef double fresh[1 + MAX_RATES]
    cdef uint32_t hash = member_hash(&limiter.keys, key)
    cdef Slot* slot = members_find(&limiter.keys, key, hash)
    cdef void* state = member_value(&limiter.keys, slot.ref) if slot else new_state(limiter, fresh)
    cdef Outcome outcome = limiter.judge(state, cost, charge, explain)
    if charge and outcome.allowed and not slot:
        limiter.insert(key, hash, state)
    return outcome


cdef Outcome hold_key(LimiterBase limiter, Span key, int64_t cost, Hold* hold) except *:
    cdef Ledger* ledger = limiter.open_ledger(key)  # first, since it may run out of memory
    cdef void* state
    try:
        return judge_key(limiter, key, cost, True, True)
    finally:
        state = value_of(&limiter.keys, key)
        if state:
            hold.time, hold.cost, hold.epoch = limiter.latest, cost, ledger.epoch
            limiter.mark(state, ledger, hold)
        else:
            limiter.close_ledger(key)


cdef inline Outcome decide(
    LimiterBase limiter, key, cost, bint charge, bint explain, Hold* hold
) except *:
    """With a `hold`, a hit that passes is a reservation."""
    cdef int64_t amount = 1 if cost is ONE else whole(cost, "cost", 1, INT64_MAX)
    cdef Outcome outcome
    cdef Item item
    key = read_item(key, &item)
    cdef double behind, reading = limiter.read_clock()
    lock_acquire(&limiter.lock)
    try:
        limiter.latest = max(limiter.latest, reading)
        behind = limiter.latest - reading
        if limiter.latest >= limiter.next_sweep:
            limiter.sweep()
        if hold:
            outcome = hold_key(limiter, item.span, amount, hold)
        else:
            outcome = judge_key(limiter, item.span, amount, charge, explain)
    finally:
        lock_release(&limiter.lock)
    if explain and behind:
        outcome.retry_after += 0 if outcome.allowed else behind
        outcome.reset_after += behind if outcome.reset_after else 0
        outcome.binding_reset += behind if outcome.binding_reset else 0
    return outcome


cdef inline void* value_of(Members* members, Span key) noexcept:
    cdef Slot* slot = members_find(members, key, member_hash(members, key))
    return member_value(members, slot.ref) if slot else NULL


cdef inline bint compact(Members* members) noexcept:
    """Take a step, and return whether more are needed."""
    cdef size_t size = members_size(members)
    cdef bint is_sliding = compaction_slide(members)
    members_shrink(members, 1)
    return is_sliding or members.spare.each != NULL or members_size(members) != size


cdef inline void* new_state(LimiterBase limiter, double* room) noexcept:
    memset(room, 0, limiter.keys.value_size)
    room[0] = limiter.latest
    return room


cdef class LimiterBase:
    def __cinit__(self):
        members_init(&self.keys, 0, secret)
        members_init(&self.ledgers, 0, secret)

    def __dealloc__(self):
        members_release(&self.keys)
        members_release(&self.ledgers)

    cdef int64_t max_limit(self) noexcept:
        return MAX_COUNT

    cdef size_t state_size(self, size_t rate_count) noexcept:
        return 8

    cdef Outcome judge(self, void* state, int64_t cost, bint charge, bint explain) except *:
        raise NotImplementedError

    cdef void mark(self, void* state, const Ledger* ledger, Hold* hold) noexcept:
        pass

    cdef int correct(self, void* state, Ledger* ledger, const Hold* hold, int64_t actual) except -1:
        raise NotImplementedError

    cdef double lifetime(self, void* state) noexcept:
        return self.rates.longest

    cdef void release_state(self, void* state) noexcept:
        pass

    cdef bytes dump_state(self, void* state):
        raise NotImplementedError

    cdef int load_state(self, void* state, bytes data) except -1:
        raise NotImplementedError

    def _set_up(self, rates, clock, resume_at=None):
        """`rates` are (limit, window, burst). With `resume_at`, the limiter's time starts there."""
        cdef Rates parsed = checked_rates(rates, self.max_limit())
        cdef double offset = 0
        check_clock(clock)
        if resume_at is not None:
            offset = resume_at - in_seconds(clock(), "the clock's reading")
        lock_acquire(&self.lock)
        cdef bint is_new = not self.rates.count
        if is_new:
            self.keys.value_size = self.state_size(parsed.count)
            self.ledgers.value_size = ledger_size(&parsed)
            self.rates, self.offset, self._clock = parsed, offset, clock
            self.latest = self.next_sweep = -INFINITY
        lock_release(&self.lock)
        if not is_new:
            raise RuntimeError("a limiter can be initialised only once")

    @cython.final
    cdef double read_clock(self) except? -1:
        if self._clock is system_clock:
            return monotonic() + self.offset
        if not self.rates.count:
            raise RuntimeError("the limiter was never initialised")
        cdef double reading = in_seconds(self._clock(), "the clock's reading") + self.offset
        if not isfinite(reading):
            raise ValueError(f"the clock's reading must be finite, not {reading}")
        return reading

    cdef int insert(self, Span key, uint32_t hash, void* state) except -1:
        """Take over a new key's state, or else release it."""
        cdef Ref ref
        try:
            ref = members_insert(&self.keys, key, BYTES, hash)
        except BaseException:
            self.release_state(state)
            raise
        memcpy(member_value(&self.keys, ref), state, self.keys.value_size)
        return 0

    cdef Ledger* open_ledger(self, Span key) except NULL:
        cdef Ledger* ledger = <Ledger*>value_of(&self.ledgers, key)
        cdef Ref ref
        if not ledger:
            ref = members_insert(&self.ledgers, key, BYTES, member_hash(&self.ledgers, key))
            ledger = <Ledger*>memset(member_value(&self.ledgers, ref), 0, self.ledgers.value_size)
            self.epochs += 1
            ledger.epoch = self.epochs
        return ledger

    cdef void close_ledger(self, Span key) noexcept:
        cdef Slot* slot = members_find(&self.ledgers, key, member_hash(&self.ledgers, key))
        if slot:
            members_remove(&self.ledgers, slot)
            compact(&self.ledgers)

    cdef void forget(self, Ref ref) noexcept:
        if self.ledgers.count:
            self.close_ledger(record_key(self.keys.records.data, ref))
        self.release_state(member_value(&self.keys, ref))
        members_remove_ref(&self.keys, ref)
        if self.keys.count % 1024 == 1023:
            merge_free_blocks()

    cdef void forget_all(self) noexcept:
        cdef Ref ref = 0
        while ref := next_record(&self.keys, ref):
            self.release_state(member_value(&self.keys, ref))
        members_release(&self.keys)
        members_release(&self.ledgers)
        drain_stop(&self.drain)
        self.sweeping = 0

    cdef void sweep(self) noexcept:
        drain_free_blocks(&self.drain, self.extra_bytes)
        if not self.is_compacting:
            self.forget_idle()
            self.is_compacting = not self.sweeping
        if self.is_compacting and not compact(&self.keys):
            self.is_compacting = False
            self.next_sweep = self.latest + self.rates.longest

    cdef void forget_idle(self) noexcept:
        cdef Ref ref = self.sweeping or next_record(&self.keys, 0)
        cdef double idle_since = self.latest - self.rates.longest
        cdef double* state
        for _ in range(SWEEP_STEP):
            if not ref:
                break
            if record_type(self.keys.records.data, ref) != REMOVED:
                state = <double*>member_value(&self.keys, ref)
                if state[0] <= idle_since and state[0] <= self.latest - self.lifetime(state):
                    self.forget(ref)
            ref = next_record(&self.keys, ref)
        self.sweeping = ref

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
        cdef double fresh[1 + MAX_RATES]
        cdef Ledger* ledger
        cdef void* state
        cdef Item item
        key = read_item(key, &item)
        cdef double reading = self.read_clock()
        lock_acquire(&self.lock)
        try:
            self.latest = max(self.latest, reading)
            ledger = <Ledger*>value_of(&self.ledgers, item.span)
            if ledger and ledger.epoch != ticket.hold.epoch:
                ledger = NULL
            state = value_of(&self.keys, item.span)
            if state:
                self.correct(state, ledger, &ticket.hold, actual)
            elif actual > ticket.hold.cost:
                self.correct(new_state(self, fresh), NULL, &ticket.hold, actual)
                self.insert(item.span, member_hash(&self.keys, item.span), fresh)
        finally:
            lock_release(&self.lock)

    def reset(self, key, /):
        cdef Item item
        key = read_item(key, &item)
        lock_acquire(&self.lock)
        cdef Slot* slot = members_find(&self.keys, item.span, member_hash(&self.keys, item.span))
        if slot:
            self.forget(slot.ref)
            if wants_compaction(&self.keys):
                self.next_sweep = -INFINITY
        lock_release(&self.lock)

    def clear(self):
        lock_acquire(&self.lock)
        self.forget_all()
        lock_release(&self.lock)

    @property
    def key_count(self):
        return self.keys.count

    @property
    def nbytes(self):
        return members_size(&self.keys) + members_size(&self.ledgers) + self.extra_bytes

    @property
    def _rates(self):
        return [(r.limit, r.window, r.burst) for r in self.rates.each[:self.rates.count]]

    def _export(self):
        """Return the limiter's time and, by key, its (time, cost) hits or its time and levels."""
        cdef double now = self.read_clock()
        cdef dict states = {}
        cdef Ref ref = 0
        cdef Span key
        lock_acquire(&self.lock)
        try:
            now = max(now, self.latest)
            while ref := next_record(&self.keys, ref):
                if record_type(self.keys.records.data, ref) != REMOVED:
                    key = record_key(self.keys.records.data, ref)
                    if state := self.dump_state(member_value(&self.keys, ref)):
                        states[key.data[:key.size]] = state
        finally:
            lock_release(&self.lock)
        return now, states

    def _import(self, bytes key not None, bytes state not None, double now, /):
        """Undo `_export` for one key of a limiter that nobody else has yet."""
        cdef Span span = Span(key, len(key))
        cdef uint32_t hash = member_hash(&self.keys, span)
        cdef double fresh[1 + MAX_RATES]
        if not self.rates.count or members_find(&self.keys, span, hash):
            raise ValueError("it has a key twice")
        self.latest = now
        self.load_state(new_state(self, fresh), state)
        self.insert(span, hash, fresh)
