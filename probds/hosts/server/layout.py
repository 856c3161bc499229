"""What a server's directory holds: one snapshot, and the journals that follow it.

    lock                held for as long as a server or a backup runs here
    snapshot            all keys as they were when journal.N began; its header gives N
    journal.N           and N + 1 and so on while a compaction has not finished
    unfinished-backup/  the files of a backup until all have arrived

A compaction starts the next journal, writes a snapshot beside the old one, renames it into place
and only then removes older journals. After a crash at any step, the snapshot that is in place
and the journals from its generation on hold every committed write once.
"""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from probds._files import try_lock

LOCK = "lock"
SNAPSHOT = "snapshot"
UNFINISHED_BACKUP = "unfinished-backup"


def journal_name(generation: int) -> str:
    return f"journal.{generation}"


def journals_in(directory: Path) -> dict[int, Path]:
    """Return the journals by generation, oldest first."""
    paths = [path for path in directory.glob("journal.*") if path.suffix[1:].isdecimal()]
    return dict(sorted((int(path.suffix[1:]), path) for path in paths))


def remove_obsolete(directory: Path, first: int) -> None:
    """Remove what the snapshot of generation `first` made needless."""
    covered = [path for number, path in journals_in(directory).items() if number < first]
    for path in (*covered, *directory.glob(".probds-*.tmp")):
        path.unlink()


def lock(directory: Path) -> BinaryIO:
    """Return a file that keeps others out until it is closed."""
    with ExitStack() as cleanup:
        held = cleanup.enter_context((directory / LOCK).open("ab"))
        if not try_lock(held):
            raise OSError(f"{directory} is in use by another probds server or backup")
        cleanup.pop_all()
    return held
