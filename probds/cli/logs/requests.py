"""The requests of a log, held in memory since they are replayed in time order."""

import math
import operator
from array import array
from collections.abc import Iterator

import click

from probds.cli.files.sources import Source
from probds.cli.logs.times import Moment
from probds.cli.output import Skipped

ADVICE = "name the fields with --client and --time"


class Requests:
    def __init__(self, source: Source) -> None:
        self.name, self.skipped = source.name, Skipped(source.name, source.unit)
        self.clients: list[bytes] = []
        self.distinct: dict[bytes, bytes] = {}
        self.taken = ""
        """Where the client was found, to follow "the client is"."""
        self._day_first, self._month_first = array("d"), array("d")

    def add(self, client: bytes, moment: Moment) -> None:
        self.clients.append(self.distinct.setdefault(client, client))
        self._day_first.append(moment[0])
        self._month_first.append(moment[1])

    def times(self) -> "array[float]":
        """Day or month comes first as fits all dates. Both may, if they give the same gaps."""
        one, other = self._day_first, self._month_first
        if one == other:
            return one
        fitting = [times for times in (one, other) if not any(map(math.isnan, times))]
        if len(fitting) == 1 or (
            fitting and len(set(map(round, map(operator.sub, one, other)))) == 1
        ):
            return fitting[0]
        raise click.ClickException(
            f"in the dates of {self.name}, either the day or the month could be first; "
            "write them like 2015-05-17"
        )


def numbered_lines(source: Source) -> Iterator[tuple[int, bytes]]:
    """Yield those with text. Rotation leaves zeros before a line, and cat a byte-order mark."""
    lines = (line for text in source.pieces() for line in text[:-1].split(b"\n"))
    for number, line in enumerate(lines, 1):
        if line := line.lstrip(b"\0").removeprefix(b"\xef\xbb\xbf").rstrip():
            yield number, line
