"""Both algorithms on a table of records (records.pxd). The rates come with each call.

A hit returns False if it has to be stored and there is no room. It has then charged nothing.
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
from .levels cimport Levels, gcra_judge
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
from .undo_log cimport commit, put


cdef enum:  # the kinds of record; these numbers are stored
    WINDOW = 3  # a HitLog, and its hits in the rest of the block
    LEVELS = 4  # the time of the last hit, and a level for each rate

ctypedef struct Hit:
    const Rates* rates
    int64_t cost
    bint charge
    bint explain
    Outcome outcome


cdef inline void keep_after_hit(Table* table, Place place, const Rates* rates) noexcept nogil:
    cdef double expiry = table.now + wait_for_expiry(table.now, rates.longest, table.now)
    keep_until(table, place, expiry, rates.longest)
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


cdef inline bint window_hit(Table* table, Key key, Hit* hit) noexcept nogil:
    cdef Place moved, place = table_find(table, key)
    cdef HitLog log
    cdef Ring ring = ring_in(place, &log)
    cdef uint32_t count = log.count
    table.heap.region.is_damaged |= place.unit != 0 and ring.hits == NULL
    hit.outcome = log_judge(ring, hit.rates, table.now, hit.cost, hit.charge, hit.explain)
    if log.count != count:  # now, since the new hit may take the place of one that was dropped
        put(&table.heap.region, place.state, &log, 8)
        commit(&table.heap.region)
    if not (hit.charge and hit.outcome.allowed):
        return True
    cdef size_t room = sizeof(HitLog) + sizeof(LoggedHit) * (<size_t>log.count + 1)
    cdef size_t start = state_offset(key.span.size)
    if log.count == log.capacity or 6 * (start + room) <= start + place.room:
        moved = table_insert(table, key, place, room)
        if moved.unit:
            log_move(ring, hits_in(moved), capacity_of(moved))
            release_record(table, place)
            place, ring.hits = moved, hits_in(moved)
        elif log.count == log.capacity:
            return False
    log_append(ring, table.now, hit.cost)
    put(&table.heap.region, place.state, &log, 8)
    put(&table.heap.region, place.state + 8, <char*>&log + 8, 8)
    keep_after_hit(table, place, hit.rates)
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


cdef inline bint levels_hit(Table* table, Key key, Hit* hit) noexcept nogil:
    cdef Place place = table_find(table, key)
    cdef size_t at, size = levels_size(hit.rates)
    cdef Levels levels
    if place.room >= size:
        memcpy(&levels, place.state, size)
    else:
        table.heap.region.is_damaged |= place.unit != 0
        memset(&levels, 0, size)
        levels.last = table.now
    hit.outcome = gcra_judge(&levels, hit.rates, table.now, hit.cost, hit.charge)
    if not (hit.charge and hit.outcome.allowed):
        return True
    if place.room < size:
        place = table_insert(table, key, place, size)
        if not place.unit:
            return False
    for at in range(0, size, 8):
        put(&table.heap.region, place.state + at, <char*>&levels + at, 8)
    keep_after_hit(table, place, hit.rates)
    return True


cdef inline bint are_sound_levels(Place place, const Rates* rates, double now) noexcept nogil:
    cdef const Levels* levels = <const Levels*>place.state
    cdef bint sound = place.room >= levels_size(rates)
    cdef size_t i
    for i in range(rates.count):
        sound = sound and 0 <= levels.each[i] <= rates.each[i].burst + 1
    return sound and isfinite(levels.last) and levels.last <= now


cdef inline bint record_hit(Table* table, Key key, Hit* hit) noexcept nogil:
    return window_hit(table, key, hit) if key.kind == WINDOW else levels_hit(table, key, hit)
