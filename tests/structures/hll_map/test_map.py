"""HyperLogLogMap beside a dict of plain sketches, and a real Redis."""

import contextlib
import gc
import itertools
import pickle
from collections import defaultdict
from datetime import date
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds import HyperLogLog, HyperLogLogMap
from probds._native import memory
from tests import models
from tests.core.racing import race
from tests.input.test_batches import BATCHES
from tests.input.test_spellings import SOURCES
from tests.interrupts import at_each_yield
from tests.structures.hll_map.subjects import map_of


def identity(key):
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(None if part is None else models.as_bytes(part) for part in parts)


def plain_sketches(keys, items, precision=14, *, identify=identity):
    grouped, sketches = defaultdict(list), {}
    for key, item in zip(keys, items, strict=True):
        if item is not None:
            grouped[identify(key)].append(item)
    for key, own in grouped.items():
        sketches[key] = HyperLogLog(precision)
        sketches[key].update(own)
    return sketches


def assert_holds(sketches, expected):
    """In the same order, too."""
    assert list(map(identity, sketches)) == list(expected)
    assert len(sketches) == len(expected)
    counts = [sketch.count() for sketch in expected.values()]
    assert [sketches[key] for key in expected] == list(expected.values())
    assert [sketches.count(key) for key in expected] == counts
    assert sketches.to_arrow()["count"].to_pylist() == counts


def zipf(rows, keys, seed=0):
    rng = np.random.default_rng(seed)
    return rng.zipf(1.2, rows) % keys, rng.integers(0, rows // 2, rows)


KEYS = st.sampled_from(
    [
        *(None, "", b"\0", 0, "0", "-0", "00", -1, "-1", b"-1", "-", "é", "x" * 252, "x" * 253),
        *(2**63 - 1, str(2**63 - 1), 2**63, -(2**63), str(-(2**63)), -(2**63) - 1, 2**64),
        *(date(2024, 5, 17), "2024-05-17", b"\xfe" + bytes(8), b"\xff", "1234567890x"),
    ]
)


@pytest.mark.parametrize(
    "keys", [KEYS, st.tuples(KEYS, st.sampled_from([None, "", 1]))], ids=["1", "2"]
)
@given(st.data(), st.sampled_from([4, 7, 10]))
def test_any_steps_match_a_dict_of_sketches(keys, data, precision):
    sketches, model = HyperLogLogMap(precision), {}
    runs = st.lists(
        st.tuples(keys, st.integers(0, 50), st.sampled_from([0, 1, 3, 30, 400])), max_size=5
    )
    for _ in range(data.draw(st.integers(1, 6))):
        rows = [
            (k, i) for k, first, n in data.draw(runs) for i in range(first, first + n) or [None]
        ]
        columns = [[row[place] for row in rows] for place in (0, 1)]
        step = data.draw(st.sampled_from(["add", "update", "merge", "sketches", "delete", "save"]))
        if step == "add":
            for row in rows:
                sketches.add(*row)
        elif step == "update":
            sketches.update(*columns)
        elif step == "merge":
            sketches |= map_of(*columns, precision)
        elif step == "sketches":
            other = map_of(*columns, precision)
            sketches.merge_sketches(list(other), other.to_arrow(sketches=True)["sketch"])
        elif step == "delete":
            for key in columns[0]:
                assert (key in sketches) == (identity(key) in model)
                if model.pop(identity(key), None) is not None:
                    del sketches[key]
        else:
            sketches = pickle.loads(pickle.dumps(sketches))
        if step not in ("delete", "save"):
            for key, sketch in plain_sketches(*columns, precision).items():
                model.setdefault(key, sketch).merge(sketch)
        assert_holds(sketches, model)
        assert sketches == sketches.copy()


@pytest.mark.parametrize("name", [*BATCHES, *SOURCES])
def test_every_kind_of_batch_serves_as_keys_and_as_items(name):
    if name == "StringDType":
        pytest.importorskip("numpy", "2")
    make, rows = (BATCHES | SOURCES)[name]
    numbers = np.arange(len(rows))
    assert_holds(map_of(numbers % 7, make(), 8), plain_sketches((numbers % 7).tolist(), rows, 8))
    keys = [(None, None) if name == "struct" and row is None else row for row in rows]
    assert_holds(map_of(make(), numbers, 8), plain_sketches(keys, numbers.tolist(), 8))


def uneven(values, step):
    return pa.chunked_array([values[at : at + step] for at in range(0, len(values), step)])


SHAPES = {
    "small integers": lambda keys: keys,
    "large integers": lambda keys: keys * 10**13 - 7,
    "one key": lambda keys: keys * 0,
    "sorted": np.sort,
    "text in chunks": lambda keys: uneven(pa.array(keys).cast(pa.string()), 997),
    "dictionaries": lambda keys: pa.chunked_array(
        [
            pa.array(np.char.add("/", part.astype("U4"))).dictionary_encode()
            for part in np.split(keys, 4)
        ]
    ),
    "table": lambda keys: pa.table(
        {"a": uneven(keys % 50, 5000), "b": pa.array((keys // 50).astype("M8[D]"), mask=keys == 3)}
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_long_batch_gives_plain_sketches_and_the_same_bytes_on_any_threads(shape, threads):
    numbers, items = zipf(200_000, 900)
    keys = SHAPES[shape](numbers)
    if shape == "table":
        listed = list(zip(*keys.to_pydict().values(), strict=True))
    elif shape == "dictionaries":
        listed = keys.cast(pa.string()).to_pylist()  # far quicker than row by row
    else:
        listed = keys.tolist() if hasattr(keys, "tolist") else keys.to_pylist()
    sketches, in_parts = map_of(keys, uneven(items, 30_001)), HyperLogLogMap()
    assert_holds(sketches, plain_sketches(listed, items.tolist(), identify=cache(identity)))
    for at in range(0, len(items), 2000):  # too short for a second thread
        in_parts.update(keys[at : at + 2000], items[at : at + 2000])
    assert sketches.to_bytes() == in_parts.to_bytes()


def test_long_keys_and_items_are_taken_a_few_at_a_time():
    texts = [f"{n % 7}" * (n % 3 * 90_000) for n in range(300)]
    rows = list(zip(texts[::-1], range(300), strict=True))
    expected = plain_sketches(texts, rows)
    for keys in (texts, pa.array(texts).dictionary_encode()):
        assert_holds(map_of(keys, pa.table({"a": texts[::-1], "b": range(300)})), expected)


def test_keys_that_are_all_new_and_then_repeat(threads):
    rows = np.arange(900_000)
    sketches = map_of(rows % 600_000 * 7919, rows)
    table = sketches.to_arrow()
    assert np.array_equal(table["key"], rows[:600_000] * 7919)
    for key in range(0, 600_000, 9973):
        assert sketches[key * 7919].registers == models.registers(rows[key::600_000].tolist())
    assert sketches.nbytes < 80 * len(sketches)


@pytest.mark.parametrize("precision", [4, 11, 14, 15, 18])
def test_every_size_of_sketch_has_the_plain_count_and_registers(precision, vector_path):
    sizes = [*range(1, 300, 7), *(int(1.4**power) for power in range(17, 35))]
    keys = np.repeat(np.arange(len(sizes)), sizes)
    sketches = map_of(keys, np.arange(len(keys)), precision)
    expected = {identity(key): HyperLogLog(precision) for key in range(len(sizes))}
    for key, sketch in enumerate(expected.values()):
        sketch.update(np.flatnonzero(keys == key).tolist())
    assert_holds(sketches, expected)
    assert HyperLogLogMap.from_bytes(sketches.to_bytes()) == sketches


def test_strings_and_counts_are_those_of_redis(real):
    sizes = [1, 2, 50, 900, 1500, 2000, 3000, 40_000]
    keys = np.repeat(sizes, sizes)
    sketches = map_of(keys, np.arange(len(keys)))
    for size, count, string in zip(*sketches.to_arrow(True).to_pydict().values(), strict=True):
        real.pfadd(size, *np.flatnonzero(keys == size).tolist())
        assert real.get(size) == string
        real.set("ours", string)
        assert real.pfcount(size) == real.pfcount("ours") == count
    (pulled := HyperLogLogMap()).merge_sketches([*sizes, "absent"], real.mget([*sizes, "absent"]))
    assert pulled == sketches


def test_maps_differ_by_any_key_register_or_precision():
    items = np.arange(9000)
    for size in (3, 300, 9000):
        base = map_of(["a"] * size, items[:size])
        others = [
            map_of(["b"] * size, items[:size]),
            map_of([("a", None)] * size, items[:size]),
            map_of(["a"] * size, items[:size], 13),
            map_of(["a"] * size, items[:size] + 1),
            map_of(["a"] * (size // 9 + 1), items[: size // 9 + 1]),
            base | map_of(["b"], [1]),
        ]
        assert [(other == base, base == other) for other in others] == [(False, False)] * 6
        assert base == map_of([b"a"] * 2 * size, np.tile(items[:size][::-1], 2))


def test_it_acts_as_a_container():
    sketches = map_of(["a", 7, None, b"b"], [1, 2, 3, None])
    assert (list(sketches), b"7" in sketches, "b" in sketches) == (["a", 7, None], True, False)
    sketches["a"].add("only in the copy")
    assert (sketches.count("a"), sketches.count("absent"), len(sketches)) == (1, 0, 3)
    for key in sketches:
        del sketches[key]
    for use in (sketches.__getitem__, sketches.__delitem__):
        with pytest.raises(KeyError, match="'a'"):
            use("a")
    assert (bool(sketches), ("a", "b") in sketches, sketches) == (False, False, HyperLogLogMap())


def failing(rows):
    yield from range(rows)
    raise OSError("the connection broke")


LONG = 300_000  # more than a stream's first part


@pytest.mark.parametrize(
    ("keys", "items", "error", "message"),
    [
        (["a"], [1, 2], ValueError, "keys and items must have equal lengths, not 1 and 2"),
        (uneven(np.arange(9), 2), np.arange(8), ValueError, "not 9 and 8"),
        (range(LONG), np.arange(LONG + 1), ValueError, "the keys end first, after 300,000"),
        (np.arange(LONG + 1), range(LONG), ValueError, "the items end first"),
        (range(LONG), itertools.count(), ValueError, "equal lengths"),
        (itertools.count(), failing(LONG), OSError, "broke"),
        (range(LONG + 1), [*range(LONG), 0.5], TypeError, "not float"),
        (itertools.chain(range(LONG), [True]), range(LONG + 1), TypeError, "not bool"),
        ({"page": ["a"]}, [1], TypeError, "a dict could mean"),
        ("ab", ["a", "b"], TypeError, "not one str"),
        (["a", "b"], "ab", TypeError, "not one str"),
        (np.ones(1), [1], TypeError, "not float64"),
        (["a", ("a", "b")], [1, 2], ValueError, "that of row 1 has 2"),
        ([("a", "b")], [1], ValueError, "keys have 1 part, not 2"),
        ([((1, 2), 3)], [1], TypeError, "cannot be a tuple"),
        ([tuple(range(65))], [1], ValueError, "at most 64 parts"),
        (pa.table({"count": [1]}), [1], ValueError, "cannot be named 'count'"),
        (pa.table({"sketch": [1]}), [1], ValueError, "cannot be named 'sketch'"),
        (pa.table([[1], [2]], names=["a", "a"]), [1], ValueError, "two key columns are named 'a'"),
        (pa.table({"url": [1]}), [1], ValueError, r"are \['page'\], not \['url'\]"),
    ],
    ids=range(20),
)
def test_bad_input_adds_nothing(keys, items, error, message):
    sketches = map_of(pa.table({"page": ["/"]}), ["ann"])
    before = sketches.to_bytes()
    with pytest.raises(error, match=message):
        sketches.update(keys, items)
    assert sketches.to_bytes() == before


def test_a_single_key_must_have_the_maps_parts():
    sketches = map_of([("a", 1)], [1])
    for use in (lambda key: sketches.add(key, 1), sketches.count):
        with pytest.raises(ValueError, match="keys have 2 parts, not 1"):
            use("a")
        with pytest.raises(TypeError, match="cannot be a tuple"):
            use(("a", (1, 2)))
    wide = tuple(f"{n}" * n for n in range(64))
    (sketches := HyperLogLogMap()).add(wide, 1)
    assert (list(sketches), sketches) == ([wide], map_of([wide], [1]))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (map_of(["a"], [1], 12), "precision 12 into precision 14"),
        (map_of([("a", 1)], [1]), "2 parts into keys of 1"),
        (map_of(pa.table({"url": [1]}), [1]), "select or rename"),
    ],
)
def test_a_merge_checks_every_map_first(other, message):
    sketches = HyperLogLogMap()
    with pytest.raises(ValueError, match=message):
        sketches.merge(map_of(pa.table({"page": ["/"]}), ["ann"]), other)
    assert sketches.to_bytes() == HyperLogLogMap().to_bytes()


def test_streams_are_read_side_by_side_in_bounded_memory():
    rows, peaks = 1_500_000, []
    keys, items = itertools.tee(range(rows))
    before, sketches = memory.allocated(), map_of([3], ["earlier"])
    with at_each_yield(lambda: peaks.append(memory.allocated() - before)):
        sketches.update((key % 5 for key in keys), items)
    assert sketches == map_of([3], ["earlier"]) | map_of(np.arange(rows) % 5, np.arange(rows))
    assert max(peaks) < 16 * rows


@pytest.mark.parametrize("key_size", [1, 40, 1000])
@pytest.mark.parametrize("distinct", [1, 3, 4, 5, 12, 13, 17, 41, 700, 2600, 2800, 9000])
def test_memory_follows_the_distinct_items_and_not_the_rows(distinct, key_size):
    count = min(3000, 30_000 // distinct)
    names = pa.array([f"{n:x}".ljust(key_size, "_") for n in range(count)])
    keys = pa.DictionaryArray.from_arrays(np.arange(count * distinct) % count, names)
    sketches, own = HyperLogLogMap(), names.buffers()[2].size
    for step in [*["update"] * 6, "merge", "merge", "sketches", "sketches"]:
        if step == "update":
            sketches.update(keys, np.arange(len(keys)))
        elif step == "merge":
            sketches.merge(sketches.copy())
        else:
            sketches.merge_sketches(names, sketches.to_arrow(sketches=True)["sketch"])
        assert sketches.nbytes - own <= count * min(100 + 8 * distinct, 17 * 1024)


def test_deleted_keys_give_their_memory_back():
    sketches = map_of(*zipf(50_000, 5000))
    kept = {identity(key): sketches[key] for key in list(sketches)[-3:]}
    for key in list(sketches)[:-3]:
        del sketches[key]
    assert_holds(sketches, kept)
    assert sketches.nbytes < 2000


def test_when_memory_runs_out_some_rows_stay_and_the_call_can_be_repeated(threads):
    keys, items = zipf(30_000, 12)
    expected = map_of(keys, items)
    strings = map_of(np.arange(30_000) % 9 * 12 + keys, items).to_arrow(sketches=True)
    table = pa.table({"key": keys.astype(str)})
    gc.collect()
    before = memory.allocated()
    for use in (
        lambda sketches: sketches.update(table, items),
        lambda sketches: sketches.merge_sketches(strings["key"].to_numpy() % 12, strings["sketch"]),
    ):
        for successes in itertools.count():
            sketches = HyperLogLogMap()
            memory.fail_after(successes)
            try:
                use(sketches)
                break
            except MemoryError:
                pass
            finally:
                memory.fail_after(None)
            assert all(map(sketches.count, sketches))
            assert sketches | expected == expected
            use(sketches)
            assert sketches == expected
        assert successes > 20
        assert sketches == expected
    del sketches
    gc.collect()
    assert memory.allocated() == before


def test_an_endless_batch_can_be_interrupted():
    yields, sketches = itertools.count(), HyperLogLogMap()

    def press():
        if next(yields) > 5 and len(sketches):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), at_each_yield(press):
        sketches.update(np.broadcast_to(1, 10**13), np.broadcast_to(2, 10**13))
    assert sketches == map_of([1], [2])


@pytest.mark.parametrize("meddling", ["delete", "init"])
def test_keys_may_go_between_the_windows_of_a_batch(meddling):
    sketches, sizes, rows = map_of(range(500, 900), range(400)), [], np.arange(900_000)

    def meddle():
        sizes.append(len(sketches))
        if len(sizes) == 4 and meddling == "init":
            sketches.__init__(9)
        for key in list(sketches) if len(sizes) == 4 else ():
            del sketches[key]

    with at_each_yield(meddle):
        sketches.update(rows % 50, rows % 1000)
    assert sizes[3] == 450
    assert sketches == map_of(rows[:1000] % 50, rows[:1000], sketches.precision)


@pytest.mark.parametrize("meddling", ["interrupt", "init", "outgrow"])
def test_anything_may_happen_while_a_batch_clears_its_new_slots(meddling):
    sketches, rows, sizes = HyperLogLogMap(), np.arange(1_200_000), [0]
    others = -1 - np.arange(2 * len(rows))
    gc.collect()
    before, met = memory.allocated(), []

    def meddle():
        sizes.append(len(sketches))
        if not met and sizes[-2] == sizes[-1] > 0:  # a yield with no window since the last
            met.append(sizes[-1])
            if meddling == "interrupt":
                raise KeyboardInterrupt
            if meddling == "init":
                sketches.__init__()
            else:
                sketches.update(others, others)

    with contextlib.suppress(KeyboardInterrupt), at_each_yield(meddle):
        sketches.update(rows, rows)
    kept = {"interrupt": rows[: met[0]], "init": rows[met[0] :], "outgrow": np.r_[rows, others]}
    assert sketches == map_of(kept[meddling], kept[meddling])
    sketches.__init__()
    assert memory.allocated() == before


def test_threads_that_fill_merge_and_read_lose_nothing():
    keys, items = zipf(400_000, 300)
    one, other = HyperLogLogMap(), HyperLogLogMap()

    def fill(sketches, part):
        return lambda: [sketches.update(keys[i::8], items[i::8]) for i in range(part, 8, 2)]

    readers = [
        lambda: one.merge(other),
        lambda: other.merge(one),
        one.to_arrow,
        lambda: one == other,
    ]
    race([fill(one, 0), fill(other, 1)], *readers)
    assert one | other == map_of(keys, items)
