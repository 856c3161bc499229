"""One key's sketch in a map, and its memory.

Forms    Four tokens (tokens.pxd) lie in the key's record, and more in a list of their own. A full
         list drops its repeats, and if that frees under a quarter, grows to twice what is left.
         One that would outgrow the dense registers gives way to them.
Memory   So a body takes at most six bytes for each register in use, and 25 more.
Threads  It takes no lock. Threads with a Scratch each may work on different groups at once.
         A function that returns False for want of memory has changed no register.
"""

from libc.string cimport memcmp, memcpy, memset

from .compat cimport copy_short
from .memory cimport release, try_allocate, try_allocate_zeroed, try_reallocate
from .processor cimport vector_level
from .runs cimport Runs, empty_run_count, run_start, run_value, size_limit
from .sketch cimport (
    decoded_room,
    encoded_size,
    is_dense,
    registers_to_runs,
    sketch_count,
    sketch_merge_into,
    take_maximum,
)
from .sketch_strings cimport HEADER_SIZE, write_string
from .tokens cimport (
    TOKEN_SIZE,
    clear_marks,
    count_of_any,
    drop_repeats,
    order_room,
    raise_by_tokens,
    token_at,
    tokens_count,
    tokens_to_runs,
)


cdef bint scratch_open(Scratch* scratch, int precision, bint has_body) noexcept nogil:
    cdef size_t registers = <size_t>1 << precision, zeros = registers + order_room(precision)
    memset(scratch, 0, sizeof(Scratch))
    scratch.precision = precision
    scratch.size = zeros + has_body * decoded_room(precision, True, registers)
    scratch.marks = <uint8_t*>try_allocate(scratch.size)
    if scratch.marks:
        memset(scratch.marks, 0, zeros)
        scratch.order, scratch.body = <uint64_t*>(scratch.marks + registers), scratch.marks + zeros
    return scratch.marks != NULL


cdef int64_t scratch_close(Scratch* scratch) noexcept nogil:
    """Return the bytes by which bodies have grown."""
    release(scratch.marks, scratch.size)
    scratch.marks = NULL
    return scratch.grown


cdef inline size_t body_size(const Group* group, int precision) noexcept nogil:
    if group.capacity == FEW_TOKENS:
        return 0
    return TOKEN_SIZE * group.capacity + 1 if group.capacity else <size_t>1 << precision


cdef size_t group_release(Group* group, int precision) noexcept nogil:
    """Return the bytes that this frees."""
    cdef size_t size = body_size(group, precision)
    if size:
        release(group.body, size)
    return size


cdef inline void drop_group_repeats(Group* group, Scratch* scratch) noexcept nogil:
    group.count = drop_repeats(tokens_of(group), group.count, scratch.marks)


cdef bint make_dense(Group* group, Scratch* scratch) noexcept nogil:
    cdef size_t old_size = body_size(group, scratch.precision), size = 1 << scratch.precision
    if not group.capacity:
        return True
    cdef uint8_t* registers = <uint8_t*>try_allocate_zeroed(size)
    if not registers:
        return False
    raise_by_tokens(registers, tokens_of(group), group.count)
    group_release(group, scratch.precision)
    group.body, group.count, group.capacity = registers, 0, 0
    scratch.grown += <int64_t>(size - old_size)
    return True


cdef bint group_reserve(Group* group, size_t extra, Scratch* scratch) noexcept nogil:
    """Make room for that many tokens, of different registers, or make the group dense."""
    if not group.capacity or group.count + extra <= group.capacity:
        return True
    drop_group_repeats(group, scratch)
    if group.count + max(extra, <size_t>group.capacity // 4) <= group.capacity:
        return True
    cdef size_t capacity = group.count + max(<size_t>group.count + 8, extra)
    cdef size_t old_size = body_size(group, scratch.precision), size = TOKEN_SIZE * capacity + 1
    if size >= <size_t>1 << scratch.precision:
        return make_dense(group, scratch)
    cdef void* body = try_reallocate(group.body if old_size else NULL, old_size, size)
    if not body:
        return False
    if not old_size:
        memcpy(body, group, TOKEN_SIZE * FEW_TOKENS)
    group.body, group.capacity = <uint8_t*>body, capacity
    scratch.grown += <int64_t>(size - old_size)
    return True


cdef bint group_merge_sketch(Group* group, const Sketch* sketch, Scratch* scratch) noexcept nogil:
    """Merge in the sketch whose body is `scratch.body`."""
    cdef const uint32_t* entries = <const uint32_t*>scratch.body
    cdef const uint8_t* registers = <const uint8_t*>scratch.body
    cdef size_t i, size = <size_t>1 << sketch.precision, dense = size if is_dense(sketch) else 0
    cdef uint32_t index, in_use = 0
    for i in range(dense if group.capacity else 0):
        in_use += registers[i] != 0
    for i in range(sketch.runs.count if group.capacity else 0):
        in_use += run_start(entries[i + 1]) - run_start(entries[i]) if run_value(entries[i]) else 0
    if not group_reserve(group, in_use, scratch):
        return False
    if not group.capacity:
        sketch_merge_into(vector_level, sketch, scratch.body, group.body, sketch.precision)
        return True
    cdef uint8_t* out = tokens_of(group) + TOKEN_SIZE * group.count
    group.count += in_use
    for index in range(dense):
        if registers[index]:
            put_token(out, 0, index << 6 | registers[index])
            out += TOKEN_SIZE
    for i in range(sketch.runs.count):
        if run_value(entries[i]):
            for index in range(run_start(entries[i]), run_start(entries[i + 1])):
                put_token(out, 0, index << 6 | run_value(entries[i]))
                out += TOKEN_SIZE
    return True


cdef bint group_reserve_for(Group* group, Group* other, Scratch* scratch) noexcept nogil:
    drop_group_repeats(other, scratch)
    if not other.capacity:
        return make_dense(group, scratch)
    return group_reserve(group, other.count, scratch)


cdef void group_merge(Group* group, const Group* other, int precision) noexcept nogil:
    """It must have the room that `group_reserve_for` makes."""
    if group.capacity:
        copy_short(
            <char*>tokens_of(group) + TOKEN_SIZE * group.count, <char*>tokens_of(other),
            TOKEN_SIZE * other.count,
        )
        group.count += other.count
    elif other.capacity:
        raise_by_tokens(group.body, tokens_of(other), other.count)
    else:
        take_maximum(vector_level, group.body, other.body, <size_t>1 << precision)


cdef uint64_t group_count(Group* group, Scratch* scratch) noexcept nogil:
    cdef Sketch dense = Sketch(Runs(0, 0), scratch.precision)
    if not group.capacity:
        return sketch_count(vector_level, &dense, group.body)
    drop_group_repeats(group, scratch)
    if group.count < MEMOISED_COUNTS:
        if not scratch.counts[group.count]:
            scratch.counts[group.count] = 1 + count_of_any(group.count, scratch.precision)
        if scratch.counts[group.count] > 1:
            return scratch.counts[group.count] - 1
    return tokens_count(tokens_of(group), group.count, scratch.precision)


cdef size_t string_room(const Group* group, int precision) noexcept nogil:
    cdef Sketch dense = Sketch(Runs(0, 0), precision)
    cdef size_t sparse = 3 * group.count + 2 * empty_run_count(precision) + 2
    if group.capacity and sparse <= size_limit(precision):
        return HEADER_SIZE + sparse
    return HEADER_SIZE + encoded_size(&dense)


cdef size_t group_string(const Group* group, Scratch* scratch, char* out) noexcept nogil:
    """Write the sketch, and return its size. The same registers always give the same bytes."""
    cdef Sketch sketch = Sketch(Runs(0, 0), scratch.precision)
    cdef uint32_t* entries = <uint32_t*>scratch.body
    cdef const uint8_t* tokens = tokens_of(group)
    cdef const uint8_t* registers = scratch.marks if group.capacity else group.body
    cdef bint is_sparse
    raise_by_tokens(scratch.marks, tokens, group.count)
    if group.capacity:
        is_sparse = tokens_to_runs(
            tokens, group.count, sketch.precision, registers, scratch.order, &sketch.runs, entries
        )
    else:
        is_sparse = registers_to_runs(registers, sketch.precision, &sketch.runs, entries)
    if not is_sparse:
        sketch.runs = Runs(0, 0)
    cdef size_t size = write_string(&sketch, <void*>entries if is_sparse else <void*>registers, out)
    clear_marks(scratch.marks, tokens, group.count)
    return size


cdef bint group_equals(Group* one, Group* other, Scratch* scratch) noexcept nogil:
    cdef size_t i, size = <size_t>1 << scratch.precision
    cdef uint32_t token
    if not one.capacity:
        one, other = other, one
    if not one.capacity:
        return not memcmp(one.body, other.body, size)
    drop_group_repeats(one, scratch)
    drop_group_repeats(other, scratch)
    raise_by_tokens(scratch.marks, tokens_of(one), one.count)
    cdef bint equal = one.count == other.count if other.capacity else not memcmp(
        scratch.marks, other.body, size
    )
    for i in range(other.count):
        token = token_at(tokens_of(other), i)
        equal &= scratch.marks[token >> 6] == token & 63
    clear_marks(scratch.marks, tokens_of(one), one.count)
    return equal
