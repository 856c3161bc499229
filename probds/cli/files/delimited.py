"""CSV and TSV. The csv module decides what a file says.

pyarrow, if it is there, reads the pieces of a long file on which the two cannot differ.
"""

import csv
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, compress

import click

from probds._native.cells import value_cells
from probds._native.quoting import regular_records
from probds.cli.files.blocks import Block, Need, Table
from probds.cli.files.extra import without_numpy
from probds.cli.files.footers import Footer
from probds.cli.files.headers import FIELDS, NO_SEPARATOR, Header, are_rows, find_header
from probds.cli.files.headings import Choose
from probds.cli.files.sources import MAX_LINE, Source
from probds.cli.files.text import Text

_MAX_CELL = 16 << 20


def _records(text: Text, header: Header, lines: list[str]) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the records that start in `lines`: the range of their lines, and the cells."""
    first_line, stop, start, width = text.line - len(lines), len(lines), 0, len(header.headings)
    is_tsv = header.separator == "\t"

    def further() -> Iterator[str]:
        size = 0
        while (end := len(lines)) and text.extend(lines):
            if size > MAX_LINE:
                raise csv.Error(f"a record has more than {MAX_LINE >> 20} MiB")
            yield from lines[end:]
            size += sum(map(len, lines[end:]))

    while start < stop:
        base = start
        reader = csv.reader(
            chain(map(lines.__getitem__, range(base, len(lines))), further()),
            delimiter=header.separator,
            quoting=csv.QUOTE_MINIMAL if header.has_quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for cells in reader:
                end = base + reader.line_num
                if is_tsv and '"' in lines[start]:
                    if len(cells) != width == lines[start].count("\t") + 1:
                        break
                    if are_rows(lines[start:end], width - 1):
                        raise click.ClickException(
                            f"{text.name}, lines {first_line + start} to {first_line + end - 1}: "
                            "a quote spans what look like rows; if quotes are text in this file, "
                            "pass --format raw-tsv"
                        )
                yield start, end, cells
                if (start := end) >= stop:
                    break
        except csv.Error as error:
            if not is_tsv:
                cause = str(error).replace(f"'{NO_SEPARATOR}'", "the line's end")
                raise click.ClickException(
                    f"{text.name}, line {first_line + start}: bad quoting ({cause})"
                ) from None
        if start < stop:  # most programs that write TSV know no quoting
            yield start, start + 1, lines[start].split("\t")
            start += 1
    text.put_back(lines, start)


def _check_comment(line: str, header: Header, where: str) -> None:
    if (declared := FIELDS.fullmatch(line)) and declared[1].split() != header.headings:
        raise click.ClickException(f"{where}: the log's fields change here; split it in two")


def _plain_block(text: Text, header: Header, need: Need) -> Block:
    """Read some lines, and the rest of a record that they leave open."""
    lines: list[str] = []
    first_line, width, heading = text.line, len(header.headings), header.headings[-1]
    text.extend(lines)
    columns: list[tuple[list[str], int]] = [([], position) for position in header.positions]
    numbers, records, skipped = [], [], []
    for start, end, cells in _records(text, header, lines):
        if header.has_comments and lines[start].startswith("#"):
            _check_comment(lines[start], header, f"{text.name}, line {first_line + start}")
            continue
        if len(cells) != width:
            if "".join(cells[width:]).strip():  # its cells may have shifted
                reason = f"it has {len(cells)} fields and the header {width}"
                skipped.append((first_line + start, reason))
                continue
            cells = cells[:width] + [""] * (width - len(cells))
        if (last := cells[-1].strip()) == heading or not last:
            stripped = [cell.strip() for cell in cells]
            if not any(stripped) or (width > 1 and stripped == header.headings):
                continue
        for column, position in columns:
            column.append(cells[position])
        if need is Need.NUMBERS:
            numbers.append(first_line + start)
        elif need is Need.RECORDS:
            records.append("".join(lines[start:end]))
    return Block(
        [value_cells(column, str) for column, _ in columns],
        numbers,
        lambda wanted: "".join(compress(records, wanted)).encode(),
        skipped,
    )


def _fast_tasks(text: Text, header: Header, need: Need) -> Iterator[Callable[[], list[Block]]]:
    with without_numpy():
        from probds.cli.files.delimited_arrow import arrow_block

    def regular_blocks(piece: bytes, first_line: int, lines: int) -> list[Block]:
        if block := arrow_block(piece, lines, header, need):
            return [block]
        rest = Text(text.name, iter([piece]), first_line)
        return [_plain_block(rest, header, need) for _ in iter(rest.peek, b"")]

    while piece := text.peek():
        size, lines = regular_records(piece, ord(header.separator))
        if size:
            first_line = text.line
            yield partial(regular_blocks, text.take(size, lines), first_line, lines)
        else:
            yield [_plain_block(text, header, need)].copy


def _blocks(
    source: Source, text: Text, header: Header, need: Need, is_long: Callable[[], bool]
) -> Iterator[Block]:
    has_no_tabs = header.separator == "\t" and len(header.headings) == 1  # to show stray quotes by
    may_hurry = header.has_quotes and not has_no_tabs and need is not Need.NUMBERS
    while (piece := text.peek()) and not (may_hurry and is_long()):
        yield _plain_block(text, header, need)
    if not piece:
        return
    from probds.cli.files.threads import in_order

    tasks = _fast_tasks(text, header, need)
    is_live = need is Need.RECORDS and not source.may_read_ahead
    yield from chain.from_iterable((task() for task in tasks) if is_live else in_order(tasks))


def read_delimited(
    source: Source,
    pieces: Iterator[bytes],
    choose: Choose,
    need: Need,
    is_long: Callable[[], bool],
) -> Table:
    """`is_long` says when to turn to pyarrow."""
    csv.field_size_limit(_MAX_CELL)
    footer = Footer(source.name)
    text = Text(source.name, map(footer.watch, pieces))
    header = find_header(text, choose, source.format)

    def blocks() -> Iterator[Block]:
        yield from _blocks(source, text, header, need, is_long)
        footer.report(header)

    return Table(
        [header.headings[position] for position in header.positions],
        blocks(),
        f"the header {header.separator.join(header.headings)!r}",
        header.text.encode(),
    )
