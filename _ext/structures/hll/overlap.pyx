"""The overlap of two sketches (likelihood.pxd), from copies of their registers."""

from .compat cimport trailing_zeros
from .likelihood cimport Overlap, Pairs, count_pairs, estimate_overlap


def shared_items(bytes one not None, bytes other not None, tuple counts, double deviations, /):
    """Return the estimate and its bounds. `counts` are those of the two sketches by themselves."""
    cdef size_t registers = len(one)
    cdef Overlap overlap
    cdef Pairs pairs
    if registers != <size_t>len(other) or registers not in [1 << bits for bits in range(4, 19)]:
        raise RuntimeError("a sketch's precision changed meanwhile")
    count_pairs(&pairs, one, other, trailing_zeros(registers))
    pairs.alone[0], pairs.alone[1] = [count / <object>registers for count in counts]
    with nogil:
        overlap = estimate_overlap(&pairs, deviations)
    return overlap.count, overlap.low, overlap.high
