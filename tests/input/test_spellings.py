"""UUIDs, dates, timestamps, decimals, raw bytes and rows are the same items from every source."""

import collections
import re
import sqlite3
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds import BloomFilter, GeoIndex, HyperLogLog, SlidingWindowLimiter, SortedSet, TopK
from probds._native.items import item_bytes
from probds._native.pieces import pieces
from tests import models
from tests.structures.samples import SKETCHES, state

UUIDS = [
    UUID(int=0),
    None,
    UUID(int=2**128 - 1),
    *(UUID(int=7**45 * n % 2**128) for n in range(300)),
]
DAYS = [date.min, date.max, None, *(date(1896, 1, 1) + timedelta(199 * n) for n in range(300))]
SECONDS = [None, *(datetime(1960, 2, 29) + timedelta(0, 7654321 * n) for n in range(300))]
MOMENTS = [None, *(moment + timedelta(0, 0, n**2 * 10) for n, moment in enumerate(SECONDS[1:]))]
WHOLE = [None, *(Decimal(sign * 7**n) for n in range(40) for sign in (1, -1)), Decimal(0)]
SMALL = [None, Decimal(0), Decimal(-1200), Decimal(70)]
DIGESTS = [None, bytes(16), *(bytes([n]).ljust(16, b"\0") for n in range(256))]
ROWS = [(f"/{n % 7}" if n % 5 else None, DAYS[n], n - 9 if n % 3 else None) for n in range(300)]
TABLE = pa.table(list(map(list, zip(*ROWS, strict=True))), names=["page", "day", "n"])


def masked(values, filler, dtype):
    data = np.array([filler if value is None else value for value in values], dtype)
    return np.ma.array(data, mask=[value is None for value in values])


def in_zone(moments):
    zone = ZoneInfo("Asia/Kathmandu")
    return [moment and moment.replace(tzinfo=timezone.utc).astimezone(zone) for moment in moments]


def records():
    return np.array([("é", "2024-05-17", -1), ("", "NaT", 2)], "U3, M8[D], >i2")


RECORDS = [("é", date(2024, 5, 17), -1), ("", None, 2)]

SOURCES = {
    "arrow uuid": (lambda: pa.array([u and u.bytes for u in UUIDS], pa.uuid())[1:], UUIDS[1:]),
    "pandas uuid": (lambda: pd.Series(UUIDS), UUIDS),
    "polars uuid": (lambda: pl.Series(UUIDS, dtype=pl.Object), UUIDS),
    "duckdb uuid": (lambda: duckdb.sql(f"select '{UUIDS[9]}'::uuid"), UUIDS[9:10]),
    "date32": (lambda: pa.array(DAYS), DAYS),
    "date32 without nulls": (lambda: pa.array(DAYS[3:] * 2 + DAYS[:2]), DAYS[3:] * 2 + DAYS[:2]),
    "date64": (lambda: pa.array(DAYS, pa.date64()), DAYS),
    "date dictionary": (lambda: pa.array(DAYS * 2).dictionary_encode(), DAYS * 2),
    "polars date": (lambda: pl.Series(DAYS), DAYS),
    "pandas date": (lambda: pd.Series(DAYS), DAYS),
    "pandas dates among moments": (lambda: pd.Series([*DAYS, *MOMENTS]), [*DAYS, *MOMENTS]),
    "numpy date": (lambda: np.array(DAYS, "M8[D]")[::-1], DAYS[::-1]),
    "numpy months": (lambda: np.array(["1969-03"], "M8[M]"), [date(1969, 3, 1)]),
    "numpy hours": (lambda: np.array(["1969-03-01T05"], "M8[h]"), [datetime(1969, 3, 1, 5)]),
    "numpy steps": (lambda: np.array([3], "M8[250ms]"), [datetime(1970, 1, 1, 0, 0, 0, 750_000)]),
    "numpy big-endian": (lambda: np.array(MOMENTS, "M8[us]").astype(">M8[us]"), MOMENTS),
    "numpy masked": (lambda: masked(MOMENTS, MOMENTS[1], "M8[ns]"), MOMENTS),
    **{
        f"arrow {unit} {zone}": (
            lambda t=(unit, zone): pa.array(SECONDS, pa.timestamp(*t)),
            SECONDS,
        )
        for unit, zone in [("s", None), ("ms", "Europe/Paris"), ("us", "UTC"), ("ns", None)]
    },
    "arrow without nulls": (lambda: pa.array(MOMENTS[1:] * 2), MOMENTS[1:] * 2),
    "polars zoned": (lambda: pl.Series(in_zone(MOMENTS)), MOMENTS),
    "pandas zoned": (lambda: pd.Series(in_zone(MOMENTS)), MOMENTS),
    "pandas timestamps": (lambda: list(pd.Series(in_zone(MOMENTS[1:]))), MOMENTS[1:]),
    "zoned objects": (lambda: in_zone(MOMENTS[1:]), MOMENTS[1:]),
    "decimal32": (lambda: pa.array(SMALL, pa.decimal32(9, 2)), SMALL),
    "decimal64": (lambda: pa.array(SMALL, pa.decimal64(9, -1)), SMALL),
    "decimal128": (lambda: pa.chunked_array([WHOLE] * 2, pa.decimal128(38, 3)), WHOLE * 2),
    "decimal256": (lambda: pa.array(WHOLE, pa.decimal256(76, 40)), WHOLE),
    "decimal dictionary": (
        lambda: pa.array(SMALL, pa.decimal128(9, 2)).dictionary_encode("encode"),
        SMALL,
    ),
    "pandas index": (lambda: pd.DatetimeIndex(MOMENTS), MOMENTS),
    "pandas array": (lambda: pd.array([1, None, 1], "Int64").unique(), [1, None]),
    "pandas categorical": (lambda: pd.Categorical(["a", None]), ["a", None]),
    "pandas levels": (
        lambda: pd.MultiIndex.from_tuples([("a", 1), (None, 2)]),
        [("a", 1), (None, 2)],
    ),
    "polars decimal": (lambda: pl.Series(WHOLE), WHOLE),
    "pandas decimal": (lambda: pd.Series(WHOLE), WHOLE),
    "polars int128": (lambda: pl.Series([-(2**127), 5], dtype=pl.Int128), [-(2**127), 5]),
    "duckdb hugeint": (lambda: duckdb.sql(f"select {-(7**40)}::hugeint"), [-(7**40)]),
    "arrow fixed": (lambda: pa.array(DIGESTS, pa.binary(16))[1:], DIGESTS[1:]),
    "numpy V": (lambda: np.array(DIGESTS[1:], "S16").view("V16"), DIGESTS[1:]),
    "numpy V scalars": (lambda: list(np.array(DIGESTS[1:], "V16")), DIGESTS[1:]),
    "numpy S": (lambda: np.array([b"a\0\0"], "S3"), [b"a"]),
    "table": (lambda: pa.concat_tables([TABLE[3:], TABLE[:70]]), ROWS[3:] + ROWS[:70]),
    "record batch": (lambda: TABLE.to_batches()[0][5:], ROWS[5:]),
    "reader": (TABLE.to_reader, ROWS),
    "struct": (lambda: pa.array([{"a": 1, "b": "x"}, None, {"b": ""}])[1:], [None, (None, "")]),
    "struct of one": (lambda: pa.array([{"a": 1}, {"a": 2}, None, {}])[1:], [2, None, None]),
    "table of one": (lambda: TABLE.select(["n"])[2:], TABLE["n"].to_pylist()[2:]),
    "polars table": (lambda: pl.DataFrame(TABLE), ROWS),
    "polars struct": (lambda: pl.DataFrame(TABLE).to_struct(), ROWS),
    "pandas table": (lambda: TABLE.to_pandas().astype({"n": "Int64"})[::-2], ROWS[::-2]),
    "duckdb table": (lambda: duckdb.from_arrow(TABLE), ROWS),
    "records": (records, RECORDS),
    "record scalars": (lambda: list(records()), RECORDS),
    "named tuples": (lambda: map(collections.namedtuple("Row", "a b c")._make, ROWS), ROWS),
}


def spelt(batch):
    return [item for piece in pieces(batch, 100) for item in piece]


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_is_spelt_as_its_python_objects_are(name):
    make, rows = SOURCES[name]
    items = [row for row in rows if row is not None]
    assert spelt(make()) == [None if row is None else models.as_bytes(row) for row in rows]
    assert spelt(items) == [item_bytes(item) for item in items] == list(map(models.as_bytes, items))
    (bloom := BloomFilter(2000, 1e-9)).update(["", *items])
    assert bloom.contains_many(make()).tolist() == [row is not None for row in rows]
    for subject in SKETCHES:
        (together := subject.new()).update(make())
        single = subject.new()
        for item in items:
            single.add(item)
        assert together == single


@pytest.mark.parametrize("name", SOURCES)
def test_a_topk_gives_items_back_as_they_came(name):
    make, rows = SOURCES[name]
    (sketch := TopK(1000)).update(make())
    found = dict(TopK.from_bytes(sketch.to_bytes()).top())
    if name == "duckdb uuid":  # which it sends as text
        rows = map(str, rows)
    naive = {k.replace(tzinfo=None) if isinstance(k, datetime) else k: n for k, n in found.items()}
    assert naive == collections.Counter(row for row in rows if row is not None)


@pytest.mark.parametrize(
    ("item", "text"),
    [
        (UUID("1B4E28BA-2FA1-11D2-883F-0016D3CCA427"), "1b4e28ba-2fa1-11d2-883f-0016d3cca427"),
        (date(2024, 5, 17), "2024-05-17"),
        (datetime(2024, 5, 17), "2024-05-17T00:00:00Z"),
        (datetime.fromisoformat("2024-05-17T01:05:03.250+02:00"), "2024-05-16T23:05:03.25Z"),
        (datetime.fromisoformat("0001-01-01T00:00:00+01:00"), "0000-12-31T23:00:00Z"),
        (pd.Timestamp(-1), "1969-12-31T23:59:59.999999999Z"),
        (np.datetime64("-0044-03-15"), "-0044-03-15"),
        (np.datetime64("12345-01-01T00:00:01"), "12345-01-01T00:00:01Z"),
        (Decimal("-7.00E+2"), "-700"),
        (Decimal("-0"), "0"),
        (("a", "bc", None, ""), "1:a,2:bc,,0:,"),
        (("x" * 100, (1, 2)), f"100:{'x' * 100},8:1:1,1:2,,"),
        ((7,), "7"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_spellings_which_stored_sketches_depend_on(item, text):
    assert item_bytes(item) == text.encode()
    (sketch := TopK(1)).add(item)
    assert item_bytes(sketch.top()[0][0]) == text.encode()


@given(
    st.integers(-(2**63) + 1, 2**63 - 1) | st.integers(-(10**7), 10**7), st.sampled_from("Dsmun")
)
def test_any_datetime64_is_spelt_as_numpy_does_and_comes_back(ticks, unit):
    ticks = ticks // 2 if unit == "D" else ticks  # numpy's own sums overflow past that
    moment = np.datetime64(ticks, unit if unit in "Ds" else f"{unit}s")
    sign, year, rest = re.fullmatch(r"(-?)(\d+)(.*?)\.?(?:(?<=\.)0+)?", str(moment)).groups()
    text = f"{sign}{year:0>4}{rest.rstrip('0') if '.' in rest else rest}{'Z' * (unit != 'D')}"
    assert spelt(np.array([moment])) == [item_bytes(moment)] == [text.encode()]
    (sketch := TopK(1)).add(moment)
    assert item_bytes(sketch.top()[0][0]) == text.encode()


@given(st.lists(st.integers(-(10**70), 10**70), min_size=1), st.integers(0, 5))
def test_any_whole_decimal_is_its_int(numbers, scale):
    column = pa.array(map(Decimal, numbers), pa.decimal256(76, scale))
    assert spelt(column) == [b"%d" % number for number in numbers]


PARTS = st.none() | st.text("1:,a", max_size=3)


@given(st.lists(st.lists(PARTS, min_size=2, max_size=4).map(tuple), unique=True))
def test_different_tuples_are_different_items(rows):
    assert len(set(spelt(rows))) == len(rows)


def test_long_rows_and_many_rows_are_spelt_whole():
    texts = ["x" * (n * 40_000 % 700_001) for n in range(40)] + ["y"] * 70_000
    table = pa.table({"text": texts, "n": np.arange(len(texts))})
    assert spelt(table) == [models.as_bytes(row[::-1]) for row in enumerate(texts)]


def test_a_fraction_in_a_late_chunk_changes_nothing():
    column = pa.chunked_array([[Decimal(1)] * 9, [None, Decimal("0.5")]], pa.decimal128(9, 2))
    for batch in (column, pa.table({"a": range(11), "b": column}), pl.from_arrow(column)):
        for subject in SKETCHES:
            with pytest.raises(TypeError, match="must be whole, unlike that of row 10"):
                (sketch := subject.new()).update(batch)
            assert state(sketch) == state(subject.new())


def nested(depth, width):
    return (nested(depth - 1, width),) * width if depth else "a"


@pytest.mark.parametrize(
    ("item", "error", "message"),
    [
        (nested(17, 1), ValueError, "16 deep"),
        (nested(15, 100), ValueError, "65,536 parts"),
        (Decimal("1e999999999"), ValueError, "4,300 digits"),
        (Decimal("sNaN"), TypeError, "must be whole"),
        ((), TypeError, "empty tuple"),
        ((None,), TypeError, "null"),
        (pd.NaT, TypeError, "null NaT"),
        (pd.NA, TypeError, "null <NA>"),
        (np.datetime64("NaT", "s"), TypeError, "null NaT"),
    ],
    ids=range(9),
)
def test_what_is_past_a_limit_or_null_is_no_item(item, error, message):
    with pytest.raises(error, match=message):
        HyperLogLog().add(item)


def database_row():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    row = connection.execute("SELECT 1, 'a'").fetchone()
    connection.close()
    return row


@pytest.mark.parametrize(
    "item",
    [
        *(1.5, True, None, np.float32(2), np.True_, Decimal("0.5"), time(9), timedelta(1), 2j),
        *([1, "a"], np.arange(2), database_row(), {"a": 1}, pa.scalar("a"), np.datetime64(1, "ps")),
    ],
    ids=lambda item: type(item).__name__,
)
def test_the_advice_for_a_refused_item_works(item):
    with pytest.raises(TypeError) as refusal:
        (sketch := HyperLogLog()).add(item)
    call = re.search(r"(?:str|tuple)\(item\)|item\.as_py\(\)|astype\(.*\)", str(refusal.value))[0]
    assert sketch.add(eval(f"item.{call}" if call.startswith("astype") else call))


ARROW_ADVICE = {
    "to integers": lambda column: column.cast(pa.int64()),
    "strings": lambda column: column.cast(pa.string()),
    "flatten the column": lambda column: column.flatten(),
    "flatten the table": lambda table: table.flatten(),
    "run_end_decode": pc.run_end_decode,
    "str() of each": lambda column: [str(value) for value in column],
}
POLARS_ADVICE = {
    "to integers": lambda column: column.cast(pl.Int64),
    "strings": lambda column: column.cast(pl.String),
    "unnest": lambda table: table.unnest("a"),
}
REFUSED_BATCHES = [
    *(np.array([0, 1]).astype(code) for code in ("f2", "f8", "?", "c8", "m8[s]", "M8[ps]")),
    *(pd.Series([0, 1]).astype(code) for code in ("f8", "?", "m8[s]", "Float64", "boolean")),
    pd.Series([0, None, 1]),
    *(pa.array([0, 1]).cast(code) for code in ("f4", "f8", "bool", "duration[s]", "time64[us]")),
    pa.array([0, 1], pa.time32("s")),
    pa.array([[0], [1]]),
    pa.array([Decimal("0.5"), Decimal(1)]),
    pa.array([(0, 0, 0), (1, 0, 0)], pa.month_day_nano_interval()),
    pa.table({"a": [{"b": 0}, {"b": 1}]}),
    pc.run_end_encode(pa.array([0, 1])),
    *(pl.Series([0, 10**9]).cast(code) for code in (pl.Float64, pl.Boolean, pl.Duration, pl.Time)),
    pl.DataFrame({"a": [{"b": 0}, {"b": 1}]}),
]


@pytest.mark.parametrize("batch", REFUSED_BATCHES, ids=range(len(REFUSED_BATCHES)))
def test_all_the_advice_for_a_refused_batch_works(batch):
    with pytest.raises(TypeError) as refusal:
        HyperLogLog().update(batch)
    advice = str(refusal.value).rpartition("; ")[2]
    if isinstance(batch, np.ndarray | pd.Series):
        if batch.dtype == "M8[ps]":
            batch = (batch.view("i8") * 1000).view(batch.dtype)
        calls = re.findall(r"astype\([^)]*\)", advice)
        converted = [eval(f"batch.{call}", {"batch": batch}) for call in calls]
    else:
        ways = POLARS_ADVICE if "polars" in type(batch).__module__ else ARROW_ADVICE
        converted = [way(batch) for words, way in ways.items() if words in advice]
    assert converted
    for column in converted:
        (sketch := HyperLogLog()).update(column)
        assert sketch.count() in (2, len(batch))  # before pandas 3, a null's text is "nan"


def test_a_limiters_keys_are_items():
    limiter = SlidingWindowLimiter("1/hour")
    keys = [UUIDS[9], str(UUIDS[9]), ("ann", DAYS[9]), ("ann", str(DAYS[9])), ("ann", None)]
    assert [limiter.allow(key) for key in keys] == [True, False, True, False, True]


@pytest.mark.parametrize("member", [UUIDS[9], DAYS[9], MOMENTS[9], (1, 2)], ids=str)
def test_a_structure_that_could_not_give_a_member_back_refuses_it(member):
    zset, index = SortedSet(), GeoIndex()
    for use in (
        lambda member: zset.add(member, 1),
        lambda member: zset.add_many(["a", member], [1, 2]),
        lambda member: index.add_many(pd.Series([member]), lon=[0], lat=[0]),
    ):
        before = len(zset), len(index)
        with pytest.raises(TypeError, match=r"a member must be .* str\(member\)"):
            use(member)
        assert (len(zset), len(index)) == before
        use(str(member))
