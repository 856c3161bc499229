"""The core of the Bloom filters: probing a chain of layers (probes.h), and measuring one.

Memory  The caller owns the layers and their bits. A `Layer` holds no pointer, so it can be stored;
        a `Chain` says where this process finds them. When an add needs another layer, the caller
        asks sizing.pxd for its shape, appends it, and adds the same again.
"""

from libc.math cimport log, pow
from libc.stdint cimport uint8_t, uint64_t, uintptr_t
from libc.string cimport memcmp

from .compat cimport Span, count_ones, load64


cdef extern from "probes.h" nogil:
    enum:
        MAX_PROBES

    ctypedef struct Layer:
        uint64_t offset
        uint64_t size
        uint64_t capacity
        uint64_t count
        uint64_t probes
        double error_rate
        double bits_per_item
        uint64_t reciprocal
        uint64_t shift

    ctypedef struct Chain:
        uintptr_t base
        Layer* layers
        size_t length
        bint is_blocked
        bint grows

    void find_reciprocal(Layer* layer)
    bint chain_has(int level, const Chain* chain, Span item)
    int chain_add(int level, const Chain* chain, Span item)
    size_t chain_probe_many(
        int level, const Chain* chain, const uint64_t* a, const uint64_t* b,
        const uint8_t* present, size_t count, bint add, uint8_t* answers
    )


cdef enum:
    SAMPLED_WORDS = 1 << 17


cdef inline uint8_t* layer_bits(const Chain* chain, size_t index) noexcept nogil:
    return <uint8_t*>(chain.base + chain.layers[index].offset)


cdef inline Layer* last_layer(const Chain* chain) noexcept nogil:
    return chain.layers + chain.length - 1


cdef inline Layer chain_totals(const Chain* chain) noexcept nogil:
    cdef Layer total = Layer(0, 0, 0, 0, 0, 0, 0, 0, 0)
    cdef size_t i
    for i in range(chain.length):
        total.size += chain.layers[i].size
        total.capacity += chain.layers[i].capacity
        total.count += chain.layers[i].count
    return total


cdef inline bint same_shape(const Chain* one, const Chain* other) noexcept nogil:
    cdef bint same = one.is_blocked == other.is_blocked and one.length == other.length
    cdef size_t i
    for i in range(one.length):
        same = same and one.layers[i].size == other.layers[i].size
        same = same and one.layers[i].probes == other.layers[i].probes
    return same


cdef inline bint same_bits(const Chain* one, const Chain* other) noexcept nogil:
    cdef bint same = same_shape(one, other)
    cdef size_t i
    for i in range(one.length):
        same = same and not memcmp(layer_bits(one, i), layer_bits(other, i), one.layers[i].size)
    return same


cdef inline double measured_error_rate(const Chain* chain, size_t index) noexcept nogil:
    """The chance that an absent key passes, from the bits of evenly spread lines."""
    cdef const Layer* layer = chain.layers + index
    cdef const uint8_t* bits = layer_bits(chain, index)
    cdef uint64_t word, step, line = 0, words = 8 if chain.is_blocked else 1
    cdef uint64_t lines = layer.size // (8 * words), samples = 0
    cdef double passes, total = 0
    step = 1 + lines * words // SAMPLED_WORDS
    while line < lines:
        passes = 1
        for word in range(line * words, (line + 1) * words):
            passes *= count_ones(load64(bits + 8 * word)) / 64.0
        total += passes
        samples += 1
        line += step
    return pow(total / samples, layer.probes)


cdef inline uint64_t estimated_count(const Chain* chain, size_t index) noexcept nogil:
    """How many keys it takes to set as many bits as are set (Swamidass and Baldi, 2007)."""
    cdef const Layer* layer = chain.layers + index
    cdef const uint8_t* bits = layer_bits(chain, index)
    cdef uint64_t word, ones = 0, total = 8 * layer.size
    for word in range(layer.size // 8):
        ones += count_ones(load64(bits + 8 * word))
    cdef uint64_t bits_per_key = layer.probes * (8 if chain.is_blocked else 1)
    cdef double clear = max(<double>(total - ones), 1.0) / total
    return <uint64_t>(0.5 - log(clear) * total / bits_per_key)


cdef inline void chain_combine(Chain* chain, const Chain* other, bint intersect) noexcept nogil:
    """Take the union or the intersection of two chains of one layer, of the same shape."""
    cdef uint8_t* ours = layer_bits(chain, 0)
    cdef const uint8_t* theirs = layer_bits(other, 0)
    cdef size_t i
    for i in range(chain.layers.size):
        ours[i] = ours[i] & theirs[i] if intersect else ours[i] | theirs[i]
    chain.layers.count = estimated_count(chain, 0)
