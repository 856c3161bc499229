from collections.abc import Callable
from typing import Any, final

def parse_int(word: bytes, /) -> int | None: ...
def parse_float(word: bytes, saturate: bool = False, /) -> float | None: ...
def glob_match(pattern: bytes, subject: bytes, /) -> bool: ...

@final
class Binding:
    def __init__(
        self,
        handler: Callable[..., object],
        general: Callable[[Any, list[bytes]], object],
        converters: tuple[Callable[[bytes], object] | None, ...],
        skip: int,
        variadic: bool,
    ) -> None: ...
    def call(self, context: object, request: list[bytes], /) -> object: ...
