from collections.abc import Iterator
from typing import Any, final

@final
class Batch: ...

def slices_as_objects(array: Any) -> Iterator[Any]: ...
