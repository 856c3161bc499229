"""The shared file behind probds.limits_storage."""

from __future__ import annotations

import time

from probds._native.shared_counters import SharedCountersBase
from probds.shared._table import USUAL_MAX_SIZE, Table
from probds.storage import FilePath


def _wall_clock() -> float:
    return time.time()  # looked up each time, as `limits` does, so that a test can replace it


class LimitsStorageFile(SharedCountersBase, Table, kind=4):
    """It has no settings, since each call brings its own rate."""

    def __init__(
        self, path: FilePath, *, max_size: int = USUAL_MAX_SIZE, mode: int = 0o600
    ) -> None:
        self._set_options(max_size, _wall_clock)
        self._open(path, b"", mode)

    @classmethod
    def _spelt(cls, settings: bytes) -> str:
        return "any rates"

    def _describe(self) -> dict[str, object]:
        return {"keys": self.key_count}
