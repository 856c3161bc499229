from typing import final

from probds._types import Item

FIXED_WINDOW: int
MOVING_WINDOW: int
SLIDING_COUNTER: int

@final
class Counters:
    def ask(
        self, kind: int, key: Item, limit: int, length: float, amount: int, /
    ) -> tuple[bool, int, int, float]:
        """Count `amount`, or with 0 only look.

        Return whether it fits, the count, the previous window's count, and a time: the end of a
        fixed window, the start of a moving one, or when a sliding counter was read.
        """
    def forget(self, key: Item, /) -> None: ...
    def clear(self) -> None: ...
    @property
    def key_count(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
