"""Adds rows of keys and items, or of keys and sketches, to the groups, on all cores.

A window of rows goes through three steps, in none of which two threads write to the same memory:

1. Each thread takes a range of the rows, and makes pairs of a group and a token (key_lookup.pyx).
2. One thread inserts the keys that were missing, in the order of their rows. So the groups' order,
   and with it the saved bytes, does not depend on the number of threads.
3. Each thread takes one bucket of pairs (buckets.pxd) after another, and adds them to their groups.
"""

from libc.stdint cimport SIZE_MAX, int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .buckets cimport BUCKETS, PAGE, buckets_clear, next_page, pool_room
from .chunks cimport Chunk, chunk_with
from .column cimport Spans, work_at
from .compat cimport Span, prefetch_to_write
from .group cimport Group, group_add, group_merge_sketch, scratch_close, scratch_open, tokens_of
from .groups cimport group_at
from .key_lookup cimport insert_missed, look_up_rows
from .members cimport Members, Ref
from .memory cimport buffer_release, buffer_try_room
from .rows cimport read_rows, release_rows
from .sketch cimport Sketch
from .sketch_strings cimport read_string
from .threads cimport MAX_WORKERS, TaskFunction, run_together, workers_for
from .tokens cimport TOKEN_SIZE
from .windows cimport BAD_SKETCH, DONE, NO_MEMORY, Rows, Share, rows_from


cdef extern from "atomics.h" nogil:
    int32_t atomic_swap32(int32_t* word, int32_t value)


cdef enum:
    WORK_PER_THREAD = 1 << 20  # in a window: some tens of milliseconds
    WORK_ALONE = 1 << 19  # the same time, for the one thread that inserts keys
    LEAST_WORK = 1 << 16  # for each thread
    ROW_COST = 8  # a part of a row takes as long here as so many items of a plain batch
    SKETCH_COST = 16  # and a sketch so many times as long as hashing its bytes
    SAMPLED = 1021  # one row in so many is measured
    MANY_SLOTS = 1 << 21
    AHEAD = 16
    GATHERED = 1024  # pairs that are copied together, to look ahead across their pages


cdef void next_window(Window* window) noexcept nogil:
    """Until a window ends, each row of a new key is a miss, and falls to one thread. So windows
    are short while busy keys appear, as at the start and with each new day of a log."""
    cdef size_t each, step, threads = workers_for(SIZE_MAX), budget = window.work * 5 // 4
    cdef size_t most = WORK_ALONE if window.keys_are_new else WORK_PER_THREAD * threads
    cdef const Chunk* chunk
    if 16 * window.repeated_misses > window.stop - window.start:
        budget = window.work // 4
    budget = min(max(budget, LEAST_WORK * threads), most)
    window.start, window.work = window.stop, 0
    while window.stop < window.rows and window.work < budget:
        chunk = chunk_with(window.chunks, window.stop)
        each = work_at(&chunk.column, window.stop - chunk.start)
        each *= SKETCH_COST if window.has_sketches else 1
        step = min(<size_t>SAMPLED, 1 + budget // (64 * each), window.rows - window.stop)
        window.stop, window.work = window.stop + step, window.work + step * each


cdef void release_window(Window* window) noexcept nogil:
    cdef size_t i
    for i in range(MAX_WORKERS):
        buffer_release(&window.shares[i].pool)
        buffer_release(&window.shares[i].known)
        buffer_release(&window.shares[i].misses)
        buffer_release(&window.shares[i].missed_keys)
        buffer_release(&window.shares[i].missed_tokens)
        release_rows(&window.shares[i].key_text)
        release_rows(&window.shares[i].item_text)


cdef void open_shares(Window* window, int precision) noexcept nogil:
    cdef size_t i, rows = window.stop - window.start
    cdef Share* share
    window.share_count = workers_for(ROW_COST * window.work)
    for i in range(window.share_count):
        share = &window.shares[i]
        share.window, share.start = window, window.start + rows * i // window.share_count
        share.stop = window.start + rows * (i + 1) // window.share_count
        has_scratch = scratch_open(&share.scratch, precision, window.has_sketches)
        share.outcome = DONE if has_scratch else NO_MEMORY


cdef Outcome outcome_of(Window* window) noexcept nogil:
    cdef size_t i
    for i in range(window.share_count):
        if window.shares[i].outcome != DONE:
            window.bad_row = window.shares[i].bad_row
            return window.shares[i].outcome
    return DONE


cdef void run_shares(Window* window, TaskFunction step) noexcept nogil:
    if outcome_of(window) == DONE:
        run_together(step, window.shares, sizeof(Share), window.share_count)


cdef size_t close_shares(Window* window) noexcept nogil:
    """Return the bytes by which the groups' bodies have grown."""
    cdef size_t i, grown = 0
    for i in range(window.share_count):
        grown += scratch_close(&window.shares[i].scratch)
    return grown


cdef bint read_sketch(Share* share, size_t row, Span string, Sketch* sketch) noexcept nogil:
    """Read a row's sketch into the scratch, and return whether it is good."""
    if not read_string(string, share.scratch.precision, sketch, share.scratch.body):
        share.outcome, share.bad_row = BAD_SKETCH, row
    return share.outcome == DONE


cdef void check_rows(void* argument) noexcept nogil:
    cdef Share* share = <Share*>argument
    cdef size_t i, row = share.start
    cdef Sketch sketch
    cdef Spans strings
    cdef Rows rows
    while row < share.stop:
        rows = rows_from(share.window, row, share.stop)
        read_rows(rows.values, rows.start, rows.count, NULL, &strings)
        for i in range(rows.count):
            if strings.items[i].data and not read_sketch(share, row + i, strings.items[i], &sketch):
                return
        row += rows.count


cdef Outcome check_sketches(Window* window, int precision) noexcept nogil:
    open_shares(window, precision)
    run_shares(window, check_rows)
    close_shares(window)
    return outcome_of(window)


cdef void merge_sketches(Share* share, const uint64_t* pairs, size_t count) noexcept nogil:
    """Up to AHEAD of them, whose rows, strings, groups and lists are each fetched together."""
    cdef Groups* groups = share.window.groups
    cdef size_t i, first = share.window.start - 1
    cdef Span strings[AHEAD]
    cdef Sketch sketch
    cdef Spans read  # a checked sketch is never spelt into its room
    cdef Rows rows
    for i in range(count):
        prefetch_to_write(&group_at(groups, <Ref>pairs[i]).capacity)
        rows = rows_from(share.window, first + (pairs[i] >> 32), SIZE_MAX)
        read_rows(rows.values, rows.start, 1, NULL, &read)
        strings[i] = read.items[0]
    for i in range(count):
        prefetch_to_write(place_of(group_at(groups, <Ref>pairs[i]), 0, 0))
    for i in range(count):
        if not strings[i].data:
            continue
        if not read_sketch(share, first + (pairs[i] >> 32), strings[i], &sketch):
            return
        if not group_merge_sketch(group_at(groups, <Ref>pairs[i]), &sketch, &share.scratch):
            share.outcome = NO_MEMORY
            return


cdef inline uint8_t* place_of(const Group* group, uint32_t token, size_t if_dense) noexcept nogil:
    return tokens_of(group) + TOKEN_SIZE * group.count + (token >> 6 & if_dense)


cdef void add_tokens(Share* share, const uint64_t* pairs, size_t count) noexcept nogil:
    """`group_add`, but dense and sparse groups alternate at random, so masks stand for its branch.

    It looks ahead, at the 2 * AHEAD pairs after these.
    """
    cdef Groups groups = share.window.groups[0]  # or each write would have it read again
    cdef Group* group
    cdef size_t i, if_dense
    cdef uint32_t token
    cdef uint8_t* place
    cdef uint8_t low
    cdef unsigned short high, spare
    for i in range(count):
        group = group_at(&groups, <Ref>pairs[i + 2 * AHEAD])
        prefetch_to_write(group)
        prefetch_to_write(&group.capacity)
        group = group_at(&groups, <Ref>pairs[i + AHEAD])
        prefetch_to_write(place_of(group, pairs[i + AHEAD] >> 32, -<size_t>(not group.capacity)))
        group, token = group_at(&groups, <Ref>pairs[i]), pairs[i] >> 32
        if group.capacity - 1 < group.count:  # it is full; a dense one's capacity of 0 wraps
            if not group_add(group, token, &share.scratch):
                share.outcome = NO_MEMORY
                return
            continue
        if_dense = -<size_t>(not group.capacity)
        place, high = place_of(group, token, if_dense), token >> 8
        low = token & ~(0xc0 & if_dense)
        group.count += 1 + if_dense
        place[0] = max(low, <uint8_t>(place[0] & if_dense))
        memcpy(<void*>(<size_t>(place + 1) & ~if_dense | <size_t>&spare & if_dense), &high, 2)


cdef void add_bucket(Share* share, size_t bucket) noexcept nogil:
    cdef Window* window = share.window
    cdef uint64_t pairs[GATHERED + PAGE + 2 * AHEAD]
    cdef const uint64_t* page
    cdef size_t i, size, count = 0
    cdef uint32_t at
    for i in range(window.share_count):
        at = window.shares[i].buckets.starts[bucket]
        while size := next_page(&window.shares[i].buckets, bucket, &at, &page):
            memcpy(pairs + count, page, 8 * size)
            count += size
            if count >= GATHERED:
                add_pairs(share, pairs, count)
                count = 0
    add_pairs(share, pairs, count)


cdef void add_pairs(Share* share, uint64_t* pairs, size_t count) noexcept nogil:
    cdef size_t i
    if not count or share.outcome != DONE:
        return
    if share.window.has_sketches:
        while count and share.outcome == DONE:
            i = min(count, <size_t>AHEAD)
            merge_sketches(share, pairs, i)
            pairs, count = pairs + i, count - i
        return
    for i in range(2 * AHEAD):
        pairs[count + i] = pairs[0]
        prefetch_to_write(&group_at(share.window.groups, <Ref>pairs[i]).count)
    add_tokens(share, pairs, count)


cdef void add_buckets(void* argument) noexcept nogil:
    """Begin with the thread's own buckets, whose groups are in its cache, then help the others."""
    cdef Share* share = <Share*>argument
    cdef Window* window = share.window
    cdef size_t turn, bucket, first = BUCKETS * (share - window.shares) // window.share_count
    for turn in range(BUCKETS):
        bucket = (first + turn) % BUCKETS
        if not atomic_swap32(&window.is_taken[bucket], 1):
            add_bucket(share, bucket)


cdef size_t wanted_slots(const Window* window, const Members* table, size_t added) noexcept nogil:
    """While nearly all keys are new, grow in long strides. Afterwards, give back the excess."""
    cdef size_t rows_left = window.rows - window.stop if window.keys_are_new else 0
    cdef size_t most_keys = table.count + min(rows_left, 4 * table.count)
    if 3 * table.count > table.slot_count and 2 * most_keys > table.slot_count * 7 // 4:
        return 2 * most_keys
    if not rows_left and table.slot_count > 64 + 7 * table.count // 2:
        return 5 * table.count // 2 + 4
    # Or the next window would have to grow it, without a break.
    if window.stop < window.rows and 2 * (table.count + added) >= table.slot_count > MANY_SLOTS:
        return 7 * table.count // 2
    return 0


cdef Outcome add_window(Window* window, Groups* groups) noexcept nogil:
    """Unless it is DONE, only some of the rows were added, and new keys may have no item."""
    cdef size_t i, keys_before = groups.table.count
    cdef Share* share
    window.groups = groups
    memset(window.is_taken, 0, sizeof(window.is_taken))
    open_shares(window, groups.precision)
    for i in range(window.share_count):
        share = &window.shares[i]
        if not buffer_try_room(&share.pool, pool_room(share.stop - share.start)):
            share.outcome = NO_MEMORY
        buckets_clear(&share.buckets, share.pool.data)
    run_shares(window, look_up_rows)
    window.repeated_misses = 0
    for i in range(window.share_count):
        if outcome_of(window) == DONE:
            window.shares[i].outcome = insert_missed(&window.shares[i])
    run_shares(window, add_buckets)
    cdef size_t added = groups.table.count - keys_before
    window.keys_are_new = 8 * added > 7 * (window.stop - window.start)
    window.wanted_slots = wanted_slots(window, &groups.table, added)
    groups.body_bytes += close_shares(window)
    return outcome_of(window)
