from collections.abc import Callable, Sequence
from typing import Any, final

REPLAY: bytes
LOAD: bytes

@final
class Served:
    def __init__(self, command: Any, description: Any) -> None: ...

def register_commands(
    capsule: object,
    commands: Sequence[tuple[Any, Any]],
    *,
    replay: Any,
    load: Any,
    on_failure: Callable[[Any, BaseException], object],
) -> None: ...
