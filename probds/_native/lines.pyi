from typing import final

from typing_extensions import Self

from probds._native.column import Columns

@final
class Lines(Columns):
    def __new__(cls, text: bytes, field: int = 0, skip_empty: bool = False) -> Self: ...
    def __len__(self) -> int: ...
    def select(self, wanted: bytes, /) -> bytes: ...
