from collections.abc import Iterator, Sequence
from typing import Any

def in_slices(sequence: Sequence[Any]) -> Iterator[Any]: ...
