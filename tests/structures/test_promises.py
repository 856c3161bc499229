"""What every structure promises, and that its declaration is true.

Nothing here names a structure to be tested: those come from the folders' `subjects.py`.
"""

import copy
import gc
import inspect
import mmap
import os
import pickle
import signal
import sys
import warnings
import weakref
from collections import Counter
from contextlib import suppress

import dask.bag
import numpy as np
import pyarrow as pa
import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

import probds
import probds.cli
import probds.dask
from fuzz.structures.saved import VALUE_TYPES
from probds import FormatError, HyperLogLog, SortedSet, remote
from probds._native import memory
from probds.commands.saving import as_stream
from probds.hosts.server import Server
from probds.storage import STRUCTURES, Stored, all_structures
from tests.core.racing import race, saving
from tests.servers import RealServer
from tests.structures.samples import FIXTURES, SAMPLES, SUBJECTS, state, subject_of
from tests.structures.subject import ROOM, WORDS, Subject

samples = pytest.mark.parametrize("name", SAMPLES)
structures = pytest.mark.parametrize("cls", SUBJECTS)


def keys_can_hold(structure):
    for value_type in VALUE_TYPES:
        with suppress(FormatError):
            value_type.load(structure.to_bytes())
            return True
    return False


def wanted_for(cls):
    if not (subject := SUBJECTS.get(cls)):
        yield (
            f"Subject(cls={cls.__name__}, ...) to SUBJECTS in tests/structures/<its folder>/"
            "subjects.py; tests/structures/subject.py explains the fields"
        )
        return
    if not subject.samples:
        yield "a sample to its Subject, and that sample's fixtures"
    for name, make in subject.samples.items():
        if SAMPLES[name] is not make or type(make()) is not cls:
            yield f"in place of {name!r}, a sample of this very class with a name of its own"
        for suffix, content in [("probds", "to_bytes()"), ("pickle", "pickle")]:
            if not (FIXTURES / f"{name}.{suffix}").exists():
                yield f"tests/fixtures/{FIXTURES.name}/{name}.{suffix}, with the sample's {content}"
    if not subject.timed and "clock" in inspect.signature(cls.__init__).parameters:
        yield "`timed` to its Subject, since it takes a clock"
    if not subject.requests and keys_can_hold(subject.new()):
        yield "`requests` to its Subject, since a key can hold one"


def test_every_structure_has_a_subject_and_fixtures():
    wanted = [
        f"For {c.__name__}, add {w}" for c in all_structures().values() for w in wanted_for(c)
    ]
    assert not wanted, "\n".join(wanted)
    assert set(SUBJECTS) == set(STRUCTURES.values())


def holding(cls, items):
    SUBJECTS[cls].fill(structure := SUBJECTS[cls].new(), items)
    return structure


@pytest.fixture
def command_line(monkeypatch, capsys):
    """Run `probds` in this process, where a test's own structure is known."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["probds", *map(str, arguments)])
        try:
            probds.cli.main()
        except SystemExit as stop:
            return stop.code, capsys.readouterr().err
        return 0, capsys.readouterr().out

    return run


def facts(printed):
    pairs = (line.split(":", 1) for line in printed.splitlines())
    return {name: value.strip() for name, value in pairs}


@structures
def test_it_is_exported(cls):
    assert cls.__name__ in probds.__all__
    assert getattr(probds, cls.__name__) is cls


@structures
def test_its_signature_names_its_parameters(cls):
    assert not {"args", "kwargs"} & set(inspect.signature(cls).parameters)


@structures
def test_it_compares_by_its_contents(cls):
    structure, subject = holding(cls, WORDS), SUBJECTS[cls]
    assert subject.holds(structure, WORDS)
    assert not subject.holds(subject.new(), WORDS)
    assert structure == holding(cls, WORDS) != holding(cls, WORDS[1:])
    for other in (None, 0, *(holding(rival, WORDS) for rival in SUBJECTS if rival is not cls)):
        assert (structure == other, structure != other) == (False, True)


@samples
def test_its_repr_is_one_line_that_names_it(name):
    (line,) = repr(sample := SAMPLES[name]()).splitlines()
    assert line.lstrip("<").startswith(type(sample).__name__)
    assert " at 0x" not in line


@structures
def test_nbytes_and_getsizeof_tell_what_it_has_allocated(cls, quick_collections):
    gc.collect()
    before = memory.allocated()
    structure = holding(cls, range(ROOM))
    # A filter counts only its bits, and each of its layers has a header and is aligned.
    assert structure.nbytes <= memory.allocated() - before < structure.nbytes + 1024
    empty = SUBJECTS[cls].new()
    assert sys.getsizeof(structure) - structure.nbytes == sys.getsizeof(empty) - empty.nbytes
    assert sys.getsizeof(structure) >= cls.__basicsize__ + structure.nbytes


@samples
def test_info_describes_it(name, command_line, tmp_path):
    (sample := SAMPLES[name]()).save(tmp_path / "saved")
    described = {fact: str(value) for fact, value in sample._describe().items()}
    size = f"{probds.load(tmp_path / 'saved').nbytes} bytes"
    status, printed = command_line("info", tmp_path / "saved")
    assert described
    assert status == 0
    assert facts(printed) == {"kind": type(sample).__name__, **described, "memory": size}


@samples
def test_every_way_of_copying_gives_an_equal_independent_structure(name, tmp_path):
    subject = subject_of(original := SAMPLES[name]())
    original.save(tmp_path / "saved")
    twins = [
        probds.load(tmp_path / "saved"),
        type(original).from_bytes(bytearray(original.to_bytes())),
        original.copy(),
        copy.copy(original),
        copy.deepcopy(original),
        *(pickle.loads(pickle.dumps(original, protocol)) for protocol in range(6)),
    ]
    for twin in twins:
        assert (type(twin), twin, repr(twin)) == (type(original), original, repr(original))
        if subject.change:
            subject.change(twin)
        else:
            subject.fill(twin, ["one", "more", "thing", "or", "two", "to", "be", "sure"])
        assert twin != original == SAMPLES[name]()


@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("*.probds")))
def test_files_and_pickles_of_format_1_open_and_are_what_is_made_today(name):
    expected = SAMPLES[name]()
    assert probds.load(FIXTURES / f"{name}.probds") == expected
    assert pickle.loads((FIXTURES / f"{name}.pickle").read_bytes()) == expected
    if not subject_of(expected).saves_the_time:
        assert expected.to_bytes() == (FIXTURES / f"{name}.probds").read_bytes()


@samples
def test_any_flipped_bit_cut_or_extra_byte_is_noticed(name):
    structure = SAMPLES[name]()
    data = structure.to_bytes()
    flips = (
        data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in range(len(data))
    )
    for damaged in [*flips, *(data[:size] for size in range(len(data))), data + b"\0"]:
        with pytest.raises(FormatError):
            type(structure).from_bytes(damaged)


@samples
@given(st.data())
def test_damage_behind_a_good_checksum_is_refused_or_harmless(name, data):
    structure = SAMPLES[name]()
    sections = [bytearray(section) for section in structure._dump()]
    section = data.draw(st.sampled_from(sections))
    start = data.draw(st.integers(0, min(len(section), 120)))
    section[start : start + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=8))
    try:
        loaded = structure._from_sections(structure._kind, list(map(bytes, sections)))
    except FormatError:
        return
    assert type(structure).from_bytes(loaded.to_bytes()) == loaded


COPIERS = {
    "method": lambda structure: structure.copy(),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda structure: pickle.loads(pickle.dumps(structure)),
}


def subclass_of(sample, suffix, **namespace):
    name = type(sample).__name__ + suffix
    if name not in globals():  # where pickle looks
        globals()[name] = type(name, (type(sample),), {"__module__": __name__, **namespace})
    return globals()[name].from_bytes(sample.to_bytes())


@pytest.mark.parametrize("how", COPIERS)
@pytest.mark.parametrize("storage", ["Dict", "Slots"])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_copy_keeps_a_subclasss_attributes(name, storage, how):
    slots = {"__slots__": ("tags", "owner", "unset")} if storage == "Slots" else {}
    original = subclass_of(SAMPLES[name](), storage, **slots)
    original.tags, original.owner = ["a"], original
    twin = COPIERS[how](original)
    is_deep = how in ("deepcopy", "pickle")
    assert (type(twin), twin.tags, hasattr(twin, "unset")) == (type(original), ["a"], False)
    assert (twin.tags is original.tags) != is_deep
    assert twin.owner is (twin if is_deep else original)
    twin.tags = []
    assert original.tags == ["a"]


class Titled(SortedSet):
    def __getstate__(self):
        return self.title

    def __setstate__(self, title):
        self.title, self.is_restored = title, True


@pytest.mark.parametrize("how", COPIERS)
def test_a_subclass_may_choose_its_state(how):
    original = Titled(a=1)
    original.title, original.cache = "t", "dropped"
    twin = COPIERS[how](original)
    assert (vars(twin), dict(twin)) == ({"title": "t", "is_restored": True}, {"a": 1})


BATCHES = {
    "tuple": lambda: (tuple(WORDS), WORDS),
    "keys": lambda: (dict.fromkeys(WORDS).keys(), WORDS),
    "numpy text": lambda: (np.array(WORDS), WORDS),
    "numpy integers": lambda: (np.arange(-500, 500), list(range(-500, 500))),
    "Arrow with a null": lambda: (pa.chunked_array([WORDS[:9], [None, *WORDS[9:]]]), WORDS),
    "empty": lambda: ([], []),
}


@pytest.mark.parametrize("kind", BATCHES)
@pytest.mark.parametrize("cls", [c for c in SUBJECTS if {"update", "add_many"} & set(dir(c))])
def test_a_batch_is_its_items_one_by_one(cls, kind):
    subject, (batch, items) = SUBJECTS[cls], BATCHES[kind]()
    together, single = holding(cls, batch), subject.new()
    for item in items:
        subject.fill(single, [item])
    assert subject.holds(together, items)
    assert state(together) == state(single)


@structures
def test_threads_that_fill_it_while_others_read_it_lose_nothing(cls, tmp_path):
    subject, items = SUBJECTS[cls], list(range(ROOM))
    structure = subject.new()

    def writer(part, size):
        return lambda: [subject.fill(structure, part[i : i + size]) for i in range(0, 500, size)]

    writers = [writer(items[i::4], size) for i, size in enumerate([1, 1, 10, 250])]
    race(writers, structure.copy, lambda: repr(structure), saving(structure, tmp_path / "saved"))
    assert subject.holds(structure, items)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@structures
def test_a_child_forked_while_threads_use_it_has_its_own(cls):
    subject, structure = SUBJECTS[cls], holding(cls, WORDS[:300])
    busy, long_batch = subject.new(), np.arange(50_000) % 500

    def fork():
        if not (child := os.fork()):
            status = 1
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)  # in case it waits for a lock that no thread holds
                subject.fill(structure, WORDS[300:])
                subject.fill(busy, WORDS)
                assert subject.holds(structure, WORDS)
                assert cls.from_bytes(busy.to_bytes()) == busy
                status = 0
            finally:
                os._exit(status)
        return os.waitpid(child, 0)[1]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # forking with threads is the point
        assert race([fork], structure.to_bytes, lambda: subject.fill(busy, long_batch)) == [0]
    assert subject.holds(structure, WORDS[:300])


PARTS = [WORDS[:300], WORDS[200:], WORDS[:9]]
TOGETHER = [item for part in PARTS for item in part]


@structures
def test_it_has_merge_exactly_if_it_declares_so(cls):
    assert hasattr(cls, "merge") == cls._merges
    if cls._merges:
        merged, *others = (holding(cls, part) for part in PARTS)
        merged.merge(*others)
        assert SUBJECTS[cls].holds(merged, TOGETHER)
        assert others == [holding(cls, part) for part in PARTS[1:]]
        with pytest.raises(TypeError):
            merged.merge(set(WORDS))


@structures
def test_the_command_line_merges_it_exactly_if_it_declares_so(cls, command_line, tmp_path):
    paths = [tmp_path / str(i) for i in range(len(PARTS))]
    for path, part in zip(paths, PARTS, strict=True):
        holding(cls, part).save(path)
    status, printed = command_line("merge", tmp_path / "out", *paths)
    if cls._merges:
        assert (status, printed) == (0, "")
        assert SUBJECTS[cls].holds(probds.load(tmp_path / "out"), TOGETHER)
    else:
        assert (status, (tmp_path / "out").exists()) == (1, False)
        assert f"holds a {cls.__name__}; only " in printed


def through_dask(make, element=Subject.element):
    bag = dask.bag.from_sequence(map(element, TOGETHER), npartitions=5)
    return probds.dask.sketch(bag, make, split_every=2, scheduler="sync")


@structures
def test_dask_builds_it_exactly_if_it_declares_that_it_merges(cls):
    subject = SUBJECTS[cls]
    if cls._merges:
        assert subject.holds(through_dask(subject.new, subject.element), TOGETHER)
    else:
        with pytest.raises(TypeError, match="can be merged"):
            through_dask(subject.new)


@pytest.fixture(scope="module")
def client_for(tmp_path_factory):
    """A client of a real Redis, or of our own server for what takes a module there."""
    with (
        RealServer("redis", tmp_path_factory.mktemp("redis")) as real,
        real.client() as of_real,
        Server() as embedded,
        redis.Redis("127.0.0.1", embedded.port) as of_embedded,
    ):
        yield lambda cls: of_real if cls._redis_type in ("hll", "zset", None) else of_embedded


@structures
def test_it_goes_to_redis_and_back_exactly_if_it_declares_a_type(cls, client_for):
    client, subject, carried = client_for(cls), SUBJECTS[cls], 0
    client.flushall()
    assert (hasattr(cls, "to_redis") or hasattr(cls, "_to_zset")) == bool(cls._redis_type)
    if not cls._redis_type:
        with pytest.raises(TypeError, match="have a Redis type"):
            remote.push(client, "key", subject.new())
        with pytest.raises(TypeError, match="kind must be"):
            remote.pull(client, "key", cls)
        assert client.dbsize() == 0
        return
    for make in subject.samples.values():
        try:
            remote.push(client, "key", sample := make())
        except ValueError:  # Redis lacks this sample's precision or layout
            assert client.dbsize() == 0
        else:
            pulled = remote.pull(client, "key", cls)
            assert (type(pulled), pulled, client.delete("key")) == (cls, sample, 1)
            carried += 1
    assert carried, "no sample has settings that Redis can hold"


@pytest.mark.parametrize("is_offered", [False, True], ids=["as declared", "offered a mapping"])
@samples
def test_it_stays_mapped_exactly_if_it_declares_so(name, is_offered, monkeypatch, tmp_path):
    (sample := SAMPLES[name]()).save(tmp_path / "saved")
    is_declared, mappings = sample._is_mappable, weakref.WeakSet()

    class Watched(mmap.mmap):
        def __init__(self, *_, **__):
            mappings.add(self)

    monkeypatch.setattr(mmap, "mmap", Watched)
    if is_offered:  # or one that could use a mapping, but does not say so, would never get one
        monkeypatch.setattr(type(sample), "_is_mappable", True)
    loaded = probds.load(tmp_path / "saved", mmap=True)
    assert (loaded, len(mappings)) == (sample, int(is_declared))


def test_a_kind_in_use_cannot_be_declared_again():
    before = dict(STRUCTURES)
    for kind, holder in before.items():
        with pytest.raises(TypeError, match=f"cannot have kind {kind}: {holder.__name__} has it"):
            type("Rival", (Stored,), {}, kind=kind, merges=not holder._merges)
    assert before == STRUCTURES


def test_a_subclass_inherits_the_declaration_and_adds_none():
    before = dict(STRUCTURES)
    subclass = type("Visitors", (HyperLogLog,), {})
    assert before == STRUCTURES
    assert HyperLogLog.from_bytes(through_dask(subclass).to_bytes()) == through_dask(HyperLogLog)


@pytest.fixture
def tally():
    class Tally(Stored, kind=60_000, plural="Tallies", merges=True):
        nbytes = 64

        def __init__(self):
            self.counts = Counter()

        def update(self, batch):
            self.counts.update(batch)

        def merge(self, *others):
            self.counts = sum((other.counts for other in others), self.counts)

        def _describe(self):
            return {"total": self.counts.total()}

        def _dump(self):
            return ["\n".join(self.counts.elements()).encode()]

        @classmethod
        def _restore(cls, sections):
            (restored := cls()).update(bytes(sections[0]).decode().splitlines())
            return restored

    yield Tally
    del STRUCTURES[60_000]


def test_a_new_structure_needs_only_its_declaration(tally, command_line, tmp_path):
    (built := through_dask(tally)).save(tmp_path / "one")
    assert built.counts == probds.load(tmp_path / "one").counts == Counter(TOGETHER)
    assert command_line("merge", tmp_path / "two", tmp_path / "one", tmp_path / "one") == (0, "")
    assert probds.load(tmp_path / "two").counts == Counter(TOGETHER * 2)
    described = facts(command_line("info", tmp_path / "two")[1])
    assert described == {"kind": "Tally", "total": str(2 * len(TOGETHER)), "memory": "64 bytes"}
    with pytest.raises(TypeError, match="and Tallies can be merged"):
        through_dask(SortedSet)


def test_a_new_structure_is_asked_for_its_subject(tally):
    with pytest.raises(AssertionError, match=r"For Tally, add Subject\(cls=Tally.*subjects\.py"):
        test_every_structure_has_a_subject_and_fixtures()


@samples
def test_it_comes_back_from_its_pieces_and_from_its_bytes_as_a_stream(name, monkeypatch):
    for module in ("storage", "sortedset", "topk"):
        monkeypatch.setattr(f"probds.{module}.PIECE_SIZE", 32)
    structure = SAMPLES[name]()
    for pieces in (structure._pieces(), [structure.to_bytes()]):
        assert type(structure)._from_pieces(as_stream(pieces)) == structure
