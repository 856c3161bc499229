"""Columns of numbers, as the kernels need them: contiguous doubles, with NaN for a null.

A long column is converted a part at a time, which bounds the memory and lets Ctrl-C in.
"""

from __future__ import annotations

import itertools
import sys
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from probds._native.arguments import number, whole

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Doubles = NDArray[np.float64]

T = TypeVar("T")

PART = 1 << 16
_MOST_COUNT = 2**53


def lists(values: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(values)
    while part := list(itertools.islice(remaining, PART)):
        yield part


def column(values: Any, name: str) -> NDArray[Any]:
    """Return a one-dimensional array of numbers, which may be masked. An array is not copied."""
    import numpy as np

    if isinstance(values, list | tuple | range | deque) and len(values) > PART:
        values = np.concatenate([column(part, name) for part in lists(values)])
    if hasattr(getattr(values, "type", None), "index_type"):
        # In chunks, pyarrow would give a dictionary's nulls to numpy as one of its values.
        values = values.cast(values.type.value_type)
    numbers: NDArray[Any] = np.asanyarray(values)
    if numbers.dtype.kind not in "fiuO":
        raise TypeError(f"{name} must hold numbers, not {numbers.dtype}")
    if numbers.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not {numbers.ndim}")
    return numbers


def parts(numbers: NDArray[Any], size: int = PART) -> Iterator[Doubles]:
    """There is always one, so that whoever takes them checks its other arguments."""
    import numpy as np

    for start in range(0, len(numbers) or 1, size):
        part = numbers[start : start + size]
        if hasattr(part, "mask"):
            part = np.where(part.mask, np.nan, part.data)
        if part.dtype.kind == "O" and (is_null := getattr(sys.modules.get("pandas"), "isna", None)):
            part = np.where(is_null(part), np.nan, part)
        yield np.require(part, np.float64, ["C_CONTIGUOUS", "ALIGNED"])


def positions(lon: Any, lat: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    lon, lat = column(lon, "lon"), column(lat, "lat")
    if len(lon) != len(lat):
        raise ValueError(f"lon has {len(lon):,} values but lat has {len(lat):,}")
    return lon, lat


def position_parts(
    lon: NDArray[Any], lat: NDArray[Any], size: int = PART
) -> Iterator[tuple[Doubles, Doubles]]:
    return zip(parts(lon, size), parts(lat, size), strict=True)


def score_parts(scores: Iterable[Any]) -> Iterator[memoryview]:
    """Only a column that is an array already makes this import numpy."""
    if hasattr(scores, "__array__"):
        return (part.data for part in parts(column(scores, "scores")))
    return map(doubles, lists(scores))


def doubles(scores: list[Any]) -> memoryview:
    if not {*map(type, scores)} <= {float}:
        scores = [number(score, "a score") for score in scores]
    return memoryview(array("d", scores))


def weights(counts: Any) -> array[int]:
    """Return all the counts, or raise unless each is a whole number from 0 to 2**53."""
    if isinstance(counts, Mapping):
        raise TypeError("counts must be a column of numbers, not a mapping; pass a Counter alone")
    checked = array("q")
    if hasattr(counts, "__array__") and (counts := column(counts, "counts")).dtype.kind != "O":
        import numpy as np

        for start in range(0, len(counts), PART):
            part = counts[start : start + PART]
            if np.any(getattr(part, "mask", False)) or np.isnan(part).any():
                raise ValueError("a count must not be NaN or null")
            for extreme in (part.min(), part.max()):
                whole(extreme, "a count", 0, _MOST_COUNT)
            checked.frombytes(np.asarray(part, np.int64).tobytes())
    else:
        checked.extend(whole(count, "a count", 0, _MOST_COUNT) for count in counts)
    return checked
