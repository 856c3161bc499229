"""The process's memory as the operating system sees it."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from probds.commands.keyspace import Keyspace

MIB = 2**20
MOST_GROWTH = 1.2
"""Of the process over the limit. A twentieth is left for what changes between two looks."""
LEAST_SLACK = 8 * MIB
"""What the interpreter may grow by as it warms up, however small the limit."""


def installed_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its size
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def container_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the limits of this process's control group and of those above it, v2 and v1."""
    lines = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = PurePosixPath(name.lstrip("/"))
        # A container may see its own group as the top, whatever name it is told.
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            for file in (
                ("memory.limit_in_bytes",) if controllers else ("memory.max", "memory.high")
            ):
                with suppress(OSError, ValueError):  # "max" for none
                    yield int((folder / file).read_text())


def available_memory() -> int:
    return min([installed_memory(), *container_limits()])


def resident_memory() -> int | None:
    if sys.platform == "win32":
        counters = (ctypes.c_uint64 * 9)()  # PROCESS_MEMORY_COUNTERS
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return int(counters[2]) or None  # its working set
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return None


def return_free_memory() -> None:
    """Python's free lists pin whole arenas, and glibc keeps freed pages until asked for them."""
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class ResidentLimit:
    """Lowers a keyspace's limit by what its count cannot see, for a server that has the process.

    Mostly that is room which removed keys left between others, and which larger values cannot use.
    """

    def __init__(
        self, keyspace: Keyspace, limit: int, idle: int, buffers: Callable[[], int]
    ) -> None:
        self._keyspace = keyspace
        self._limit = limit
        self._ceiling = idle + max(int(MOST_GROWTH * limit), limit + LEAST_SLACK)
        self._buffers = buffers
        self._used_then = self._excess_when_trimmed = 0
        keyspace.on_shortage = self._look_again

    def adjust(self, *, is_due: bool) -> None:
        """Look at the process, if it is time to or the keys have changed by much."""
        if is_due or abs(self._keyspace.used_memory - self._used_then) > self._limit // 64:
            self._keyspace.max_memory = self._allowed()

    def _look_again(self) -> None:
        """Only to allow more: the process now holds a request, which is no key's memory."""
        keyspace = self._keyspace
        if keyspace.max_memory < self._limit and keyspace.used_memory != self._used_then:
            keyspace.max_memory = max(keyspace.max_memory, self._allowed())

    def _allowed(self) -> int:
        self._used_then = self._keyspace.used_memory
        excess = self._excess()
        if excess and abs(excess - self._excess_when_trimmed) > self._limit // 32:
            return_free_memory()
            self._excess_when_trimmed = excess = self._excess()
        return max(self._limit - excess, self._limit // 8)

    def _excess(self) -> int:
        """Return how far the process would pass its ceiling if the keys grew to the limit."""
        to_come = self._limit - self._keyspace.used_memory - self._keyspace.flushed_memory
        excess = (resident_memory() or 0) + to_come - self._ceiling
        return max(excess - self._buffers(), 0) if excess > 0 else 0
