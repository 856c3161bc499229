"""What the tests and the fuzzers need to know of a structure, beyond what it declares.

Each folder here has a `subjects.py` with a list, SUBJECTS. The fuzzers import those where there is
no pytest, so they may use only probds and numpy.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from probds.storage import Stored

ITEMS = [b"\x00\xff\x80", "é", 7, "apple"]  # the fixtures hold these
PROBES = [b"\x00\xff", "é", 7, *range(100, 120)]
NUMBERS = np.arange(3000)
WORDS = [f"word {i}" for i in range(700)]
ROOM = 2000

STORED = [lambda x: x.copy(), lambda x: pickle.loads(pickle.dumps(x)), repr]


def update(structure, batch):
    structure.update(batch)


@dataclass(frozen=True, kw_only=True)
class Subject:
    cls: type[Stored]

    samples: Mapping[str, Callable]
    """By name, functions that make a small instance. tests/fixtures has each under that name."""

    new: Callable
    """`new()` makes an empty instance with room for ROOM items, for which no time passes."""

    holds: Callable
    """`holds(structure, items)`: whether a `new()` one was given just this list, in any order."""

    start: Callable
    """`start(clock)` makes what the workout begins with. The clock gains 0.01 s a step."""

    workout: Sequence[Callable]
    """Steps that between them reach every place where the structure allocates, over ten in all.

    One that runs out of memory must change nothing, unless it is a `Batch`.
    """

    check: Callable
    """`check(structure)` asserts what holds of any instance that loads. It may change it."""

    fill: Callable = update
    """`fill(structure, batch)` adds the items of a batch, which has a length."""

    element: Callable = lambda item: item
    """`element(item)` is what a Dask bag holds for it, so that the result is as `fill` makes it."""

    change: Callable | None = None
    """`change(sample)` makes a sample differ from its twin, if more than `fill` is to be tried."""

    state: Callable = Stored.to_bytes
    """`state(structure)` is all that it holds, to compare. Give one if `saves_the_time`."""

    saves_the_time: bool = False
    """Whether a sample's bytes say when it was saved, so that they differ from its fixture's."""

    timed: Callable | None = None
    """`timed(clock)` makes a small instance that reads the clock. Needed if the class takes one."""

    ages: Callable = lambda _: False
    """`ages(structure)`: whether the passing of time alone can make it differ from its copy."""

    fills_up: Callable = lambda _: False
    """`fills_up(sample)`: whether it refuses items, past some number, while there is memory."""

    requests: Sequence[str] = ()
    """Commands that the fuzzer sends to a loaded instance at `key`. Needed if keys can hold one."""


@dataclass(frozen=True)
class Batch:
    """A step that calls a method with columns. If it fails, the rows before some row stay."""

    method: str
    columns: Sequence[Sequence]

    def __call__(self, structure, rows=slice(None)):
        return getattr(structure, self.method)(*(column[rows] for column in self.columns))


def each(method, items):
    return [lambda x, item=item: getattr(x, method)(item) for item in items]


def batches(method, columns):
    return [Batch(method, [column]) for column in columns]


def filled(structure, extra=0):
    structure.update([*ITEMS, *range(100, 100 + extra)])
    return structure
