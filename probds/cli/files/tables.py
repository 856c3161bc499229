"""Reading named columns from a file of any format."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec

import click

from probds.cli.files.blocks import Block, Need, Table
from probds.cli.files.extra import needing_extra, without_numpy
from probds.cli.files.headings import Choose
from probds.cli.files.options import Reading
from probds.cli.files.sources import Source, each_opened
from probds.cli.output import Skipped, note

_SAMPLED_LINES = 200
_LONG = 4 << 20  # the csv module reads that much in about the time that pyarrow takes to load
_PIECE = 1 << 19


def _is_json(start: bytes) -> bool:
    """Whether it starts as JSON does, or has it on most lines, below a banner or a torn line."""
    if re.match(rb'\s*(?:\{\s*(?:"[^\n]*?"\s*:|\}|$)|\[\s*(?:\{|\]\s*$|$))', start):
        return True
    lines = [line for line in map(bytes.strip, start.split(b"\n", _SAMPLED_LINES)[:-1]) if line]
    return 2 * sum(line.startswith(b'{"') and line.endswith(b"}") for line in lines) > len(lines)


@cache
def _has_pyarrow() -> bool:
    return find_spec("pyarrow") is not None


class TableReader:
    """Reads the same columns from one file after another."""

    def __init__(self, choose: Choose, need: Need) -> None:
        self._choose, self._need, self._delimited_size = choose, need, 0

    def _table(self, source: Source) -> Table:
        if source.format == "lines":
            raise click.UsageError(
                "lines have numbered fields, not names; leave out --format lines"
            )
        if source.format == "parquet":
            with needing_extra(f"{source.name} is Parquet"), without_numpy():
                from probds.cli.files.parquet import read_parquet
            return read_parquet(source, self._choose, self._need)
        at_least = 0 if self._need is Need.RECORDS else _PIECE
        start = source.peek(
            lambda text: len(text) > _PIECE or (not at_least and b"\n" in text.lstrip())
        )
        if source.format == "jsonl" or (source.format is None and _is_json(start)):
            from probds.cli.files.json_lines import read_json_lines

            return read_json_lines(
                source, source.pieces(at_least=at_least), self._choose, self._need
            )
        from probds.cli.files.delimited import read_delimited

        pieces = map(self._counted, source.pieces(at_least=at_least, returns_end_lines=True))
        return read_delimited(
            source, pieces, self._choose, self._need, lambda: self._is_long(source)
        )

    def _counted(self, piece: bytes) -> bytes:
        self._delimited_size += len(piece)
        return piece

    def _is_long(self, source: Source) -> bool:
        """Whether pyarrow is there, and worth loading for this file or all so far."""
        return max(self._delimited_size, source.size) >= _LONG and _has_pyarrow()

    def read(self, source: Source, skipped: Skipped) -> Table:
        """The lines that the reader leaves out go to `skipped`."""
        table = self._table(source)

        def blocks() -> Iterator[Block]:
            for block in table.blocks:
                for line, reason in block.skipped:
                    skipped.add(line, reason)
                yield block

        return table._replace(blocks=blocks())


def _reporting(blocks: Iterator[Block], skipped: Skipped) -> Iterator[Block]:
    is_used = False
    for block in blocks:
        if is_used := is_used or any(cells.null_count < len(cells) for cells in block.columns):
            skipped.report_so_far()  # a stream may never end
        yield block
    skipped.report(used=is_used)


def read_tables(
    files: Sequence[str], reading: Reading, columns: Sequence[str], need: Need
) -> Iterator[tuple[str, Table]]:
    """Yield each file's name, and these columns of it. Lines that are left out are reported."""
    reader = TableReader(lambda headings: list(map(headings.require, columns)), need)
    for source in each_opened(files, reading):
        if len(files) > 1 and not source.peek(len):  # as the log of a quiet day is
            note(f"{source.name} is empty")
            continue
        table = reader.read(source, skipped := Skipped(source.name))
        yield source.name, table._replace(blocks=_reporting(table.blocks, skipped))
