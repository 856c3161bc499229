from collections.abc import Iterable
from typing import Any, final

from typing_extensions import Self

class CommandError(Exception):
    """An error reply. Raise it, or return it inside an array. Its first word is the code."""

    def __init__(self, *args: object) -> None: ...

class Status(str):
    """A short fixed text such as OK, sent as a simple string."""

    __slots__ = ()
    def __new__(cls, text: object = "", /) -> Self: ...

class Pairs(list[tuple[Any, float]]):
    """(member, score) pairs: nested in RESP3, one flat array in RESP2."""

    __slots__ = ()
    def __init__(self, iterable: Iterable[tuple[Any, float]] = (), /) -> None: ...

class Fields(dict[Any, Any]):
    """A map in RESP3, and an array of its values alone in RESP2."""

    __slots__ = ()
    def __init__(self, fields: Any = (), /, **named: Any) -> None: ...

class Declined(int):
    """An integer in RESP2, and false in RESP3."""

    __slots__ = ()
    def __new__(cls, code: int, /) -> Self: ...

@final
class NullArray: ...

NULL_ARRAY: NullArray
