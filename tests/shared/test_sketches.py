import os
import threading
import time

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probds
from probds import BloomFilter, HyperLogLog, remote
from probds.shared import SharedBloomFilter, SharedHyperLogLog
from tests import models
from tests.core.racing import race
from tests.platforms import forks
from tests.shared.processes import Numbers, exit_code, fork, resume, running, suspend, together

items = st.integers(0, 40) | st.text("ab", max_size=3)
batches = st.lists(items, max_size=30)
layouts = pytest.mark.parametrize("layout", ["blocked", "redis"])


def filled(structure, batch):
    structure.update(batch)
    return structure


@layouts
@given(st.sampled_from([0.2, 1e-6]), st.lists(st.tuples(st.integers(0, 4), batches), max_size=8))
def test_a_filter_on_two_objects_answers_as_a_plain_one(new_path, layout, rate, calls):
    path, plain = new_path(), BloomFilter(100, rate, layout=layout)
    handles = [SharedBloomFilter(path, 100, rate, layout=layout) for _ in "ab"]
    for turn, (call, batch) in enumerate(calls):
        method = [
            lambda bloom, batch: list(map(bloom.add, batch)),
            lambda bloom, batch: [item in bloom for item in batch],
            lambda bloom, batch: bloom.add_many(batch).tolist(),
            lambda bloom, batch: bloom.contains_many(batch).tolist(),
            lambda bloom, batch: bloom.rebuild(batch, capacity=100),
        ][call]
        assert method(handles[turn % 2], batch) == method(plain, batch)
        assert handles[0].to_bytes() == plain.to_bytes()


@layouts
@pytest.mark.parametrize("capacity", [300_000, 30_000_000], ids=["small", "paced"])
def test_long_batches_with_nulls_give_a_plain_filters_bytes(path, layout, capacity, threads):
    column = pl.Series(np.arange(400_000) % 250_000).scatter(range(0, 400_000, 7), None)
    shared = SharedBloomFilter(path, capacity, layout=layout)
    plain = BloomFilter(capacity, layout=layout)
    assert (shared.add_many(column) == plain.add_many(column)).all()
    assert not shared.add_many(column).any()
    assert (shared.contains_many(column * 2) == plain.contains_many(column * 2)).all()
    assert shared == plain
    for name in ("capacity", "error_rate", "layout", "nbytes", "estimated_error_rate"):
        assert getattr(shared, name) == getattr(plain, name)
    assert shared.count() == plain.count()
    shared.close()
    path.unlink()


@pytest.mark.parametrize("rate", [0.01, 1e-9])
def test_of_those_that_race_to_add_an_item_one_is_told_that_it_is_new(path, rate):
    ids = np.arange(60_000)
    bloom = SharedBloomFilter(path, len(ids), rate)

    def told_new(number):
        if number % 3:
            return np.concatenate([bloom.add_many(part) for part in np.array_split(ids, number)])
        return np.array([bloom.add(item) for item in range(len(ids))])

    winners = np.sum(together(told_new, processes=3, threads=2), axis=0)
    assert winners.max() == 1
    assert (winners == 0).sum() <= rate * len(ids)
    assert bloom.count() == winners.sum()
    assert bloom == filled(BloomFilter(len(ids), rate), ids)


def test_filters_combine(tmp_path):
    low, high, both = (filled(BloomFilter(10**6), part) for part in (range(60), range(40, 99), ()))
    both |= low | high
    one = filled(SharedBloomFilter(tmp_path / "one", 10**6), range(60))
    other = filled(SharedBloomFilter(tmp_path / "other", 10**6), range(40, 99))
    assert one | other == one | high == both
    assert one & other == one & high == low & high
    with pytest.raises(TypeError):
        low |= other  # rather than a new object, which others who have `low` would not see
    with pytest.raises(ValueError, match="cannot combine"):
        one.merge(high, BloomFilter(5))
    with pytest.raises(TypeError, match="not HyperLogLog"):
        one.merge(high, HyperLogLog())
    assert one.bits == low.bits
    high.save(tmp_path / "saved")
    one.merge(probds.load(tmp_path / "saved", mmap=True))
    assert (one, one.count()) == (both, 99)
    other &= low
    assert SharedBloomFilter(tmp_path / "other", 10**6) == low & high
    other |= one
    assert SharedBloomFilter(tmp_path / "other", 10**6) == both


def test_an_overfull_filter_warns_once_and_a_rebuild_cures_it(path):
    bloom = SharedBloomFilter(path, 100)
    with pytest.warns(RuntimeWarning, match="past its capacity of 100"):
        bloom.update(range(200))
    assert bloom.needs_rebuild
    bloom.update(range(300))
    with pytest.warns(RuntimeWarning, match="past its capacity"):
        any(map(SharedBloomFilter(path, 100).add, range(300, 400)))
    with pytest.raises(ValueError, match="keeps its capacity=100"):
        bloom.rebuild([], capacity=1000)
    bloom.rebuild(range(50))
    assert not bloom.needs_rebuild


def test_a_rebuild_keeps_what_others_add_meanwhile(path):
    bloom, other = (SharedBloomFilter(path, 1000, 1e-9) for _ in "ab")
    bloom.update(["old", "kept", "again", "again in a batch"])

    def history():
        yield "kept"
        assert "old" in other
        assert (other.add("new"), other.add("again")) == (True, False)
        assert other.add_many(["again in a batch"]).tolist() == [False]
        other.merge(filled(BloomFilter(1000, 1e-9), ["merged"]))
        for rival in (bloom, other):
            with pytest.raises(RuntimeError, match="being rebuilt already"):
                rival.rebuild([])
        yield "last"

    bloom.rebuild(history())
    expected = ["kept", "new", "again", "again in a batch", "merged", "last"]
    assert other == filled(BloomFilter(1000, 1e-9), expected)
    assert other.count() == 6


def test_a_rebuild_that_fails_or_dies_changes_nothing(path):
    bloom = filled(SharedBloomFilter(path, 10_000, 1e-9), ["old"])
    before = bloom.copy()

    def history(end):
        yield from range(9000)
        end()

    with pytest.raises(ZeroDivisionError):
        bloom.rebuild(history(lambda: 1 / 0))
    assert exit_code(fork(lambda: bloom.rebuild(history(lambda: os._exit(9))))) == 9
    assert bloom == before
    bloom.rebuild(["new"])
    assert bloom == filled(BloomFilter(10_000, 1e-9), ["new"])


@forks
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_rebuild_does_not_go_on_in_a_forked_child(path):
    bloom, children = SharedBloomFilter(path, 1000, 1e-9), []

    def history():
        children.append(os.fork())
        yield "parent" if children[0] else "child"
        if children[0]:
            assert exit_code(children[0]) == 7

    try:
        bloom.rebuild(history())
    except RuntimeError as error:
        if not children[0]:
            os._exit(7 if "child of a fork" in str(error) else 1)
        raise
    if not children[0]:
        os._exit(0)
    assert bloom == filled(BloomFilter(1000, 1e-9), ["parent"])


def test_readers_never_miss_an_item_while_rebuilds_go_on(path):
    ids = np.arange(20_000)
    bloom, reader, copier = (SharedBloomFilter(path, 2_000_000) for _ in "abc")
    bloom.update(ids)

    def read():
        assert reader.contains_many(ids).all()
        assert not bloom.add_many(ids).any()
        assert copier.copy().contains_many(ids).all()

    race([lambda: [bloom.rebuild(ids) for _ in range(15)]], read, read)


def test_a_reader_that_sleeps_through_a_rebuild_misses_no_item(path):
    ids, rounds = np.arange(50_000), Numbers(1)
    bloom = filled(SharedBloomFilter(path, len(ids)), ids)

    def read():
        while bloom.contains_many(ids).all():
            rounds.view[0] += 1

    def let_it_read():
        enough, deadline = rounds.view[0] + 2, time.monotonic() + 20
        resume(reader)
        while rounds.view[0] < enough:
            assert time.monotonic() < deadline, "it has missed an item"

    def history():
        let_it_read()  # while the area that it was in has just been cleared
        yield from range(len(ids))

    with running(read) as reader:
        for _ in range(8):
            let_it_read()
            suspend(reader)
            bloom.rebuild(ids)
            bloom.rebuild(history())


def test_closing_waits_for_a_batch_in_another_thread(path):
    bloom, ids, errors = SharedBloomFilter(path, 10**6), np.arange(500_000), []

    def add_for_ever():
        try:
            while True:
                bloom.update(ids)
        except ValueError as error:
            errors.append(str(error))

    (thread := threading.Thread(target=add_for_ever)).start()
    while not bloom.count():
        pass
    bloom.close()
    thread.join()
    assert errors == ["the SharedBloomFilter is closed"]


@pytest.mark.parametrize("precision", [4, 14, 18])
def test_racing_processes_leave_a_plain_sketchs_registers(path, precision, threads):
    column = pl.Series(np.arange(300_000)).scatter(range(0, 300_000, 7), None)
    sketch = SharedHyperLogLog(path, precision)
    parts = [np.arange(300_000) * -1, [f"user:{n}" for n in range(20_000)], column]
    plain = HyperLogLog(precision)
    for part in parts:
        plain.update(part)

    def add(number):
        return sketch.update(parts[0]) if number else sum(map(sketch.add, parts[1]))

    together(add)
    sketch.update(column)
    assert (sketch.registers, sketch.count()) == (plain.registers, plain.count())
    assert (sketch.bounds(), sketch.overlap(sketch)) == (plain.bounds(), plain.overlap(plain))


@given(st.lists(batches, max_size=4))
def test_a_sketch_has_the_models_registers(new_path, calls):
    sketch, plain = SharedHyperLogLog(new_path(), 6), HyperLogLog(6)
    for batch in calls:
        assert list(map(sketch.add, batch[:5])) == list(map(plain.add, batch[:5]))
        sketch.update(batch[5:])
        plain.update(batch[5:])
    assert sketch.registers == models.registers([item for batch in calls for item in batch], 6)


def test_sketches_merge(tmp_path):
    one = filled(SharedHyperLogLog(tmp_path / "one"), range(100))
    other = filled(SharedHyperLogLog(tmp_path / "other", 16), range(50, 150))
    assert one | other == one | other.copy() == filled(HyperLogLog(), range(150))
    with pytest.raises(ValueError, match="cannot merge precision 10 into"):
        one.merge(other, HyperLogLog(10))
    with pytest.raises(TypeError, match="not list"):
        one.merge(other, [])
    assert one == filled(HyperLogLog(), range(100))
    one |= other
    one.merge(filled(HyperLogLog(), range(150, 200)))
    assert SharedHyperLogLog(tmp_path / "one") == filled(HyperLogLog(), range(200))
    assert one.copy().is_sparse


def test_a_copy_goes_to_redis(tmp_path, real):
    sketch = filled(SharedHyperLogLog(tmp_path / "sketch"), range(5000))
    with pytest.raises(TypeError, match=r"push the copy\(\)"):
        remote.push(real, "visitors", sketch)
    remote.push(real, "visitors", sketch.copy())
    real.set("again", sketch.to_redis())
    real.pfadd("native", *range(5000))
    assert {real.pfcount(key) for key in ("visitors", "again", "native")} == {sketch.count()}
    bloom = filled(SharedBloomFilter(tmp_path / "bloom", 100, layout="redis"), range(50))
    assert list(bloom.to_redis()) == list(
        filled(BloomFilter(100, layout="redis"), range(50)).to_redis()
    )
