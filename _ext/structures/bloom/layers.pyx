"""The error models of a Bloom filter's layers: how large one must be, and how full it is.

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

from libc.math cimport ceil, log, pow, sqrt

from .compat cimport count_ones, load64


cdef double MARGIN = 0.96
cdef double DEVIATIONS = 3
cdef double MAX_BYTES = 2.0**60
cdef double MIN_BLOCKED_RATE = 1e-200
cdef uint64_t SAMPLED_LINES = 1 << 14


cdef inline double power(double base, uint64_t exponent) noexcept:
    cdef double result = 1
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


cdef double line_error_rate(double load, double lines) noexcept:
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


cdef inline bint suffices(uint64_t lines, double keys, uint64_t probes, double target) noexcept:
    cdef double load = keys * probes / lines
    return load < 500 and power(line_error_rate(load, lines) / MARGIN, probes) <= target


cdef double lines_needed(double keys, uint64_t probes, double target) noexcept:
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


cdef Layer plan(bint is_blocked, double capacity, double error_rate) except *:
    cdef Layer layer = Layer(NULL, 0, 0, 0, 1, error_rate, 0, NULL, 0, 0)
    cdef double size, size_with_more
    if error_rate <= (MIN_BLOCKED_RATE if is_blocked else 0):
        raise OverflowError("the filter has no error rate left for another layer; rebuild it")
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
        raise MemoryError(f"a filter for {capacity:.3g} items would take {size:.3g} bytes")
    layer.size, layer.capacity = <uint64_t>size, <uint64_t>capacity
    return layer


cdef inline double tightening(bint is_blocked) noexcept:
    return 0.8 if is_blocked else 0.5


cdef Layer plan_first(bint is_blocked, bint grows, uint64_t capacity, double error_rate) except *:
    return plan(is_blocked, capacity, error_rate * (1 - tightening(is_blocked) if grows else 1))


cdef Layer plan_next(const Chain* chain, uint64_t growth) except *:
    cdef const Layer* last = &chain.layers[chain.length - 1]
    cdef double error_rate = last.error_rate * tightening(chain.is_blocked)
    return plan(chain.is_blocked, <double>last.capacity * growth, error_rate)


cdef double measured_error_rate(const Layer* layer, bint is_blocked) noexcept:
    """The chance that an absent key passes, from the bits of evenly spread lines."""
    cdef uint64_t word, step, line = 0, words = 8 if is_blocked else 1
    cdef uint64_t lines = layer.size // (8 * words), samples = 0
    cdef double passes, total = 0
    step = 1 + lines * words // (8 * SAMPLED_LINES)
    while line < lines:
        passes = 1
        for word in range(line * words, (line + 1) * words):
            passes *= count_ones(load64(layer.bits + 8 * word)) / 64.0
        total += passes
        samples += 1
        line += step
    return pow(total / samples, layer.probes)


cdef uint64_t estimated_count(const Layer* layer, bint is_blocked) noexcept nogil:
    """How many keys it takes to set as many bits as are set (Swamidass and Baldi, 2007)."""
    cdef uint64_t word, ones = 0, bits = 8 * layer.size
    for word in range(layer.size // 8):
        ones += count_ones(load64(layer.bits + 8 * word))
    cdef double clear = max(<double>(bits - ones), 1.0) / bits
    return <uint64_t>(0.5 - log(clear) * bits / (layer.probes * (8 if is_blocked else 1)))
