"""Which vector instructions the kernels use: the best that the processor has."""

from .compat cimport best_vector_level

VECTOR_PATHS = ("plain", "avx2", "avx512")[: best_vector_level() + 1]
vector_level = best_vector_level()


def use_vector_path(name):
    """Choose one of VECTOR_PATHS. They give the same bytes; tests compare them."""
    global vector_level
    vector_level = VECTOR_PATHS.index(name)
