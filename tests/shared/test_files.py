"""Bad files, bad disks, power cuts and old versions."""

import errno
import os
import pickle
import random
import re
import shutil
import signal
import struct
import sys
import time
from pathlib import Path

import psutil
import pytest

import probds
from fuzz.shared.files import use
from probds import BloomFilter, FormatError
from probds.shared import SharedBloomFilter, SharedHyperLogLog, SharedLimiter
from probds.shared._counters import LimitsStorageFile
from tests import interrupts
from tests.models import Clock
from tests.platforms import IS_WINDOWS, cuts_mapped_file, limits_resources, not_on_windows, resource
from tests.shared import layout, samples
from tests.shared.processes import CAN_FORK, exit_code, fork, output, program, running, unshared

names = pytest.mark.parametrize("name", samples.SAMPLES)


def descriptors():
    return psutil.Process().num_handles() if IS_WINDOWS else len(list(Path("/dev/fd").iterdir()))


def test_files_and_pickles_of_version_1_open(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "files"))
    for name, shared in pickle.loads(Path("all.pickle").read_bytes()).items():
        assert shared == samples.opened(name, name) == samples.plain(name)
        assert samples.SAMPLES[name][-1](shared) == samples.SAMPLES[name][-1](samples.plain(name))
        if isinstance(shared, SharedLimiter):
            before = shared.peek("user:0")
            with shared.reserve("user:0", 5) as held:
                held.settle(0)
            assert shared.peek("user:0") == before
    assert samples.ask_counters(LimitsStorageFile("storage"), 0) == [0, 2, 4, 6] * 3


@names
def test_each_has_its_plain_twins_methods(path, name):
    shared, plain = samples.filled(name, path), samples.plain(name)
    missing = {one for one in dir(plain) if one[0] != "_" and not hasattr(shared, one)}
    assert missing <= {"from_bytes", "from_redis"}  # which have no file to open
    assert plain.from_bytes(shared.to_bytes()) == plain != samples.opened(name, f"{path}.empty")


@names
def test_a_closed_object_has_let_go_and_says_so(path, name):
    before = descriptors()
    with samples.filled(name, path) as shared:
        shared.flush()
        with pytest.raises(RuntimeError, match="only once"):
            shared.__init__(path, *samples.SAMPLES[name][2])
        with pytest.raises(ValueError, match="cannot save over"):
            shared.save(path)
        assert shared == samples.plain(name)
    samples.opened(name, path)
    assert descriptors() == before
    shared.close()
    for call in (use, type(shared).flush, type(shared).copy):
        with pytest.raises(ValueError, match="is closed"):
            call(shared)
    with pytest.raises(RuntimeError, match="never initialised"):
        use(type(shared).__new__(type(shared)))


@not_on_windows("Windows has no modes")
def test_a_file_is_private_unless_a_mode_says_otherwise(tmp_path):
    for umask, options, mode in [(0, {}, 0o600), (0o077, {"mode": 0o660}, 0o660)]:
        earlier = os.umask(umask)
        try:
            SharedHyperLogLog(tmp_path / f"{mode}", **options)
        finally:
            os.umask(earlier)
        SharedHyperLogLog(tmp_path / f"{mode}", mode=0o666)
        assert (tmp_path / f"{mode}").stat().st_mode & 0o777 == mode
    (tmp_path / "empty").touch(0o644)
    SharedHyperLogLog(tmp_path / "empty")
    assert (tmp_path / "empty").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "arguments", "options", "message"),
    [
        ("sliding", ["30/minute"], {}, "sliding 30/60s; 100/3600s, not sliding 30/60s;"),
        ("sliding", [samples.RATES], {"algorithm": "gcra"}, "not gcra 30/60s"),
        ("bloom", [501, 1e-4], {}, "capacity=500 .* not capacity=501"),
        ("bloom", [500], {}, "error_rate=0.0001 .* not .*error_rate=0.01"),
        ("rebuilt", [500], {}, "'redis', not .*'blocked'"),
        ("hll", [], {}, "precision=10, not precision=14"),
    ],
)
def test_other_settings_are_refused(path, name, arguments, options, message):
    cls, before = type(samples.filled(name, path)), path.read_bytes()
    with pytest.raises(ValueError, match=message):
        cls(path, *arguments, **options)
    assert path.read_bytes() == before


def test_the_same_rates_may_be_written_in_another_way(path):
    assert SharedLimiter(path, "1/minute; 5/hour").allow("ann")
    assert not SharedLimiter(os.fsencode(path), [(5, 3600), "1 per 60s"]).allow("ann")


def changed(offset, data):
    return lambda old: layout.sealed(old[:offset] + data + old[offset + len(data) :])


@names
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda _: b"user,visits\n" * 1000, "not a shared probds file"),
        (lambda old: bytes(len(old)), "not a shared probds file"),
        (lambda _: BloomFilter(10).to_bytes(), "saved structure.*probds.load"),
        (changed(8, b"\2"), "version 2; upgrade"),
        (changed(10, b"\x63"), "of a newer probds"),
        (changed(12, b"\0"), "settings are not valid"),
        (changed(layout.SIZE, struct.pack("<Q", 4096)), "too small"),
        (lambda old: old[:60] + bytes([old[60] ^ 1]) + old[61:], "checksum"),
        *((lambda old, end=end: old[:end], "cut short") for end in (3, 100, 4096, -1)),
    ],
)
def test_a_bad_file_is_refused_and_left_alone(path, name, spoil, message):
    samples.filled(name, path).close()
    path.write_bytes(data := spoil(path.read_bytes()))
    before = descriptors()
    with pytest.raises(FormatError, match=message) as caught:
        samples.opened(name, path)
    assert str(path) in str(caught.value)
    assert (path.read_bytes(), descriptors()) == (data, before)


def test_another_kind_or_no_file_is_refused(path):
    SharedHyperLogLog(path)
    with pytest.raises(FormatError, match="holds a SharedHyperLogLog, not a SharedLimiter"):
        SharedLimiter(path, "1/s")
    with pytest.raises(FormatError, match="is a shared file"):
        probds.load(path)
    if IS_WINDOWS:
        pipe = "NUL"
    else:
        os.mkfifo(pipe := path.with_name("pipe"))
    for place, error in [
        (pipe, OSError),
        (path.parent, OSError),
        (path / "x", OSError),
        (3, TypeError),
    ]:
        named = re.escape(Path(str(place)).name) if IS_WINDOWS else place
        with pytest.raises(error, match=f"{named}|path must be"):
            SharedHyperLogLog(place)


@pytest.mark.parametrize("name", ["sliding", "gcra", "hll"])
def test_a_damaged_body_is_refused(path, name, caplog):
    samples.filled(name, path).close()
    whole = path.read_bytes()
    start = 4096 if name == "hll" else whole.index(b"user:") // 64 * 64
    for filler in (b"\xff",) if name == "hll" else (b"\xff", b"\0"):
        path.write_bytes(whole[:start] + filler * 64 + whole[start + 64 :])
        if sys.platform != "linux" and name != "hll":  # it may be from a power cut, for all we know
            with samples.opened(name, path) as repaired:
                repaired._check()
            assert "was not whole" in caplog.text
            continue
        with pytest.raises(FormatError, match=r"damaged.*delete it"):
            samples.opened(name, path)


@names
def test_damage_while_in_use_is_an_error_or_harmless(path, name):
    samples.filled(name, path).close()
    whole, rng, errors = path.read_bytes(), random.Random(0), 0
    words = [at for at in range(0, len(whole), 4) if any(whole[at : at + 4])]
    for _ in range(300):
        path.write_bytes(whole)
        with samples.opened(name, path) as shared:
            for _ in range(rng.choice([1, 1, 20])):
                value = rng.choice(
                    [0, 1, 128, 129, 2**32 - 1, rng.randrange(400), rng.getrandbits(32)]
                )
                layout.write(path, rng.choice(words), struct.pack("<I", value))
            try:
                use(shared)
            except FormatError:
                errors += 1
    assert errors


@cuts_mapped_file
@names
@pytest.mark.parametrize("length", [0, 4096, 4097, -20])
def test_a_file_that_is_cut_while_in_use_gives_an_error(path, name, length):
    users = [samples.filled(name, path), samples.opened(name, path)]
    os.truncate(path, length % path.stat().st_size)
    for user in users * 2:
        with pytest.raises(FormatError, match="cut"):
            user.flush()
        if length >= 0 or not isinstance(user, SharedLimiter):  # whose end is still unused
            with pytest.raises(FormatError, match="cut or overwritten"):
                use(user)


@cuts_mapped_file
@pytest.mark.unsanitized
@pytest.mark.parametrize("handler", ["", "import faulthandler; faulthandler.enable(1)"])
def test_a_bus_error_elsewhere_ends_the_process_as_before(path, handler):
    code = f"""if True:
        import mmap, resource, sys
        from probds.shared import SharedHyperLogLog
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        {handler}
        sketch = SharedHyperLogLog(sys.argv[1])
        with open(sys.argv[1] + ".other", "w+b") as file:
            file.truncate(4096)
            pages = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        pages[0]
    """
    with program(code, path) as process:
        assert ("Bus error" in process.communicate(timeout=60)[0]) == bool(handler)
    assert process.returncode == -signal.SIGBUS


def test_a_file_that_is_replaced_while_in_use_is_not_written_to(tmp_path):
    limiter = samples.filled("sliding", tmp_path / "one")
    samples.filled("sliding", tmp_path / "other").close()
    layout.write(tmp_path / "one", 0, data := (tmp_path / "other").read_bytes())
    with pytest.raises(FormatError, match="overwritten"):
        limiter.allow("ann")
    assert (tmp_path / "one").read_bytes() == data


def outgrow(directory, code):
    """Run where files can have 1 MiB, and return how many keys fitted."""
    with pytest.raises(OSError, match="seen") as caught:
        SharedBloomFilter(directory / "seen", 10**7)
    assert (caught.value.errno, (directory / "seen").stat().st_size) == (code, 0)
    limiter = SharedLimiter(directory / "limits", "1/hour", clock=(clock := Clock()))
    with pytest.raises(OSError, match="cannot grow") as caught:
        all(map(limiter.allow, range(10**6)))
    assert caught.value.errno == code
    assert not any(map(limiter.allow, range(count := limiter.key_count)))
    clock.sleep(3600)
    assert all(map(limiter.allow, range(-count, 0)))
    limiter._check()
    return count


@pytest.mark.unsanitized
def test_a_full_disk_is_an_error_when_the_file_grows(tmp_path):
    mount = f'mount -t tmpfs -o size=1m none {tmp_path} && exec "$@"'
    code = (
        f"from tests.shared.test_files import *; print(outgrow(Path('{tmp_path}'), errno.ENOSPC))"
    )
    assert int(output(code, prefix=[*unshared("--mount"), "sh", "-c", mount, "sh"])) > 10_000


@limits_resources
def test_a_limit_on_file_sizes_is_an_error_too(tmp_path):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        assert outgrow(tmp_path, errno.EFBIG) > 10_000

    assert exit_code(fork(limited)) == 0


@pytest.mark.parametrize("name", ["sliding", "bloom"])
def test_a_creator_may_die_at_any_line(path, name):
    def create(line):
        interrupts.at_line(line, lambda: samples.opened(name, path), lambda: os._exit(9))

    starts = set()
    for line in range(1, 1000, 2 if CAN_FORK else 7):  # a spawn takes a second
        path.unlink(missing_ok=True)
        if not exit_code(fork(create, line)):
            break
        starts.add(path.read_bytes()[:8] if path.exists() else None)
        assert samples.filled(name, path) == samples.plain(name)
    assert len(starts) == 4  # no file, an empty one, an unfinished one and a whole one


def torn(images, rng):
    """A disk on which each sector or page is from any moment since the flush."""
    step, size = rng.choice([512, 4096]), len(images[-1])
    parts = (rng.choice(images)[at : at + step].ljust(step, b"\0") for at in range(0, size, step))
    return b"".join(parts)


@pytest.mark.parametrize("algorithm", ["sliding", "gcra"])
def test_a_power_cut_keeps_the_keys_that_were_not_hit_since_the_flush(path, algorithm, caplog):
    rng, clock, disk = random.Random(0), Clock(), path.with_name("disk")
    limiter = SharedLimiter(path, "100/hour", algorithm=algorithm, clock=clock)

    def busy(keys):
        clock.sleep(1)
        for _ in range(600):
            limiter.allow(rng.choice(keys)) if rng.random() < 0.9 else limiter.reset(
                rng.choice(keys)
            )
        return path.read_bytes()

    busy(range(200))
    limiter.flush()
    images = [path.read_bytes(), *(busy(range(100, 100 + 150 * n)) for n in range(1, 5))]
    for _ in range(60):
        disk.write_bytes(torn(images, rng))
        layout.reboot(disk)
        with SharedLimiter(disk, "100/hour", algorithm=algorithm, clock=clock) as survivor:
            assert all(survivor.peek(key) == limiter.peek(key) for key in range(100))
            assert all(survivor.peek(key).remaining > 60 for key in range(100, 700))
            assert all(map(survivor.allow, range(1500)))
            survivor._check()
            assert survivor.key_count == survivor.copy().key_count == 1500
    assert "was not whole after a restart" in caplog.text


def test_a_kill_during_a_repair_loses_no_key(path):
    def opened():
        return SharedLimiter(path, "1/hour", clock=Clock())

    all(map(opened().allow, range(200_000)))
    layout.write(path, 1024, bytes(512))  # the free lists
    layout.reboot(path)
    torn, interrupted = path.read_bytes(), 0
    for pause in (0, 0.002, 0.01, 0.03) * 2:
        path.write_bytes(torn)
        with running(lambda: (opened(), time.sleep(600))):
            while layout.read(path, layout.CLOCK_ID, "8s") == b"rebooted":
                if layout.read(path, layout.REPAIRING):
                    break
            time.sleep(pause)
        interrupted += layout.read(path, layout.REPAIRING)
        with opened() as limiter:
            assert limiter.key_count == 200_000
            limiter._check()
    assert interrupted


@pytest.mark.parametrize("name", ["bloom", "hll"])
def test_a_power_cut_keeps_the_items_that_were_flushed(path, name):
    rng, shared = random.Random(0), samples.filled(name, path)
    images = [path.read_bytes()]
    for start in (400, 430, 460):
        shared.update(range(start, start + 30))
        images.append(path.read_bytes())
    for _ in range(20):
        (disk := path.with_name("disk")).write_bytes(torn(images, rng))
        with samples.opened(name, disk) as survivor:
            assert survivor | samples.plain(name) == survivor
            assert survivor | shared == shared


@pytest.mark.parametrize(("name", "fact"), [("gcra", "keys: 23"), ("hll", "precision: 10")])
def test_info_describes_a_file_in_use(path, name, fact):
    shared = samples.filled(name, path)
    printed = " ".join(output("from probds.cli import main; main()", "info", path).split())
    assert printed.startswith(f"kind: {type(shared).__name__} ")
    assert fact in printed
