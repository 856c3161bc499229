"""Tables as people save them: any usual separator, a title above the header, empty rows."""

import csv
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import click

from probds.cli.output import Skipped
from probds.cli.sources import name_of, opened

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # with one column, a comma is part of the value
_LINES_ABOVE_HEADER = 100
_MAX_LINE = 16 << 20


def _normalized(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold())) or name.strip()


class Table(NamedTuple):
    header: list[str]
    rows: Iterator[tuple[int, list[str]]]  # with line numbers

    def aligned_rows(self, skipped: Skipped) -> Iterator[tuple[int, list[str]]]:
        """Yield the rows that have text, each as wide as the header or wider.

        One with text past the header is skipped, since its cells may have shifted.
        """
        width = len(self.header)
        for line, row in self.rows:
            if len(row) > width and "".join(row[width:]).strip():
                skipped.add(line, f"it has {len(row)} fields and the header {width}")
            elif "".join(row).strip():
                yield line, row if len(row) >= width else row + [""] * (width - len(row))

    def column(self, names: Sequence[str]) -> int | None:
        """Return the position of the first of these names that the header has, in any spelling."""
        for name in names:
            exact = [i for i, title in enumerate(self.header) if title == name]
            found = exact or [
                i for i, title in enumerate(self.header) if _normalized(title) == _normalized(name)
            ]
            if len(found) > 1:
                raise click.ClickException(f"the header has {len(found)} columns called {name!r}")
            if found:
                return found[0]
        return None


@contextmanager
def read_table(path: str, wanted: Mapping[str, Sequence[str]]) -> Iterator[Table]:
    """Open a CSV file. Its header is the first line with one of the names of each wanted column."""
    csv.field_size_limit(_MAX_LINE)
    with opened(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
        lines = _bounded_lines(text, path)
        try:
            first_line, separator, header = _find_header(lines, path, wanted)
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
            yield Table(header, ((first_line + reader.line_num, row) for row in reader))
        except UnicodeDecodeError:
            raise click.ClickException(f"{name_of(path)} is not UTF-8; save it as that") from None
        except csv.Error as error:
            raise click.ClickException(
                f"{name_of(path)}, line {first_line + reader.line_num}: bad quoting ({error})"
            ) from None


def _bounded_lines(text: io.TextIOWrapper, path: str) -> Iterator[str]:
    while line := text.readline(_MAX_LINE):
        if len(line) == _MAX_LINE:
            raise click.ClickException(f"{name_of(path)} has a line of more than 16 MiB")
        yield line


def _find_header(
    lines: Iterator[str], path: str, wanted: Mapping[str, Sequence[str]]
) -> tuple[int, str, list[str]]:
    likeliest: list[str] = []
    for number, line in enumerate(itertools.islice(lines, _LINES_ABOVE_HEADER), 1):
        splits = {
            separator: [cell.strip() for cell in row]
            for separator in _SEPARATORS
            for row in csv.reader([line], delimiter=separator, skipinitialspace=True)
        }
        for separator, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            titles = set(map(_normalized, cells))
            if all(titles.intersection(map(_normalized, names)) for names in wanted.values()):
                return number, separator if len(cells) > 1 else _NO_SEPARATOR, cells
            if sum(map(bool, cells)) > 1 >= len(likeliest) or (any(cells) and not likeliest):
                likeliest = cells
    titles = set(map(_normalized, likeliest))
    missing = [what for what, names in wanted.items() if titles.isdisjoint(map(_normalized, names))]
    seen = f"its header seems to be {', '.join(likeliest)[:200]}" if likeliest else "it is empty"
    raise click.ClickException(f"{name_of(path)} has no {' and no '.join(missing)}; {seen}")
