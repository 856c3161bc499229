"""Both algorithms on a table of records (records.pxd). The rates come with each call.

A hit or a settling returns False if it has to be stored and there is no room. It has then charged
nothing. One that is killed while it rewrites a log leaves its change on a later hit.
"""

from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy, memset

from .hit_log cimport (
    HitLog,
    LoggedHit,
    Ring,
    cost_from,
    hit_at,
    log_append,
    log_judge,
    log_move,
)
from .holds cimport (
    Correction,
    Hold,
    Ledger,
    gcra_settle,
    ledger_size,
    log_correction,
    log_lower,
    log_raise,
    mark_levels,
)
from .levels cimport HIGHEST_LEVEL, Levels, drain_time, gcra_judge
from .rates cimport Outcome, Rates, wait_for_expiry
from .records cimport (
    Key,
    Place,
    Table,
    keep_until,
    release_record,
    state_offset,
    table_find,
    table_insert,
)
from .undo_log cimport Region, commit, put


cdef enum:  # the kinds of record; these numbers are stored
    WINDOW = 3  # a HitLog, and its hits in the rest of the block
    LEVELS = 4  # the time of the last hit, a level for each rate and, if there is room, a Ledger

ctypedef struct Hit:
    const Rates* rates
    int64_t cost
    bint charge
    bint explain
    Hold* hold  # of a reservation, with an epoch for a key that has none; or NULL
    Outcome outcome


cdef inline void keep_after_hit(
    Table* table, Place place, const Rates* rates, double life
) noexcept nogil:
    keep_until(table, place, table.now + wait_for_expiry(table.now, life, table.now), rates.longest)
    commit(&table.heap.region)


cdef inline uint32_t capacity_of(Place place) noexcept nogil:
    return min((place.room - sizeof(HitLog)) // sizeof(LoggedHit), <size_t>0xFFFFFFFFU)


cdef inline LoggedHit* hits_in(Place place) noexcept nogil:
    return <LoggedHit*>(place.state + sizeof(HitLog))


cdef inline Ring ring_in(Place place, HitLog* log) noexcept nogil:
    """Read the log into `log`. The ring has no hits if that cannot be right."""
    if place.room >= sizeof(HitLog):
        memcpy(log, place.state, sizeof(HitLog))
        if log.capacity == capacity_of(place) and log.first < log.capacity >= log.count:
            return Ring(log, hits_in(place))
    log[0] = HitLog(0, 0, 0, 0)
    return Ring(log, NULL)


cdef inline Ring find_ring(Table* table, Key key, Place* place, HitLog* log) noexcept nogil:
    place[0] = table_find(table, key)
    cdef Ring ring = ring_in(place[0], log)
    table.heap.region.is_damaged |= place.unit != 0 and ring.hits == NULL
    return ring


cdef inline void put_log(Table* table, Place place, const HitLog* log) noexcept nogil:
    put(&table.heap.region, place.state, log, 8)
    put(&table.heap.region, place.state + 8, <const char*>log + 8, 8)


cdef inline void note_drops(Table* table, Place place, Ring ring, uint32_t count) noexcept nogil:
    """Call it before appending, since the new hit may take the place of one that was dropped."""
    if ring.log.count != count:
        put(&table.heap.region, place.state, ring.log, 8)
        commit(&table.heap.region)


cdef inline bint window_append(
    Table* table, Key key, Place place, Ring ring, const Rates* rates, int64_t cost
) noexcept nogil:
    cdef size_t room = sizeof(HitLog) + sizeof(LoggedHit) * (<size_t>ring.log.count + 1)
    cdef size_t start = state_offset(key.span.size)
    cdef Place moved
    if ring.log.count == ring.log.capacity or 6 * (start + room) <= start + place.room:
        moved = table_insert(table, key, place, room)
        if moved.unit:
            log_move(ring, hits_in(moved), capacity_of(moved))
            release_record(table, place)
            place, ring.hits = moved, hits_in(moved)
        elif ring.log.count == ring.log.capacity:
            return False
    log_append(ring, table.now, cost)
    put_log(table, place, ring.log)
    keep_after_hit(table, place, rates, rates.longest)
    return True


cdef inline bint window_hit(Table* table, Key key, Hit* hit) noexcept nogil:
    cdef Place place
    cdef HitLog log
    cdef Ring ring = find_ring(table, key, &place, &log)
    cdef uint32_t count = log.count
    hit.outcome = log_judge(ring, hit.rates, table.now, hit.cost, hit.charge, hit.explain)
    note_drops(table, place, ring, count)
    if not (hit.charge and hit.outcome.allowed):
        return True
    return window_append(table, key, place, ring, hit.rates, hit.cost)


cdef inline void put_hit(void* region, LoggedHit* slot, LoggedHit hit) noexcept nogil:
    cdef size_t at
    for at in range(8 if hit.time == slot.time else 0, sizeof(LoggedHit), 4):
        put(<Region*>region, <char*>slot + at, <char*>&hit + at, 4)
    commit(<Region*>region)


cdef inline bint window_settle(
    Table* table, Key key, const Rates* rates, const Hold* hold, int64_t actual
) noexcept nogil:
    """A log has no ledger. A reset shows in that no hit is left from the hold's time."""
    cdef Region* region = &table.heap.region
    cdef Place place
    cdef HitLog log
    cdef Ring ring = find_ring(table, key, &place, &log)
    cdef uint32_t count = log.count
    cdef Correction correction = log_correction(ring, rates, table.now, hold, True, actual)
    note_drops(table, place, ring, count)
    if correction.change < 0:
        log_lower(ring, correction, put_hit, region)
        put_log(table, place, &log)
    elif correction.change and correction.rank == log.count:
        return window_append(table, key, place, ring, rates, correction.change)
    elif correction.change:
        log.total += correction.change
        put_log(table, place, &log)
        log_raise(ring, correction, put_hit, region)
    commit(region)
    return True


cdef inline bint is_sound_window(Place place, double now) noexcept nogil:
    cdef HitLog log
    cdef Ring ring = ring_in(place, &log)
    cdef size_t rank
    for rank in reversed(range(log.count)):
        if not (isfinite(hit_at(ring, rank).time) and hit_at(ring, rank).time <= now):
            return False
        if cost_from(ring, rank) <= cost_from(ring, rank + 1):
            return False
        now = hit_at(ring, rank).time
    return ring.hits != NULL


cdef inline size_t levels_size(const Rates* rates) noexcept nogil:
    return 8 + 8 * rates.count


cdef inline Place find_levels(
    Table* table, Key key, const Rates* rates, Levels* levels
) noexcept nogil:
    cdef Place place = table_find(table, key)
    if place.room >= levels_size(rates):
        memcpy(levels, place.state, levels_size(rates))
    else:
        table.heap.region.is_damaged |= place.unit != 0
        memset(levels, 0, levels_size(rates))
        levels.last = table.now
    return place


cdef inline bint read_ledger(Place place, const Rates* rates, Ledger* ledger) noexcept nogil:
    """Return whether there is one. Spare room that was never cleared may pass for one."""
    cdef size_t i
    if place.room < levels_size(rates) + ledger_size(rates):
        return False
    memcpy(ledger, place.state + levels_size(rates), ledger_size(rates))
    for i in range(rates.count):
        if not 0 <= ledger.refunded[i] <= HIGHEST_LEVEL:
            return False
    return ledger.epoch != 0


cdef inline void put_words(Table* table, char* to, const void* words, size_t size) noexcept nogil:
    cdef size_t at
    for at in range(0, size, 8):
        put(&table.heap.region, to + at, <const char*>words + at, 8)


cdef inline bint store_levels(
    Table* table, Key key, Place place, const Rates* rates, const Levels* levels,
    const Ledger* ledger, double life,
) noexcept nogil:
    cdef size_t size = levels_size(rates), room = size + (ledger_size(rates) if ledger else 0)
    cdef Place old = place
    if old.room < room:
        place = table_insert(table, key, old, room)
        if not place.unit:
            return False
        if place.room > size:
            memset(place.state + size, 0, 8)  # an epoch may be left from before a reset
        release_record(table, old)
    put_words(table, place.state, levels, size)
    if ledger:
        put_words(table, place.state + size, ledger, ledger_size(rates))
    keep_after_hit(table, place, rates, life)
    return True


cdef inline bint levels_hit(Table* table, Key key, Hit* hit) noexcept nogil:
    cdef Levels levels
    cdef Ledger ledger
    cdef Place place = find_levels(table, key, hit.rates, &levels)
    hit.outcome = gcra_judge(&levels, hit.rates, table.now, hit.cost, hit.charge)
    if not (hit.charge and hit.outcome.allowed):
        return True
    if hit.hold:
        if not read_ledger(place, hit.rates, &ledger):
            memset(&ledger, 0, sizeof(Ledger))
            ledger.epoch = hit.hold.epoch
        hit.hold.epoch = ledger.epoch
        mark_levels(hit.hold, &levels, &ledger, hit.rates)
    return store_levels(
        table, key, place, hit.rates, &levels, &ledger if hit.hold else NULL, hit.rates.longest
    )


cdef inline bint levels_settle(
    Table* table, Key key, const Rates* rates, const Hold* hold, int64_t actual
) noexcept nogil:
    cdef Levels levels
    cdef Ledger found
    cdef Place place = find_levels(table, key, rates, &levels)
    cdef Ledger* ledger = NULL
    if read_ledger(place, rates, &found) and found.epoch == hold.epoch:
        ledger = &found
    elif actual <= hold.cost:
        return True
    gcra_settle(&levels, ledger, rates, table.now, hold, actual)
    return store_levels(table, key, place, rates, &levels, ledger, drain_time(&levels, rates))


cdef inline bint are_sound_levels(Place place, const Rates* rates, double now) noexcept nogil:
    cdef const Levels* levels = <const Levels*>place.state
    cdef bint sound = place.room >= levels_size(rates)
    cdef size_t i
    for i in range(rates.count):
        sound = sound and 0 <= levels.each[i] <= HIGHEST_LEVEL
    return sound and isfinite(levels.last) and levels.last <= now


cdef inline bint record_hit(Table* table, Key key, Hit* hit) noexcept nogil:
    return window_hit(table, key, hit) if key.kind == WINDOW else levels_hit(table, key, hit)


cdef inline bint record_settle(
    Table* table, Key key, const Rates* rates, const Hold* hold, int64_t actual
) noexcept nogil:
    if key.kind == WINDOW:
        return window_settle(table, key, rates, hold, actual)
    return levels_settle(table, key, rates, hold, actual)
