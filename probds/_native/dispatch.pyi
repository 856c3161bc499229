from collections.abc import Callable
from typing import Any, final

from typing_extensions import disjoint_base

@final
class Entry:
    kind: Any
    value: Any
    expiry: int | None
    size: int
    def __init__(self, slot: int) -> None: ...
    @property
    def slot(self) -> int: ...

@disjoint_base
class KeyspaceBase:
    now: int
    changes: int
    used_memory: int
    max_memory: int
    replicated: list[list[bytes]]
    _snapshot: object
    _entries: dict[bytes, Entry]
    _watches: dict[bytes, set[Any]]
    def find(self, key: bytes, /) -> Entry | None:
        """Return the entry of a live key, for reading, or None. O(1)."""
    def get(self, key: bytes, kind: Any) -> Any:
        """Return the live value, or None; raise CommandError(WRONG_TYPE) for another kind. O(1)."""
    def put(self, key: bytes, kind: Any, value: Any, *, keep_expiry: bool = False) -> None:
        """Store a value in place of whatever the key held. O(1)."""
    def changed(self, key: bytes) -> None:
        """Report that the value from `get` was changed in place, and measure it again. O(1)."""
    def recode(self, key: bytes, value: object) -> None:
        """Store an equal form of the key's value, which counts as no change. O(1)."""
    def reserve(self, size: int) -> None:
        """Raise CommandError(OUT_OF_MEMORY) unless `size` more bytes would fit. O(1)."""
    def _touch(self, key: bytes, /) -> None: ...

@disjoint_base
class EngineBase:
    recorder: Any
    observe_key: Callable[[bytes], object] | None
    observe_one_in: int
    def __init__(self, keyspace: KeyspaceBase, clock: Callable[[], float]) -> None: ...
    @property
    def keyspace(self) -> KeyspaceBase:
        """The keys, as the handlers' Context."""
    def tick(self) -> None:
        """Read the clock, so that keys expire by the present time. O(1)."""

@disjoint_base
class SessionBase:
    authenticated: bool
    aborted: bool
    queue: list[tuple[Any, list[bytes]]] | None
    def __init__(self, engine: EngineBase, by_word: dict[bytes, Any]) -> None: ...
    @property
    def engine(self) -> EngineBase: ...
    @property
    def keyspace(self) -> KeyspaceBase: ...
    def dispatch(self, request: list[bytes], /) -> object:
        """Run or queue one request. Errors are returned, never raised."""
    def admit(self, grows: bool, size: int, /) -> None:
        """Refuse a write while nothing has changed yet, if memory or the journal is full."""
    def run(self, command: Any, request: list[bytes], /) -> object:
        """Run a request that was admitted, at the time that the keyspace has."""
