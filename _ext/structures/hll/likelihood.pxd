"""How many items two sketches share, by maximum likelihood over pairs of registers (Ertl, 2017).

Model     The items only in one, only in the other, and in both come as three Poisson streams, with
          rates for each register. A register is the highest value that its two streams offer.
Interval  The counts whose profile likelihood is near enough to the best. The Poisson model adds
          noise to a count that is in truth fixed, and would give ten shared items as 5 to 18. A
          saddlepoint takes that out: a rate r stands for the count n that the registers suggest
          under it, and the log-likelihood gains n log(n / r) - n + r.
"""

from libc.math cimport expm1, fabs, log, sqrt
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memset


cdef enum:
    VALUES = 64
    HALVINGS = 40  # of a range of rates from 1e-14 to 1e19, in their logarithms
    MOST_SWEEPS = 60

ctypedef struct Pairs:  # how many registers of each value are below, above or equal to their twins
    uint32_t below[2][VALUES]
    uint32_t above[2][VALUES]
    uint32_t equal[VALUES]
    int precision
    double alone[2]  # each sketch's rate by itself
    double cost[3]   # what the log-likelihood loses for a unit of each rate

ctypedef struct Fit:
    double rates[3]  # only in one, only in the other, in both
    double rise[3]   # the log-likelihood's derivative by each, but for `cost`
    double bend[2]   # minus the derivative of that
    double count     # of shared items
    double log_likelihood

ctypedef struct Overlap:
    double count
    double low
    double high


cdef inline double chance_above(int value, int precision) noexcept nogil:
    return 1.0 / (1ULL << min(value, 64 - precision))


cdef inline void count_pairs(
    Pairs* pairs, const uint8_t* one, const uint8_t* other, int precision
) noexcept nogil:
    cdef int i, side, value, first, second, highest = 65 - precision
    memset(pairs, 0, sizeof(Pairs))
    pairs.precision = precision
    for i in range(1 << precision):
        first, second = min(one[i], highest), min(other[i], highest)
        side = first > second
        pairs.equal[first] += first == second
        pairs.below[side][min(first, second)] += first != second
        pairs.above[1 - side][max(first, second)] += first != second
    for value in range(highest):
        for side in range(2):
            i = pairs.below[side][value] + pairs.above[side][value] + pairs.equal[value]
            pairs.cost[side] += i * chance_above(value, precision)
        i = pairs.below[0][value] + pairs.below[1][value] + pairs.equal[value]
        pairs.cost[2] += i * chance_above(value, precision)


cdef inline double weigh(
    Fit* fit, int side, double weight, double odds, double chance
) noexcept nogil:
    fit.rise[side] += weight * chance * odds
    fit.bend[side] += weight * chance * chance * odds * (1 + odds)
    return weight * chance * odds


cdef inline void evaluate(const Pairs* pairs, Fit* fit, bint with_logs) noexcept nogil:
    cdef double reached[3]  # the chance that a stream offers this value, given none higher
    cdef double chance, either, tie, total = 0
    cdef int side, value
    fit.rise[0] = fit.rise[1] = fit.rise[2] = fit.bend[0] = fit.bend[1] = 0
    for value in range(1, 66 - pairs.precision):
        if not (pairs.equal[value] | pairs.below[0][value] | pairs.below[1][value]
                | pairs.above[0][value] | pairs.above[1][value]):
            continue
        chance = chance_above(value, pairs.precision)
        for side in range(3):
            reached[side] = -expm1(-fit.rates[side] * chance)
        tie = reached[2] + (1 - reached[2]) * reached[0] * reached[1]
        for side in range(2):
            either = reached[side] + (1 - reached[side]) * reached[2]
            fit.rise[2] += weigh(fit, side, pairs.below[side][value], (1 - either) / either, chance)
            weigh(fit, side, pairs.above[side][value], (1 - reached[side]) / reached[side], chance)
            weigh(fit, side, pairs.equal[value], (1 - either) * reached[1 - side] / tie, chance)
            if with_logs:
                total += pairs.below[side][value] * log(either)
                total += pairs.above[side][value] * log(reached[side])
        fit.rise[2] += pairs.equal[value] * chance * (1 - tie) / tie
        total += pairs.equal[value] * log(tie) if with_logs else 0
    for side in range(3):
        total -= fit.rates[side] * pairs.cost[side]
    fit.log_likelihood = total


cdef inline Fit profile(const Pairs* pairs, double shared) noexcept nogil:
    """The best fit with that shared rate, by Newton's method on 1 / rise: it is nearly linear."""
    cdef double rate, step, moved, registers = 1 << pairs.precision
    cdef int side
    cdef Fit fit
    fit.rates[2] = shared
    for side in range(2):
        fit.rates[side] = max(pairs.alone[side] - shared, 1e-14)
    for _ in range(MOST_SWEEPS):
        moved = 0
        for side in range(2):
            evaluate(pairs, &fit, False)
            rate = 0
            if fit.bend[side]:
                step = (fit.rise[side] / max(pairs.cost[side], 1e-30) - 1) * fit.rise[side]
                rate = fit.rates[side] + step / fit.bend[side]
            rate = min(max(rate, 1e-14), 1e19)
            moved = max(moved, fabs(rate - fit.rates[side]) / (rate + 1e-3 / registers))
            fit.rates[side] = rate
        if moved < 1e-9:
            break
    evaluate(pairs, &fit, True)
    fit.count = shared * (registers - pairs.cost[2] + fit.rise[2])
    if fit.count > 0:
        fit.log_likelihood += fit.count * log(fit.count / (shared * registers))
    fit.log_likelihood += shared * registers - fit.count
    return fit


cdef inline double bound(const Pairs* pairs, Fit best, double far, double drop) noexcept nogil:
    """The last count, on the way from the best rate to `far`, that is within `drop` of the best."""
    cdef Fit tried = profile(pairs, far), near = best
    if tried.log_likelihood >= best.log_likelihood - drop:
        return tried.count
    for _ in range(HALVINGS):
        tried = profile(pairs, sqrt(near.rates[2] * far))
        if tried.log_likelihood >= best.log_likelihood - drop:
            near = tried
        else:
            far = tried.rates[2]
    return near.count


cdef inline Overlap estimate_overlap(const Pairs* pairs, double deviations) noexcept nogil:
    """The interval is that many standard deviations to each side, where the errors are normal."""
    cdef double low = 1e-14, high = 1e19
    cdef uint32_t ties = 0, first_wins = 0, second_wins = 0
    cdef int value
    cdef Fit best
    for _ in range(HALVINGS):
        best = profile(pairs, sqrt(low * high))
        if best.rise[2] > pairs.cost[2]:
            low = best.rates[2]
        else:
            high = best.rates[2]
    low = bound(pairs, best, 1e-14, deviations * deviations / 2)
    high = bound(pairs, best, 1e19, deviations * deviations / 2)
    for value in range(1, VALUES):
        ties += pairs.equal[value]
        first_wins += pairs.above[0][value]
        second_wins += pairs.above[1][value]
    # If one sketch covers the other everywhere, any overlap up to the smaller's count fits as well.
    if not ties and not (first_wins and second_wins):
        return Overlap((low + high) / 2, low, high)
    return Overlap(best.count, low, high)
