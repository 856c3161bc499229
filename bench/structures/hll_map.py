"""HyperLogLogMap's rows: whole jobs, from the user's dataframe to the result's dataframe."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness import Cells, Growth, Pauses, Row, Side, in_new_process, resident
from bench.inputs import MILLION, long_columns
from probds import HyperLogLogMap

ROWS, PAGES, USERS = 20 * MILLION, 100_000, 5 * MILLION
FIRST_DAY = np.datetime64("2024-05-13")


@functools.cache
def visits() -> Any:
    """Generated: the nth page has 1 / n of the first's visits, and users are uniform."""
    import polars as pl

    rng, weights = np.random.default_rng(0), 1 / np.arange(1, PAGES + 1)
    pages = rng.permutation(PAGES)[rng.choice(PAGES, ROWS, p=weights / weights.sum())]
    return pl.DataFrame({"page": pages, "user": rng.integers(0, USERS, ROWS)})


def as_text(days: Any) -> Any:
    import polars as pl

    return visits().select(
        page=pl.format("/articles/2024/page-{}", "page"),
        day=pl.Series(FIRST_DAY + days),
        user=pl.format("user-{}", "user"),
    )


def a_week() -> Any:
    return np.random.default_rng(1).integers(0, 7, ROWS)


def filled(frame: Any) -> HyperLogLogMap:
    sketches = HyperLogLogMap()
    sketches.update(frame.drop("user"), frame["user"])
    return sketches


def near(exact: Any, tolerance: float) -> Callable[[Any], bool]:
    """Whether a result has the same groups, and the root mean square of its errors is small."""
    *keys, _ = exact.columns

    def is_right(result: Any) -> bool:
        both = result.rename({result.columns[-1]: "estimate"}).join(exact, keys)
        errors = both["estimate"] / both[exact.columns[-1]] - 1
        return len(both) == len(exact) == len(result) and (errors**2).mean() <= tolerance**2

    return is_right


def counting(work: str, frame: Any, bar: float | None = None, goal: float | None = None) -> Row:
    import polars as pl

    def exactly(_: None) -> Any:
        return frame.group_by(frame.columns[:-1]).agg(pl.col("user").n_unique())

    exact = exactly(None)
    ours = Side("probds", lambda _: pl.DataFrame(filled(frame).to_arrow()), near(exact, 0.02))
    peer = Side("polars, exact", exactly, lambda result: len(result) == len(exact))
    return Row(work, ROWS, ours, [peer], bar, goal, 7)


def rolling_up(directory: Path) -> Row:
    """Each side reads its own sketches from Parquet, merges each page's days, and counts."""
    import datasketches
    import polars as pl

    frame = as_text(a_week())[: 3 * MILLION].filter(pl.col("page").hash() % 100 < 45)
    pl.DataFrame(filled(frame).to_arrow(sketches=True)).write_parquet(directory / "ours")
    users = frame.group_by("page", "day").agg("user")
    strings = []
    for own in users["user"].to_list():
        sketch = datasketches.hll_sketch(14, datasketches.HLL_8)
        for user in own:
            sketch.update(user)
        strings.append(sketch.serialize_compact())
    users.select("page", "day", sketch=pl.Series(strings)).write_parquet(directory / "theirs")

    def ours(_: None) -> Any:
        stored, weekly = pl.read_parquet(directory / "ours"), HyperLogLogMap()
        weekly.merge_sketches(stored.select("page"), stored["sketch"])
        return pl.DataFrame(weekly.to_arrow())

    def theirs(_: None) -> Any:
        stored, unions = pl.read_parquet(directory / "theirs"), {}
        read = datasketches.hll_sketch.deserialize
        for page, string in zip(stored["page"].to_list(), stored["sketch"].to_list(), strict=True):
            if (union := unions.get(page)) is None:
                union = unions[page] = datasketches.hll_union(14)
            union.update(read(string))
        counts = [union.get_estimate() for union in unions.values()]
        return pl.DataFrame({"page": list(unions), "count": counts})

    is_right = near(frame.group_by("page").agg(pl.col("user").n_unique()), 0.02)
    return Row(
        f"Roll up {len(strings):,} stored sketches",
        len(strings),
        Side("probds", ours, is_right),
        [Side("datasketches", theirs, is_right)],
        3,
        10,
    )


def per_key() -> Iterator[Row]:
    import duckdb
    import polars as pl

    frame, rows = visits(), np.arange(ROWS)
    yield (integers := counting("Users per page, integers", frame, 1.5, 3))
    query = "SELECT page, approx_count_distinct(user) FROM frame GROUP BY page"
    (connection := duckdb.connect()).register("frame", frame.to_arrow())
    peer = Side(
        "DuckDB, approximate", lambda _: connection.sql(query).pl(), lambda r: len(r) == PAGES
    )
    ours = Side("probds", integers.ours.run, integers.ours.is_right)
    yield Row(integers.work, ROWS, ours, [peer], 0.9, 1.5, 7)
    yield counting("Per text page and date, 7 days", as_text(a_week()), 1.5, 3)
    yield counting("The same, 30 days in order", as_text(rows * 30 // ROWS), 1.5, 3)
    with tempfile.TemporaryDirectory() as directory:
        yield rolling_up(Path(directory))
    yield counting("Pages as 63-bit ids", frame.with_columns(pl.col("page").hash() // 2))
    yield counting("Pages as multiples of 2 ** 40", frame.with_columns(pl.col("page") * 2**40))
    yield counting("One hot key", frame.with_columns(page=pl.Series(rows * 0)))
    yield counting("All keys distinct", frame.with_columns(page=pl.Series(rows)))
    yield counting("Rows sorted by key", frame.sort("page"))


def pauses() -> Pauses:
    ids, names, _ = long_columns()
    yield "HyperLogLogMap, 100,000 keys", lambda: HyperLogLogMap().update(ids % PAGES, ids)
    yield "HyperLogLogMap, a list of new keys", lambda: HyperLogLogMap().update(names, ids)


def growth_for(keys: int, distinct: int) -> float:
    """The rise in resident size for each key, less its own 8 bytes. Each item comes 4 times."""
    rows = np.arange(keys * distinct)
    pages, before, sketches = rows % keys, resident(), HyperLogLogMap()
    for _ in range(4):
        sketches.update(pages, rows)
    return (resident() - before) / keys - 8


def memory() -> Cells:
    for keys, distinct in [(2 * MILLION, 1), (MILLION, 10), (20_000, 1000), (2000, 10_000)]:
        size = in_new_process(growth_for, keys, distinct)
        bar, goal = min(100 + 8 * distinct, 17 << 10), min(50 + 3 * distinct, 12_390)
        yield (
            f"HLL map, a key of {distinct:,} items",
            f"{size:,.0f} B",
            "",
            f"{bar:,} B",
            f"{goal:,} B",
        )


def growth(_: int) -> Growth:
    add = HyperLogLogMap().add
    return Growth(lambda i: add(i // 10, i))


PLACE = 1.5
SPEED = {"per-key": per_key}
GROWTH = {HyperLogLogMap: growth}
