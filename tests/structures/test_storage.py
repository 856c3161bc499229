import gc
import os
import pickle
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import probds
from probds import BloomFilter, FormatError, HyperLogLog, ScalableBloomFilter, storage
from probds._native import memory
from tests.platforms import IS_WINDOWS
from tests.structures.samples import SAMPLES
from tests.structures.subject import ITEMS

FIXTURES = Path(__file__).parent.parent / "fixtures" / "format-1"


def test_a_pickle_of_format_1_with_separate_buffers_opens():
    bloom = pickle.loads(zlib.decompress((FIXTURES / "bloom-large.pickle.z").read_bytes()))
    assert bloom.contains_many([*ITEMS, "absent"]).tolist() == [True] * 4 + [False]


def test_a_filter_opens_under_another_hash_seed(tmp_path):
    SAMPLES["bloom-blocked"]().save(tmp_path / "saved")
    program = f"import probds, sys; print(probds.load(sys.argv[1]).contains_many({ITEMS!a}).sum())"
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", program, tmp_path / "saved"]
        assert subprocess.check_output(command, env=environment).strip() == b"4"


def test_other_kinds_newer_formats_and_other_files_say_what_they_are(tmp_path):
    data = HyperLogLog().to_bytes()
    with pytest.raises(FormatError, match="holds a HyperLogLog, not a BloomFilter"):
        BloomFilter.from_bytes(data)
    with pytest.raises(FormatError, match="format version 2; upgrade probds"):
        HyperLogLog.from_bytes(data[:8] + b"\2" + data[9:])
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(FormatError, match=r"notes\.txt: the data is not a saved probds"):
        probds.load(tmp_path / "notes.txt")


def test_a_header_that_claims_a_terabyte_allocates_nothing():
    header = storage._header(BloomFilter._kind, [range(10**12)])
    with pytest.raises(FormatError, match="cut short"):
        BloomFilter.from_bytes(header)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_an_interrupted_save_leaves_the_old_file_and_no_other(tmp_path, failure):
    def write_half():
        with storage.replacing(tmp_path / "saved") as stream:
            stream.write(b"half of it")
            raise failure

    (old := SAMPLES["geo"]()).save(tmp_path / "saved")
    with pytest.raises(failure):
        write_half()
    assert [probds.load(path) for path in tmp_path.iterdir()] == [old]


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits and links")
def test_a_save_that_hits_a_size_limit_keeps_the_old_file_its_link_and_its_mode(tmp_path):
    (tmp_path / "link").symlink_to("saved")
    HyperLogLog().save(tmp_path / "link")
    (tmp_path / "saved").chmod(0o600)
    (old := HyperLogLog(9)).save(tmp_path / "link")
    program = (
        "import probds.bloom, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))\n"
        f"probds.BloomFilter(10**6).save({str(tmp_path / 'link')!r})"
    )
    assert (
        b"too large" in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr
    )
    assert [probds.load(path) for path in tmp_path.iterdir()] == [old, old]
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "saved").stat().st_mode & 0o777) == (
        True,
        0o600,
    )


@pytest.fixture(scope="module")
def big_files(tmp_path_factory):
    directory, bloom = tmp_path_factory.mktemp("big"), BloomFilter(160_000_000)
    bloom.add("apple")
    bloom.save(directory / "saved")
    with (directory / "pickled").open("wb") as stream:
        pickle.dump(bloom, stream, 5)
    yield directory, bloom.nbytes
    for path in directory.iterdir():
        path.unlink()


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("statement", "copies"),
    [
        ("f = probds.load('saved'); f.save('again')", 1),
        ("f = pickle.load(open('pickled', 'rb')); pickle.dump(f, open('again', 'wb'), 5)", 1),
        ("f = probds.load('saved', mmap=True)", 0),
    ],
)
def test_a_200_mb_filter_is_never_in_memory_twice(big_files, statement, copies):
    directory, size = big_files
    program = (
        "import os, pickle, probds, re, sys; os.chdir(sys.argv[1])\n"
        "peak = lambda: int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])\n"
        f"before = peak(); {statement}; assert 'apple' in f; print(peak() - before)"
    )
    rise = 1024 * int(subprocess.check_output([sys.executable, "-c", program, directory]))
    assert rise < (copies + 0.2) * size


def test_a_mapped_filter_answers_refuses_writes_and_outlives_its_file(tmp_path):
    bloom = ScalableBloomFilter(3000)
    bloom.update(range(20_000))
    bloom.save(tmp_path / "saved")
    before, mapped = memory.allocated(), probds.load(tmp_path / "saved", mmap=True)
    assert memory.allocated() - before < 1000
    if IS_WINDOWS:
        with pytest.raises(PermissionError, match=r"mmap=True.*saved"):
            HyperLogLog().save(tmp_path / "saved")
        assert [probds.load(path) for path in tmp_path.iterdir()] == [bloom]
    else:
        HyperLogLog().save(tmp_path / "saved")
    assert mapped == bloom
    assert mapped.contains_many(range(20_000)).all()
    for write, argument in ((mapped.add, "new"), (mapped.update, ["new"])):
        with pytest.raises(TypeError, match="read-only"):
            write(argument)
    assert mapped.copy().add("new")
    if IS_WINDOWS:
        del mapped, write
        gc.collect()
        HyperLogLog().save(tmp_path / "saved")
    assert probds.load(tmp_path / "saved", mmap=True) == HyperLogLog()


@pytest.mark.parametrize("in_band", [True, False])
def test_a_large_unpickled_filter_shares_nothing_with_its_source(in_band):
    bloom, buffers = BloomFilter(2_000_000), []
    bloom.add("before")
    data = pickle.dumps(bloom, 5, buffer_callback=None if in_band else buffers.append)
    twin = pickle.loads(data, buffers=buffers)
    assert (len(data) < 1000) != in_band
    assert [bloom.add("a"), twin.add("a"), twin.add("b"), bloom.add("b")] == [True] * 4
    assert twin == bloom


class Named(HyperLogLog):
    def __init__(self, name):
        super().__init__(10)
        self.name = name


def test_a_subclass_pickles_with_its_attributes():
    twin = pickle.loads(pickle.dumps(Named("visitors")))
    assert (type(twin), twin.name, twin.precision) == (Named, "visitors", 10)
