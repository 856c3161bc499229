from collections.abc import Callable

from typing_extensions import disjoint_base

from probds._native.shared_file import SharedFile

BEFORE_ALL_TIME: float
EMPTY_SIZE: int

@disjoint_base
class SharedTable(SharedFile):
    def clear(self) -> None:
        """Forget every key, for every process. O(keys), and the others wait meanwhile."""
    @property
    def key_count(self) -> int:
        """How many keys are held. An idle one goes within about two windows, given calls. O(1)."""
    @property
    def nbytes(self) -> int:
        """The size of the file. O(1)."""
    @property
    def max_size(self) -> int:
        """The size beyond which this object does not enlarge the file. O(1)."""
    @property
    def _clock(self) -> Callable[[], float]: ...
    def _set_table(
        self, secret: bytes, max_size: int, clock: Callable[[], float] | None, /
    ) -> None: ...
    def _join(self, clock_id: int, is_alone: bool, /) -> bool: ...
    def _check(self) -> None: ...
    def _export(self) -> tuple[float, dict[bytes, bytes]]: ...
