"""What Python programmers expect of any container."""

import collections
import os
import sqlite3
import types

import numpy as np
import pandas as pd
import pytest

import probds
from probds import BloomFilter, HyperLogLog, SortedSet
from tests.platforms import not_on_windows


def test_operators_with_an_equals_sign_change_in_place():
    bloom = alias = BloomFilter(100)
    other = BloomFilter(100)
    bloom.update(["a", "b"])
    other.update(["b", "c"])
    bloom &= other
    assert alias is bloom
    assert alias.contains_many(["a", "b", "c"]).tolist() == [False, True, False]
    with pytest.raises(ValueError, match="same capacity"):
        bloom &= BloomFilter(9999)
    with pytest.raises(TypeError):
        bloom &= {"b"}
    assert "b" in alias


def database_row():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    row = connection.execute("SELECT 2 AS a, 1.5 AS b").fetchone()
    connection.close()
    return row


@pytest.mark.parametrize(
    "make",
    [
        database_row,
        lambda: types.MappingProxyType({"a": 2, "b": 1}),
        lambda: collections.ChainMap({"a": 2}, {"a": 3, "b": 1}),
        lambda: collections.Counter("aab"),
        lambda: pd.Series({"a": 2, "b": 1}),
        lambda: [["a", 1], ("b", 1), iter(["a", 2])],
        lambda: np.array([[7, 1], [8, 2]]),
        lambda: {("a", 2)},
        lambda: ((n % 70_001, n) for n in range(140_000)),
        lambda: dict.fromkeys(range(70_000), 1),
        tuple,
    ],
)
def test_a_sorted_set_takes_what_a_dict_takes(make):
    expected = dict(make(), b=5, self=6)
    assert dict(SortedSet(make(), b=5, self=6).items()) == expected
    (updated := SortedSet()).update(make(), b=5, self=6)
    assert dict(updated.items()) == expected


@not_on_windows("Windows syncs no directory")
@pytest.mark.parametrize("failing", ["open", "fsync"])
def test_a_save_that_has_replaced_the_file_does_not_raise(tmp_path, monkeypatch, failing):
    """Root may open any directory, so the refusal is put in by hand."""
    real, refusals = getattr(os, failing), []

    def refuse_directories(target, *args):
        if os.path.isdir(target):  # noqa: PTH112
            refusals.append(target)
            raise PermissionError
        return real(target, *args)

    monkeypatch.setattr(os, failing, refuse_directories)
    (sketch := HyperLogLog()).add("a")
    sketch.save(tmp_path / "saved")
    assert refusals
    assert probds.load(tmp_path / "saved") == sketch
