"""`probds count` and `top`: one pass, in the memory of a sketch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from probds import HyperLogLog, HyperLogLogMap, TopK
from probds._key_columns import RESERVED
from probds._native.column import Columns
from probds.cli import keys
from probds.cli.files.options import ENCODING, FORMAT, Reading
from probds.cli.groups import group_rows, key_texts
from probds.cli.output import note, print_table
from probds.cli.targets import TARGET, replaceable

_TOP_COUNTERS = 1 << 16


def _values(
    files: Sequence[str],
    reading: Reading,
    fields: Sequence[int],
    columns: Sequence[str],
    *,
    in_order: bool,
) -> Iterator[Columns]:
    if not columns and len(fields) < 2:
        return keys.lone_fields(files, reading, fields[0] if fields else 0)
    from probds._native.cells import joined

    if columns:
        blocks = keys.column_blocks(files, reading, columns, in_order=in_order)
    else:
        blocks = keys.field_blocks(files, reading, fields)
    return (joined(block.columns) for block in blocks)


def _grouped(
    files: Sequence[str],
    reading: Reading,
    fields: Sequence[int],
    columns: Sequence[str],
    by: Sequence[str],
) -> HyperLogLogMap:
    from probds._native.cells import group_keys, joined

    names = None
    if columns:
        blocks = keys.column_blocks(files, reading, [*by, *columns], in_order=True)
        names = [f"{name}_" if name in RESERVED else name for name in by]
    elif all(map(str.isdecimal, by)):
        numbers = [keys.FIELD_NUMBER.convert(number, None, None) for number in by]
        blocks = keys.field_blocks(files, reading, [*numbers, *(fields or [0])])
    else:
        raise click.UsageError("--by takes a name with --column, and otherwise a field's number")
    groups = HyperLogLogMap()
    for block in blocks:
        groups.update(group_keys(block.columns[: len(by)], names), joined(block.columns[len(by) :]))
    return groups


@click.command()
@keys.FILES
@keys.FIELDS
@keys.COLUMNS
@click.option(
    "--by",
    multiple=True,
    metavar="NAME_OR_NUMBER",
    help="Count for each value of this column or field. Repeat it for several.",
)
@click.option(
    "--save", type=TARGET, callback=replaceable, help="Save the sketch, for `probds merge`."
)
@FORMAT
@ENCODING
def count(
    files: Sequence[str],
    fields: Sequence[int],
    columns: Sequence[str],
    by: Sequence[str],
    save: Path | None,
    format: str | None,
    encoding: str | None,
) -> None:
    """Estimate the number of distinct lines or values, in all or for each group.

    The answer is PFCOUNT's, with a standard error of 0.81%. Empty values do not count. With no
    FILE, read standard input. Gzip, zstd, xz and bzip2 files are read as they are.
    """
    keys.check_choice(fields, columns)
    reading = Reading(format, encoding)
    if by:
        groups = _grouped(files, reading, fields, columns, by := list(dict.fromkeys(by)))
        if save:
            groups.save(save)
        print_table(["count", *by], group_rows(groups), numbers=1)
        return
    sketch = HyperLogLog()
    for batch in _values(files, reading, fields, columns, in_order=False):
        sketch.update(batch)
    if save:
        sketch.save(save)
    click.echo(sketch.count())


@click.command()
@keys.FILES
@keys.FIELDS
@keys.COLUMNS
@click.option("-k", type=click.IntRange(1, 100_000), default=10, show_default=True, metavar="K")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@FORMAT
@ENCODING
def top(
    files: Sequence[str],
    fields: Sequence[int],
    columns: Sequence[str],
    k: int,
    as_json: bool,
    format: str | None,
    encoding: str | None,
) -> None:
    """List the K most frequent lines or values, with their counts.

    Counts are exact up to 65,536 distinct values. Past that, a note says how far they may be too
    low. With no FILE, read standard input. Gzip, zstd, xz and bzip2 files are read as they are.
    """
    keys.check_choice(fields, columns)
    sketch = TopK(k, counters=max(_TOP_COUNTERS, 32 * k))
    for batch in _values(files, Reading(format, encoding), fields, columns, in_order=True):
        sketch.update(batch)
    ranked = sorted(
        ((key_texts(item), n) for item, n in sketch.top()), key=lambda row: (-row[1], row[0])
    )
    if as_json:
        import json

        for parts, times in ranked:
            click.echo(json.dumps({"value": parts if len(parts) > 1 else parts[0], "count": times}))
    else:
        headings = [*columns, *(f"field {field}" for field in fields)]
        header = ["count", *(headings if len(headings) > 1 else ["value"])]
        print_table(header, [(str(n), *parts) for parts, n in ranked], numbers=1)
    if sketch.max_error:
        note(f"each count may be up to {sketch.max_error:,} too low")
