from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

def direct_calls(cls: _Class) -> _Class: ...
