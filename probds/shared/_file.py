"""Opening and creating a shared file, and what all shared structures have in common.

Processes take turns to open a file, so one of those that race creates it. It writes the magic last,
and the next takes over from one that died before that.
"""

from __future__ import annotations

import mmap
import os
import stat
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from probds._files import sync_directory, sync_file
from probds._native.arguments import whole
from probds._native.shared_file import SharedFile
from probds.shared._header import TAIL, UNFINISHED, Header, damaged, read_start
from probds.storage import SHARED_MAGIC, FilePath, FormatError, Stored

if TYPE_CHECKING:
    from typing_extensions import Self

KINDS: dict[int, type[Shared]] = {}
"""Every shared structure's class, by its number in the header."""


class Shared(SharedFile):
    """A structure in a shared file. It declares its `kind`, and has the methods that raise here."""

    __slots__ = ()
    _kind: ClassVar[int]
    _empty_state: ClassVar[bytes] = b""
    _has_tail: ClassVar[bool] = True
    _settings: bytes
    _mode: int

    if TYPE_CHECKING:

        @property
        def nbytes(self) -> int: ...

    def __init_subclass__(cls, kind: int | None = None) -> None:
        if kind is not None:
            KINDS[kind], cls._kind = cls, kind

    @classmethod
    def _least_size(cls, settings: bytes) -> int:
        """Return the size of a new file, or raise ValueError for settings that cannot be."""
        raise NotImplementedError

    @classmethod
    def _spelt(cls, settings: bytes) -> str:
        """Return what the user chose of the settings, for messages and to compare."""
        raise NotImplementedError

    def _start(self, header: Header, is_alone: bool) -> None:
        """Give the kernel its settings, and `_map` the file."""
        raise NotImplementedError

    def copy(self) -> Stored:
        """Return the plain twin, with the state as it is now."""
        raise NotImplementedError

    def _require_new(self) -> None:
        if self.path is not None:
            raise RuntimeError(f"a {type(self).__name__} can be initialised only once")

    def _open(self, path: FilePath, settings: bytes, mode: int) -> None:
        self._require_new()
        path, self._mode = _absolute(path), whole(mode, "mode", 0, 0o777)
        if self._mode & 0o600 != 0o600:
            raise ValueError(
                f"mode must let the owner read and write, as 0o660 does, not {mode:#o}"
            )
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), self._mode)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise OSError(f"cannot share {path}: it is not a regular file")
            is_alone = self._begin_opening(descriptor, path)
            start = read_start(descriptor, len(UNFINISHED))
            if start == UNFINISHED or (is_alone and not start):
                self._create(descriptor, settings)
            header = self._matching_header(descriptor, settings)
            if is_alone:
                self._allocate(header.size)  # a copy of the file may have holes
            self._settings = header.settings
            self._start(header, is_alone)
            self._end_opening()
        except BaseException:
            self.close()
            raise
        finally:
            os.close(descriptor)

    def _create(self, descriptor: int, settings: bytes) -> None:
        header = Header.new(self._kind, settings, self._least_size(settings))
        if sys.platform != "win32":  # where the folder decides who has access
            with suppress(OSError):  # an empty file may be another's, or on a disk without modes
                os.fchmod(descriptor, self._mode)
        try:
            os.ftruncate(descriptor, 0)
            _write_at(descriptor, UNFINISHED, 0)
            self._allocate(header.size)
            if self._has_tail:
                _write_at(descriptor, header.identity.to_bytes(TAIL, "little"), header.size - TAIL)
            rest = header.pack().removeprefix(SHARED_MAGIC) + self._empty_state
            _write_at(descriptor, rest, len(SHARED_MAGIC))
            _write_at(descriptor, SHARED_MAGIC, 0)
            sync_file(descriptor)
        except OSError as error:
            os.ftruncate(descriptor, 0)  # which gives back the room that it did get
            error.filename = self.path
            raise

    def _matching_header(self, descriptor: int, settings: bytes) -> Header:
        header = _read_header(descriptor, self.path)
        if header.kind != self._kind:
            raise FormatError(
                f"{self.path} holds {_article(header.kind)}, not {_article(self._kind)}"
            )
        try:
            if header.size < self._least_size(header.settings):
                raise ValueError("it is too small for them")
            found = self._spelt(header.settings)
        except (ValueError, struct.error) as error:
            raise self._damaged(f"its settings are not valid ({error})") from error
        if found != (wanted := self._spelt(settings)):
            raise ValueError(
                f"{self.path} was made for {found}, not {wanted}; "
                "pass the same settings, or use another file for the new ones"
            )
        return header

    def _damaged(self, cause: str) -> FormatError:
        return FormatError(f"{self.path}: {damaged(cause)}")

    def _describe(self) -> dict[str, object]:
        """What `probds info` prints."""
        return self.copy()._describe()

    def flush(self) -> None:
        """Wait until what all processes have done so far is on the disk.

        Only a power cut needs it: the state outlives every process without. Nobody else waits.
        """
        descriptor = self._duplicate_descriptor()
        try:
            with mmap.mmap(descriptor, 0) as pages:
                pages.flush()
            sync_file(descriptor)
        finally:
            os.close(descriptor)
        with suppress(OSError):
            sync_directory(Path(self.path).parent)

    def to_bytes(self) -> bytes:
        """Return the saved form of the plain twin, for its `from_bytes`. It costs a `copy`."""
        return self.copy().to_bytes()

    def save(self, path: FilePath) -> None:
        """Save the plain twin, which `probds.load` opens. It costs a `copy`."""
        with suppress(FileNotFoundError):
            if Path(self.path).samefile(path):
                raise ValueError(f"cannot save over the shared file {self.path}; `flush` syncs it")
        self.copy().save(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Shared | Stored):
            return NotImplemented
        return other is self or self.copy() == (
            other.copy() if isinstance(other, Shared) else other
        )

    def __repr__(self) -> str:
        settings = self._spelt(self._settings) if hasattr(self, "_settings") else "unopened"
        return f"<{type(self).__name__} {self.path!r} {settings}>"

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "_settings"}
        return self._reopened, (self.path, self._settings, state)

    @classmethod
    def _reopened(cls, path: FilePath, settings: bytes, state: dict[str, Any]) -> Self:
        """Open a file with settings that were checked before. Pickles name this method."""
        vars(shared := cls.__new__(cls)).update(state)
        shared._open(path, settings, state.get("_mode", 0o600))
        return shared


def open_any(path: FilePath) -> Shared:
    """Open a shared file that exists, with whatever kind and settings it has."""
    with Path(path).open("rb") as file:
        header = _read_header(file.fileno(), path)
    if header.kind not in KINDS:
        raise FormatError(f"{os.fspath(path)} holds {_article(header.kind)}")
    return KINDS[header.kind]._reopened(path, header.settings, {})


def _read_header(descriptor: int, path: FilePath) -> Header:
    try:
        return Header.read(descriptor)
    except FormatError as error:
        raise FormatError(f"{os.fspath(path)}: {error}") from None


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    os.lseek(descriptor, offset, os.SEEK_SET)
    os.write(descriptor, data)


def _article(kind: int) -> str:
    return f"a {KINDS[kind].__name__}" if kind in KINDS else "a structure of a newer probds"


def _absolute(path: FilePath) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"path must be a file's path, not {type(path).__name__}")
    return str(Path(os.fsdecode(path)).absolute())
