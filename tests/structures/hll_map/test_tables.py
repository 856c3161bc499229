"""A map's tables through polars, DuckDB, pandas and Parquet, and its sketches' way back."""

import subprocess
import sys
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from probds import FormatError, HyperLogLog, HyperLogLogMap
from tests.structures.hll_map.subjects import map_of
from tests.structures.samples import FIXTURES

DAY, MOMENT = date(2024, 5, 17), datetime(1969, 5, 17, 10, 5, 3)
TEXT = ["é", None, "", "7", "a text that is too long for a view"]

COLUMNS = [
    *(pa.array([1, None, 0, 127], code) for code in ("i1", "i2", "i4", "i8", "u1", "u2", "u4")),
    pa.array([2**64 - 1, 0], pa.uint64()),
    *(pa.array(TEXT, code) for code in (pa.string(), pa.large_string(), pa.string_view())),
    *(
        pa.array([b"\xff", None, b"7"], t)
        for t in (pa.binary(), pa.large_binary(), pa.binary_view())
    ),
    pa.array([b"a\0", None, b"12"], pa.binary(2)),
    pa.array([UUID(int=7).bytes, None], pa.uuid()),
    *(pa.array([DAY, None, date.min], code) for code in (pa.date32(), pa.date64())),
    *(pa.array([MOMENT, None], pa.timestamp(unit)) for unit in ("s", "ms", "us")),
    pa.array([1, None, -1], pa.timestamp("ns", "Europe/Paris")),
    pa.array([Decimal(-5), None], pa.decimal128(9, 2)),
    pa.array([Decimal(10**30), Decimal(1)], pa.decimal128(38)),
    pa.array(TEXT).dictionary_encode(),
    pa.array([DAY, None]).dictionary_encode(),
    pa.DictionaryArray.from_arrays(pa.array([2, 0], "i1"), ["low", "mid", "high"], ordered=True),
    pa.array([None], pa.date32()),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_a_key_column_keeps_its_name_and_type_everywhere(column, tmp_path):
    keys = pa.table({"the key": column, "n": np.arange(len(column))})
    sketches = HyperLogLogMap.from_bytes(map_of(keys, keys["n"]).to_bytes())
    table = (HyperLogLogMap() | sketches).to_arrow(sketches=True)
    table.validate(full=True)
    assert table.column_names == ["the key", "n", "count", "sketch"]
    assert table.select([0, 1]).equals(keys)
    assert table["count"].to_pylist() == [1] * len(keys)
    assert map_of(column, keys["n"]).to_arrow()["key"].equals(keys["the key"])
    assert pl.DataFrame(table)[:, :2].equals(pl.DataFrame(keys))
    assert duckdb.from_arrow(table).types[:2] == duckdb.from_arrow(keys).types
    pq.write_table(table, tmp_path / "stored")
    stored, back = pq.read_table(tmp_path / "stored"), HyperLogLogMap()
    back.merge_sketches(stored.select([0, 1]), stored["sketch"])
    assert back == sketches
    if hasattr(pd.DataFrame, "from_arrow"):
        assert pd.DataFrame.from_arrow(table).iloc[:, :2].equals(pd.DataFrame.from_arrow(keys))


def test_polars_and_pandas_get_their_own_types_back():
    frame = pl.DataFrame({"a": ["y", "x"], "b": ["y", "x"], "c": ["y", None]})
    frame = frame.cast({"a": pl.Enum(["x", "y", "z"]), "b": pl.Categorical})
    assert pl.DataFrame(map_of(frame, [1, 2]).to_arrow()).drop("count").schema == frame.schema
    weeks = pd.Series(pd.period_range("2024-01-01", periods=2, freq="W"))
    with pytest.raises(TypeError, match=r"Period .* pass series\.dt\.start_time"):
        map_of(weeks, [1, 2])
    weeks = weeks.dt.start_time
    frame = pd.DataFrame({"week": weeks, "size": pd.Categorical(["L", "S"], ["S", "L"], True)})
    table = map_of(frame.set_axis([7, 3]), [1, 2]).to_arrow()
    pd.testing.assert_frame_equal(table.to_pandas().drop(columns="count"), frame)


@pytest.mark.parametrize(
    ("batches", "arrow_type", "values"),
    [
        ([["a", None]], pa.string(), None),
        ([[b"a", "b", 1]], pa.binary(), [b"a", b"b", b"1"]),
        ([[1, "b", DAY]], pa.string(), ["1", "b", "2024-05-17"]),
        ([[-1, None]], pa.int64(), None),
        ([[2**63]], pa.uint64(), None),
        ([[2**64, -1]], pa.decimal128(38), None),
        ([[1 - 10**38]], pa.decimal128(38), None),
        ([[2**128 - 1]], pa.string(), [str(2**128 - 1)]),
        ([pl.Series([-(2**127)], dtype=pl.Int128)], pa.string(), [str(-(2**127))]),
        ([pa.array([Decimal(1)], pa.decimal64(18)), [2**64 + 1]], pa.decimal128(38), None),
        ([pa.array([Decimal(0)], pa.decimal32(3, 2)), [10]], pa.int64(), [0, 10]),
        ([[UUID(int=7)]], pa.uuid(), None),
        ([[DAY, date.max]], pa.date32(), None),
        ([np.array([2**40], "M8[D]")], pa.string(), ["3010362559-12-15"]),
        ([[MOMENT]], pa.timestamp("us"), None),
        ([[MOMENT.replace(tzinfo=timezone(timedelta(hours=2)))]], pa.timestamp("us", "UTC"), None),
        ([np.array([1], "i1"), [2]], pa.int8(), [1, 2]),
        ([[2], np.array([1], "u2")], pa.uint16(), [2, 1]),
        ([np.array([1], "i1"), np.array([300])], pa.int64(), [1, 300]),
        ([np.array([1]), ["1", "a"]], pa.string(), ["1", "a"]),
        ([np.array([MOMENT], "M8[s]"), [MOMENT.replace(microsecond=1)]], pa.timestamp("us"), None),
        ([pa.array([b"ab"], pa.binary(2)), [b"abc"]], pa.binary(), [b"ab", b"abc"]),
        ([pd.Series(["b"], dtype=pd.CategoricalDtype(["b"], True)), ["a"]], None, ["b", "a"]),
        ([pa.array([1], "i1").dictionary_encode(), [300]], pa.int64(), [1, 300]),
        ([[], np.array([], "i2")], pa.int16(), []),
        ([], pa.string(), []),
    ],
    ids=range(26),
)
def test_a_column_has_the_first_type_that_holds_all_its_keys(batches, arrow_type, values):
    sketches = HyperLogLogMap()
    for keys in batches:
        sketches.update(keys, range(len(keys)))
    column = sketches.to_arrow()["key"]
    assert column.type == arrow_type if arrow_type else not column.type.ordered
    assert column.to_pylist() == (list(sketches) if values is None else values)


def test_columns_are_named_by_the_first_table():
    sketches = map_of([("a", 1)], [1])
    assert sketches.to_arrow().column_names == ["key_0", "key_1", "count"]
    sketches.update(pl.DataFrame(schema={"page": pl.String, "n": pl.Int8}), [])
    sketches.add(("b", 2), 1)
    assert sketches.to_arrow().to_pydict() == {"page": ["a", "b"], "n": [1, 2], "count": [1, 1]}
    assert map_of(pl.Series("page", ["a"]), [1]).to_arrow().column_names == ["key", "count"]


@pytest.fixture(scope="module")
def log():
    rng, rows = np.random.default_rng(0), 60_000
    pages = rng.zipf(1.5, rows) % 40
    days = np.datetime64(DAY) + rng.integers(0, 14, rows).astype("timedelta64[D]")
    frame = pl.DataFrame({"page": pages, "day": days, "user": rng.integers(0, 20_000, rows)})
    return frame.with_columns(
        page=pl.format("/{}", pl.col("page").replace(3, None)), week=pl.col("day").dt.truncate("1w")
    )


@pytest.mark.parametrize("precision", [10, 14, 16])
@pytest.mark.parametrize("library", ["polars", "pandas", "pyarrow", "duckdb", "stream"])
def test_daily_sketches_in_parquet_become_weekly_counts(log, library, precision, tmp_path, threads):
    daily = map_of(log.select("page", "day", "week"), log["user"], precision)
    pl.DataFrame(daily.to_arrow(sketches=True)).write_parquet(path := tmp_path / "daily.parquet")
    keys, weekly = ["page", "week"], HyperLogLogMap(precision)
    if library == "duckdb":
        stored = duckdb.read_parquet(str(path))
        weekly.merge_sketches(stored.select(*keys), stored.select("sketch"))
    elif library == "stream":
        stored = pq.read_table(path)
        weekly.merge_sketches(
            stored.select(keys).to_reader(7), stored.select(["sketch"]).to_reader(9)
        )
    elif library == "pyarrow":
        weekly.merge_sketches((stored := pq.read_table(path)).select(keys), stored["sketch"])
    else:
        stored = (pl if library == "polars" else pd).read_parquet(path)
        weekly.merge_sketches(stored[keys], stored["sketch"])
    assert weekly == map_of(log.select(keys), log["user"], precision)
    exact = log.group_by(keys).agg(pl.col("user").n_unique())
    both = pl.DataFrame(weekly.to_arrow()).join(exact, keys, nulls_equal=True)
    assert len(both) == len(exact) == len(weekly)
    assert (
        (both["count"] - both["user"]).abs() <= 2 + both["user"] * 4.2 / 2 ** (precision / 2)
    ).all()


def string_of(items, precision=14):
    return map_of([0] * len(items), items, precision).to_arrow(sketches=True)["sketch"][0].as_py()


SPARSE, DENSE = string_of(range(9)), string_of(range(9000))


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (SPARSE[:-1], FormatError, "is damaged"),
        (SPARSE + b"\0", FormatError, "is damaged"),
        (SPARSE[:16], FormatError, "is damaged"),
        (DENSE[:-1], FormatError, "is damaged"),
        (DENSE[:-1] + b"\xff", FormatError, "is damaged"),
        (b"HYLL\2" + SPARSE[5:], FormatError, "is not a HyperLogLog string"),
        (b"HYLP\1\x63" + SPARSE[6:], FormatError, "is not a HyperLogLog string"),
        (b"", FormatError, "is not a HyperLogLog string"),
        (string_of(range(9), 12), ValueError, "has precision 12, but the map has 14"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("container", [list, pa.array, iter])
def test_a_bad_sketch_is_named_by_its_row_and_none_is_merged(
    bad, error, message, container, threads
):
    strings, sketches = [SPARSE] * 20_000 + [None, bad, DENSE, bad], map_of([0], ["ann"])
    with pytest.raises(error, match=f"the sketch of row 20,001 {message}"):
        sketches.merge_sketches(np.arange(len(strings)), container(strings))
    assert sketches.to_bytes() == map_of([0], ["ann"]).to_bytes()


@pytest.mark.parametrize(
    "column", [["HYLL"], np.arange(1), pa.table({"a": [SPARSE], "b": [SPARSE]}), [(SPARSE, SPARSE)]]
)
def test_what_is_no_column_of_sketches_is_refused(column):
    with pytest.raises(TypeError, match="sketches must be"):
        HyperLogLogMap().merge_sketches(["a"], column)


def test_plain_sketches_go_in_as_the_advice_says():
    (sketch := HyperLogLog()).add("ann")
    with pytest.raises(TypeError, match=r"pass item\.to_redis\(\)"):
        (sketches := HyperLogLogMap()).merge_sketches(["a"], [sketch])
    sketches.merge_sketches(["a"], [sketch.to_redis()])
    assert dict(sketches) == {"a": sketch}


def test_an_empty_or_needlessly_dense_sketch_takes_little_room():
    dense = b"HYLL" + bytes(12) + b"\x01" + bytes(12_287)
    (sketches := HyperLogLogMap()).merge_sketches([0, 1], [HyperLogLog().to_redis(), dense])
    assert sketches.to_arrow().to_pydict() == {"key": [0, 1], "count": [0, 1]}
    assert sketches[1] == HyperLogLog.from_redis(dense)
    assert sketches.nbytes < 300


def test_stored_strings_of_another_precision_still_merge_and_are_what_is_made_today():
    stored = (FIXTURES / "hll-strings-of-precision-8.hex").read_text().split()
    assert stored == [string_of(range(size), 8).hex() for size in (5, 500)]
    (sketches := HyperLogLogMap(8)).merge_sketches([5, 500], list(map(bytes.fromhex, stored)))
    assert sketches == map_of([5] * 5 + [500] * 500, [*range(5), *range(500)], 8)


@pytest.mark.parametrize(
    "columns",
    [
        b'[["a",{"format":"ts"}]]',
        b'[["a",{"format":7}]]',
        b'[["a",{"format":"w:-1"}]]',
        b'[["a",{"format":"l","values":{"format":"u"},"categories":7}]]',
        b'[["a",{"format":"u","metadata":{"ARROW:extension:name":"arrow.uuid"}}]]',
    ],
)
def test_a_saved_type_that_makes_no_sense_is_passed_over(columns):
    settings, _, *rest = map_of(["x"], [1])._dump()
    loaded = HyperLogLogMap._from_sections(9, [settings, columns, *rest])
    assert loaded.to_arrow().to_pydict() == {"a": ["x"], "count": [1]}


def test_a_table_costs_no_python_object_for_a_row():
    rows = np.arange(50_000)
    sketches = map_of(
        pa.table({"n": rows, "text": rows.astype(str), "day": rows.astype("M8[D]")}), rows
    )
    sketches.to_arrow(sketches=True)
    before = sys.getallocatedblocks()
    table = sketches.to_arrow(sketches=True)
    assert (len(table), sys.getallocatedblocks() - before < 500) == (50_000, True)
    assert table["sketch"].get_total_buffer_size() <= table["sketch"].nbytes + 8


@pytest.mark.unsanitized
def test_only_to_arrow_needs_pyarrow_and_it_names_the_extra():
    program = (
        "import sys; sys.modules['pyarrow'] = None; import pandas, polars, probds\n"
        "m, rows = probds.HyperLogLogMap(), {'a': ['x', None], 'b': [1, 2]}\n"
        "m.update(polars.DataFrame(rows), [1, 2]); m.update(pandas.DataFrame(rows), [3, 4])\n"
        "print([m.count(key) for key in m.from_bytes(m.to_bytes())]); m.to_arrow()"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert ran.stdout.strip() == b"[2, 2]"
    assert b'pip install "probds[arrow]"' in ran.stderr
