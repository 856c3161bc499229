from typing import Any, final

@final
class Entry:
    kind: Any
    value: Any
    expiry: int | None
    epoch: int
    """While it differs from the keyspace's, the snapshot under way has yet to save this key."""
    @property
    def key(self) -> bytes: ...
    @property
    def size(self) -> int: ...
    @property
    def slot(self) -> int: ...

@final
class KeyTable:
    @property
    def slot_count(self) -> int: ...
    def __len__(self) -> int: ...
    def get(self, key: bytes) -> Entry | None: ...
    def reserve(self, count: int, /) -> None: ...
    def entries(self, start: int, stop: int, most: int, /) -> tuple[int, list[Entry]]:
        """Return the slot reached, and up to `most` entries from the slots before `stop`."""
    def nth(self, rank: int, /) -> Entry:
        """Return an entry by its rank among the slots in use, in O(slot_count)."""
