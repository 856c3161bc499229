"""The files that commands save structures to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from probds._files import remove_lock, try_lock
from probds.storage import holds_other_data

TARGET = click.Path(dir_okay=False, path_type=Path)


def replaceable(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Refuse, before any input is read, a save that would fail or would destroy other data."""
    if path is not None and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise click.BadParameter(f"cannot write in the directory {path.parent}")
    if path is not None and holds_other_data(path):
        raise click.BadParameter(f"{path} is not a saved probds structure, and would be lost")
    return path


@contextmanager
def locked(path: Path | None) -> Iterator[None]:
    """Keep other runs off a file that this one reads now and replaces later."""
    if path is None:
        yield
        return
    # Not the file itself, which a save swaps for another.
    lock = path.resolve().with_name(f".{path.resolve().name}.probds-lock")
    with lock.open("ab") as held:
        # With no link, its last holder has just removed it.
        if not (try_lock(held) and os.fstat(held.fileno()).st_nlink):
            raise click.ClickException(f"{path} is in use by another run of probds")
        try:
            yield
        finally:
            remove_lock(held, lock)
