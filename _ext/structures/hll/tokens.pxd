"""A sketch with few items as a list of tokens, to which adding is one write.

Token    register:18 | value:6, in three bytes. A list has a spare byte at its end, for `load32`.
Repeats  A list is in no order, and may name a register many times, until `drop_repeats`.
Marks    One byte a register, all zeros between calls. They spare every step a sort.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .compat cimport load32, trailing_zeros
from .estimator cimport estimate
from .runs cimport Runs, runs_append, runs_begin, runs_finish
from .sketch cimport rank_of


cdef enum:
    TOKEN_SIZE = 3
    FEW_TOKENS = 4  # so many need no marks


cdef inline uint32_t token_of(uint64_t hash, int precision) noexcept nogil:
    return (hash & (<uint64_t>1 << precision) - 1) << 6 | rank_of(hash, precision)


cdef inline uint32_t token_at(const uint8_t* tokens, size_t i) noexcept nogil:
    return load32(tokens + TOKEN_SIZE * i) & 0xffffff


cdef inline void put_token(uint8_t* tokens, size_t i, uint32_t token) noexcept nogil:
    memcpy(tokens + TOKEN_SIZE * i, &token, TOKEN_SIZE)


cdef inline void raise_by_token(uint8_t* registers, uint32_t token) noexcept nogil:
    cdef uint8_t value = token & 63, old = registers[token >> 6]
    registers[token >> 6] = value if value > old else old


cdef inline void raise_by_tokens(
    uint8_t* registers, const uint8_t* tokens, size_t count
) noexcept nogil:
    cdef size_t i
    for i in range(count):
        raise_by_token(registers, token_at(tokens, i))


cdef inline void clear_marks(uint8_t* marks, const uint8_t* tokens, size_t count) noexcept nogil:
    cdef size_t i
    for i in range(count):
        marks[token_at(tokens, i) >> 6] = 0


cdef inline size_t drop_few_repeats(uint8_t* tokens, size_t count) noexcept nogil:
    cdef uint32_t kept[FEW_TOKENS]
    cdef uint32_t token
    cdef size_t i, at, length = 0
    for i in range(count):
        token, at = token_at(tokens, i), 0
        while at < length and kept[at] >> 6 != token >> 6:
            at += 1
        kept[at] = max(kept[at], token) if at < length else token
        length += at == length
    for i in range(length if length < count else 0):
        put_token(tokens, i, kept[i])
    return length


cdef inline size_t drop_repeats(uint8_t* tokens, size_t count, uint8_t* marks) noexcept nogil:
    """Keep one token for each register, the highest, and return how many that leaves."""
    cdef size_t i, kept = 0
    cdef uint32_t index
    cdef uint8_t value
    if count <= FEW_TOKENS:
        return drop_few_repeats(tokens, count)
    raise_by_tokens(marks, tokens, count)
    for i in range(count):
        index = token_at(tokens, i) >> 6
        value, marks[index] = marks[index], 0
        put_token(tokens, kept, index << 6 | value)
        kept += value != 0
    return kept


cdef inline uint64_t tokens_count(
    const uint8_t* tokens, size_t count, int precision
) noexcept nogil:
    """The estimate, from tokens without repeats."""
    cdef uint32_t histogram[64]
    cdef size_t i
    memset(histogram, 0, sizeof(histogram))
    histogram[0] = (1 << precision) - count
    for i in range(count):
        histogram[tokens[TOKEN_SIZE * i] & 63] += 1
    return estimate(histogram, precision)


cdef inline uint64_t count_of_any(size_t count, int precision) noexcept nogil:
    """The estimate that every list of so many distinct tokens has, or 0 if their values matter.

    No step of the estimator falls as a value rises, so it is enough to try both extremes.
    """
    cdef uint32_t histogram[64]
    memset(histogram, 0, sizeof(histogram))
    histogram[0] = (1 << precision) - count
    cdef uint64_t most = estimate(histogram, precision)
    histogram[1] = count
    return most if most == estimate(histogram, precision) else 0


cdef inline size_t order_room(int precision) noexcept nogil:
    """The bytes of `order`: a bit for each register, then one for each word of those."""
    return 8 * ((1 << precision) // 64 + (1 << precision) // 4096 + 2)


cdef inline bint tokens_to_runs(
    const uint8_t* tokens, size_t count, int precision, const uint8_t* marks, uint64_t* order,
    Runs* runs, uint32_t* entries,
) noexcept nogil:
    """Return False if they need the dense form. `marks` hold the tokens; `order` stays zeros."""
    cdef uint64_t* summary = order + (1 << precision) // 64 + 1
    cdef size_t i, word, index
    cdef bint fits = True
    for i in range(count):
        index = token_at(tokens, i) >> 6
        order[index // 64] |= 1ULL << index % 64
        summary[index // 4096] |= 1ULL << index // 64 % 64
    runs[0] = runs_begin(entries)
    for i in range((1 << precision) // 4096 + 1):
        while summary[i]:
            word = 64 * i + trailing_zeros(summary[i])
            summary[i] &= summary[i] - 1
            while order[word]:
                index = 64 * word + trailing_zeros(order[word])
                order[word] &= order[word] - 1
                fits = fits and runs_append(runs, entries, precision, index, marks[index])
    return fits and runs_finish(runs, entries, precision)
