"""Columns of numbers, as the kernels need them. Importing this imports numpy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def doubles(values: Any, name: str) -> NDArray[np.float64]:
    """Return a contiguous one-dimensional array, without a copy if `values` is one already."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiuO":
        raise TypeError(f"{name} must hold numbers, not {array.dtype}")
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not {array.ndim}")
    return np.require(array, np.float64, ["C_CONTIGUOUS", "ALIGNED"])
