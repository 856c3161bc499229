"""The fast path for CSV and TSV."""

import pyarrow as pa
from pyarrow import csv

from probds._native.cells import column_cells
from probds._native.lines import Lines
from probds.cli.files.blocks import Block, Need
from probds.cli.files.headers import Header


def arrow_block(piece: bytes, lines: int, header: Header, need: Need) -> Block | None:
    """Read records with regular quoting. Return None if any of them takes a closer look."""
    names = list(map(str, range(len(header.headings))))
    chosen = dict.fromkeys((names[position] for position in header.positions), pa.string())
    try:
        if not piece.isascii() and "\ufeff" in piece.decode():
            return None
        table = csv.read_csv(
            pa.py_buffer(piece),
            csv.ReadOptions(use_threads=False, block_size=len(piece) + 1, column_names=names),
            csv.ParseOptions(delimiter=header.separator, newlines_in_values=True),
            csv.ConvertOptions(check_utf8=False, column_types=chosen, include_columns=list(chosen)),
        )
    except (UnicodeDecodeError, pa.ArrowInvalid):  # the second, for a row of another width
        return None
    columns = [column_cells(table.column(names[position])) for position in header.positions]
    headings = (header.headings[position].encode() for position in header.positions)
    if len(names) > 1 and all(
        heading in cells for heading, cells in zip(headings, columns, strict=True)
    ):
        return None  # perhaps the header again
    if need.is_cells_alone:
        return Block(columns)
    if len(table) != lines or all(cells.null_count for cells in columns):
        return None  # a record of several lines, or perhaps an empty one
    return Block(columns, select=Lines(piece).select)
