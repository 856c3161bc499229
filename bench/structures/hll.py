"""HyperLogLog's rows."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from bench.harness import Cells, Growth, Pauses, Row, Side, each
from bench.inputs import MILLION, integers, long_columns, urls
from probds import HyperLogLog


def near(truth: int, count: Callable[[Any], float] = float) -> Callable[[Any], bool]:
    return lambda answer: abs(count(answer) / truth - 1) < 0.04


def counted(batch: Any) -> int:
    sketch = HyperLogLog()
    sketch.update(batch)
    return sketch.count()


def hyperloglog() -> Iterator[Row]:
    import datasketches
    import HLL
    import polars as pl
    import ultraloglog

    keys = urls()

    def adding(name: str, make: Callable[[], Any], add: str, count: str) -> Side:
        is_right = near(MILLION, lambda sketch: getattr(sketch, count)())
        return Side(name, lambda sketch: each(getattr(sketch, add), keys), is_right, make)

    def their_sketch() -> Any:
        return datasketches.hll_sketch(14, datasketches.HLL_8)

    yield Row(
        "HLL `add`, URL",
        MILLION,
        adding("probds", HyperLogLog, "add", "count"),
        [
            adding("ultraloglog", lambda: ultraloglog.PyUltraLogLog(14), "add_str", "count"),
            adding("HLL", lambda: HLL.HyperLogLog(14, sparse=False), "add", "cardinality"),
            adding("datasketches", their_sketch, "update", "get_estimate"),
        ],
        1.7,
        2.5,
    )
    yield Row(
        "HLL `update`, list of URLs",
        MILLION,
        Side("probds", lambda _: counted(keys), near(MILLION)),
        [Side("polars", lambda _: pl.Series(keys).approx_n_unique(), near(MILLION))],
        1.4,
        3,
    )
    for work, series, bar in [
        ("Arrow string column", pl.Series(keys), 0.6),
        ("10M int64", pl.Series(integers()), 0.5),
    ]:
        yield Row(
            f"HLL `update`, {work}",
            len(series),
            Side("probds", counted, near(len(series)), series.clone),
            [Side("polars", pl.Series.approx_n_unique, near(len(series)), series.clone)],
            bar,
            1.2,
            rounds=15,
        )

    ours, theirs = [HyperLogLog() for _ in range(10)], [their_sketch() for _ in range(10)]
    for i, key in enumerate(keys):
        ours[i % 10].add(key)
        theirs[i % 10].update(key)
    yield Row(
        "HLL dense `merge`",
        10_000,
        Side(
            "probds",
            lambda total: each(total.merge, ours * 1000),
            near(MILLION, HyperLogLog.count),
            HyperLogLog,
        ),
        [
            Side(
                "datasketches",
                lambda total: each(total.update, theirs * 1000),
                near(MILLION, lambda total: total.get_estimate()),
                lambda: datasketches.hll_union(14),
            )
        ],
        10,
        25,
    )


def pauses() -> Pauses:
    (_, names, _), long_items = long_columns(), ["x" * (1 << 20)] * 5000
    yield "HyperLogLog, a list", lambda: HyperLogLog().update(names)
    yield "HyperLogLog, 5,000 items of 1 MB", lambda: HyperLogLog().update(long_items)


def memory() -> Cells:
    for work, size, *limits in [
        ("HLL of 10 items", 10, "", "300 B", "150 B"),
        ("HLL, dense", MILLION, "Redis: 12,304 B", "17 KiB", "12.1 KiB"),
    ]:
        (sketch := HyperLogLog()).update(range(size))
        yield work, f"{sys.getsizeof(sketch):,} B", *limits


PLACE = 1
SPEED = {"hll": hyperloglog}
GROWTH = {HyperLogLog: lambda _: Growth(HyperLogLog().add)}
