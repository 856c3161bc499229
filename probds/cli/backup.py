"""`probds backup`: copy a running server into a directory that `probds serve --dir` opens."""

from __future__ import annotations

import re
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress

from probds._files import remove_lock, sync_directory, sync_file
from probds.cli.output import note
from probds.cli.sizes import format_size
from probds.hosts.server import frames, layout

FILE_NAME = re.compile(rb"snapshot|journal\.\d{1,20}")
POLL_SECONDS = 0.02
TIMEOUTS = {"socket_connect_timeout": 10, "socket_timeout": 300}


def pieces(server: Any, progress: Progress) -> Iterator[tuple[bytes, bytes]]:
    """Yield a file's name with its next bytes, until the server has sent all."""
    task = progress.add_task("saving", total=None)
    while True:
        name, data, done, total = server.execute_command("PROBDS.BACKUP", "READ", NEVER_DECODE=True)
        progress.update(task, description="copying" if name else "saving")
        progress.update(task, completed=done, total=total)
        if name is None:
            time.sleep(POLL_SECONDS)
            continue
        if not FILE_NAME.fullmatch(name):
            raise click.ClickException(f"the server sent a file named {name[:80]!r}")
        yield name, data
        if done == total:
            return


def receive(server: Any, folder: Path, progress: Progress) -> int:
    """Write the files, check every frame of each, and return their size."""
    for name, parts in groupby(pieces(server, progress), key=lambda piece: piece[0]):
        with (folder / name.decode()).open("xb") as file:
            file.writelines(data for _, data in parts)
            file.flush()
            sync_file(file.fileno())
    size = 0
    for path in folder.iterdir():
        is_snapshot = path.name == layout.SNAPSHOT
        frames.read_header(path, frames.SNAPSHOT_MAGIC if is_snapshot else frames.JOURNAL_MAGIC)
        for _ in frames.read_frames(path):
            pass
        size += path.stat().st_size
    return size


def require_empty(directory: Path) -> None:
    """What a killed backup left does not count."""
    held = {path.name for path in directory.iterdir()} if directory.exists() else set()
    if data := sorted(held - {layout.LOCK, layout.UNFINISHED_BACKUP, "lost+found"}):
        raise click.ClickException(f"{directory} is not empty: it has {data[0]}; name a new one")


@contextmanager
def filling(directory: Path) -> Iterator[Path]:
    """Yield a folder whose files move up into `directory` at the end, or all go if that fails.

    No server opens the directory while the folder is there.
    """
    folder, is_new = directory / layout.UNFINISHED_BACKUP, not directory.exists()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(layout.lock(directory)) as held:
        require_empty(directory)
        moved: list[Path] = []
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            for left in folder.iterdir():
                left.unlink()
            sync_directory(directory)
            yield folder
            for path in list(folder.iterdir()):
                moved.append(directory / path.name)
                path.rename(moved[-1])
            sync_directory(directory)
            folder.rmdir()
            sync_directory(directory)
        except BaseException:
            with suppress(OSError):
                for path in moved:
                    path.unlink(missing_ok=True)
                shutil.rmtree(folder)
                remove_lock(held, directory / layout.LOCK)
                if is_new:
                    directory.rmdir()
            raise
    with suppress(OSError):  # a parent that may be written but not listed
        sync_directory(directory.absolute().parent)


@click.command()
@click.argument("url")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--password", envvar="PROBDS_PASSWORD", show_envvar=True, help="If not in the URL.")
def backup(url: str, directory: Path, password: str | None) -> None:
    """Copy a running `probds serve`, as of one instant.

    URL is like redis://host:6379. DIRECTORY must be new or empty, and `probds serve --dir`
    opens it. The server goes on serving meanwhile.
    """
    try:
        import redis
    except ImportError:
        raise click.ClickException(
            "backup needs redis-py: install probds's `redis` extra"
        ) from None

    require_empty(directory)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so as to clean up
    progress = Progress(console=(notes := Console(stderr=True)), transient=True)
    try:
        server: Any = redis.Redis.from_url(url, password=password, **TIMEOUTS)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="URL") from None
    try:
        with server, ExitStack() as cleanup:
            server.execute_command("PROBDS.BACKUP", "START")
            folder = cleanup.enter_context(filling(directory))
            if notes.is_terminal:
                cleanup.enter_context(progress)
            size = receive(server, folder, progress)
    except redis.AuthenticationError as error:
        advice = "give the server's password in the URL, --password or PROBDS_PASSWORD"
        raise click.ClickException(f"{advice}: {error}") from None
    except redis.RedisError as error:
        if str(error).startswith("unknown command"):
            message = "the server has no PROBDS.BACKUP: it is not `probds serve`, or an older one"
            raise click.ClickException(message) from None
        raise click.ClickException(f"nothing was backed up: {error}") from None
    note(f"{format_size(size)} backed up in {directory}")
