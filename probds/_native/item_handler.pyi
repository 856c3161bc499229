from collections.abc import Callable
from typing import Any, Generic, TypeVar, final

from probds._native.items import ItemStep

_Reply = TypeVar("_Reply")

@final
class ItemHandler(Generic[_Reply]):
    def __new__(
        cls, kind: Any, step: ItemStep, otherwise: Callable[[Any, bytes, bytes], _Reply]
    ) -> ItemHandler[_Reply]: ...
    def __call__(self, db: Any, key: bytes, item: bytes) -> _Reply | bool: ...

def tries_first(
    kind: Any, step: ItemStep, /
) -> Callable[[Callable[[Any, bytes, bytes], _Reply]], ItemHandler[_Reply]]: ...
