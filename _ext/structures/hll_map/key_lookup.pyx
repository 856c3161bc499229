"""From a share's rows to pairs of a group and a token, in its buckets.

`look_up_rows` only reads the table, so all threads run it at once. It notes the keys that it
misses, and one thread then inserts those. A sketch's token is its place in the window, from 1.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from .buckets cimport buckets_add
from .column cimport BLOCK, ROWS, Column, Digests, Spans, column_digests, digest_spans, is_present
from .compat cimport Span, copy_short, load64, prefetch
from .groups cimport Groups, groups_find, groups_insert, key_hash, stored_key
from .hashes cimport HASH_HLL
from .keys cimport pack_keys, read_codes
from .members cimport MAX_KEY_SIZE, Members, Ref, Slot, home_of
from .memory cimport Buffer, buffer_try_grow, buffer_try_room
from .packed_keys cimport is_same_key
from .rows cimport part_type, read_rows
from .tokens cimport token_of
from .windows cimport DONE, KEY_TOO_LONG, NO_MEMORY, Rows, rows_from


cdef enum:
    AHEAD = 16   # rows between asking for memory and using it
    NEAREST = 4  # slots, from a key's home on, in which it nearly always is
    MOST_CODES = 1 << 20

ctypedef struct Miss:  # a key that the table lacked, for one or more rows in a row
    uint32_t hash
    uint32_t rows
    size_t at  # in `missed_keys`, of the key's types and then its bytes
    size_t size


cdef size_t read_tokens(
    Share* share, const Rows* rows, size_t row, uint32_t* tokens
) noexcept nogil:
    """Return how many rows were read: 0 if memory ran out. A null's token is 0."""
    cdef Digests digests
    cdef Spans spans
    cdef size_t i, count = rows.count
    cdef int precision = share.scratch.precision
    cdef bint has_sketches = share.window.has_sketches
    if rows.values.layout != ROWS and not has_sketches:
        column_digests(rows.values, rows.start, count, HASH_HLL, &digests)
        for i in range(count):
            tokens[i] = token_of(digests.a[i], precision)
        for i in range(count if digests.present else 0):
            tokens[i] *= digests.present[i]
        return count
    count = read_rows(rows.values, rows.start, count, &share.item_text, &spans)
    if not has_sketches:
        digest_spans(spans.items, count, HASH_HLL, digests.a_room, digests.b_room)
    for i in range(count):
        tokens[i] = row - share.window.start + i + 1
        if not has_sketches:
            tokens[i] = token_of(digests.a_room[i], precision)
        tokens[i] *= spans.items[i].data != NULL and is_present(rows.values, rows.start + i)
    return count


cdef inline char* extended(Buffer* buffer, size_t size) noexcept nogil:
    if size > buffer.capacity - buffer.size:
        if not buffer_try_grow(buffer, size, 2048 + buffer.capacity):
            return NULL
    buffer.size += size
    return buffer.data + buffer.size - size


cdef inline Outcome note_miss(
    Share* share, const Rows* rows, size_t i, Span key, uint32_t hash, const uint32_t* tokens,
    size_t count,
) noexcept nogil:
    cdef size_t place, width = share.window.groups.width
    cdef Miss* miss
    cdef char* room = extended(&share.missed_tokens, 4 * count)
    if not room:
        return NO_MEMORY
    copy_short(room, <const char*>tokens, 4 * count)
    if share.misses.size:  # as in rows that are sorted by key
        miss = <Miss*>(share.misses.data + share.misses.size) - 1
        room = share.missed_keys.data + miss.at
        if miss.hash == hash and is_same_key(Span(room + width, miss.size), key):
            miss.rows += count
            return DONE
    if key.size > MAX_KEY_SIZE:
        return KEY_TOO_LONG
    miss = <Miss*>extended(&share.misses, sizeof(Miss))
    room = extended(&share.missed_keys, width + key.size)
    if not miss or not room:
        return NO_MEMORY
    miss[0] = Miss(hash, count, room - share.missed_keys.data, key.size)
    for place in range(width):
        room[place] = <char>part_type(rows.keys, rows.start + i, place)
    copy_short(room + width, key.data, key.size)
    return DONE


cdef inline void prefetch_nearest(const Members* table, uint32_t hash) noexcept nogil:
    cdef size_t home = <size_t>table.slots + home_of(table, hash) * sizeof(Slot)
    prefetch(<void*>home)
    prefetch(<void*>(home + (NEAREST - 1) * sizeof(Slot)))


cdef inline Ref likely_group(const Members* table, uint32_t hash) noexcept nogil:
    """Guess from the nearest slots, without the branch that probing would often mispredict."""
    cdef const Slot* slots = table.slots + min(home_of(table, hash), table.slot_count - NEAREST)
    cdef uint64_t slot, found = 0
    cdef size_t i
    for i in range(NEAREST):
        slot = load64(slots + i)
        found = slot if <uint32_t>slot == hash else found
    return found >> 32


cdef void guess(
    const Groups* shared, const Span* keys, size_t count, uint32_t* hashes, Ref* refs
) noexcept nogil:
    """Each row goes through three stages, so that waiting for memory overlaps with other work."""
    cdef Groups groups = shared[0]
    cdef const char* record
    cdef size_t i, lead
    for lead in range(count + 2 * AHEAD):
        if (i := lead) < count:
            hashes[i] = key_hash(&groups, keys[i])
            prefetch_nearest(&groups.table, hashes[i])
        if (i := lead - AHEAD) < count:
            refs[i] = likely_group(&groups.table, hashes[i])
            record = groups.table.records.data + 8 * <size_t>refs[i]
            prefetch(record)
            prefetch(<void*>(<size_t>record + 3 + keys[i].size))
        if (i := lead - 2 * AHEAD) < count:
            if refs[i] and not is_same_key(stored_key(&groups, refs[i]), keys[i]):
                refs[i] = 0


cdef size_t look_up_keys(
    Share* share, const Rows* rows, const uint32_t* tokens, const uint32_t* starts, Ref* refs
) noexcept nogil:
    """Return how many rows are done, or 0 with `share.outcome` set. A miss has 0 in `refs`.

    A row has one token, or with `starts`, those from its start to the next row's.
    """
    cdef const Groups* groups = share.window.groups
    cdef bint is_searched = not share.window.keys_are_new
    cdef uint32_t hashes[BLOCK]
    cdef Spans keys
    cdef size_t i, at, start, stop
    cdef size_t count = pack_keys(rows.keys, rows.start, rows.count, &share.key_text, &keys)
    if not count:
        share.outcome = NO_MEMORY
    if is_searched and groups.table.slot_count >= NEAREST and count >= AHEAD:
        guess(groups, keys.items, count, hashes, refs)
    else:
        for i in range(count):
            hashes[i], refs[i] = key_hash(groups, keys.items[i]), 0
    for i in range(count):
        start, stop = starts[i] if starts else i, starts[i + 1] if starts else i + 1
        if not tokens[start]:
            continue
        if not refs[i] and is_searched:
            refs[i] = groups_find(groups, keys.items[i], hashes[i])
        if refs[i]:
            for at in range(start, stop):
                buckets_add(&share.buckets, refs[i], tokens[at])
            continue
        outcome = note_miss(share, rows, i, keys.items[i], hashes[i], tokens + start, stop - start)
        if outcome != DONE:
            share.outcome = outcome
            return 0
    return count


cdef Ref* known_groups(Share* share, const Column* coded, uint64_t highest) noexcept nogil:
    """Return the array that remembers each code's group, or NULL if it would not pay."""
    cdef const Groups* groups = share.window.groups
    cdef size_t size = sizeof(Ref) * (highest + 1)
    if highest >= min(<size_t>MOST_CODES, coded.length if coded.dictionary else share.window.rows):
        return NULL
    if coded.dictionary != share.known_dictionary or groups.removals != share.known_removals:
        share.known.size = 0
        share.known_dictionary, share.known_removals = coded.dictionary, groups.removals
    if size > share.known.size:
        if not buffer_try_room(&share.known, size - share.known.size):
            share.outcome = NO_MEMORY
            return NULL
        memset(share.known.data + share.known.size, 0, size - share.known.size)
        share.known.size = size
    return <Ref*>share.known.data


cdef size_t look_up_block(Share* share, const Rows* rows, uint32_t* tokens) noexcept nogil:
    """Small integers and dictionary indices are codes, and each is looked up only once a batch."""
    cdef uint64_t highest
    cdef uint64_t codes[BLOCK]
    cdef Ref refs[BLOCK]
    cdef Column coded
    cdef Ref* known = NULL
    cdef uint32_t starts[BLOCK + 1]
    cdef size_t i, count, unknown = 0, left = 0
    if read_codes(rows.keys, rows.start, rows.count, &coded, codes, &highest):
        known = known_groups(share, &coded, highest)
    if not known:
        return look_up_keys(share, rows, tokens, NULL, refs)
    for i in range(rows.count):
        refs[i] = known[codes[i]]
    for i in range(rows.count):
        if refs[i] and tokens[i]:
            buckets_add(&share.buckets, refs[i], tokens[i])
        elif tokens[i]:
            if not unknown or codes[i] != codes[unknown - 1]:
                codes[unknown], starts[unknown] = codes[i], left
                unknown += 1
            tokens[left] = tokens[i]
            left += 1
    starts[unknown] = left
    cdef Rows rest = Rows(&coded, NULL, 0, unknown)
    while rest.count:
        if not (count := look_up_keys(share, &rest, tokens, starts + rest.start, refs)):
            return 0
        for i in range(count):
            known[codes[rest.start + i]] = refs[i]
        rest.start, rest.count = rest.start + count, rest.count - count
    return rows.count


cdef void look_up_rows(void* argument) noexcept nogil:
    cdef Share* share = <Share*>argument
    cdef uint32_t tokens[BLOCK]
    cdef size_t done, count, row = share.start
    cdef Rows rows
    share.misses.size = share.missed_keys.size = share.missed_tokens.size = 0
    while row < share.stop and share.outcome == DONE:
        rows = rows_from(share.window, row, share.stop)
        rows.count = read_tokens(share, &rows, row, tokens)
        if not rows.count:
            share.outcome = NO_MEMORY
        row, done = row + rows.count, 0
        while rows.count and share.outcome == DONE:  # long keys are packed a few at a time
            count = look_up_block(share, &rows, tokens + done)
            done, rows.start, rows.count = done + count, rows.start + count, rows.count - count


cdef Outcome insert_missed(Share* share) noexcept nogil:
    cdef Groups* groups = share.window.groups
    cdef const Miss* misses = <const Miss*>share.misses.data
    cdef const uint32_t* tokens = <const uint32_t*>share.missed_tokens.data
    cdef size_t i, row, count = share.misses.size // sizeof(Miss)
    cdef const char* types
    cdef Span key
    cdef Ref ref
    for i in range(count):
        if i + AHEAD < count:
            prefetch_nearest(&groups.table, misses[i + AHEAD].hash)
        types = share.missed_keys.data + misses[i].at
        key = Span(types + groups.width, misses[i].size)
        ref = groups_find(groups, key, misses[i].hash)
        share.window.repeated_misses += ref != 0
        if not ref and not (ref := groups_insert(groups, key, misses[i].hash, <uint8_t*>types)):
            return NO_MEMORY
        for row in range(misses[i].rows):
            buckets_add(&share.buckets, ref, tokens[row])
        tokens += misses[i].rows
    return DONE
