"""Build one sketch from a Dask collection: a sketch for each partition, then a tree of merges."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from probds._native.arguments import whole
from probds.storage import Stored, plurals_with

try:
    from dask.delayed import delayed
except ModuleNotFoundError:
    raise ModuleNotFoundError("probds.dask needs Dask: pip install dask") from None

__all__ = ["sketch"]

SketchT = TypeVar("SketchT", bound=Stored)


def sketch(
    items: Any,
    make: Callable[[], SketchT],
    /,
    *,
    by: str | Sequence[str] | None = None,
    item: str | Sequence[str] | None = None,
    split_every: int = 8,
    **compute: Any,
) -> SketchT:
    """Return what `make()` would hold after an `update` with all the items.

        visitors = sketch(frame["user_id"], HyperLogLog)
        seen = sketch(urls, functools.partial(BloomFilter, 10**9, 0.01))
        daily = sketch(frame, HyperLogLogMap, by=["page", "day"], item="user_id")

    `items` is a bag, an array of any shape, or a dataframe's column, index or rows. For a map it is
    a dataframe, whose columns `by` are the keys and `item` the items, or a bag of
    (key, item) pairs.

    `make` returns any structure that merges, and runs on the workers, so an empty filter never
    travels. A TopK's counts are within its `max_error`, as after any merge. A merge holds
    `split_every` sketches at once: lower it for big filters. Other keywords go to Dask's `compute`.
    """
    fan_in = whole(split_every, "split_every", 2, 2**31)
    if not callable(make):
        raise TypeError(
            "make must be a function that returns an empty sketch, such as HyperLogLog or "
            f"lambda: BloomFilter(1000), not a {type(make).__name__}"
        )
    if not (isinstance(empty := make(), Stored) and empty._merges):
        raise TypeError(f"only {plurals_with('_merges')} can be merged, not {empty!r}")
    is_keyed, has_names = empty._is_keyed, (by, item) != (None, None)
    del empty
    if not hasattr(items, "to_delayed"):
        raise TypeError(f"items must be a Dask bag, array or column, not {type(items).__name__}")
    if has_names and not is_keyed:
        raise TypeError("by and item are for a HyperLogLogMap; pass only the column of the items")
    if is_keyed and (has_names or hasattr(items, "ndim")):
        if by is None or item is None or not hasattr(items, "columns") or items.ndim != 2:
            raise TypeError('a map needs a dataframe and its columns, as in by="page", item="user"')
        keys, values = _names(by), _names(item)
        # One selection: Dask may split two of the same frame into different partitions.
        parts = items[list(dict.fromkeys(keys + values))].to_delayed()
        level = [delayed(_fill_by)(make, part, keys, values) for part in parts]
    else:
        parts = items.to_delayed()
        parts = getattr(parts, "flat", parts)  # an array's blocks come as an array
        level = [delayed(_fill_pairs if is_keyed else _fill)(make, part) for part in parts]
    while len(level) > 1:
        level = [delayed(_merge)(*level[i : i + fan_in]) for i in range(0, len(level), fan_in)]
    result: SketchT = level[0].compute(**compute)
    return result


def _names(columns: str | Sequence[str]) -> list[str]:
    return list(columns) if isinstance(columns, list | tuple) else [columns]  # type: ignore[list-item]


def _fill(make: Callable[[], Any], part: Any) -> Any:
    filled = make()
    filled.update(part.ravel() if hasattr(part, "flat") and part.ndim != 1 else part)
    return filled


def _fill_by(make: Callable[[], Any], frame: Any, keys: list[str], items: list[str]) -> Any:
    filled = make()
    filled.update(frame[keys], frame[items])
    return filled


def _fill_pairs(make: Callable[[], Any], part: Iterable[Any]) -> Any:
    filled, pairs = make(), list(part)
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"a bag for a map must hold (key, item) pairs, not {pair!r:.80}")
    filled.update([key for key, _ in pairs], [item for _, item in pairs])
    return filled


def _merge(first: Any, *others: Any) -> Any:
    merged = first.copy()  # Dask may hand the same inputs to a retry
    merged.merge(*others)
    return merged
