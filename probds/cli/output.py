"""Tables and notes, in which users' text stays text."""

import sys
from bisect import insort
from collections.abc import Iterable, Sequence

import click

_MAX_REPORTS = 5


def printable(text: str) -> str:
    """Escape control characters, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(message: str) -> None:
    click.echo(printable(message), err=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: int) -> None:
    """Print a table on a terminal, else just its rows, with tabs. The first columns are numbers."""
    cells = ([printable(cell) for cell in row] for row in rows)
    if not sys.stdout.isatty():
        click.echo("".join("\t".join(row) + "\n" for row in cells), nl=False)
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for position, heading in enumerate(header):
        table.add_column(
            Text(printable(heading)),
            justify="right" if position < numbers else "left",
            overflow="fold",
        )
    for row in cells:
        table.add_row(*map(Text, row))
    Console().print(table)


class Skipped:
    """Reports the first few lines that had to be left out, and then how many there were."""

    def __init__(self, name: str, unit: str = "line") -> None:
        self._name, self._unit = name, unit
        self._unreported: list[tuple[int, str]] = []
        self._reported = self.count = 0

    def add(self, line: int, reason: object) -> None:
        self.count += 1
        if self._reported < _MAX_REPORTS:
            insort(self._unreported, (line, str(reason)))
            del self._unreported[_MAX_REPORTS - self._reported :]

    def report_so_far(self) -> None:
        for line, reason in self._unreported:
            note(f"{self._name}: skipped {self._unit} {line}: {reason}")
        self._reported += len(self._unreported)
        self._unreported.clear()

    def report(self, *, used: int, advice: str = "") -> None:
        if self._unreported and not used:
            line, reason = self._unreported[0]
            raise click.ClickException(
                f"{self._name} has no usable {self._unit}; {self._unit} {line}: {reason}{advice}"
            )
        self.report_so_far()
        if self.count > _MAX_REPORTS:
            note(f"{self._name}: skipped {self.count:,} {self._unit}s in all")
