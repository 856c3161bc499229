"""The one format behind to_bytes, save, load and pickle. docs/formats.md gives its bytes.

A structure is a kind and a list of sections. Each section has a checksum of its own and large
ones start on a cache line, so a filter's bits are read, or mapped, straight into place.
"""

from __future__ import annotations

import io
import os
import stat
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, SupportsIndex, TypeAlias

from probds._files import FilePath as FilePath
from probds._files import replacing
from probds._native.memory import Block

if TYPE_CHECKING:
    from typing_extensions import Self

    from probds._types import Bytes

Section: TypeAlias = bytes | memoryview | Block

SAVED_MAGIC = b"\x89probds\n"
SHARED_MAGIC = b"\x89probdm\n"
"""Starts a file that probds.shared maps."""
_VERSION = 1
_HEADER = struct.Struct("<8sHHI")  # magic, version, kind, number of sections
_CHECKSUM = struct.Struct("<I")
_MAX_SECTIONS = 1 << 13
_LARGE = 4096  # a section of this size is aligned
_CHUNK = 1 << 20
PIECE_SIZE = 1 << 17
"""About how many bytes a large value is written or read in at a time."""

STRUCTURES: dict[int, type[Stored]] = {}
"""The class of every structure that has been loaded, by its kind."""


class FormatError(ValueError):
    """Stored data is damaged, cut short, of another kind, or from a newer probds."""

    def __init__(self, *args: object) -> None:  # so that `inspect.signature` can read it
        super().__init__(*args)


class Stored:
    """A structure: it declares itself in its class statement, and has `_dump` and `_restore`.

    That gives it saving, loading, copying and pickling. The command line, Dask, `remote`, the
    fuzzers and the tests of every structure's promises all go by the declaration:

    kind        its number in the saved format, for good
    plural      what messages call such structures, if not the class's name and an s
    merges      whether it has `merge(*others)`, so that parts of a job can be filled apart
    keyed       whether its `update` takes a batch of keys before the items
    redis_type  how `push` and `pull` carry it: "hll", "bloom", "cuckoo", "zset"; or None
    mappable    whether `_restore` can use a mapped file's sections in place
    """

    __slots__ = ()
    _kind: ClassVar[int]
    _plural: ClassVar[str]
    _merges: ClassVar[bool]
    _is_keyed: ClassVar[bool]
    _redis_type: ClassVar[str | None]
    _is_mappable: ClassVar[bool]
    _own_slots: ClassVar[tuple[str, ...]] = ()

    if TYPE_CHECKING:

        @property
        def nbytes(self) -> int: ...

    def __init_subclass__(
        cls,
        kind: int | None = None,
        *,
        plural: str | None = None,
        merges: bool = False,
        keyed: bool = False,
        redis_type: str | None = None,
        mappable: bool = False,
    ) -> None:
        if kind is not None:
            # Compared by name, because reloading a module declares its classes again.
            if str(holder := STRUCTURES.get(kind, cls)) != str(cls):
                raise TypeError(f"{cls.__name__} cannot have kind {kind}: {holder.__name__} has it")
            STRUCTURES[kind] = cls
            cls._kind, cls._plural, cls._merges = kind, plural or f"{cls.__name__}s", merges
            cls._is_keyed, cls._redis_type, cls._is_mappable = keyed, redis_type, mappable
        own = [base for base in cls.__mro__ if "__slots__" in vars(base)]
        cls._own_slots = tuple(
            name
            for base in own
            for name, slot in vars(base).items()
            if isinstance(slot, MemberDescriptorType) and name != "__weakref__"
        )

    def _describe(self) -> dict[str, object]:
        """What `probds info` prints, between the kind and the memory."""
        raise NotImplementedError

    def _dump(self) -> Sequence[Section]:
        raise NotImplementedError

    @classmethod
    def _restore(cls, sections: Sequence[Section]) -> Self:
        """Undo `_dump`, or raise ValueError. A Block may be kept; a memoryview is a mapped file."""
        raise NotImplementedError

    def _pieces(self) -> Iterator[bytes]:
        """Yield saved bytes a little at a time. The structure must not change meanwhile.

        A structure whose `_dump` makes a copy overrides this and `_from_pieces`, to save itself
        as several smaller ones.
        """
        return encode(self._kind, self._dump(), PIECE_SIZE)

    @classmethod
    def _from_pieces(cls, stream: io.BufferedReader) -> Self:
        """Read what `_pieces` gave, or else `to_bytes`, with no second copy."""
        return cls._from_sections(*read_next(stream))

    def to_bytes(self) -> bytes:
        """Return the saved form, which any later probds on any machine can open. O(nbytes)."""
        stream = io.BytesIO()
        _write(stream, self._kind, self._dump())
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: Bytes) -> Self:
        """Undo `to_bytes`. Raise FormatError if the data is damaged or of another kind.

        O(len(data)).
        """
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"data must be bytes, not {type(data).__name__}")
        return cls._from_sections(*read_whole(data))

    @classmethod
    def _from_sections(cls, kind: int, sections: Sequence[Section]) -> Self:
        if kind != cls._kind:
            raise FormatError(
                f"the data holds a {STRUCTURES[kind].__name__}, not a {cls.__name__}; "
                "probds.load opens any kind"
            )
        try:
            return cls._restore(sections)
        except (ValueError, struct.error) as error:
            raise FormatError(f"the saved {cls.__name__} is not valid: {error}") from error

    def save(self, path: FilePath) -> None:
        """Write the saved form. A save that fails or is interrupted leaves the old file whole.

        O(nbytes), and it waits for the disk.
        """
        with replacing(path, must_sync=False) as stream:
            _write(stream, self._kind, self._dump())

    def copy(self) -> Self:
        """Return an independent copy. O(nbytes).

        A subclass's own attributes are shared, as by `copy.copy`.
        """
        return self._with_attributes(self._copy())

    def _copy(self) -> Self:
        return self._restore([_private(section) for section in self._dump()])

    def _with_attributes(self, twin: Self) -> Self:
        if self._own_slots or hasattr(self, "__dict__"):
            _set_attributes(twin, _attributes(self))
        return twin

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self.nbytes

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        from copy import deepcopy

        twin = memo[id(self)] = self.copy()
        _set_attributes(twin, deepcopy(_attributes(self), memo))
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        state = _attributes(self)
        sections = self._dump()
        if protocol.__index__() >= 5 and any(len(section) >= _CHUNK for section in sections):
            from pickle import PickleBuffer

            views = [PickleBuffer(memoryview(section).toreadonly()) for section in sections]
            return self._from_buffers, (_header(self._kind, sections), *views), state
        stream = io.BytesIO()
        _write(stream, self._kind, sections)
        return self.from_bytes, (stream.getvalue(),), state

    @classmethod
    def _from_buffers(cls, header: bytes, *buffers: Bytes) -> Self:
        """Unpickle sections that travelled without a copy. Pickles name this method."""
        kind, sizes = _read_header(io.BytesIO(header))
        sections = [_private(buffer) for buffer in buffers]
        if sizes != tuple(map(len, sections)):
            raise FormatError("the pickle's buffers do not have the sizes that it states")
        return cls._from_sections(kind, sections)


def load(path: FilePath, *, mmap: bool = False) -> Any:
    """Open a saved structure of any kind.

    With `mmap`, a Bloom filter opens at once, read-only, and processes share its pages; the
    checksums of its bits are not read. Other kinds load as usual.
    """
    with open(os.fspath(path), "rb") as stream:
        status = os.fstat(stream.fileno())
        try:
            if stat.S_ISREG(status.st_mode):
                kind, sections = _read(stream, status.st_size, mapped=mmap)
            else:
                kind, sections = read_whole(stream.read())
            return STRUCTURES[kind]._from_sections(kind, sections)
        except FormatError as error:
            raise FormatError(f"{os.fspath(path)}: {error}") from error.__cause__


def all_structures() -> dict[int, type[Stored]]:
    """Return `STRUCTURES`, with those that the package has not yet had to load."""
    package = sys.modules["probds"]
    for name in package.__all__:
        getattr(package, name)
    return STRUCTURES


def plurals_with(trait: str) -> str:
    """List for a message the structures that declare a trait, as in "HyperLogLogs and TopKs"."""
    declared = sorted(all_structures().items())
    *most, last = (cls._plural for _, cls in declared if getattr(cls, trait))
    return f"{', '.join(most)} and {last}"


def is_shared_file(path: FilePath) -> bool:
    if not os.path.isfile(path):  # reading a pipe would use it up
        return False
    with open(path, "rb") as file:
        return file.read(len(SHARED_MAGIC)) == SHARED_MAGIC


def holds_other_data(path: FilePath) -> bool:
    """Whether a save to `path` would destroy something other than a saved structure."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        return not SAVED_MAGIC.startswith(stream.read(len(SAVED_MAGIC)))


def _attributes(structure: Stored) -> Any:
    """What a subclass keeps of its own, in the form of a pickle's state."""
    if getattr(type(structure), "__getstate__", None) is not getattr(object, "__getstate__", None):
        return structure.__getstate__()
    slots = {n: getattr(structure, n) for n in structure._own_slots if hasattr(structure, n)}
    attributes = getattr(structure, "__dict__", None) or None
    return (attributes, slots) if slots else attributes


def _set_attributes(structure: Stored, state: Any) -> None:
    if state is None:
        return
    if hasattr(structure, "__setstate__"):
        structure.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(structure).update(attributes)
    for name, value in slots.items():
        setattr(structure, name, value)


def _private(buffer: Section | bytearray) -> Section:
    """Return the same bytes in memory that nobody else can change."""
    if isinstance(buffer, bytes):
        return buffer
    view = memoryview(buffer).cast("B")
    block = Block(len(view))
    memoryview(block)[:] = view
    return block


def _padding(offset: int, size: int) -> int:
    return -offset % 64 if size >= _LARGE else 0


def _header(kind: int, sections: Sequence[Section]) -> bytes:
    header = _HEADER.pack(SAVED_MAGIC, _VERSION, kind, len(sections))
    header += struct.pack(f"<{len(sections)}Q", *map(len, sections))
    return header + _CHECKSUM.pack(zlib.crc32(header))


def encode(kind: int, sections: Sequence[Section], chunk_size: int = _CHUNK) -> Iterator[bytes]:
    """Yield the saved form of these sections."""
    yield (header := _header(kind, sections))
    offset = len(header)
    for section in [memoryview(section) for section in sections]:
        yield (padding := bytes(_padding(offset, len(section))))
        checksum = zlib.crc32(padding)
        for start in range(0, len(section), chunk_size):
            # Another thread may be setting bits, so sum and write one and the same copy.
            chunk = bytes(section[start : start + chunk_size])
            checksum = zlib.crc32(chunk, checksum)
            yield chunk
        yield _CHECKSUM.pack(checksum)
        offset += len(padding) + len(section) + _CHECKSUM.size


def _write(stream: BinaryIO, kind: int, sections: Sequence[Section]) -> None:
    stream.writelines(encode(kind, sections))


def read_whole(data: Bytes) -> tuple[int, list[Section]]:
    """Return the kind and the sections of one saved structure."""
    return _read(io.BytesIO(data), memoryview(data).nbytes)


def read_next(stream: io.BufferedIOBase) -> tuple[int, list[Section]]:
    """Return the kind and the sections of a stream's next structure. Its sizes are trusted."""
    kind, sizes = _read_header(stream)
    offset = _HEADER.size + 8 * len(sizes) + _CHECKSUM.size
    sections: list[Section] = []
    for length in sizes:
        padding = stream.read(_padding(offset, length))
        sections.append(_read_sparsely(stream, length, padding))
        offset += len(padding) + length + _CHECKSUM.size
    return kind, sections


def _read_sparsely(stream: io.BufferedIOBase, length: int, padding: bytes) -> Block:
    block, checksum = Block(length), zlib.crc32(padding)
    for start in range(0, length, PIECE_SIZE):
        if not (piece := stream.read(min(PIECE_SIZE, length - start))):
            raise FormatError("the data is cut short")
        checksum = zlib.crc32(piece, checksum)
        block.write_sparsely(start, piece)
    _verify(stream, checksum)
    return block


def _verify(stream: io.BufferedIOBase, checksum: int) -> None:
    if stream.read(_CHECKSUM.size) != _CHECKSUM.pack(checksum):
        raise FormatError("the data is damaged: a checksum does not match")


def _read_header(stream: io.BufferedIOBase) -> tuple[int, tuple[int, ...]]:
    start = stream.read(_HEADER.size)
    if start.startswith(SHARED_MAGIC):
        raise FormatError("the data is a shared file; open it with probds.shared, and save that")
    if not start or not SAVED_MAGIC.startswith(start[: len(SAVED_MAGIC)]):
        raise FormatError("the data is not a saved probds structure")
    if len(start) < _HEADER.size:
        raise FormatError("the data is cut short")
    _, version, kind, count = _HEADER.unpack(start)
    if version > _VERSION:
        raise FormatError(f"the data has format version {version}; upgrade probds to open it")
    sizes = stream.read(8 * min(count, _MAX_SECTIONS))
    checksum = stream.read(_CHECKSUM.size)
    if len(sizes) != 8 * count or checksum != _CHECKSUM.pack(zlib.crc32(start + sizes)):
        raise FormatError("the header is damaged or cut short")
    if (kind not in STRUCTURES and kind not in all_structures()) or not version:
        raise FormatError(f"the data is of the unknown kind {kind}; upgrade probds to open it")
    return kind, struct.unpack(f"<{count}Q", sizes)


def _read(stream: io.BufferedIOBase, size: int, mapped: bool = False) -> tuple[int, list[Section]]:
    kind, sizes = _read_header(stream)
    expected = stream.tell()
    for length in sizes:
        expected += _padding(expected, length) + length + _CHECKSUM.size
    if size != expected:
        problem = "is cut short" if size < expected else "has extra bytes at its end"
        raise FormatError(f"the data {problem}: {size:,} bytes instead of {expected:,}")
    mapping = None
    if mapped and STRUCTURES[kind]._is_mappable:
        import mmap

        position = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
        mapping = memoryview(mmap.mmap(stream.fileno(), size, access=mmap.ACCESS_READ))
        os.lseek(stream.fileno(), position, os.SEEK_SET)  # on Windows, mmap rewinds the file
    sections: list[Section] = []
    for length in sizes:
        padding = stream.read(_padding(stream.tell(), length))
        if mapping is not None and sections:
            sections.append(mapping[stream.tell() :][:length])
            stream.seek(length + _CHECKSUM.size, os.SEEK_CUR)
            continue
        sections.append(block := Block(length))
        stream.readinto(block)
        _verify(stream, zlib.crc32(block, zlib.crc32(padding)))
    return kind, sections
