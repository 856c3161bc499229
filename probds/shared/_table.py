"""A shared file that holds a table of keys."""

from __future__ import annotations

import struct
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from probds._native.arguments import whole
from probds._native.shared_table import BEFORE_ALL_TIME, EMPTY_SIZE, SharedTable
from probds.shared._file import Shared
from probds.shared._header import Header

USUAL_MAX_SIZE = 1 << 30
_LEAST_MAX_SIZE, _MOST_MAX_SIZE = 1 << 14, 1 << 37


def _clock_id() -> int:
    """A number that processes with the same monotonic clock have in common, or 0 if unknown.

    Its top half stands for the boot, which only Linux names.
    """
    if sys.platform != "linux":  # on Windows, Python 3.13 moved to another clock
        return zlib.crc32(time.get_clock_info("monotonic").implementation.encode())
    names = [b"", b""]
    with suppress(OSError):
        names[0] = Path("/proc/sys/kernel/random/boot_id").read_bytes()
        names[1] = Path("/proc/self/timens_offsets").read_bytes()
    return zlib.crc32(names[0]) << 32 | zlib.crc32(names[1])


class Table(SharedTable, Shared):
    __slots__ = ()
    _empty_state = struct.pack("<d", BEFORE_ALL_TIME)  # the latest time
    _has_tail = False
    # For `probds info`, which cannot know the users' clock, and must not move their time on.
    _options: tuple[int, Callable[[], float] | None] = USUAL_MAX_SIZE, None

    def _set_options(self, max_size: int, clock: Callable[[], float]) -> None:
        self._require_new()
        self._options = whole(max_size, "max_size", _LEAST_MAX_SIZE, _MOST_MAX_SIZE), clock

    @classmethod
    def _least_size(cls, settings: bytes) -> int:
        return EMPTY_SIZE

    def _start(self, header: Header, is_alone: bool) -> None:
        self._set_table(header.secret, *self._options)
        self._map(header.identity, header.size)
        if self._join(_clock_id(), is_alone):
            import logging

            logging.getLogger("probds").warning(
                "%s was not whole after a restart of the machine; %d keys were kept",
                self.path,
                self.key_count,
            )
