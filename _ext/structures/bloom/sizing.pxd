"""The error models of a Bloom filter's layers: how large each must be.

Blocked  Lines fill unevenly, so the classical formula does not hold. A line that n keys share has
         each bit set with probability 1 - (63/64)^n, and n is taken as Poisson. A layer is sized
         so that the rate per line, three standard deviations above its mean, is 4% under target.
         That takes 10.2 bits an item at 1e-2 and 30.6 at 1e-6; the ideal is 9.6 and 28.8.
         Sizing uses only + - * / and sqrt, so every machine makes the same filter.
Redis    RedisBloom's formulas, with its truncated constants. They round the number of probes up,
         so a full fixed filter is a little over its request: 1.004% for 1%, 10.3% for 10%.
Chains   Layer i of a scalable filter gets a share (1 - r) r^i of the error rate, and the shares
         sum to less than one (Almeida, Baquero, Preguica and Hutchison, 2007). Redis has r = 0.5.
         Blocked has r = 0.8, which keeps late layers, the large ones, a quarter smaller.
"""

from libc.math cimport ceil, log, sqrt
from libc.stdint cimport uint64_t

from .layers cimport Chain, Layer, find_reciprocal, last_layer


cdef extern from *:
    const double MARGIN "0.96"
    const double DEVIATIONS "3.0"
    const double MAX_BYTES "((double)(1ULL << 60))"
    const double MIN_BLOCKED_RATE "1e-200"

cdef enum Obstacle:
    NO_OBSTACLE
    NO_ERROR_RATE_LEFT
    TOO_LARGE

ctypedef struct Plan:
    Obstacle obstacle
    Layer layer      # but for its offset, if there is no obstacle
    double capacity  # these two may be past what a layer can hold
    double size


cdef inline double power(double base, uint64_t exponent) noexcept nogil:
    cdef double result = 1
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


cdef inline double line_error_rate(double load, double lines) noexcept nogil:
    """How often one probe passes, at worst, in `lines` lines that average `load` keys."""
    cdef double weight = 1, total = 0, mean = 0, square = 0, one_clear = 1, two_clear = 1
    cdef double fill, fill_square
    cdef int keys
    for keys in range(<int>(load + 10 * sqrt(load)) + 25):
        fill = 1 - one_clear
        fill_square = (fill + 63 * (1 - 2 * one_clear + two_clear)) / 64
        total += weight
        mean += weight * power(fill, 8)
        square += weight * power(fill_square, 8)
        weight *= load / (keys + 1)
        one_clear *= 63.0 / 64
        two_clear *= 62.0 / 64
    mean, square = mean / total, square / total
    return mean + DEVIATIONS * sqrt(max(0.0, square - mean * mean) / lines)


cdef inline bint suffices(
    uint64_t lines, double keys, uint64_t probes, double target
) noexcept nogil:
    cdef double load = keys * probes / lines
    return load < 500 and power(line_error_rate(load, lines) / MARGIN, probes) <= target


cdef inline double lines_needed(double keys, uint64_t probes, double target) noexcept nogil:
    cdef uint64_t middle, too_few = 0, enough = <uint64_t>min(keys * probes / 64 + 1, MAX_BYTES)
    while not suffices(enough, keys, probes, target) and enough < MAX_BYTES:
        too_few, enough = enough, 2 * enough
    while enough - too_few > 1 + enough // 4096:
        middle = (too_few + enough) // 2
        if suffices(middle, keys, probes, target):
            enough = middle
        else:
            too_few = middle
    return enough


cdef inline Plan plan(bint is_blocked, double capacity, double error_rate) noexcept nogil:
    cdef Layer layer = Layer(0, 0, 0, 0, 1, error_rate, 0, 0, 0)
    cdef double size, size_with_more
    if error_rate <= (MIN_BLOCKED_RATE if is_blocked else 0):
        return Plan(NO_ERROR_RATE_LEFT, layer, capacity, 0)
    if is_blocked:
        while power(0.004, layer.probes + 1) >= error_rate:  # a line is best near that rate
            layer.probes += 1
        size = 64 * lines_needed(capacity, layer.probes, error_rate)
        size_with_more = 64 * lines_needed(capacity, layer.probes + 1, error_rate)
        if size_with_more < 0.97 * size:  # another cache miss has to save some memory
            size = size_with_more
            layer.probes += 1
    else:
        layer.bits_per_item = -log(error_rate) / 0.480453013918201
        layer.probes = <uint64_t>ceil(0.693147180559945 * layer.bits_per_item)
        size = capacity * layer.bits_per_item / 8
        if size < MAX_BYTES:
            size = (max(<uint64_t>1, <uint64_t>(capacity * layer.bits_per_item)) + 63) // 64 * 8
    if size >= MAX_BYTES or capacity >= 2.0**63:
        return Plan(TOO_LARGE, layer, capacity, size)
    layer.size, layer.capacity = <uint64_t>size, <uint64_t>capacity
    find_reciprocal(&layer)
    return Plan(NO_OBSTACLE, layer, capacity, size)


cdef inline double tightening(bint is_blocked) noexcept nogil:
    return 0.8 if is_blocked else 0.5


cdef inline Plan plan_first(
    bint is_blocked, bint grows, uint64_t capacity, double error_rate
) noexcept nogil:
    return plan(is_blocked, capacity, error_rate * (1 - tightening(is_blocked) if grows else 1))


cdef inline Plan plan_next(const Chain* chain, uint64_t growth) noexcept nogil:
    cdef const Layer* last = last_layer(chain)
    cdef double error_rate = last.error_rate * tightening(chain.is_blocked)
    return plan(chain.is_blocked, <double>last.capacity * growth, error_rate)
