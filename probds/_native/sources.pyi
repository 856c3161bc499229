from collections.abc import Iterator
from typing import Any

def slices_as_objects(array: Any) -> Iterator[Any]: ...
