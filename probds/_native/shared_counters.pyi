from probds._native.shared_table import SharedTable
from probds._types import Item

class SharedCountersBase(SharedTable):
    def ask(
        self, kind: int, key: Item, limit: int, length: float, amount: int, /
    ) -> tuple[bool, int, int, float]: ...
    def forget(self, key: Item, /) -> None: ...
