# cython: freethreading_compatible=True
# cython: language_level=3, cdivision=True
"""An owner that keeps each core's whole state in one buffer, as a mapped file would."""

from libc.stdint cimport int64_t, uint8_t, uint64_t, uintptr_t

from .compat cimport Span
from .hashes cimport HASH_HLL, digest_of
from .hit_log cimport HitLog, LoggedHit, Ring, log_append, log_enlarged, log_judge, next_capacity
from .layers cimport Chain, Layer, chain_add, last_layer
from .levels cimport Levels, gcra_judge
from .rates cimport Rate, Rates, add_rate
from .runs cimport NEEDS_DENSE
from .sizing cimport plan_first, plan_next
from .sketch cimport (
    Sketch,
    empty_sketch,
    encoded_size,
    is_dense,
    sketch_add,
    sketch_count,
    sketch_encode,
    sketch_promote,
)


ctypedef struct FlatSketch:
    Sketch sketch
    uint8_t sparse[12000]
    uint8_t dense[16384]

ctypedef struct FlatFilter:
    size_t length
    Layer layers[16]

ctypedef struct FlatWindow:
    HitLog log
    LoggedHit hits[1000]


def hll_update(bytearray memory, items):
    """Return the count and the encoded registers."""
    cdef FlatSketch* flat = <FlatSketch*><char*>memory
    cdef uint8_t encoded[12288]
    cdef uint64_t hash
    if not flat.sketch.precision:
        flat.sketch = empty_sketch(flat.sparse, 14)
    for item in items:
        hash = digest_of(HASH_HLL, item, len(item)).a
        while sketch_add(&flat.sketch, body_of(flat), hash) == NEEDS_DENSE:
            sketch_promote(&flat.sketch, flat.sparse, flat.dense)
    sketch_encode(&flat.sketch, body_of(flat), encoded)
    return sketch_count(0, &flat.sketch, body_of(flat)), encoded[:encoded_size(&flat.sketch)]


cdef uint8_t* body_of(FlatSketch* flat) noexcept:
    return &flat.dense[0] if is_dense(&flat.sketch) else &flat.sparse[0]


def bloom_add(bytearray memory, bytes item, bint is_blocked, uint64_t capacity, double error_rate):
    """Return whether the item was new, and each layer's bits."""
    cdef FlatFilter* flat = <FlatFilter*><char*>memory
    cdef Chain chain = Chain(<uintptr_t>flat, &flat.layers[0], flat.length or 1, is_blocked, True)
    if not flat.length:
        flat.layers[0] = plan_first(is_blocked, True, capacity, error_rate).layer
        flat.layers[0].offset = 2048
    while (is_new := chain_add(0, &chain, Span(item, len(item)))) < 0:
        flat.layers[chain.length] = plan_next(&chain, 2).layer
        flat.layers[chain.length].offset = last_layer(&chain).offset + last_layer(&chain).size
        chain.length += 1
    flat.length = chain.length
    return is_new, [memory[one.offset:one.offset + one.size] for one in flat.layers[:flat.length]]


cdef Rates rates_of(pairs):
    cdef Rates rates
    rates.count = rates.longest = 0
    for limit, window in pairs:
        add_rate(&rates, Rate(limit, window, limit))
    return rates


def window_hit(bytearray memory, pairs, double now, int64_t cost):
    cdef FlatWindow* flat = <FlatWindow*><char*>memory
    cdef Ring ring = Ring(&flat.log, &flat.hits[0])
    cdef Rates rates = rates_of(pairs)
    outcome = log_judge(ring, &rates, now, cost, True, True)
    if outcome.allowed:
        if flat.log.count == flat.log.capacity:
            log_enlarged(ring, next_capacity(&flat.log, &rates))
        log_append(ring, now, cost)
    return outcome


def gcra_hit(bytearray memory, pairs, double now, int64_t cost):
    cdef Rates rates = rates_of(pairs)
    return gcra_judge(<Levels*><char*>memory, &rates, now, cost, True)
