"""Redis's glob patterns, as KEYS and SCAN take them."""


cdef Py_ssize_t match_one(
    const signed char* pattern, Py_ssize_t at, Py_ssize_t end, signed char byte
) noexcept nogil:
    """Return the position after the pattern element at `at` if it accepts `byte`, else 0."""
    if pattern[at] == b"?":
        return at + 1
    if pattern[at] != b"[":
        at += pattern[at] == b"\\" and at + 1 < end
        return at + 1 if pattern[at] == byte else 0
    at += 1
    cdef bint negated = at < end and pattern[at] == b"^", found = False
    at += negated
    while at < end and pattern[at] != b"]":
        if pattern[at] == b"\\" and at + 1 < end:
            found |= pattern[at + 1] == byte
            at += 2
        elif at + 2 < end and pattern[at + 1] == b"-":
            found |= min(pattern[at], pattern[at + 2]) <= byte <= max(pattern[at], pattern[at + 2])
            at += 3
        else:
            found |= pattern[at] == byte
            at += 1
    return min(at + 1, end) if found != negated else 0


def glob_match(bytes pattern not None, bytes subject not None, /):
    """Match in O(len(pattern) * len(subject)).

    Every element but the star takes exactly one byte. So when a match fails, only the last star
    needs to take more: whatever an earlier star could swallow, the last one can too.
    """
    cdef const signed char* elements = <const signed char*><const char*>pattern
    cdef const signed char* text = <const signed char*><const char*>subject
    cdef Py_ssize_t end = len(pattern), size = len(subject)
    cdef Py_ssize_t at = 0, taken = 0, after_star = 0, taken_at_star = 0, following
    if not size:
        return pattern == b"" or pattern == b"*"
    while taken < size:
        if at < end and elements[at] == b"*":
            at += 1
            after_star, taken_at_star = at, taken
            continue
        following = match_one(elements, at, end, text[taken]) if at < end else 0
        if following:
            at, taken = following, taken + 1
        elif after_star:
            taken_at_star += 1
            at, taken = after_star, taken_at_star
        else:
            return False
    while at < end and elements[at] == b"*":
        at += 1
    return at == end
