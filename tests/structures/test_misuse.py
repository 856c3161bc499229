"""Objects used in ways that nobody should. Each may refuse; none may crash, deadlock or go bad."""

import faulthandler
import gc
import itertools
import operator
import pickle
import threading
from contextlib import contextmanager

import pytest

from probds import HyperLogLog, RateLimitExceeded
from probds._native import batch, column, hits, lines, memory
from tests.models import Clock
from tests.structures.samples import SUBJECTS, state
from tests.structures.subject import NUMBERS, WORDS

structures = pytest.mark.parametrize("cls", SUBJECTS)
timed = pytest.mark.parametrize("cls", [cls for cls in SUBJECTS if SUBJECTS[cls].timed])

REFUSALS = (TypeError, ValueError, KeyError, RateLimitExceeded)
UNSET = "it was never initialised"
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


def public_names(cls):
    return [name for name in dir(cls) if not name.startswith(("_", "wait", "save"))]


def pokes(cls):
    """By label, every operator and public attribute, with all sorts of arguments."""
    calls = {call.__name__: call for call in (len, list, repr, pickle.dumps)}
    calls |= {"in": lambda x: "a" in x, "==": lambda x: x == x, "|": lambda x: x | x}
    for name in public_names(cls):
        calls[name] = operator.attrgetter(name)
        calls |= {f"{name}{args}": operator.methodcaller(name, *args) for args in ARGUMENTS}
        calls[f"{name}(itself)"] = lambda x, name=name: getattr(x, name)(x)
    return calls


def outcome(call, structure):
    """Return the result, UNSET, or the type of a clear refusal. Any other exception is a fault."""
    try:
        return call(structure)
    except REFUSALS as error:
        return type(error)
    except RuntimeError as error:
        if "never initialised" not in str(error):
            raise
        return UNSET


def is_refusal(result):
    return result is UNSET or (isinstance(result, type) and issubclass(result, REFUSALS))


def comparable(result):
    if callable(result) and not is_refusal(result):
        return "a method"
    return type(result) if " at 0x" in repr(result) else repr(result)


def poke(structure):
    """Make every poke in turn, and return how each was refused, or None."""
    results = {label: outcome(call, structure) for label, call in pokes(type(structure)).items()}
    return {label: result if is_refusal(result) else None for label, result in results.items()}


@structures
def test_an_object_that_was_never_initialised_refuses_or_answers_as_an_empty_one(cls):
    subject = SUBJECTS[cls]
    for label, call in pokes(cls).items():
        result, expected = outcome(call, cls.__new__(cls)), outcome(call, subject.new())
        if label == "repr":
            assert result is UNSET or cls.__name__ in result
        elif label in public_names(cls) and not callable(expected):  # it has no settings to tell
            assert result is UNSET or type(result) is type(expected), label
        elif result is not UNSET and result is not ValueError:  # of a setting that is still 0
            assert comparable(result) == comparable(expected), label
    for step in subject.workout:
        result = outcome(step, blank := cls.__new__(cls))
        if step is not repr and not is_refusal(result):
            expected = outcome(step, empty := subject.new())
            assert comparable(result) == comparable(expected)
            assert outcome(state, blank) in (UNSET, state(empty))


@pytest.mark.parametrize("cls", [column.Columns, hits.Hits, memory.Block])
def test_a_helper_object_that_was_never_initialised_is_empty(cls):
    poke(helper := cls.__new__(cls))
    (sketch := HyperLogLog()).update(helper)
    assert sketch == HyperLogLog()


def test_a_reader_that_was_never_initialised_is_no_batch():
    poke(reader := batch.Batch.__new__(batch.Batch))
    with pytest.raises(TypeError, match="not iterable"):
        (sketch := HyperLogLog()).update(reader)
    assert sketch == HyperLogLog()


def test_lines_select_nothing_outside_their_text():
    second_fields = lines.Lines(b"a b\r\n\n \r\nc\n", 2)
    assert second_fields.select(b"\1" * 99) == b"".join([b"b\r\n", b"\n", b"\r\n", b"\n"])


def initialise_again(structure):
    """Return how each attempt was refused, or None."""

    def attempt(*arguments):
        try:
            return structure.__init__(*arguments)
        except (RuntimeError, TypeError, ValueError) as error:
            return type(error)

    return [attempt(4), attempt(5, 0.5), attempt()]


@structures
def test_a_second_init_in_the_middle_of_a_batch_does_what_it_does_between_two(cls):
    subject, clock, attempts = SUBJECTS[cls], Clock(), []
    structure, twin = subject.start(clock), subject.start(clock)

    class Items:
        def __len__(self):
            return 10_000

        def __iter__(self):
            yield from range(5000)
            attempts.append(initialise_again(structure))
            yield from range(5000)

    subject.fill(structure, Items())
    subject.fill(twin, range(5000))
    assert attempts == [initialise_again(twin)]
    subject.fill(twin, range(5000))
    assert state(structure) == state(twin)
    for step in subject.workout:
        step(structure)
        step(twin)
    assert state(structure.copy()) == state(twin)


@structures
def test_a_subclass_works_and_its_overrides_are_called(cls, monkeypatch):
    subject, clock = SUBJECTS[cls], Clock()
    structure, twin = subject.start(clock), subject.start(clock)
    namespace = {"__module__": __name__, "__slots__": (), "nbytes": -1}
    structure.__class__ = type("Sub", (cls,), namespace)
    monkeypatch.setitem(globals(), "Sub", type(structure))  # where pickle looks
    for step in subject.workout:
        step(structure)
        step(twin)
    assert state(structure) == state(twin)
    assert (type(structure.copy()).__name__, structure.nbytes) == ("Sub", -1)
    assert structure.__sizeof__() == object.__sizeof__(structure) - 1


@contextmanager
def at_each_collection(action):
    """Yield a function that runs `action` but never within itself, and collect all the time.

    The collector only prints what a callback raises, so that is raised here afterwards.
    """
    busy, errors, own_thread = [], [], threading.get_ident()

    def meddle(*_):
        # xdist has a thread too, and an action begun there could outlast the block.
        if not busy and threading.get_ident() == own_thread:
            busy.append(True)
            try:
                action()
            except Exception as error:
                errors.append(error)
            busy.clear()

    thresholds = gc.get_threshold()
    gc.callbacks.append(meddle)
    gc.set_threshold(1)
    try:
        yield meddle
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(meddle)
    if errors:
        raise errors[0]


class Meddler:
    """The item 7."""

    def __init__(self, meddle):
        self.meddle = meddle

    def __index__(self):
        self.meddle()
        return 7


@structures
def test_what_items_and_finalisers_add_during_a_batch_is_kept_beside_it(cls):
    subject, added = SUBJECTS[cls], []
    structure = subject.new()

    def add_another():
        if len(added) < 1000:
            added.append(f"other {len(added)}")
            subject.fill(structure, added[-1:])

    with at_each_collection(add_another) as meddle:
        subject.fill(structure, [*WORDS[:300], Meddler(meddle), *WORDS[300:]])
    assert added
    assert subject.holds(structure, [*WORDS, 7, *added])


@structures
@pytest.mark.filterwarnings("ignore:the Bloom filter is past")
def test_items_and_finalisers_that_call_back_into_the_structure(cls):
    subject, clock, shrinking = SUBJECTS[cls], Clock(), []
    structure = subject.start(clock)
    clearing = [cls.clear] if hasattr(cls, "clear") else []
    meddling = itertools.cycle([*subject.workout[::7], *clearing, lambda _: shrinking.clear()])
    uses = {
        "update": lambda x: x.update(shrinking),
        "add_many": lambda x: x.add_many(shrinking, NUMBERS[:602]),
    }
    uses = [use for method, use in uses.items() if hasattr(cls, method)]
    uses.append(lambda x: subject.fill(x, shrinking))

    def attempt(use):
        try:
            outcome(use, structure)
        except RuntimeError as error:
            if not any(cause in str(error) for cause in ("changed", "being rebuilt")):
                raise

    with at_each_collection(lambda: attempt(next(meddling))) as meddle:
        for step in subject.workout[::3]:
            clock.sleep(0.03)
            for use in (step, *uses):
                shrinking[:] = [*WORDS[:300], Meddler(meddle), Meddler(meddle), *WORDS[:300]]
                attempt(use)
    # The order of events is the collector's, so the twin is one that was built afresh.
    twin = structure.copy()
    assert cls.from_bytes(structure.to_bytes()) == structure == twin
    for either in (structure, twin):
        subject.fill(either, NUMBERS[:200].tolist())
    assert state(structure) == state(twin)
    subject.check(structure)


def meddling_clock(clock, action):
    inside = []

    def read():
        if not inside:
            inside.append(True)
            action()
            inside.clear()
        return clock()

    return read


@timed
def test_a_clock_that_calls_back_has_no_call_refused(cls):
    subject, ticking, made, inner = SUBJECTS[cls], itertools.count().__next__, [], []
    expected = poke(subject.timed(ticking))
    made.append(subject.timed(meddling_clock(ticking, lambda: inner.extend(map(poke, made)))))
    assert poke(made[0]) == expected
    assert inner
    assert all(refusals == expected for refusals in inner)


@timed
def test_what_a_clock_does_comes_before_the_call_that_read_it(cls):
    subject, due = SUBJECTS[cls], []

    def meddle(structure):
        poke(structure)
        subject.fill(structure, ["a", *WORDS[:9], "a"])

    structure = subject.timed(meddling_clock(Clock(), lambda: due and meddle(due.pop())))
    due.append(structure)
    subject.fill(structure, ["a"])
    meddle(twin := subject.timed(Clock()))
    subject.fill(twin, ["a"])
    assert (due, structure) == ([], twin)
