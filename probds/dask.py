"""Build one sketch from a Dask collection: a sketch for each partition, then a tree of merges."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from probds._native.arguments import whole
from probds.storage import Stored, plurals_with

try:
    from dask.delayed import Delayed, delayed
except ModuleNotFoundError:
    raise ModuleNotFoundError("probds.dask needs Dask: pip install dask") from None

__all__ = ["sketch"]

SketchT = TypeVar("SketchT", bound=Stored)


def sketch(
    items: Any, make: Callable[[], SketchT], /, *, split_every: int = 8, **compute: Any
) -> SketchT:
    """Return what `make()` would hold after an `update` with all the items.

        visitors = sketch(frame["user_id"], HyperLogLog)
        seen = sketch(urls, functools.partial(BloomFilter, 10**9, 0.01))

    `items` is a bag, an array of any shape, or a dataframe's column or index. `make` returns any
    structure that merges, and runs on the workers, so an empty filter never travels. A TopK's
    counts are within its `max_error`, as after any merge. A merge holds `split_every` sketches at
    once: lower it for big filters. Other keywords go to Dask's `compute`.
    """
    fan_in = whole(split_every, "split_every", 2, 2**31)
    if not callable(make):
        raise TypeError(
            "make must be a function that returns an empty sketch, such as HyperLogLog or "
            f"lambda: BloomFilter(1000), not a {type(make).__name__}"
        )
    if not (isinstance(empty := make(), Stored) and empty._merges):
        raise TypeError(f"only {plurals_with('_merges')} can be merged, not {empty!r}")
    del empty
    level = [delayed(_fill)(make, part) for part in _partitions(items)]
    while len(level) > 1:
        level = [delayed(_merge)(*level[i : i + fan_in]) for i in range(0, len(level), fan_in)]
    result: SketchT = level[0].compute(**compute)
    return result


def _partitions(items: Any) -> list[Delayed]:
    if not hasattr(items, "to_delayed"):
        raise TypeError(f"items must be a Dask bag, array or column, not {type(items).__name__}")
    if hasattr(items, "columns") and items.ndim == 2:
        raise TypeError("pass one column of the dataframe, as in frame['id']")
    parts = items.to_delayed()
    return list(getattr(parts, "flat", parts))  # an array's blocks come as an array


def _fill(make: Callable[[], Any], part: Any) -> Any:
    filled = make()
    filled.update(part.ravel() if getattr(part, "ndim", 1) != 1 else part)
    return filled


def _merge(first: Any, *others: Any) -> Any:
    merged = first.copy()  # Dask may hand the same inputs to a retry
    merged.merge(*others)
    return merged
