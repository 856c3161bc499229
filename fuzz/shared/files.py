"""A shared file, whose header gets a true checksum.

If the spare byte after the checksum is odd, the bytes are written over a file that is open already,
so that no check at opening stands between them and the kernels.
"""

import itertools
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from probds import FormatError, RateLimitExceeded
from probds.shared import SharedBloomFilter, SharedHyperLogLog, SharedLimiter
from probds.shared._counters import LimitsStorageFile
from probds.shared._file import KINDS, Shared, open_any
from probds.shared._header import Header
from tests.shared import layout, samples

MEMORY = Path("/dev/shm")
SPARE = 508


def use(shared: Shared) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of an overfull filter
        if isinstance(shared, SharedLimiter):
            for key in range(40):
                shared.hit(f"user:{key}", 1 + key % 5)
                shared.peek(f"user:{key // 2}", 25)
                shared.allow("user:1")
                with suppress(RateLimitExceeded), shared.reserve(f"user:{key}", 2) as held:
                    shared.allow(f"user:{key}")
                    held.settle(key % 3 * 20)
                shared.reset(f"user:{key * 7}")
            shared.copy()
            shared.clear()
        elif isinstance(shared, LimitsStorageFile):
            for amount in (0, 1, 5):
                samples.ask_counters(shared, amount)
            shared.forget("user:1")
        elif isinstance(shared, SharedBloomFilter | SharedHyperLogLog):
            shared.add("ann")
            shared.update(range(300))
            shared.merge(shared.copy())
        if isinstance(shared, SharedBloomFilter):
            shared.rebuild(["bo"])
            assert "bo" in shared


def run(data: bytes) -> None:
    content = layout.sealed(data) if len(data) > 512 else data
    with tempfile.TemporaryDirectory(dir=MEMORY if MEMORY.is_dir() else None) as directory:
        (path := Path(directory, "shared")).write_bytes(content)
        try:
            with path.open("rb") as file:
                header = Header.read(file.fileno())
            if is_overwritten := data[SPARE] & 1 and header.kind in KINDS:
                path.write_bytes(header.pack().ljust(len(content), b"\0"))
            shared = open_any(path)
        except FormatError:
            return
        with shared:
            if isinstance(shared, SharedLimiter | LimitsStorageFile):
                shared._set_table(header.secret, 1 << 20, itertools.count(0, 30).__next__)
            if is_overwritten:
                layout.write(path, 0, content)
                with suppress(FormatError):
                    use(shared)
            else:
                use(shared)  # what opened is sound


def seeds() -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as directory:
        with LimitsStorageFile(Path(directory, "storage"), max_size=1 << 14) as counters:
            samples.ask_counters(counters, 2)
        for name in samples.SAMPLES:
            samples.filled(name, Path(directory, name), max_size=1 << 14).close()
        for name in (*samples.SAMPLES, "storage"):
            path = Path(directory, name)
            yield path.read_bytes()
            layout.write(path, SPARE, b"\1")
            yield path.read_bytes()
            if name in ("sliding", "gcra", "storage"):
                layout.write(path, SPARE, b"\0")
                layout.reboot(path)
                yield path.read_bytes()
