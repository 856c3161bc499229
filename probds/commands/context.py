"""All that a handler may ask of its host. A server that implements `Context` can run modules."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from io import BufferedReader
from operator import attrgetter
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, cast

from probds.hyperloglog import HyperLogLog
from probds.sortedset import SortedSet

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class ValueType(Generic[Value]):
    """A kind of value that keys can hold.

    `name` is the reply to TYPE and marks the value in saved data, so it must never change.
    Clients may be able to reach `load`: it must raise on bad bytes, and must not unpickle.
    `size` estimates bytes of memory after every change, so it should take constant time.

    A type whose values grow very large can have both `dump_pieces`, which yields a value's bytes
    a little at a time, and `load_stream`, which reads those, or what `dump` gave, from a file.
    """

    name: str
    dump: Callable[[Value], bytes]
    load: Callable[[bytes], Value]
    size: Callable[[Value], int]
    clone: Callable[[Value], Value] | None = None
    _: KW_ONLY
    dump_pieces: Callable[[Value], Iterable[bytes]] | None = None
    load_stream: Callable[[BufferedReader], Value] | None = None
    _overhead: int = field(default=320, repr=False)  # object headers, which `size` leaves out
    _scratch: float = field(default=0, repr=False)  # the share of `size` that reorganising takes
    _acyclic: tuple[type, ...] = field(default=(), repr=False)  # the collector can skip these

    def __post_init__(self) -> None:
        if self.dump_pieces is not None and self.load_stream is None:
            raise ValueError(f"the type {self.name} has dump_pieces, so it needs load_stream")

    @classmethod
    def of(cls, name: str, structure: type[Value]) -> ValueType[Value]:
        """Return the type of a class that has `to_bytes`, `from_bytes`, `nbytes` and `copy`."""
        known: Any = structure
        return cls(name, known.to_bytes, known.from_bytes, attrgetter("nbytes"), known.copy)

    def copy(self, value: Value) -> Value:
        """Return an independent copy: by `clone` if there is one, or else by a dump and a load."""
        return self.clone(value) if self.clone else self.load(self.dump(value))


String: TypeAlias = "bytes | bytearray | HyperLogLog"
"""A string is held as what its last writer worked on. `STRING.dump` gives its bytes."""


def _string_bytes(value: String) -> bytes:
    return value.to_redis() if isinstance(value, HyperLogLog) else bytes(value)


def _string_size(value: String) -> int:
    return value.nbytes if isinstance(value, HyperLogLog) else len(value)


def _string_copy(value: String) -> bytes:
    """Not the same bytes object, or keys would share memory that a restart cannot share again."""
    return value.to_redis() if isinstance(value, HyperLogLog) else bytes(memoryview(value))


STRING: ValueType[String] = ValueType(
    "string",
    _string_bytes,
    bytes,
    _string_size,
    _string_copy,
    _overhead=64,
    _acyclic=(HyperLogLog,),
)
ZSET: ValueType[SortedSet] = replace(
    ValueType.of("zset", SortedSet), _overhead=224, _scratch=0.5, _acyclic=(SortedSet,)
)

make_zset: Callable[[Iterable[tuple[bytes, float]]], object] = SortedSet
"""Builds a `ZSET` value from members and scores, for a host that keeps them in its own form."""


class ZsetAccess(Protocol):
    """The sorted set at one key, for one command. A missing key is an empty set.

    This is narrow enough to implement over another server's own sorted sets. Its writes count
    as changes to the key, create it when needed and delete it when empty.
    """

    def __len__(self) -> int: ...

    def members(self) -> Iterator[bytes]:
        """Yield every member, from the lowest score up."""

    def score_at(self, rank: int) -> float:
        """Return the score at a rank that exists; -1 is the highest."""

    def count(self, low: float, high: float) -> int:
        """Count the scores from `low` to `high`, both included."""

    def add(self, member: bytes, score: float) -> None:
        """Set a member's score, in O(log N)."""

    def remove_lowest(self, count: int) -> None:
        """Remove up to `count` members with the lowest scores, in O(log N + count)."""


class ZsetMembers(ZsetAccess, Protocol):
    """What a host's `ZsetAccess` may add. Only RL.WEIGH, RL.RESERVE and RL.SETTLE need it."""

    def __contains__(self, member: bytes, /) -> bool: ...

    def member_at(self, rank: int) -> bytes:
        """Return the member at a rank that exists; -1 is the highest."""

    def remove(self, member: bytes) -> None:
        """Remove a member if it is there, in O(log N)."""


class Context(Protocol):
    """The keys, the time and replication, as one command sees them.

    Subclass it to inherit the methods that are not abstract. A host journals or replicates a
    command, and invalidates WATCH, exactly when the handler reports a change through one of `put`,
    `changed`, `delete`, `expire` or the writes of `zset`.
    """

    now: int
    """Unix time in milliseconds. It stands still during a command or a transaction."""

    @abstractmethod
    def get(self, key: bytes, kind: ValueType[Value]) -> Value | None:
        """Return the live value, or None; raise CommandError(WRONG_TYPE) for another kind."""

    @abstractmethod
    def put(
        self, key: bytes, kind: ValueType[Value], value: Value, *, keep_expiry: bool = False
    ) -> None:
        """Store a value in place of whatever the key held."""

    @abstractmethod
    def delete(self, key: bytes) -> bool:
        """Remove a key of any kind, and say whether it existed."""

    @abstractmethod
    def expire(self, key: bytes, at: int | None) -> None:
        """Let an existing key live through the Unix millisecond `at`, or for good if None."""

    def changed(self, key: bytes) -> None:
        """Report that the value from `get` was changed in place."""
        return

    def reserve(self, size: int) -> None:
        """Raise CommandError(OUT_OF_MEMORY) unless `size` more bytes would fit."""
        return

    def replicate(self, *request: bytes) -> None:
        """Have replicas and journals run this request instead of the client's.

        It is for a handler that would not do the same again, given the same keys and `now`.
        The request names a command of the same module, as declared. Calls add up.
        """
        return

    def recode(self, key: bytes, value: object) -> None:
        """Offer an equal form of the key's value that is faster to use. This is not a change."""
        return

    def zset(self, key: bytes) -> ZsetAccess:
        """Return the sorted set at a key; raise CommandError(WRONG_TYPE) for another kind."""
        return SortedSetAccess(self, key)


class SortedSetAccess:
    """`ZsetAccess` for hosts whose sorted sets are `SortedSet` objects."""

    __slots__ = ("_context", "_key", "_zset")

    def __init__(self, context: Context, key: bytes) -> None:
        self._context = context
        self._key = key
        self._zset = context.get(key, ZSET) or SortedSet()

    def __len__(self) -> int:
        return len(self._zset)

    def __contains__(self, member: bytes, /) -> bool:
        return member in self._zset

    def member_at(self, rank: int) -> bytes:
        """Return the member at a rank, in O(log N)."""
        return cast(bytes, self._zset.range(rank, rank + 1 or None)[0][0])

    def remove(self, member: bytes) -> None:
        """Remove a member, and the key if none is left."""
        if member in self._zset:
            del self._zset[member]
            zset_changed(self._context, self._key, self._zset)

    def members(self) -> Iterator[bytes]:
        """Yield every member, from the lowest score up."""
        return cast("Iterator[bytes]", iter(self._zset))

    def score_at(self, rank: int) -> float:
        """Return the score at a rank, in O(log N)."""
        return self._zset.range(rank, rank + 1 or None)[0][1]

    def count(self, low: float, high: float) -> int:
        """Count the scores from `low` to `high`, in O(log N)."""
        return self._zset.count_by_score(low, high)

    def add(self, member: bytes, score: float) -> None:
        """Set a member's score, and store the set if it is new."""
        created = not self._zset
        self._zset[member] = score
        if created:
            self._context.put(self._key, ZSET, self._zset)
        else:
            self._context.changed(self._key)

    def remove_lowest(self, count: int) -> None:
        """Remove the lowest members, and the key if none is left."""
        if self._zset.remove_range(0, count):
            zset_changed(self._context, self._key, self._zset)


def zset_changed(context: Context, key: bytes, zset: SortedSet) -> None:
    """Report removals from a stored sorted set: Redis keeps no empty ones."""
    if zset:
        context.changed(key)
    else:
        context.delete(key)
