"""The client's side of a Bloom filter whose bits are a Redis string.

Layout   Probe i of an item is bit 1 + MurmurHash3(item, seed 1000 + i) % bits, the hash being the
         x64 one as a 128-bit integer. As in Redis, bit 0 is the highest of the first byte, and a
         string goes on in zeros past its end.
Threads  Arguments are immutable, so nothing is locked, and a long call lets other threads run.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .compat cimport load64
from .hashes cimport load_tail, murmur3_finish
from .locks cimport work_of, yield_when_due


cdef extern from "hashes.h" nogil:
    const uint64_t MURMUR3_C1
    const uint64_t MURMUR3_C2
    uint64_t rotate_left(uint64_t word, int by)

cdef enum:
    FIRST_SEED = 1000  # MurmurHash3 mixes short items badly when the seed equals their length


cdef inline uint64_t mix_low(uint64_t word) noexcept nogil:
    return rotate_left(word * MURMUR3_C1, 31) * MURMUR3_C2


cdef inline uint64_t mix_high(uint64_t word) noexcept nogil:
    return rotate_left(word * MURMUR3_C2, 33) * MURMUR3_C1


cdef inline uint64_t offset_of(bytes item, uint64_t probe, uint64_t bits) noexcept:
    cdef const char* data = PyBytes_AS_STRING(item)
    cdef size_t at = 0, size = len(item), rest = size % 16
    cdef uint64_t a = FIRST_SEED + probe, b = a
    while at + 16 <= size:
        a = (rotate_left(a ^ mix_low(load64(data + at)), 27) + b) * 5 + 0x52dce729U
        b = (rotate_left(b ^ mix_high(load64(data + at + 8)), 31) + a) * 5 + 0x38495ab5U
        at += 16
    if rest > 8:
        a ^= mix_low(load64(data + at))
        b ^= mix_high(load_tail(data, size, rest - 8))
    else:
        a ^= mix_low(load_tail(data, size, rest))
    a = (a ^ size) + (b ^ size)
    b = murmur3_finish((b ^ size) + a)
    a = murmur3_finish(a) + b
    b += a
    # The remainder of b * 2**64 + a, 32 bits at a time, since `bits` has no more than that.
    return 1 + (((b % bits) << 32 | a >> 32) % bits << 32 | <uint32_t>a) % bits


cdef inline int begin_item(bytes item, size_t probes, size_t* since_yield) except -1:
    if item is None:
        raise TypeError("an item must be bytes, not None")
    return yield_when_due(since_yield, probes * work_of(len(item)))


cdef bytes new_bytes(size_t size, uint32_t bits):
    """Zeros for a result, once `bits` is known to be a divisor."""
    if bits == 0:
        raise ValueError("a filter must have at least one bit")
    cdef bytes result = PyBytes_FromStringAndSize(NULL, size)
    memset(PyBytes_AS_STRING(result), 0, size)
    return result


def packed_offsets(tuple items not None, uint32_t bits, uint16_t probes, /):
    cdef bytes item, packed = new_bytes(len(items) * probes * sizeof(uint32_t), bits)
    cdef uint32_t* out = <uint32_t*>PyBytes_AS_STRING(packed)
    cdef size_t probe, since_yield = 0
    for item in items:
        begin_item(item, probes, &since_yield)
        for probe in range(probes):
            out[probe] = <uint32_t>offset_of(item, probe, bits)
        out += probes
    return packed


def bit_string(tuple items not None, uint32_t bits, uint16_t probes, /):
    cdef bytes item, string = new_bytes(bits // 8 + 1, bits)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(string)
    cdef size_t probe, offset, since_yield = 0
    for item in items:
        begin_item(item, probes, &since_yield)
        for probe in range(probes):
            offset = offset_of(item, probe, bits)
            out[offset // 8] |= 0x80 >> offset % 8
    return string


def found_in_string(
    bytes string not None, tuple items not None, uint32_t bits, uint16_t probes, bint adding, /
):
    cdef bytes item, copy = new_bytes(bits // 8 + 1, bits)
    cdef uint8_t* state = <uint8_t*>PyBytes_AS_STRING(copy)
    cdef size_t probe, offset, since_yield = 0
    cdef bint is_found
    cdef list found = []
    memcpy(state, PyBytes_AS_STRING(string), min(len(string), len(copy)))
    for item in items:
        begin_item(item, probes, &since_yield)
        is_found = True
        for probe in range(probes):
            offset = offset_of(item, probe, bits)
            if not state[offset // 8] & 0x80 >> offset % 8:
                is_found = False
                if not adding:
                    break
                state[offset // 8] |= 0x80 >> offset % 8
        found.append(is_found)
    return found
