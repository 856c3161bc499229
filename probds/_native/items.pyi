from typing_extensions import disjoint_base

from probds._types import Item

@disjoint_base
class ItemStep: ...

def item_bytes(source: Item, /) -> bytes: ...
