from collections.abc import Callable, Iterable
from typing import Any

from typing_extensions import disjoint_base

from probds._native.item_handler import ItemHandler
from probds._native.key_table import Entry, KeyTable
from probds._native.resp_writer import ReplyWriter

LARGE_SIZE: int
"""A value of this many bytes is saved in pieces, between other clients' commands."""
KEY_OVERHEAD: int
"""Bytes that a key costs beyond its name and value: its entry, index slots and object headers."""
EXPIRY_OVERHEAD: int
"""Bytes that an expiry costs: a number, and its place among the deadlines."""

@disjoint_base
class CommandBase:
    writes: bool
    grows: bool
    takes_session: bool
    _is_standard: bool
    call: Callable[[Any, list[bytes]], object]
    _item_handler: ItemHandler[Any, Any] | None
    """The handler, if a host may hand its step the words of a request as they are."""

@disjoint_base
class KeyspaceBase:
    now: int
    changes: int
    used_memory: int
    flushed_memory: int
    """What keys counted for that FLUSHALL removed, and that are yet to be freed."""
    peak_memory: int
    max_memory: int
    scratch: int
    """At least the bytes that any one value needs for a moment, when it next reorganises."""
    large: dict[bytes, Entry]
    hits: int
    misses: int
    expired: int
    epoch: int
    snapshot: Any
    """If there is one, its `save` gets a key of an older epoch before that can change."""
    on_lookup: Callable[[bytes, Entry | None], object] | None
    on_store: Callable[[bytes, Entry | None, Any, Any], object] | None
    """Called with a key, its entry, and the kind and value that it is to hold. It may raise."""

    # Of the command that runs:
    is_writing: bool
    keys_changed: int
    replicated: list[list[bytes]]
    reservations: int
    refused: list[int]
    """Which calls of `reserve` raised, counting from 1."""
    to_refuse: tuple[int, ...]
    """Which are to raise whatever room there is, as they did before a restart."""

    _string: object
    _table: KeyTable
    _watches: dict[bytes, set[Any]]
    def find(self, key: bytes, /) -> Entry | None:
        """Return the entry of a live key, for reading, or None. O(1)."""
    def get(self, key: bytes, kind: Any) -> Any:
        """Return the live value, or None; raise CommandError(WRONG_TYPE) for another kind. O(1)."""
    def put(self, key: bytes, kind: Any, value: Any, *, keep_expiry: bool = False) -> None:
        """Store a value in place of whatever the key held. O(1)."""
    def delete(self, key: bytes) -> bool:
        """Remove a key of any kind, and say whether it existed. O(log N)."""
    def changed(self, key: bytes) -> None:
        """Report that the value from `get` was changed in place, and measure it again. O(1)."""
    def recode(self, key: bytes, value: object) -> None:
        """Store an equal form of the key's value, which counts as no change. O(1)."""
    def reserve(self, size: int) -> None:
        """Raise CommandError(OUT_OF_MEMORY) unless `size` more bytes would fit. O(1)."""
    def has_room(self, size: int, /) -> bool:
        """Say whether `size` more bytes fit, beside what `scratch` needs past a fifth of all."""
    def _drop_first_due(self) -> Entry | None:
        """Drop the key that expired first, if any has, and return its entry. O(log N)."""
    def _touch(self, key: bytes, /) -> None: ...

@disjoint_base
class EngineBase:
    recorder: Any
    observe_key: Callable[[bytes], object] | None
    observe_one_in: int
    _guard: Any
    _guards_standard_commands: bool
    _error_replies: int
    _requests_served: int
    _seconds_serving: float
    _seconds_writing: float
    """The part of `_seconds_serving` that went to batches which changed something."""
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
    batch_size: int
    queue: list[tuple[Any, list[bytes]]] | None
    def __init__(self, engine: EngineBase, by_word: dict[bytes, Any]) -> None: ...
    @property
    def engine(self) -> EngineBase: ...
    @property
    def keyspace(self) -> KeyspaceBase: ...
    def dispatch(self, request: list[bytes], /) -> object:
        """Run or queue one request. Errors are returned, never raised."""
    def serve(
        self, requests: Iterable[list[bytes]], replies: ReplyWriter, most_seconds: float, /
    ) -> bool:
        """Dispatch requests, and say whether time or `batch_size` bytes of replies cut it short."""
    def admit(self, grows: bool, size: int, /) -> None:
        """Refuse a write while nothing has changed yet, if memory or the journal is full."""
    def run(self, command: Any, request: list[bytes], /) -> object:
        """Run a request that was admitted, at the time that the keyspace has."""
    def outcome(self, reply: object, /) -> Any:
        """Return how the last command ended, or None if it changed one key with no error."""
