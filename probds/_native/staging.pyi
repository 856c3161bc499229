from collections.abc import Iterable
from typing import final

from typing_extensions import Buffer, Self

from probds._types import Batch

@final
class Staged:
    def __new__(cls, expected_rows: int) -> Self: ...
    def add(self, members: Batch, score_parts: Iterable[Buffer], /) -> None: ...
    def add_exported(self, scores: bytes, headers: bytes, keys: bytes, /) -> None: ...
