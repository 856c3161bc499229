from collections.abc import Iterator

from probds._types import Batch

def pieces(batch: Batch, size: int, /) -> Iterator[list[bytes | None]]: ...
