"""The sparse form of a HyperLogLog: Redis's run-length opcodes, in a form that can be searched.

Opcodes  00nnnnnn             n + 1 zero registers
         01nnnnnn nnnnnnnn    the same, wide
         1vvvvvnn             n + 1 registers of value v + 1
Entries  start:24 | wide:1 | unused:1 | value:6, one for each opcode. A run ends where the next
         starts, so a register is found by bisection instead of by walking the string.
Promise  Redis's bytes depend on the order of insertion. `runs_raise` splits and joins runs by the
         same rule, so the same items in the same order give the same bytes.
"""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy, memmove


cdef enum:
    WIDE = 128
    MAX_VALUE = 32
    MAX_VALUE_RUN = 4
    MAX_NARROW_RUN = 64
    MAX_WIDE_RUN = 16384
    JOIN_STEPS = 5

cdef enum Edit:
    UNCHANGED
    RAISED
    NEEDS_DENSE

ctypedef struct Runs:  # goes with `count` entries, then one that starts after the last register
    uint32_t count
    uint32_t size  # of the opcodes, in bytes


cdef inline uint32_t run_start(uint32_t entry) noexcept nogil:
    return entry >> 8


cdef inline uint8_t run_value(uint32_t entry) noexcept nogil:
    return entry & 63


cdef inline uint32_t run_at(Runs runs, const uint32_t* entries, uint32_t index) noexcept nogil:
    """Return the position of the run that covers a register."""
    cdef uint32_t half, at = 0, left = runs.count, key = index << 8 | 255
    while left > 1:
        half = left >> 1
        at += half if entries[at + half] <= key else 0
        left -= half
    return at


cdef inline uint32_t size_limit(int precision) noexcept nogil:
    """At precision 14, Redis's 3,000 bytes less its header; in proportion for the others."""
    return max(4, (2984 << precision) >> 14)


cdef inline uint32_t new_run(uint32_t start, uint32_t length, uint8_t value) noexcept nogil:
    return start << 8 | (WIDE if not value and length > MAX_NARROW_RUN else value)


cdef inline uint32_t run_size(uint32_t entry) noexcept nogil:
    return 2 if entry & WIDE else 1


cdef inline uint32_t empty_run_count(int precision) noexcept nogil:
    return max(1, (1 << precision) // MAX_WIDE_RUN)


cdef inline Runs runs_clear(uint32_t* entries, int precision) noexcept nogil:
    cdef uint32_t i, count = empty_run_count(precision), length = (1 << precision) // count
    for i in range(count + 1):
        entries[i] = new_run(i * length, length, 0)
    return Runs(count, count * run_size(entries[0]))


cdef inline void join_near(Runs* runs, uint32_t* entries, uint32_t at) noexcept nogil:
    for _ in range(JOIN_STEPS):
        if at + 1 >= runs.count:
            break
        if (
            run_value(entries[at])
            and run_value(entries[at]) == run_value(entries[at + 1])
            and run_start(entries[at + 2]) - run_start(entries[at]) <= MAX_VALUE_RUN
        ):
            memmove(entries + at + 1, entries + at + 2, 4 * (runs.count - at - 1))
            runs.count -= 1
            runs.size -= 1
        else:
            at += 1


cdef inline Edit runs_raise(
    Runs* runs, uint32_t* entries, int precision, uint32_t index, uint8_t value
) noexcept nogil:
    cdef uint32_t at = run_at(runs[0], entries, index), old = entries[at]
    cdef uint32_t start = run_start(old), end = run_start(entries[at + 1])
    cdef uint32_t parts[3]
    cdef uint32_t i, count = 0, size = runs.size - run_size(old)
    if value <= run_value(old):
        return UNCHANGED
    if start < index:
        parts[count] = new_run(start, index - start, run_value(old))
        count += 1
    parts[count] = new_run(index, 1, value)
    count += 1
    if index + 1 < end:
        parts[count] = new_run(index + 1, end - index - 1, run_value(old))
        count += 1
    for i in range(count):
        size += run_size(parts[i])
    if value > MAX_VALUE or size > max(runs.size, size_limit(precision)):
        return NEEDS_DENSE
    memmove(entries + at + count, entries + at + 1, 4 * (runs.count - at))
    memcpy(entries + at, parts, 4 * count)
    runs.count += count - 1
    runs.size = size
    join_near(runs, entries, at - 1 if at else 0)
    return RAISED


cdef inline Runs runs_begin(uint32_t* entries) noexcept nogil:
    """Start runs that are built from the first register up, and so get PFMERGE's bytes."""
    entries[0] = 0
    return Runs(0, 0)


cdef inline void push_run(
    Runs* runs, uint32_t* entries, uint32_t end, uint8_t value
) noexcept nogil:
    cdef uint32_t start = run_start(entries[runs.count])
    entries[runs.count] = new_run(start, end - start, value)
    runs.size += run_size(entries[runs.count])
    runs.count += 1
    entries[runs.count] = end << 8


cdef inline void push_zeros(Runs* runs, uint32_t* entries, uint32_t end) noexcept nogil:
    cdef uint32_t start
    while (start := run_start(entries[runs.count])) < end:
        push_run(runs, entries, min(end, start + MAX_WIDE_RUN), 0)


cdef inline bint runs_append(
    Runs* runs, uint32_t* entries, int precision, uint32_t index, uint8_t value
) noexcept nogil:
    """Set a register after all that were set so far. Return False if that needs the dense form."""
    push_zeros(runs, entries, index)
    cdef uint32_t last = entries[runs.count - 1] if runs.count else 0
    if run_value(last) == value and index - run_start(last) < MAX_VALUE_RUN:
        entries[runs.count] = (index + 1) << 8
    else:
        push_run(runs, entries, index + 1, value)
    return value <= MAX_VALUE and runs.size <= size_limit(precision)


cdef inline bint runs_finish(Runs* runs, uint32_t* entries, int precision) noexcept nogil:
    push_zeros(runs, entries, 1 << precision)
    return runs.size <= size_limit(precision)


cdef inline void runs_encode(Runs runs, const uint32_t* entries, uint8_t* opcodes) noexcept nogil:
    cdef uint32_t i, entry, extra
    for i in range(runs.count):
        entry = entries[i]
        extra = run_start(entries[i + 1]) - run_start(entry) - 1
        if entry & WIDE:
            opcodes[0], opcodes[1] = 0x40 | extra >> 8, extra & 255
        else:
            opcodes[0] = 0x80 | (run_value(entry) - 1) << 2 | extra if run_value(entry) else extra
        opcodes += run_size(entry)


cdef inline bint runs_decode(
    Runs* runs, uint32_t* entries, int precision, const uint8_t* opcodes, size_t size
) noexcept nogil:
    """Return whether the opcodes cover exactly all registers. If not, `entries` are spoilt."""
    cdef size_t at = 0, registers = <size_t>1 << precision, start = 0
    cdef uint32_t count = 0
    cdef uint8_t code
    while at < size and start < registers:
        code = opcodes[at]
        entries[count] = start << 8
        if code & 0x80:
            entries[count] |= (code >> 2 & 31) + 1
            start += (code & 3) + 1
        elif code & 0x40:
            entries[count] |= WIDE
            start += ((code & 63) << 8 | (opcodes[at + 1] if at + 1 < size else 0)) + 1
        else:
            start += code + 1
        at += run_size(entries[count])
        count += 1
    if at != size or start != registers:
        return False
    entries[count] = start << 8
    runs.count, runs.size = count, size
    return True
