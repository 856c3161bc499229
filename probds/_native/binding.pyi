from collections.abc import Callable
from typing import Any, final

from typing_extensions import disjoint_base

@disjoint_base
class Converter: ...

@final
class IntConverter(Converter):
    def __init__(self, least: int, most: int) -> None: ...

@final
class FloatConverter(Converter): ...

@final
class CallConverter(Converter):
    def __init__(self, function: Callable[[bytes], object]) -> None: ...

@final
class Binding:
    def __init__(
        self,
        handler: Callable[..., object],
        general: Callable[[Any, list[bytes]], object],
        *,
        skip: int,
        fewest: int,
        most: int,
        head: tuple[Converter, ...],
        switches: frozenset[bytes] | None,
        repeated: tuple[Converter, ...],
        optional: Converter | None,
        options: dict[bytes, tuple[str, str | None, tuple[Converter, ...]]],
    ) -> None: ...
    def call(self, context: object, request: list[bytes], /) -> object: ...
