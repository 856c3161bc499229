"""Every kind of batch, on every vector path, gives the bytes that single adds give."""

import array
import enum
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds import BloomFilter, HyperLogLog, ScalableBloomFilter, SortedSet
from tests import models
from tests.structures.samples import SKETCHES, state

EDGES = [sign * (10**power + step) for power in range(19) for step in (-1, 0) for sign in (1, -1)]
INTEGERS = [*EDGES, -(2**63), 2**63 - 1, *range(600)]
WORDS = ["", "é", "日本語" * 30, "🙂 a\0b", *("x" * size + str(size) for size in range(300))]
BINARY = [word.encode() for word in WORDS]
MIXED = [*INTEGERS[:200], "a", -1, b"b", 2, "c", 2**63, *INTEGERS, -(2**63) - 1, 3]
WITH_NULLS = [None if i % 3 == 1 else word for i, word in enumerate(WORDS)]


def structures():
    return [subject.new() for subject in SKETCHES]


def unaligned(values):
    return np.frombuffer(b"\0" + np.array(values).tobytes(), np.int64, offset=1)


BATCHES = {
    "list": (lambda: WORDS + INTEGERS + BINARY, WORDS + INTEGERS + BINARY),
    "list of ints": (lambda: INTEGERS, INTEGERS),
    "mixed list": (lambda: MIXED, MIXED),
    "tuple": (lambda: tuple(WORDS), WORDS),
    "generator": (lambda: (word for word in WORDS), WORDS),
    "dict": (lambda: dict.fromkeys(WORDS), WORDS),
    "numpy scalars": (lambda: list(np.array(INTEGERS)), INTEGERS),
    "int64": (lambda: np.array(INTEGERS), INTEGERS),
    "uint64": (lambda: np.array(INTEGERS).astype(np.uint64), [i % 2**64 for i in INTEGERS]),
    "int8": (lambda: np.arange(-128, 128).astype(np.int8), range(-128, 128)),
    "uint8": (lambda: np.arange(256).astype(np.uint8), range(256)),
    "big-endian": (lambda: np.arange(-300, 300).astype(">i4"), range(-300, 300)),
    "reversed": (lambda: np.array(INTEGERS)[::-3], INTEGERS[::-3]),
    "unaligned": (lambda: unaligned(INTEGERS), INTEGERS),
    "array.array": (lambda: array.array("h", range(-99, 99)), range(-99, 99)),
    "S": (lambda: np.array(BINARY)[::2], BINARY[::2]),
    "U": (lambda: np.array(WORDS), WORDS),
    "U reversed": (
        lambda: np.array([*WORDS, "\u07ff\u0800\uffff"] * 9)[::-1],
        [*WORDS, "\u07ff\u0800\uffff"][::-1] * 9,
    ),
    "U big-endian": (lambda: np.array(WORDS, ">U400")[::-1], WORDS[::-1]),
    "StringDType": (lambda: np.array(WORDS, np.dtypes.StringDType()), WORDS),
    "object": (lambda: np.array(WORDS + INTEGERS, object), WORDS + INTEGERS),
    "empty": (lambda: np.array([]), []),
    "arrow string": (lambda: pa.array(WORDS), WORDS),
    "arrow large": (lambda: pa.array(WITH_NULLS, pa.large_string())[5:], WITH_NULLS[5:]),
    "arrow view": (lambda: pa.array(WITH_NULLS, pa.string_view())[3:], WITH_NULLS[3:]),
    "arrow binary": (lambda: pa.array(BINARY, pa.binary())[9:], BINARY[9:]),
    "arrow all empty": (lambda: pa.array(["", ""]), ["", ""]),
    "arrow all null": (lambda: pa.array([None] * 3), [None] * 3),
    "arrow int": (lambda: pa.array([None, *INTEGERS, None])[1:], [*INTEGERS, None]),
    "arrow uint16": (lambda: pa.array(range(999), pa.uint16())[7:], range(7, 999)),
    "arrow dictionary": (
        lambda: pa.array(WITH_NULLS * 2).dictionary_encode()[9:],
        (WITH_NULLS * 2)[9:],
    ),
    "arrow null in dictionary": (
        lambda: pa.array([5, None, 5]).dictionary_encode(null_encoding="encode"),
        [5, None, 5],
    ),
    "arrow chunks": (
        lambda: pa.chunked_array([WORDS[:9], [], WITH_NULLS], pa.string()),
        WORDS[:9] + WITH_NULLS,
    ),
    "polars string": (lambda: pl.Series(WITH_NULLS)[2:], WITH_NULLS[2:]),
    "polars chunks": (lambda: pl.concat([pl.Series(WORDS)] * 2, rechunk=False), WORDS * 2),
    "polars categorical": (lambda: pl.Series(WITH_NULLS, dtype=pl.Categorical), WITH_NULLS),
    "polars int": (lambda: pl.Series([*INTEGERS, None]), [*INTEGERS, None]),
    "pandas string": (lambda: pd.Series(WITH_NULLS), WITH_NULLS),
    "pandas category": (lambda: pd.Series(WITH_NULLS, dtype="category"), WITH_NULLS),
    "pandas nullable": (lambda: pd.Series([1, None, 3], dtype="Int32"), [1, None, 3]),
    "pandas mixed": (lambda: pd.Series([1, "a", b"b"]), [1, "a", b"b"]),
    "pandas index": (lambda: pd.Index(WORDS), WORDS),
}


@pytest.mark.parametrize("name", BATCHES)
def test_a_batch_equals_its_items_one_by_one(name, vector_path):
    if name == "StringDType":
        pytest.importorskip("numpy", "2")
    make, rows = BATCHES[name]
    items = [item for item in rows if item is not None]
    for together, single in zip(structures(), structures(), strict=True):
        together.update(make())
        for item in items:
            single.add(item)
        assert state(together) == state(single)
    bloom = BloomFilter(2000, 1e-9)
    bloom.update(["", 0, *items])
    assert bloom.contains_many(make()).tolist() == [item is not None for item in rows]
    zset = SortedSet()
    zset.add_many(make(), np.arange(len(rows)))
    assert zset.range() == SortedSet(p[::-1] for p in enumerate(rows) if p[1] is not None).range()


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.sampled_from(EDGES), min_size=8))
def test_integers_are_hashed_as_their_decimal_text(vector_path, integers):
    sketch = HyperLogLog(18)
    sketch.update(np.array(integers))
    assert sketch.registers == models.registers(integers, 18)


def test_integers_beside_every_carry_into_the_17th_digit_are_spelt_right(vector_path):
    integers = [top * 10**16 + step for top in range(1, 1845) for step in (-1, 0)]
    sketch = HyperLogLog(18)
    sketch.update(np.array(integers, np.uint64))
    assert sketch.registers == models.registers(integers, 18)


@given(st.lists(st.binary(max_size=20) | st.binary(min_size=60, max_size=270), min_size=8))
def test_any_mix_of_lengths_is_hashed_alike(vector_path, items):
    for together, single in zip(structures(), structures(), strict=True):
        together.update(items)
        for item in items:
            single.add(item)
        assert together == single


@pytest.mark.parametrize("shape", ["list", "list with an int", "array", "few distinct"])
def test_long_batches_give_the_same_bytes_on_any_number_of_threads(shape, threads):
    numbers = np.arange(1_200_000) % (900 if shape == "few distinct" else 10**7) * 7919
    batch = numbers if "list" not in shape else list(map(str, numbers.tolist()))
    if shape == "list with an int":
        batch[500_000] = int(batch[500_000])
    for whole, in_parts in (
        [HyperLogLog(), HyperLogLog()],
        [ScalableBloomFilter(), ScalableBloomFilter()],
    ):
        whole.update(batch)
        for start in range(0, len(numbers), 50_000):
            in_parts.update(numbers[start : start + 50_000])
        assert whole.to_bytes() == in_parts.to_bytes()
    probes = np.arange(600_000) * 7919 // 2
    in_parts = np.concatenate([whole.contains_many(part) for part in np.split(probes, 12)])
    assert (whole.contains_many(probes) == in_parts).all()


def test_things_with_the_same_bytes_are_one_item():
    class Word(str):
        def __str__(self):
            return "something else"

    sevens = [7, "7", b"7", bytearray(b"7"), memoryview(b"87")[1:], np.uint8(7), np.str_("7")]
    bloom = BloomFilter(10)
    assert bloom.add_many([*sevens, Word("7"), enum.IntEnum("E", {"A": 7}).A]).sum() == 1
    assert bloom.add(10**40)
    assert str(10**40) in bloom


@pytest.mark.parametrize(
    "bad", [1.5, True, None, (1, 1.5), np.float64(1), np.True_, np.arange(2), "\ud800"], ids=ascii
)
@pytest.mark.parametrize("container", [list, tuple, lambda items: pd.Index(items, dtype=object)])
def test_a_bad_item_anywhere_in_a_list_changes_nothing(bad, container):
    error = UnicodeEncodeError if isinstance(bad, str) else TypeError
    for structure, untouched in zip(structures(), structures(), strict=True):
        with pytest.raises(error, match=r"str, bytes or int|surrogates"):
            structure.add(bad)
        with pytest.raises(error):
            structure.update(container([*map(str, range(9000)), bad]))
        assert structure == untouched


def test_a_lone_surrogate_in_a_unicode_array_changes_nothing():
    sketch = HyperLogLog()
    with pytest.raises(UnicodeEncodeError):
        sketch.update(np.array(["a"] * 500_000 + ["\udfff"]))
    assert sketch.count() == 0


def test_a_stream_that_fails_loses_none_of_the_items_before():
    def stream():
        yield from range(5000)
        raise OSError("the connection broke")

    bloom = ScalableBloomFilter()
    with pytest.raises(OSError, match="broke"):
        bloom.update(stream())
    assert bloom.contains_many(range(5000)).all()


def test_a_stream_may_reuse_its_buffer():
    def stream(buffer=bytearray(1)):  # noqa: B008
        for buffer[0] in b"abc":
            yield buffer

    sketch = HyperLogLog()
    sketch.update(stream())
    assert sketch.registers == models.registers("abc")


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        ("abc", TypeError, "not one str"),
        (b"abc", TypeError, "not one bytes"),
        (7, TypeError, "not iterable"),
        (np.ones(3), TypeError, "not float64"),
        (np.ones(3, bool), TypeError, "not bool"),
        (np.ones((2, 2), int), ValueError, "one dimension"),
        (pa.array([1.5]), TypeError, "cast the column"),
        (pl.DataFrame({"a": [1], "b": [0.5]}), TypeError, "column 'b': .* not floats"),
        (pd.DataFrame({"a": [1], "b": [True]}), TypeError, "column 'b': .* not bool"),
        (pa.table({"a": [1], "b": [[1]]}), TypeError, "column 'b': .* not lists"),
        (pl.LazyFrame({"a": [1]}), TypeError, "collect"),
        ([float("nan")], TypeError, "leave NaN out"),
        (pd.DataFrame(), ValueError, "from 1 to 4,096 columns"),
        (pd.Series([1.5]), TypeError, "not float"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_batch_is_refused_with_the_reason(batch, error, message):
    with pytest.raises(error, match=message):
        HyperLogLog().update(batch)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("batch", ["np.broadcast_to(1, 10**13)", "itertools.count()"])
def test_an_endless_batch_can_be_interrupted(batch):
    program = f"""
import itertools, signal, sys, numpy as np
sys.path.append(sys.argv[1])
from tests.structures.samples import SKETCHES

signal.signal(signal.SIGALRM, signal.default_int_handler)
for subject in SKETCHES:
    samples = (make() for make in subject.samples.values())
    for structure in (subject.new(), *itertools.filterfalse(subject.fills_up, samples)):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.03)
            structure.update({batch})
        except KeyboardInterrupt:
            print("interrupted")
"""
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", program, root], timeout=60)
    endless = sum(not s.fills_up(make()) for s in SKETCHES for make in s.samples.values())
    assert printed.split() == [b"interrupted"] * (len(SKETCHES) + endless)
