"""The sparse form of a HyperLogLog: Redis's run-length opcodes, in a form that can be searched.

Opcodes  00nnnnnn             n + 1 zero registers
         01nnnnnn nnnnnnnn    the same, wide
         1vvvvvnn             n + 1 registers of value v + 1
Entries  start:24 | wide:1 | unused:1 | value:6, one for each opcode. A run ends where the next
         starts, so a register is found by bisection instead of by walking the string.
Promise  Redis's bytes depend on the order of insertion. `runs_raise` splits and joins runs by the
         same rule, so the same items in the same order give the same bytes.
"""

from libc.string cimport memcpy, memmove

from .memory cimport reallocate, release, try_allocate


cdef enum:
    WIDE = 128
    MAX_VALUE = 32
    MAX_VALUE_RUN = 4
    MAX_NARROW_RUN = 64
    MAX_WIDE_RUN = 16384
    JOIN_STEPS = 5


cdef inline uint32_t size_limit(int precision) noexcept nogil:
    """At precision 14, Redis's 3,000 bytes less its header; in proportion for the others."""
    return max(4, (2984 << precision) >> 14)


cdef inline uint32_t new_run(uint32_t start, uint32_t length, uint8_t value) noexcept nogil:
    return start << 8 | (WIDE if not value and length > MAX_NARROW_RUN else value)


cdef inline uint32_t run_size(uint32_t entry) noexcept nogil:
    return 2 if entry & WIDE else 1


cdef int resize(Runs* runs, size_t capacity) except -1:
    runs.entries = <uint32_t*>reallocate(runs.entries, 4 * runs.capacity, 4 * capacity)
    runs.capacity = capacity
    return 0


cdef int runs_clear(Runs* runs, int precision) except -1:
    cdef uint32_t i, length = min(1 << precision, MAX_WIDE_RUN), count = (1 << precision) // length
    resize(runs, count + 1)
    for i in range(count + 1):
        runs.entries[i] = new_run(i * length, length, 0)
    runs.count, runs.size = count, count * run_size(runs.entries[0])
    return 0


cdef int runs_reserve(Runs* runs, int precision, size_t raises) except -1:
    """Make room for that many calls of `runs_raise`."""
    cdef size_t needed = 1 + min(runs.count + 2 * raises, max(runs.size, size_limit(precision)))
    if needed > runs.capacity:
        resize(runs, needed + needed // 16)
    return 0


cdef void runs_trim(Runs* runs) noexcept:
    cdef uint32_t needed = runs.count + 1
    cdef void* smaller = try_allocate(4 * needed) if runs.capacity > needed + needed // 8 else NULL
    if smaller:
        memcpy(smaller, runs.entries, 4 * needed)
        release(runs.entries, 4 * runs.capacity)
        runs.entries, runs.capacity = <uint32_t*>smaller, needed


cdef void runs_release(Runs* runs) noexcept:
    release(runs.entries, 4 * runs.capacity)
    runs[0] = Runs(NULL, 0, 0, 0)


cdef void join_near(Runs* runs, uint32_t at) noexcept nogil:
    cdef uint32_t* entries = runs.entries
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


cdef Edit runs_raise(Runs* runs, int precision, uint32_t index, uint8_t value) noexcept nogil:
    cdef uint32_t at = run_at(runs, index), old = runs.entries[at]
    cdef uint32_t start = run_start(old), end = run_start(runs.entries[at + 1])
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
    memmove(runs.entries + at + count, runs.entries + at + 1, 4 * (runs.count - at))
    memcpy(runs.entries + at, parts, 4 * count)
    runs.count += count - 1
    runs.size = size
    join_near(runs, at - 1 if at else 0)
    return RAISED


cdef void runs_encode(const Runs* runs, uint8_t* opcodes) noexcept:
    cdef uint32_t i, entry, extra
    for i in range(runs.count):
        entry = runs.entries[i]
        extra = run_start(runs.entries[i + 1]) - run_start(entry) - 1
        if entry & WIDE:
            opcodes[0], opcodes[1] = 0x40 | extra >> 8, extra & 255
        else:
            opcodes[0] = 0x80 | (run_value(entry) - 1) << 2 | extra if run_value(entry) else extra
        opcodes += run_size(entry)


cdef int runs_decode(Runs* runs, int precision, const uint8_t* opcodes, size_t size) except -1:
    cdef size_t at = 0, registers = <size_t>1 << precision, start = 0
    cdef uint32_t count = 0
    cdef uint8_t code
    resize(runs, min(size, registers) + 1)
    while at < size and start < registers:
        code = opcodes[at]
        runs.entries[count] = start << 8
        if code & 0x80:
            runs.entries[count] |= (code >> 2 & 31) + 1
            start += (code & 3) + 1
        elif code & 0x40:
            runs.entries[count] |= WIDE
            start += ((code & 63) << 8 | (opcodes[at + 1] if at + 1 < size else 0)) + 1
        else:
            start += code + 1
        at += run_size(runs.entries[count])
        count += 1
    if at != size or start != registers:
        runs_clear(runs, precision)
        raise ValueError(f"the sparse runs do not cover exactly {registers:,} registers")
    runs.entries[count] = start << 8
    runs.count, runs.size = count, size
    return 0
