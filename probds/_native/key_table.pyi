from typing import Any, final

@final
class Entry:
    kind: Any
    value: Any
    epoch: int
    """While it differs from the keyspace's, the snapshot under way has yet to save this key."""
    @property
    def key(self) -> bytes: ...
    @property
    def expiry(self) -> int | None: ...
    @property
    def size(self) -> int: ...
    @property
    def slot(self) -> int: ...

@final
class KeyTable:
    @property
    def slot_count(self) -> int: ...
    @property
    def expiring(self) -> int: ...
    def __len__(self) -> int: ...
    def get(self, key: bytes) -> Entry | None: ...
    def remove(self, entry: Entry) -> int:
        """Take out a key with its deadline, in O(log N)."""
    def set_expiry(self, entry: Entry, at: int | None, /) -> None:
        """Set or remove a key's deadline, in O(log N). Without memory, nothing changes."""
    def deadline(self, rank: int, /) -> float:
        """Return one of the `expiring` deadlines. Later ranks tend to have later ones. O(1)."""
    def reserve(self, count: int, /) -> None: ...
    def entries(self, start: int, stop: int, most: int, /) -> tuple[int, list[Entry]]:
        """Return the slot reached, and up to `most` entries from the slots before `stop`."""
    def nth(self, rank: int, /) -> Entry:
        """Return an entry by its rank among the slots in use, reading one page of them."""
