"""A bar on the terminal for each file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import DownloadColumn, Progress

from probds.cli.output import printable


@contextmanager
def progress_bar(name: str, size: int) -> Iterator[Callable[[int], None]]:
    """Yield the function that moves it on by so many bytes."""
    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(escape(printable(name)), total=size or None)
        yield lambda count: bar.advance(task, count)
