"""What `count`, `top` and `dedupe` take from each record: the line, some fields or some columns."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from probds._native.lines import Lines
from probds.cli.files.options import FILE, Reading
from probds.cli.files.sources import Source, each_opened

if TYPE_CHECKING:
    from probds.cli.files.blocks import Block

_MAX_FIELD = 1 << 30


class _FieldNumber(click.ParamType[int]):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not re.fullmatch(r"[-+]?\d{1,10}", str(value).strip()):
            self.fail(f"{value!r} is not a field's number; for a name, use --column", param, ctx)
        return click.IntRange(1, _MAX_FIELD).convert(value, param, ctx)


FIELD_NUMBER = _FieldNumber()
FILES = click.argument("files", nargs=-1, type=FILE, metavar="[FILE]...")
FIELDS = click.option(
    "--field",
    "fields",
    type=FIELD_NUMBER,
    multiple=True,
    metavar="N",
    help="Take the Nth field between blanks, from 1, as awk does. Repeat it for several.",
)
COLUMNS = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="NAME",
    help="Take this column of CSV, TSV or Parquet, or key of JSON Lines (a.b if nested). Repeat it "
    "for several.",
)


def check_choice(fields: Sequence[int], columns: Sequence[str]) -> None:
    if fields and columns:
        raise click.UsageError("choose one of --field and --column")


def _no_field(source: Source, field: int) -> click.ClickException:
    return click.ClickException(
        f"no line of {source.name} has a field {field}; for CSV or JSON, use --column"
    )


def lone_fields(files: Sequence[str], reading: Reading, field: int) -> Iterator[Lines]:
    """Yield one field, or for 0 the line, where it is not empty. Nothing is copied."""
    for source in each_opened(files, reading):
        has_text = has_values = False
        for text in source.pieces():
            yield (lines := Lines(text, field, True))
            has_text, has_values = has_text or not text.isspace(), has_values or len(lines) > 0
        if has_text and not has_values:
            raise _no_field(source, field)


def _selected(text: bytes, wanted: bytes) -> bytes:
    return Lines(text).select(wanted)


def field_blocks(
    files: Sequence[str], reading: Reading, fields: Sequence[int]
) -> Iterator["Block"]:
    """Yield these fields, or for 0 the line, of the lines that are not blank."""
    from probds._native.cells import column_cells
    from probds.cli.files.blocks import Block

    for source in each_opened(files, reading):
        unseen, has_text = set(fields), False
        for text in source.pieces():
            columns = [column_cells(Lines(text, field)) for field in fields]
            # A blank line has no numbered field, and searching for one is slow.
            if all(cells.null_count for n, cells in zip(fields, columns, strict=True) if n):
                text, blank_lines = re.subn(rb"(?m)^[ \t]*\r?\n", b"", text)
                if blank_lines:
                    columns = [column_cells(Lines(text, field)) for field in fields]
            unseen -= {
                n for n, cells in zip(fields, columns, strict=True) if cells.null_count < len(cells)
            }
            has_text = has_text or bool(text)
            yield Block(columns, select=partial(_selected, text))
        if has_text and unseen:
            raise _no_field(source, min(unseen))


def column_blocks(
    files: Sequence[str], reading: Reading, columns: Sequence[str], *, in_order: bool
) -> Iterator["Block"]:
    from probds.cli.files.blocks import Need
    from probds.cli.files.tables import read_tables

    for _, table in read_tables(
        files, reading, columns, Need.ORDER if in_order else Need.ANY_ORDER
    ):
        yield from table.blocks
