from typing import Any, final

class CommandError(Exception): ...

class Status(str):
    __slots__ = ()

class Pairs(list[tuple[Any, float]]):
    __slots__ = ()

class Fields(dict[Any, Any]):
    __slots__ = ()

@final
class NullArray: ...

NULL_ARRAY: NullArray
