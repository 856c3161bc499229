"""What every structure promises."""

import copy
import pickle
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import probds
from probds import FormatError, SortedSet
from tests.structures.samples import SAMPLES

FIXTURES = Path(__file__).parent.parent / "fixtures" / "format-1"
samples = pytest.mark.parametrize("name", SAMPLES)


@samples
def test_every_way_of_copying_gives_an_equal_independent_structure(name, tmp_path):
    original = SAMPLES[name]()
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
        if hasattr(twin, "allow"):
            assert [twin.allow(7), twin.allow(7)] == [True, False]
        elif hasattr(twin, "discard"):
            twin.discard(7)
        else:
            twin.update(["one", "more", "thing", "or", "two", "to", "be", "sure"])
        assert twin != original == SAMPLES[name]()


@samples
def test_files_and_pickles_of_format_1_open_and_are_what_is_made_today(name):
    expected = SAMPLES[name]()
    assert probds.load(FIXTURES / f"{name}.probds") == expected
    assert pickle.loads((FIXTURES / f"{name}.pickle").read_bytes()) == expected
    if not hasattr(expected, "allow"):  # a limiter's file says when it was saved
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
    with suppress(FormatError):
        loaded = structure._from_sections(structure._kind, list(map(bytes, sections)))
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
