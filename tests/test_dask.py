import functools
import os
from collections import Counter

import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from probds import BloomFilter, HyperLogLog, HyperLogLogMap, ScalableBloomFilter, TopK
from probds.dask import sketch
from tests import wine

IDS = np.random.default_rng(1).integers(0, 20_000, 30_000)
URLS = [f"https://example.org/é/{n}" for n in IDS]
FRAME = pd.DataFrame({"id": IDS, "url": pd.array([None, *URLS[1:]], dtype="string")})

COLLECTIONS = {
    "bag": lambda: (db.from_sequence(URLS, npartitions=11).map(str.upper), map(str.upper, URLS)),
    "array": lambda: (da.from_array(IDS.reshape(300, 100), chunks=(100, 40)), IDS),
    "integers": lambda: (dd.from_pandas(FRAME, npartitions=5)["id"], IDS),
    "text with nulls": lambda: (dd.from_pandas(FRAME, npartitions=5)["url"], URLS[1:]),
    "rows": lambda: (
        dd.from_pandas(FRAME, npartitions=5),
        zip(IDS, [None, *URLS[1:]], strict=True),
    ),
    "empty": lambda: (db.from_sequence([]), []),
}


@pytest.fixture(scope="module")
def workers():
    if wine.IS_RUNNING:
        pytest.skip("distributed waits for ever for a clock as coarse as that of Windows")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, processes=True, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        yield client


@pytest.mark.parametrize("name", COLLECTIONS)
@pytest.mark.parametrize("make", [HyperLogLog, functools.partial(BloomFilter, 20_000)])
def test_the_result_is_that_of_one_process(workers, name, make):
    collection, items = COLLECTIONS[name]()
    expected = make()
    expected.update(items)
    result = sketch(collection, make, split_every=3, scheduler=workers)
    assert result == expected
    assert result.count() == pytest.approx(expected.count(), rel=0.01)


@pytest.mark.parametrize("name", ["bag", "text with nulls", "empty"])
def test_a_topk_with_room_for_every_item_equals_a_counter(workers, name):
    collection, items = COLLECTIONS[name]()
    result = sketch(collection, lambda: TopK(9, counters=20_000), split_every=4, scheduler=workers)
    assert (dict(result.top(20_000)), result.max_error) == (Counter(items), 0)


def test_a_topk_with_few_counters_keeps_its_bounds_and_finds_the_top(workers):
    stream = np.random.default_rng(0).zipf(1.3, 60_000)
    truth, make = Counter(stream.tolist()), functools.partial(TopK, 5, counters=256)
    result = sketch(da.from_array(stream, chunks=5000), make, split_every=3, scheduler=workers)
    assert result.total == len(stream)
    assert 0 < result.max_error <= 2 * len(stream) / 256
    assert [item for item, _ in result.top()] == [item for item, _ in truth.most_common(5)]
    for item, count in truth.items():
        low, high = result.bounds(item)
        assert low <= count <= high <= low + result.max_error


@pytest.mark.parametrize("by", ["page", ["page", "day"]])
def test_a_map_is_that_of_one_process(workers, by, tmp_path):
    frame = FRAME.assign(page=[f"/{n % 70}" for n in IDS], day=IDS % 3, ignored=0.5)
    dd.from_pandas(frame, npartitions=7).to_parquet(tmp_path)
    stored = dd.read_parquet(tmp_path).query(
        "index < 9000 or index > 20000"
    )  # some parts are empty
    result = sketch(stored, HyperLogLogMap, by=by, item="url", split_every=2, scheduler=workers)
    rows = frame[(frame.index < 9000) | (frame.index > 20_000)]
    (expected := HyperLogLogMap()).update(pd.DataFrame(rows[by]), rows["url"])
    assert result == expected
    assert result.to_arrow().to_pydict() == expected.to_arrow().to_pydict()
    with pytest.raises(TypeError, match="are for a HyperLogLogMap"):
        sketch(stored, HyperLogLog, by=by, item="url")


def test_a_dataframe_is_not_taken_for_its_column_names():
    with pytest.raises(TypeError, match=r"use probds\.dask\.sketch"):
        HyperLogLog().update(dd.from_pandas(FRAME, npartitions=2))


def test_no_cluster_is_needed():
    assert sketch(da.arange(1000, chunks=100), HyperLogLog).count() == 1001


@pytest.mark.parametrize(
    ("items", "make", "message"),
    [
        (IDS, HyperLogLog, "must be a Dask bag"),
        (dd.from_pandas(FRAME, npartitions=2), HyperLogLogMap, 'as in by="page"'),
        (db.from_sequence(["ab"]), HyperLogLogMap, "must hold .key, item. pairs"),
        (da.arange(9), HyperLogLog(), "must be a function"),
        (da.arange(9), ScalableBloomFilter, "fixed size"),
        (da.ones(9), HyperLogLog, "not float64"),
    ],
)
def test_what_cannot_be_sketched_is_named(items, make, message):
    with pytest.raises(TypeError, match=message):
        sketch(items, make)
