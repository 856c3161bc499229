from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar, final

from probds._native.items import ItemStep

_Items = TypeVar("_Items")
_Reply = TypeVar("_Reply")
_Handler: TypeAlias = Callable[[Any, bytes, _Items], _Reply]

@final
class ItemHandler(Generic[_Items, _Reply]):
    def __new__(
        cls, kind: Any, step: ItemStep, form: int, otherwise: _Handler[_Items, _Reply]
    ) -> ItemHandler[_Items, _Reply]: ...
    @property
    def takes_list(self) -> bool: ...
    def __call__(self, db: Any, key: bytes, items: _Items) -> _Reply | int | list[bool]: ...

def tries_first(
    kind: Any, step: ItemStep, /
) -> Callable[[_Handler[bytes, _Reply]], ItemHandler[bytes, _Reply]]:
    """Decorate a handler, so that it gets only what `step` leaves undecided for this ValueType."""

def tries_all_first(
    kind: Any, step: ItemStep, /, *, answers_each: bool = True
) -> Callable[[_Handler[list[bytes], _Reply]], ItemHandler[list[bytes], _Reply]]:
    """Likewise for a list. The reply has each item's answer, or else is 1 for a change, or 0."""
