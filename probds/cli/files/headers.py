"""Finding the header of a delimited file, below any title and never among the data."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice, takewhile
from typing import NamedTuple

import click

from probds.cli.files.headings import Choose, Headings, NoColumnError, listed, normalized
from probds.cli.files.text import Text
from probds.cli.output import note

NO_SEPARATOR = "\x1f"  # with one column, a comma is part of the value
# In the logs of CloudFront, IIS and Zeek.
FIELDS = re.compile(r"#fields[:\t](.*)", re.IGNORECASE | re.DOTALL)

_LINES_ABOVE = 100
_HEADER_LINES = 100

_Match = tuple[str, Sequence[int]]


class Header(NamedTuple):
    headings: list[str]
    positions: Sequence[int]
    """Of the chosen columns."""
    separator: str
    text: str
    has_quotes: bool = True
    has_comments: bool = False


class _Line(NamedTuple):
    text: str
    splits: dict[str, list[str]]
    """The cells by each separator."""
    ends: dict[str, int]
    """Likewise, the index of the line after the record that starts here."""

    @property
    def is_empty(self) -> bool:
        return not all(map(any, self.splits.values()))

    @property
    def is_prose(self) -> bool:
        return self.text.count(",") == self.text.count(", ") > 0


def are_rows(lines: Sequence[str], tabs: int) -> bool:
    """Whether the lines that a quote spans look like a TSV's rows, rather than like one cell."""
    counts = [line.count("\t") for line in lines if line.strip()]
    full = [found >= tabs for found in counts]
    return sum(full) > 1 and (all(counts) or (full[0] and full[-1] and 2 * sum(full) > len(full)))


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"-?\d[\d\W]*(?:T[\d\W]*Z?)?", cell) for cell in cells)


def _width(cells: list[str]) -> int:
    """Less the empty ones at the end, with which spreadsheets pad a title."""
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


def _could_be_row(above: _Line, line: _Line, separator: str) -> bool:
    """Whether `above` could be the header or a row of a table in which `line` is data."""
    theirs, cells = above.splits[separator], line.splits[separator]
    if _width(theirs) < 2 or _has_number(cells[:1]):
        return _width(theirs) > 1
    is_remark = theirs[0].endswith(":") or above.text.startswith("# ")
    is_remark = is_remark or (separator == "," and above.is_prose and not line.is_prose)
    has_identifiers = all(re.fullmatch(r"(?:# )?[a-z_]\w*", cell) for cell in theirs)
    return _width(theirs) >= _width(cells) and (has_identifiers or not is_remark)


def _lone_words(lines: list[_Line]) -> list[str]:
    return [line.text for line in lines if re.fullmatch(r"\W*\w\S*\s*", line.text)]


def _is_data(line: _Line, separator: str, above: list[_Line]) -> bool:
    """Whether the lines above already look like a table that this one belongs to."""
    if len(line.splits[separator]) == 1:
        words = _lone_words(above)
        return len(words) > 1 or any(map(str.islower, words))
    for each, cells in line.splits.items():
        rows = [
            one.splits[each] for one in above if len(cells) > 1 and _could_be_row(one, line, each)
        ]
        if len(rows) > 1 or (rows and _has_number(cells[:1])):
            return True
        is_dated = rows and re.search(r"\b\d", " ".join(rows[0])) and not _has_number(cells)
        if rows and _width(rows[0]) in (len(cells), _width(cells)) and not is_dated:
            return True
    return False


class _Search:
    def __init__(self, text: Text, choose: Choose, format: str | None) -> None:
        self._text, self._choose, self._has_quotes = text, choose, format != "raw-tsv"
        self._separators = "\t" if format in ("tsv", "raw-tsv") else ",;\t|"
        self._lines: list[str] = []

    def _lines_from(self, start: int) -> Iterator[str]:
        for index in count(start):
            if index >= len(self._lines) and not self._text.extend(self._lines):
                return
            yield self._lines[index]

    def _record(self, start: int, separator: str) -> tuple[list[str], int]:
        line = self._lines[start]
        if not self._has_quotes:
            return line.split(separator), start + 1
        lines = islice(self._lines_from(start), _HEADER_LINES)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        with suppress(csv.Error):
            cells, end = next(reader), start + reader.line_num
            if separator != "\t" or not are_rows(self._lines[start:end], line.count("\t") or 1):
                return cells or [""], end
        if separator == "\t":
            return line.split(separator), start + 1
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True)), start + 1

    def _filled_lines(self, start: int) -> Iterator[tuple[int, _Line]]:
        for index, text in zip(range(start, _LINES_ABOVE), self._lines_from(start), strict=False):
            line = _Line(text, {}, {})
            for separator in self._separators:
                cells, line.ends[separator] = self._record(index, separator)
                line.splits[separator] = [cell.strip() for cell in cells]
            if not line.is_empty:
                yield index, line

    def _match(self, line: _Line) -> _Match | None:
        """Return the separator by which the line has the wanted columns, and their positions."""
        by_width = sorted(line.splits.items(), key=lambda split: -len(split[1]))
        for separator, cells in by_width:
            is_unsplit = len(cells) == 1 < len(by_width[0][1])  # "user,id" is no "user_id"
            with suppress(NoColumnError):
                return separator, self._choose(
                    Headings(cells, str.casefold if is_unsplit else normalized)
                )
        return None

    def _below_title(self, title: _Line, start: int) -> tuple[int, _Line, _Match] | None:
        """A title may hold the wanted name too. Return a likelier header, if one is at hand."""
        above = [title]
        candidate: tuple[int, _Line, _Match] | None = None
        for index, line in self._filled_lines(start):
            if candidate:
                _, header, (separator, _) = candidate
                cells = header.splits[separator]
                is_wide = len(line.splits[separator]) == len(cells) and _filled(cells) > 1
                if is_wide and not _is_data(header, separator, above[:-1]):
                    return candidate
            found = self._match(line)
            if index + 1 >= len(self._lines) and not found:
                break
            above.append(line)
            candidate = (index, line, found) if found else None
        return None

    def _taken(self, header: Header, end: int) -> Header:
        self._text.put_back(self._lines, end)
        return header

    def _declared(self) -> Header | None:
        """Read the header of a log that declares its fields in a comment."""
        comments = takewhile(lambda line: line[0] == "#" or line.isspace(), self._lines_from(0))
        for end, comment in enumerate(islice(comments, _LINES_ABOVE), 1):
            if declared := FIELDS.fullmatch(comment):
                headings = declared[1].split()
                rows = (line for line in self._lines_from(end) if line[0] != "#" and line.strip())
                separator = "\t" if "\t" in next(rows, "") else " "
                with suppress(NoColumnError):
                    positions = self._choose(Headings(headings))
                    return self._taken(
                        Header(headings, positions, separator, comment, False, True), end
                    )
        return None

    def header(self) -> Header:
        if declared := self._declared():
            return declared
        above: list[_Line] = []
        for index, line in self._filled_lines(0):
            if not (found := self._match(line)):
                above.append(line)
                continue
            if _is_data(line, found[0], above):
                raise self._missing(above, f" (line {index + 1} would do, but is among the rows)")
            if _filled(line.splits[found[0]]) == 1 or line.is_prose:
                below = self._below_title(line, line.ends[found[0]])
                index, line, found = below or (index, line, found)
            separator, positions = found
            headings, end = line.splits[separator], line.ends[separator]
            if len(headings) == 1 and _lone_words(above):
                note(f"{self._text.name}: took line {index + 1} for the header, below a title")
            if len(headings) == 1 < len(self._separators):
                separator = NO_SEPARATOR
            text = "".join(self._lines[index:end])
            return self._taken(Header(headings, positions, separator, text, self._has_quotes), end)
        raise self._missing(above, "")

    def _missing(self, lines: list[_Line], remark: str) -> click.ClickException:
        rows = [max(line.splits.values(), key=len) for line in lines[:10]]
        declared = [found[1].split() for line in lines if (found := FIELDS.fullmatch(line.text))]
        likeliest = max(declared or rows, key=_filled, default=[])
        seen = f"its header seems to be {listed(likeliest)}{remark}" if rows else "it is empty"
        if any(line.text.startswith('{"') for line in lines):
            seen += "; for JSON Lines, pass --format jsonl"
        try:
            self._choose(Headings(likeliest))
        except NoColumnError as error:
            return error.explained(self._text.name, seen)
        return click.ClickException(f"{self._text.name} has no clear header; {seen}")


def find_header(text: Text, choose: Choose, format: str | None) -> Header:
    """Read up to the end of the first record that has the wanted columns."""
    try:
        return _Search(text, choose, format).header()
    except csv.Error as error:
        raise click.ClickException(f"{text.name} does not start as a table does: {error}") from None
