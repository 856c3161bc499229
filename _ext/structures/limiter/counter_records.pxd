"""What the `limits` package asks of a storage, on a table of records (records.pxd).

Its rules are not those of probds's own limiters. Time is the wall clock's, and may step back. A
moving window includes its first instant for a hit, but not for a look. A fixed window starts at its
first hit and counts refused ones too. A sliding counter's windows start at multiples of
their length.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, floor, isfinite
from libc.stdint cimport INT64_MAX, int64_t, uint8_t
from libc.string cimport memcpy

from .hit_log cimport HitLog, Ring, cost_from, hit_at, log_drop, newest_time, rank_after
from .limit_records cimport WINDOW, find_ring, is_sound_window, note_drops, put_words, window_append
from .rates cimport Rate, Rates, add_rate
from .records cimport Key, Place, Table, keep_until, table_find, table_insert, table_remove
from .undo_log cimport commit


cdef enum:  # kinds of record, beside WINDOW; these numbers are stored
    FIXED = 5    # a count
    SLIDING = 6  # Counts

ctypedef struct Counts:
    double window  # how many windows after the epoch the current one starts
    int64_t previous
    int64_t current

ctypedef struct Query:
    Key key
    int64_t limit
    double length
    int64_t amount  # 0 only looks
    # The answer:
    bint is_allowed
    int64_t count
    int64_t previous
    double time  # when a fixed window ends, a moving one starts, or a sliding counter was read


cdef inline Place find_state(Table* table, Key key, void* state, size_t size) noexcept nogil:
    """Read the state of a record that has not expired."""
    cdef Place place = table_find(table, key)
    table.heap.region.is_damaged |= place.unit != 0 and place.room < size
    if place.room >= size and place.record.expiry > table.now:
        memcpy(state, place.state, size)
    return place


cdef inline bint store_state(
    Table* table, Query* query, Place place, const void* state, size_t size, double expiry
) noexcept nogil:
    if place.room < size:
        place = table_insert(table, query.key, place, size)
        if not place.unit:
            return False
    put_words(table, place.state, state, size)
    keep_until(table, place, expiry, query.length)
    commit(&table.heap.region)
    return True


cdef inline bint ask_fixed(Table* table, Query* query) noexcept nogil:
    cdef int64_t count = 0
    cdef Place place = find_state(table, query.key, &count, 8)
    query.count = count = max(count, 0)
    query.time = place.record.expiry if count else table.now
    if not query.amount:
        return True
    query.count += min(query.amount, INT64_MAX - count)
    query.time += 0 if count else query.length
    return store_state(table, query, place, &query.count, 8, query.time)


cdef inline bint ask_moving(Table* table, Query* query) noexcept nogil:
    cdef Place place
    cdef HitLog log
    cdef Ring ring = find_ring(table, query.key, &place, &log)
    cdef Rates rates
    cdef size_t count = log.count
    cdef double length = query.length + (fabs(table.now) + query.length) * DBL_EPSILON
    log_drop(ring, rank_after(ring, table.now - length))
    note_drops(table, place, ring, count)
    cdef size_t oldest = 0 if query.amount else rank_after(ring, table.now - query.length)
    query.count = cost_from(ring, oldest)
    query.time = hit_at(ring, oldest).time if oldest < log.count else table.now
    query.is_allowed = query.amount <= query.limit - query.count
    if not query.amount or not query.is_allowed:
        return True
    cdef double now = table.now
    rates.count = rates.longest = 0
    add_rate(&rates, Rate(1, length, 1))
    table.now = max(now, newest_time(ring))  # the log stays in order
    cdef bint has_room = window_append(table, query.key, place, ring, &rates, query.amount)
    table.now = now
    return has_room


cdef inline bint ask_sliding(Table* table, Query* query) noexcept nogil:
    cdef double length = query.length, window = floor(table.now / length)
    cdef Counts counts = Counts(window, 0, 0)
    cdef Place place = find_state(table, query.key, &counts, sizeof(Counts))
    if counts.window < window:
        counts = Counts(window, counts.current if counts.window == window - 1 else 0, 0)
    # Another process may have begun the next window since this one read the clock.
    query.time = table.now if counts.window == window else counts.window * length
    query.previous, query.count = max(counts.previous, 0), max(counts.current, 0)
    cdef double position = (query.time - length) / length
    cdef double overlap = (1 - (position - floor(position))) * length
    cdef double used = floor(query.previous * overlap / length + query.count)
    query.is_allowed = used + query.amount <= query.limit
    if not query.amount or not query.is_allowed:
        return True
    counts.current = query.count + query.amount
    return store_state(table, query, place, &counts, sizeof(Counts), (counts.window + 2) * length)


cdef inline bint answer(Table* table, Query* query) noexcept nogil:
    """Return False if there is no room. Nothing has been counted then."""
    if query.key.kind == FIXED:
        return ask_fixed(table, query)
    return ask_moving(table, query) if query.key.kind == WINDOW else ask_sliding(table, query)


cdef inline void forget_key(Table* table, Key key) noexcept nogil:
    cdef Place place
    cdef uint8_t kind
    for kind in range(WINDOW, SLIDING + 1):
        key.kind = kind
        place = table_find(table, key)
        if place.unit:
            table_remove(table, place.unit, place.order)


cdef inline bint is_sound_counter(uint8_t kind, Place place) noexcept nogil:
    cdef const Counts* counts = <const Counts*>place.state
    if not isfinite(place.record.expiry):
        return False
    if kind == FIXED:
        return place.room >= 8 and (<const int64_t*>place.state)[0] > 0
    if kind == SLIDING and place.room >= sizeof(Counts):
        return isfinite(counts.window) and counts.previous >= 0 and counts.current > 0
    return kind == WINDOW and is_sound_window(place, INFINITY)
