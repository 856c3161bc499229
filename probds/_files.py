"""Replacing, syncing and locking files, in the way that each system has."""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import BinaryIO, TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]

_REPLACE_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.5) if sys.platform == "win32" else ()


@contextmanager
def replacing(path: FilePath, *, must_sync: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that durably takes the place of `path`, unless the block raises.

    Some directories cannot be synced, such as one that may be written but not listed. By then the
    file is in place, so that raises only with `must_sync`.
    """
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".probds-{os.urandom(8).hex()}.tmp")
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"cannot save to {os.fspath(path)}: it is not a regular file")
    try:
        with open(temporary, "xb") as stream:
            if sys.platform != "win32":  # where a read-only file could not be removed again
                with suppress(FileNotFoundError):
                    os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield stream
            stream.flush()
            sync_file(stream.fileno())
        _replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = os.fspath(path)
        raise
    with nullcontext() if must_sync else suppress(OSError):
        sync_directory(os.path.dirname(target))


def _replace(temporary: str, target: str) -> None:
    """Windows replaces no file that is open, as it is for a moment in a reader or a virus check."""
    for pause in _REPLACE_PAUSES:
        with suppress(PermissionError):
            return os.replace(temporary, target)
        time.sleep(pause)
    try:
        return os.replace(temporary, target)
    except PermissionError as error:
        if sys.platform != "win32":
            raise
        cause = "Windows cannot replace a file that is read-only, open, or loaded with mmap=True"
        raise PermissionError(error.errno, cause, temporary) from error


def sync_file(descriptor: int) -> None:
    """Wait until a file's content is on the disk."""
    if sys.platform == "darwin":  # whose fsync leaves it in the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system has this
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def try_lock(file: BinaryIO) -> bool:
    """Keep others from locking a file until it is closed, or return False if one has it."""
    if sys.platform == "win32":
        import msvcrt

        os.lseek(file.fileno(), 1 << 30, os.SEEK_SET)  # nobody else can read a byte that is locked
        with suppress(PermissionError):
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            return True
    else:
        import fcntl

        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def remove_lock(file: BinaryIO, path: FilePath) -> None:
    """Remove a file that `try_lock` has locked, but never from under its next holder."""
    if sys.platform == "win32":  # which removes no file that anyone has open
        file.close()
        with suppress(PermissionError, FileNotFoundError):
            os.unlink(path)
    else:
        os.unlink(path)


def sync_directory(path: FilePath) -> None:
    """Make the names in a directory durable. Windows has no such call, and NTFS logs them."""
    if sys.platform == "win32":
        return
    directory = os.open(path, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
