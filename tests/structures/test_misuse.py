"""Objects used in ways that nobody should. Each may raise; none may crash or deadlock."""

import faulthandler
import gc
import itertools
import operator
import pickle
from contextlib import suppress

import pytest

from probds import GCRALimiter, HyperLogLog, SlidingWindowLimiter, SortedSet, TopK
from probds._native import batch, column, geo, lines, memory
from tests.structures.workouts import NUMBERS, WORDS, WORKOUTS

workouts = pytest.mark.parametrize("name", WORKOUTS)
ARGUMENTS = [
    (),
    ("a",),
    (1,),
    (-1,),
    (2**70,),
    (WORDS[:3],),
    (None,),
    ("a", 1),
    (1, 1),
    ("a", None),
]


@pytest.fixture(autouse=True)
def no_deadlock():
    faulthandler.dump_traceback_later(120, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


def poke(structure):
    """Use every public attribute with all sorts of arguments, and return how many calls worked."""
    calls = [len, list, repr, pickle.dumps, lambda x: "a" in x, lambda x: x == x, lambda x: x | x]
    for name in dir(structure):
        if not name.startswith(("_", "wait", "save")):
            calls.append(operator.attrgetter(name))
            calls += [operator.methodcaller(name, *args) for args in (*ARGUMENTS, (structure,))]
    worked = 0
    for call in calls:
        with suppress(Exception):
            call(structure)
            worked += 1
    return worked


@workouts
def test_an_object_that_was_never_initialised(name):
    make, steps = WORKOUTS[name]
    kind = type(make())
    for step in steps:
        with suppress(Exception):
            step(kind.__new__(kind))
    assert poke(kind.__new__(kind)) <= poke(make()) + 20


@pytest.mark.parametrize("kind", [batch.Batch, column.Columns, geo.Hits, memory.Block])
def test_a_helper_object_that_was_never_initialised_is_empty(kind):
    poke(helper := kind.__new__(kind))
    with suppress(TypeError):
        (sketch := HyperLogLog()).update(helper)
    assert sketch.count() == 0


def test_lines_select_nothing_outside_their_text():
    fields = lines.Lines(b"a b\r\n\n \r\nc\n", 2)
    assert len(fields.select(b"\1" * 99)) <= 11


@workouts
def test_a_second_init_in_the_middle_of_a_batch(name):
    make, steps = WORKOUTS[name]
    structure = make()

    def items():
        yield from range(5000)
        for arguments in ((4,), (5, 0.5), ()):
            with suppress(RuntimeError, TypeError, ValueError):
                structure.__init__(*arguments)
        yield from range(5000)

    with suppress(AttributeError, TypeError):
        structure.update(items())
    list(items())
    for step in steps:
        step(structure)
    assert structure.copy().to_bytes()


@workouts
def test_a_subclass_works_and_its_overrides_are_called(name):
    make, steps = WORKOUTS[name]
    structure = make()
    structure.__class__ = type("Sub", (type(structure),), {"__slots__": (), "nbytes": -1})
    for step in steps:
        with suppress(pickle.PicklingError):
            step(structure)
    assert (type(structure.copy()).__name__, structure.nbytes) == ("Sub", -1)


@workouts
@pytest.mark.filterwarnings("ignore:the Bloom filter is past")
def test_items_and_finalisers_that_call_back_into_the_structure(name):
    make, steps = WORKOUTS[name]
    structure, shrinking, busy = make(), [], []
    meddling = itertools.cycle([*steps[::7], lambda x: x.clear(), lambda _: shrinking.clear()])

    def meddle(*_):
        if not busy:
            busy.append(True)
            with suppress(Exception):
                next(meddling)(structure)
            busy.clear()

    class Meddler:
        def __index__(self):
            meddle()
            return 7

    thresholds = gc.get_threshold()
    gc.callbacks.append(meddle)
    gc.set_threshold(1)
    try:
        for step in steps[::3]:
            shrinking[:] = [*WORDS[:300], Meddler(), Meddler(), *WORDS[:300]]
            for use in (
                step,
                lambda x: x.update(shrinking),
                lambda x: x.add_many(shrinking, NUMBERS[:602]),
            ):
                with suppress(Exception):
                    use(structure)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(meddle)
    assert type(structure).from_bytes(structure.to_bytes()).nbytes >= 0
    if isinstance(structure, SortedSet):
        structure._check()


@pytest.mark.parametrize(
    "make",
    [
        lambda clock: SlidingWindowLimiter(3, 1, clock=clock),
        lambda clock: GCRALimiter(3, 1, clock=clock),
        lambda clock: TopK(1, counters=4, half_life=1, clock=clock),
    ],
)
def test_a_clock_that_calls_back(make):
    ticks, inside, made = itertools.count(), [], []

    def clock():
        if made and not inside:
            inside.append(True)
            poke(made[0])
            inside.clear()
        return next(ticks)

    made.append(make(clock))
    assert poke(made[0]) > 5
