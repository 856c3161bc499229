"""Rate limits per key: an exact sliding window, and the generic cell rate algorithm.

Window  A key has a skiplist of its admitted hits. An entry's score is its time and its tag the
        cost admitted before it, modulo 2^32, so the cost in any window is one subtraction. All of
        a limiter's rates share that one log.
GCRA    A key has, for each rate, a level that hits raise and time drains. Keeping the level beside
        the time of the last hit, not folded into it, makes a burst exact at any clock reading.
Time    The limiter's time never steps back: it waits at its latest reading for the clock.
Idle    Once per longest window, a sweep starts over the keys, a few with each call.
Threads `lock` guards everything. The clock is read before it is acquired.
"""

import time

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.time cimport monotonic
from libc.math cimport INFINITY, fabs, floor, isfinite
from libc.stdint cimport INT64_MAX, int64_t, uint32_t
from libc.string cimport memcpy

from .arguments cimport real, whole
from .compat cimport Span, load32
from .items cimport BYTES, Item, read_item
from .locks cimport Lock, lock_acquire, lock_release
from .members cimport (
    REMOVED,
    Members,
    Ref,
    Slot,
    member_hash,
    member_value,
    members_compact,
    members_find,
    members_init,
    members_insert,
    members_release,
    members_remove_ref,
    members_size,
    next_record,
    record_key,
    record_type,
    wants_compaction,
)
from .memory cimport Buffer, buffer_release
from .skiplist cimport (
    Cursor,
    Path,
    Skiplist,
    cursor_at,
    cursor_at_rank,
    score_at,
    seek_rank,
    seek_score,
    skiplist_insert,
    skiplist_release,
    skiplist_remove_range,
    step_forward,
    tag_at,
)


cdef enum:
    MAX_RATES = 16
    SWEEP_STEP = 8

cdef double ROUNDING = 1e-9  # of a level; a hit that misses by less passes
cdef object system_clock = time.monotonic
cdef object ONE = 1

ctypedef struct Rate:
    int64_t limit
    double window
    int64_t burst

ctypedef struct Log:  # a key's value in a sliding window
    double last
    Skiplist hits
    uint32_t total

ctypedef struct Levels:  # a key's value in GCRA; it has only as many levels as there are rates
    double last
    double levels[MAX_RATES]

ctypedef struct Verdict:
    bint allowed
    int64_t remaining
    double retry_after
    double reset_after


@cython.final
@cython.freelist(8)
cdef class Decision:
    """What a limiter said to a hit. It is true if the hit is allowed.

    `remaining` is the cost that would still pass now. `retry_after` is the seconds until this hit
    would pass: 0 if it does, inf if it never can. `reset_after` is the seconds until the key has
    its whole allowance again.
    """

    cdef readonly bint allowed
    cdef readonly int64_t remaining
    cdef readonly double retry_after
    cdef readonly double reset_after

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


cdef Decision decision_of(Verdict verdict):
    cdef Decision decision = Decision.__new__(Decision)
    decision.allowed, decision.remaining = verdict.allowed, verdict.remaining
    decision.retry_after, decision.reset_after = verdict.retry_after, verdict.reset_after
    return decision


cdef inline double drained(double level, double elapsed, Rate rate) noexcept:
    return max(0.0, level - elapsed * rate.limit / rate.window)


cdef Verdict judge_levels(
    double* levels, const Rate* rates, size_t count, int64_t cost, bint commit
) noexcept:
    """Judge a hit against drained levels, and raise them if it passes and `commit` is set."""
    cdef Verdict verdict = Verdict(True, INT64_MAX, 0, 0)
    cdef double excess, interval
    cdef size_t i
    for i in range(count):
        excess, interval = levels[i] + cost - rates[i].burst, rates[i].window / rates[i].limit
        if levels[i] + cost > rates[i].burst + ROUNDING:
            verdict.allowed = False
            excess = INFINITY if cost > rates[i].burst else excess
            verdict.retry_after = max(verdict.retry_after, excess * interval)
    for i in range(count):
        if verdict.allowed and commit:
            levels[i] += cost
        excess = max(0.0, floor(rates[i].burst - levels[i] + ROUNDING))
        verdict.remaining = min(verdict.remaining, <int64_t>excess)
        verdict.reset_after = max(verdict.reset_after, levels[i] * rates[i].window / rates[i].limit)
    return verdict


def gcra_step(
    double level, double elapsed, int64_t limit, double window, int64_t burst, int64_t cost,
    bint commit=True,
):
    """Return the decision and the new level, for a level that was stored `elapsed` ago."""
    cdef Rate rate = Rate(limit, window, burst)
    level = drained(level, max(elapsed, 0.0), rate)
    return decision_of(judge_levels(&level, &rate, 1, cost, commit)), level


cdef inline uint32_t cost_from(const Log* log, Cursor cursor) noexcept:
    return log.total - tag_at(cursor) if cursor.leaf else 0


cdef double time_of_blocker(const Log* log, size_t first, int64_t room) noexcept:
    """The time of the hit whose expiry first brings the cost from rank `first` down to `room`."""
    cdef size_t low = first + 1, high = log.hits.length, middle = low  # mostly, the oldest will do
    while low < high:
        if cost_from(log, cursor_at_rank(&log.hits, middle)) <= room:
            high = middle
        else:
            low = middle + 1
        middle = (low + high) // 2
    return score_at(cursor_at_rank(&log.hits, low - 1))


cdef double wait_for_expiry(double stamp, double window, double now) noexcept:
    """A wait after which `stamp` is surely outside the window, however the sums round."""
    cdef double wait = max(0.0, window - (now - stamp)), nudge = 1e-16 * (fabs(now) + window)
    while now + wait - window < stamp:
        wait += nudge
        nudge = 2 * nudge + 1e-300
    return wait


cdef class LimiterBase:
    cdef Lock lock
    cdef Members keys
    cdef Rate rates[MAX_RATES]
    cdef size_t rate_count
    cdef bint is_gcra
    cdef double longest  # after this long without a hit, a key is as good as new
    cdef readonly object _clock
    cdef double offset   # from the clock to the limiter's time
    cdef double latest
    cdef double next_sweep
    cdef Ref sweeping    # the next key to look at, or 0 between sweeps
    cdef size_t log_bytes

    def __dealloc__(self):
        self.forget_all()

    def _set_up(self, bint is_gcra, rates, clock, resume_at=None):
        """`rates` are (limit, window, burst). With `resume_at`, the limiter's time starts there."""
        cdef Rate parsed[MAX_RATES]
        cdef double longest = 0, offset = 0
        cdef size_t count = 0
        if not 0 < len(rates) <= MAX_RATES:
            raise ValueError(f"a limiter has from 1 to {MAX_RATES} rates, not {len(rates)}")
        for limit, window, burst in tuple(rates)[:MAX_RATES]:
            parsed[count].limit = whole(limit, "limit", 1, 2**53 if is_gcra else 2**31)
            parsed[count].burst = whole(burst, "burst", 1, 2**53)
            parsed[count].window = window
            if not 0 < window < INFINITY:
                raise ValueError(f"window must be above 0 and finite, not {window}")
            longest = max(longest, window * max(1.0, burst / limit))
            count += 1
        if not callable(clock):
            raise TypeError(f"clock must be a function that returns seconds, not {clock!r}")
        if resume_at is not None:
            offset = resume_at - real(clock(), "the clock's reading")
        lock_acquire(&self.lock)
        cdef bint is_new = not self.rate_count
        if is_new:
            members_init(&self.keys, 8 + 8 * count if is_gcra else sizeof(Log))
            self.rates, self.rate_count, self.is_gcra = parsed, count, is_gcra
            self.longest, self.offset, self._clock = longest, offset, clock
            self.latest = self.next_sweep = -INFINITY
        lock_release(&self.lock)
        if not is_new:
            raise RuntimeError("a limiter can be initialised only once")

    @cython.final
    cdef inline double read_clock(self) except? -1:
        if self._clock is system_clock:
            return monotonic() + self.offset
        if not self.rate_count:
            raise RuntimeError("the limiter was never initialised")
        cdef double reading = real(self._clock(), "the clock's reading") + self.offset
        if not isfinite(reading):
            raise ValueError(f"the clock's reading must be finite, not {reading}")
        return reading

    @cython.final
    cdef void release_log(self, Ref ref) noexcept:
        cdef Log* log = <Log*>member_value(&self.keys, ref)
        if not self.is_gcra:
            self.log_bytes -= log.hits.size
            skiplist_release(&log.hits)

    @cython.final
    cdef void forget(self, Ref ref) noexcept:
        self.release_log(ref)
        members_remove_ref(&self.keys, ref)

    @cython.final
    cdef void forget_all(self) noexcept:
        cdef Ref ref = 0
        while ref := next_record(&self.keys, ref):
            self.release_log(ref)
        members_release(&self.keys)
        self.sweeping = 0

    @cython.final
    cdef void sweep(self) noexcept:
        cdef Ref ref = self.sweeping or next_record(&self.keys, 0)
        cdef Buffer old
        for _ in range(SWEEP_STEP):
            if not ref:
                break
            if record_type(self.keys.records.data, ref) != REMOVED:
                if (<double*>member_value(&self.keys, ref))[0] <= self.latest - self.longest:
                    self.forget(ref)
            ref = next_record(&self.keys, ref)
        self.sweeping = ref
        if not ref:
            self.next_sweep = self.latest + self.longest
            if wants_compaction(&self.keys):
                old = members_compact(&self.keys)
                buffer_release(&old)

    @cython.final
    cdef inline Verdict judge_log(self, Log* log, int64_t cost, bint explain) noexcept:
        cdef Verdict verdict = Verdict(True, INT64_MAX, 0, 0)
        cdef double now = self.latest, wait
        cdef Cursor cursor
        cdef Path path
        cdef size_t i, first
        cdef int64_t room
        if log.hits.head and score_at(Cursor(log.hits.head, 0)) <= now - self.longest:
            self.log_bytes -= log.hits.size
            first = seek_score(&log.hits, now - self.longest, True, &path)
            skiplist_remove_range(&log.hits, 0, first)
            self.log_bytes += log.hits.size
        for i in range(self.rate_count):
            first, cursor = 0, Cursor(log.hits.head, 0)
            if self.rates[i].window < self.longest:
                first = seek_score(&log.hits, now - self.rates[i].window, True, &path)
                cursor = cursor_at(&path)
            room = self.rates[i].limit - cost_from(log, cursor)
            verdict.remaining = max(0, min(verdict.remaining, room))
            if cost > room:
                verdict.allowed, wait = False, INFINITY
                if explain and cost <= self.rates[i].limit:
                    wait = time_of_blocker(log, first, self.rates[i].limit - cost)
                    wait = wait_for_expiry(wait, self.rates[i].window, now)
                verdict.retry_after = max(verdict.retry_after, wait)
        if explain and log.hits.length:
            verdict.reset_after = wait_for_expiry(log.last, self.longest, now)
        return verdict

    @cython.final
    cdef inline int record(self, Log* log, double stamp, uint32_t cost) except -1:
        cdef Path path
        cdef size_t size = log.hits.size
        seek_rank(&log.hits, log.hits.length, &path)
        try:
            skiplist_insert(&log.hits, &path, stamp, log.total)
        finally:
            self.log_bytes += log.hits.size - size
        log.last = stamp
        log.total += cost
        return 0

    @cython.final
    cdef inline Verdict judge(self, Span key, int64_t cost, bint commit, bint explain) except *:
        cdef uint32_t hash = member_hash(&self.keys, key)
        cdef Slot* slot = members_find(&self.keys, key, hash)
        cdef void* value = member_value(&self.keys, slot.ref) if slot else NULL
        cdef Levels* stored = <Levels*>value
        cdef Log empty = Log(0, Skiplist(NULL, 0, 0, 0), 0)
        cdef double levels[MAX_RATES]
        cdef Verdict verdict
        cdef size_t i
        if self.is_gcra:
            for i in range(self.rate_count):
                levels[i] = drained(
                    stored.levels[i], self.latest - stored.last, self.rates[i]
                ) if value else 0
            verdict = judge_levels(levels, self.rates, self.rate_count, cost, commit)
            if explain and 0 < verdict.retry_after < INFINITY:
                verdict.retry_after = wait_for_expiry(self.latest, verdict.retry_after, self.latest)
        else:
            verdict = self.judge_log(<Log*>value if value else &empty, cost, explain)
        if not (commit and verdict.allowed):
            return verdict
        if not value:
            value = member_value(&self.keys, members_insert(&self.keys, key, BYTES, hash))
        if self.is_gcra:
            (<double*>value)[0] = self.latest
            memcpy(<double*>value + 1, levels, 8 * self.rate_count)
        else:
            self.record(<Log*>value, self.latest, cost)
            verdict.remaining -= cost
            verdict.reset_after = self.longest
        return verdict

    @cython.final
    cdef inline Verdict decide(self, key, cost, bint commit, bint explain) except *:
        cdef int64_t amount = 1 if cost is ONE else whole(cost, "cost", 1, INT64_MAX)
        cdef Verdict verdict
        cdef Item item
        key = read_item(key, &item)
        cdef double behind, reading = self.read_clock()
        lock_acquire(&self.lock)
        try:
            self.latest = max(self.latest, reading)
            behind = self.latest - reading
            if self.latest >= self.next_sweep:
                self.sweep()
            verdict = self.judge(item.span, amount, commit, explain)
        finally:
            lock_release(&self.lock)
        verdict.retry_after += 0 if verdict.allowed else behind
        verdict.reset_after += behind if verdict.reset_after else 0
        return verdict

    def allow(self, key, cost=1):
        """Return True, and charge the key, if a hit of that cost fits. A refusal costs nothing."""
        return self.decide(key, cost, True, False).allowed

    def hit(self, key, cost=1):
        """Like `allow`, but return a Decision, which also says what is left and when to retry."""
        return decision_of(self.decide(key, cost, True, True))

    def peek(self, key, cost=1):
        """Return a Decision on whether a hit would pass, without charging the key."""
        return decision_of(self.decide(key, cost, False, True))

    def reset(self, key, /):
        """Forget a key's hits."""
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
        """Forget every key."""
        lock_acquire(&self.lock)
        self.forget_all()
        lock_release(&self.lock)

    @property
    def key_count(self):
        """How many keys are held. An idle one goes within about two windows, given calls."""
        return self.keys.count

    @property
    def nbytes(self):
        """The memory that the keys and their hits take."""
        return members_size(&self.keys) + self.log_bytes

    @property
    def _rates(self):
        return [
            (self.rates[i].limit, self.rates[i].window, self.rates[i].burst)
            for i in range(self.rate_count)
        ]

    @cython.final
    cdef bytes exported(self, const void* value):
        cdef const Log* log = <const Log*>value
        if self.is_gcra:
            return PyBytes_FromStringAndSize(<const char*>value, self.keys.value_size)
        cdef bytes state = PyBytes_FromStringAndSize(NULL, 12 * <size_t>log.hits.length)
        cdef char* at = PyBytes_AS_STRING(state)
        cdef Cursor cursor = Cursor(log.hits.head, 0)
        cdef double stamp
        cdef uint32_t cost
        while cursor.leaf:
            stamp, cost = score_at(cursor), cost_from(log, cursor)
            step_forward(&cursor)
            cost -= cost_from(log, cursor)
            memcpy(at, &stamp, 8)
            memcpy(at + 8, &cost, 4)
            at += 12
        return state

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
                    if state := self.exported(member_value(&self.keys, ref)):
                        states[key.data[:key.size]] = state
        finally:
            lock_release(&self.lock)
        return now, states

    def _import(self, bytes key not None, bytes state not None, double now, /):
        """Undo `_export` for one key of a limiter that nobody else has yet."""
        cdef Span span = Span(key, len(key))
        cdef uint32_t hash = member_hash(&self.keys, span)
        cdef size_t i, size = len(state)
        cdef double stamp, last = -INFINITY
        if not size or (size != self.keys.value_size if self.is_gcra else size % 12):
            raise ValueError("a key's state has the wrong length")
        if not self.rate_count or members_find(&self.keys, span, hash):
            raise ValueError("it has a key twice")
        cdef void* value = member_value(&self.keys, members_insert(&self.keys, span, BYTES, hash))
        self.latest = now
        if self.is_gcra:
            memcpy(value, <const char*>state, size)
            for i in range(self.rate_count):
                if not 0 <= (<Levels*>value).levels[i] <= self.rates[i].burst + 1:
                    raise ValueError("a level is out of range")
        for i in range(1 if self.is_gcra else size // 12):
            memcpy(&stamp, <const char*>state + 12 * i, 8)
            if not (isfinite(stamp) and last <= stamp <= now):
                raise ValueError("its times are out of order")
            if not self.is_gcra:
                self.record(<Log*>value, stamp, load32(<const char*>state + 12 * i + 8))
            last = stamp
