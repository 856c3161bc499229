import pickle
import threading

import mmh3
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from probds import CuckooFilter, FormatError
from probds._native import memory, processor
from tests.conformance import cases
from tests.conformance.replay import unpack
from tests.structures.cuckoo.lookalikes import item_with, sharing_two_buckets
from tests.structures.cuckoo.model import MAKERS, check_history
from tests.structures.cuckoo.reader import found_in_tables

BYTE = st.integers(0, 255)


def false_positive_rate(cuckoo, probes):
    return cuckoo.contains_many(np.arange(-probes, 0)).mean()


@settings(max_examples=60)
@given(
    st.integers(0, len(MAKERS) - 1),
    st.lists(
        st.tuples(st.integers(0, 5), st.integers(0, 48) | BYTE, BYTE), min_size=8, max_size=30
    ),
)
@example(1, [(0, 0, 47), (0, 48, 63), (0, 112, 63), (0, 0, 47), (2, 8, 20), (2, 0, 7), (0, 20, 9)])
def test_it_holds_what_a_counter_holds(maker, steps):
    check_history(maker, steps)


def test_a_removal_takes_the_finest_match():
    """The second is alike in the first table alone, so its slot cannot stand in for the first's."""
    first, second = item_with(0, 5), item_with(0, 5 | 1 << 12)
    assert mmh3.hash64(second, signed=False) == (0, 5 | 1 << 12)
    cuckoo = CuckooFilter(15)
    cuckoo.update([first, *range(14), second])
    assert (cuckoo.count(first), cuckoo.count(second)) == (1, 2)
    assert cuckoo.remove(second)
    assert first in cuckoo


@pytest.mark.parametrize("rate", [0.01, 1e-3, 1e-6, 1e-20, 1e-30])
def test_a_reader_of_the_saved_format_finds_the_same(rate, vector_path):
    (cuckoo := CuckooFilter(90, rate)).update(range(700))
    probes = range(600, 1500)
    tables = cuckoo._dump()[2:]
    assert [found_in_tables(tables, n) for n in probes] == cuckoo.contains_many(probes).tolist()


@pytest.mark.parametrize("settings", [{}, {"error_rate": 1e-6}, {"layout": "redis"}], ids=str)
def test_every_path_gives_the_same_bytes_in_batches_and_one_by_one(settings, vector_path):
    items = np.random.default_rng(0).integers(0, 9000, 11_000)
    batched, single = CuckooFilter(9000, **settings), CuckooFilter(9000, **settings)
    answers = [
        *batched.add_many(items[:5000]),
        *batched.remove_many(items[:900]),
        *batched.add_many(items[4000:6000], nx=True),
        *batched.add_many(items[5000:]),
    ]
    processor.use_vector_path(processor.VECTOR_PATHS[0])
    assert answers == [
        *map(single.add, items[:5000].tolist()),
        *map(single.remove, items[:900].tolist()),
        *(single.add(item, True) for item in items[4000:6000].tolist()),
        *map(single.add, items[5000:].tolist()),
    ]
    assert batched.to_bytes() == single.to_bytes()


@pytest.mark.parametrize("rate", [0.5, 0.01, 0.0065, 5.2e-4])  # the last two are beside a step
def test_it_keeps_its_rate_at_every_size(rate):
    cuckoo = CuckooFilter(3000, rate)
    for size in (3000, 6000, 30_000, 768_000):
        cuckoo.update(np.arange(cuckoo.count(), size))
        assert false_positive_rate(cuckoo, int(4000 / max(rate, 2e-3))) <= rate
    assert cuckoo.contains_many(np.arange(size)).all()


@pytest.mark.parametrize(("rate", "bits"), [(0.01, 14), (1e-6, 36)])
@pytest.mark.parametrize("capacity", [300, 1025, 70_001])
def test_its_capacity_fits_in_few_bits_however_items_come_and_go(capacity, rate, bits):
    cuckoo, step = CuckooFilter(capacity, rate), capacity // 20
    cuckoo.update(np.arange(capacity))
    for start in range(0, 2 * capacity, step):
        assert cuckoo.remove_many(np.arange(start, start + step)).all()
        cuckoo.update(np.arange(start, start + step) + capacity)
    assert 8 * cuckoo.nbytes <= bits * capacity


def test_one_item_ten_thousand_times_takes_little_and_leaves_with_the_last_removal():
    cuckoo = CuckooFilter(1000)
    assert [cuckoo.add("again") for _ in range(10_000)] == [True] + [False] * 9999
    assert (cuckoo.count(), cuckoo.count("again")) == (10_000, 10_000)
    assert cuckoo.nbytes < 2000
    cuckoo = pickle.loads(pickle.dumps(cuckoo))
    assert all("again" in cuckoo and cuckoo.remove("again") for _ in range(10_000))
    assert ("again" in cuckoo, cuckoo.remove("again"), cuckoo) == (False, False, CuckooFilter(1000))


@pytest.mark.parametrize(
    "items",
    [np.arange(20_000) // 4, np.random.default_rng(0).zipf(1.2, 20_000), sharing_two_buckets(500)],
    ids=["four of each", "skewed", "made to collide"],
)
def test_crowded_buckets_do_not_make_it_grow(items):
    (cuckoo := CuckooFilter(len(items), 1e-6)).update(items)
    assert (cuckoo._table_count, cuckoo.count()) == (1, len(items))
    assert cuckoo.remove_many(items[::-1]).all()
    assert cuckoo == CuckooFilter(len(items), 1e-6)


def test_it_shrinks_as_items_leave_but_not_at_its_very_edge():
    cuckoo = CuckooFilter(760)
    first_size, before = cuckoo.nbytes, memory.allocated()
    cuckoo.update(range(761))
    assert cuckoo.remove(760)
    assert cuckoo.nbytes > first_size
    cuckoo.update(range(760, 20_000))
    cuckoo.remove_many(range(600, 20_000))
    assert cuckoo.nbytes == first_size
    assert memory.allocated() - before < 1024
    assert cuckoo.contains_many(range(600)).all()


def test_a_save_amid_evictions_loses_nothing():
    (cuckoo := CuckooFilter(900_000)).update(kept := np.arange(890_000))
    is_done = threading.Event()

    def churn():
        start = 10**6
        while not is_done.is_set():
            cuckoo.update(passing := np.arange(start, start := start + 10_000))
            cuckoo.remove_many(passing)

    (thread := threading.Thread(target=churn)).start()
    try:
        saved = [cuckoo.to_bytes() for _ in range(5)]
    finally:
        is_done.set()
        thread.join()
    assert all(CuckooFilter.from_bytes(data).contains_many(kept).all() for data in saved)


@pytest.mark.parametrize(
    ("arguments", "named", "error", "cause"),
    [
        ((0,), {}, ValueError, "capacity must be"),
        ((1.5,), {}, TypeError, "capacity must be an int"),
        ((2**48,), {}, MemoryError, "cannot allocate"),
        *[((9, rate), {}, ValueError, "error_rate") for rate in (0, 1, 1e-31, float("nan"))],
        ((9,), {"layout": "other"}, ValueError, "layout must be"),
        ((9, 0.01), {"layout": "redis"}, ValueError, "takes no error_rate"),
        ((3,), {"layout": "redis"}, ValueError, "from 4 to 1,073,741,824"),
    ],
)
def test_bad_settings_are_refused(arguments, named, error, cause):
    with pytest.raises(error, match=cause):
        CuckooFilter(*arguments, **named)


def test_the_redis_layout_refuses_a_33rd_table_with_nothing_changed():
    cuckoo = CuckooFilter(1000, layout="redis")
    cuckoo.update([*range(300), *["again"] * 128])
    before = cuckoo.copy()
    with pytest.raises(OverflowError, match="at most 32 tables"):
        cuckoo.add("again")
    assert cuckoo == before
    assert cuckoo.error_rate == pytest.approx(32 * 4 / 255)


def recorded_dumps():
    for case in cases("cuckoo"):
        if "imported" in case["name"]:
            sent = [step["cmd"] for step in case["steps"]]
            chunks = [(int(cmd[2]), unpack(cmd[3])) for cmd in sent if cmd[0] == "CF.LOADCHUNK"]
            yield chunks, next(cmd[2:302] for cmd in sent if cmd[0] == "CF.MEXISTS")


def test_the_same_adds_give_the_bytes_that_redisbloom_dumped(vector_path):
    dumps = list(recorded_dumps())
    assert len(dumps) == 6
    for chunks, items in dumps:
        theirs = CuckooFilter.from_redis(chunks)
        (ours := CuckooFilter._from_header(theirs._header._replace(items=0, tables=1))).update(
            items
        )
        assert list(ours.to_redis()) == chunks


def test_chunks_that_do_not_make_a_whole_filter_are_refused():
    (header, first, second, *rest), _ = list(recorded_dumps())[1]
    for chunks, cause in [
        ([], "must be CF.SCANDUMP's header"),
        ([(1, header[1][:-1])], "does not have the length"),
        ([(1, header[1][:8] + b"\3" + header[1][9:])], "out of range"),
        ([header, second], "missing or out of order"),
        ([header, first], "hold 96 bytes instead of 672"),
        ([header, (second[0], first[1] + second[1]), *rest], "runs past the end"),
    ]:
        with pytest.raises(FormatError, match=cause):
            CuckooFilter.from_redis(chunks)
    with pytest.raises(ValueError, match='layout="redis"'):
        CuckooFilter(9).to_redis()
