"""`probds count`, `dedupe` and `top`: one pass over lines, in the memory of a sketch."""

import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from probds import BloomFilter, HyperLogLog, ScalableBloomFilter, TopK, load
from probds._native.items import item_bytes
from probds._native.lines import Lines
from probds.cli.output import Skipped, note, print_table
from probds.cli.sources import FILE, name_of, whole_lines
from probds.cli.tables import read_table
from probds.cli.targets import TARGET, locked, replaceable

_DEDUPE_RATE = 1e-6
_DEDUPE_CAPACITY = 1 << 20
_TOP_COUNTERS = 1 << 16

_FILES = click.argument("files", nargs=-1, type=FILE, metavar="[FILE]...")
_FIELD = click.option(
    "--field",
    type=click.IntRange(1, 1 << 30),
    metavar="N",
    help="Take the Nth field between blanks, from 1, as awk does.",
)
_COLUMN = click.option("--column", metavar="NAME", help="Take this column of a CSV file.")


def _values(files: Sequence[str], field: int | None, column: str | None) -> Iterator[Any]:
    """Yield batches of the lines, fields or cells that are not empty."""
    if field and column is not None:
        raise click.UsageError("choose one of --field and --column")
    for path in files or ["-"]:
        if column is None:
            has_text = has_values = False
            for text in whole_lines(path):
                yield (lines := Lines(text, field or 0, True))
                has_text, has_values = has_text or not text.isspace(), has_values or len(lines) > 0
            if has_text and not has_values:
                raise click.ClickException(
                    f"no line of {name_of(path)} has a field {field}; for a CSV file, use --column"
                )
            continue
        with read_table(path, {f"column {column!r}": [column]}) as table:
            position, skipped, used = table.column([column]) or 0, Skipped(name_of(path)), 0
            cells = filter(None, (row[position].strip() for _, row in table.aligned_rows(skipped)))
            while batch := list(itertools.islice(cells, 8192)):
                used += len(batch)
                yield batch
        skipped.report(used=used)


@click.command()
@_FILES
@_FIELD
@_COLUMN
@click.option(
    "--save", type=TARGET, callback=replaceable, help="Save the sketch, for `probds merge`."
)
def count(files: Sequence[str], field: int | None, column: str | None, save: Path | None) -> None:
    """Estimate the number of distinct lines or values.

    The answer is PFCOUNT's, with a standard error of 0.81%. Empty values do not count. With no
    FILE, read standard input. Gzip files are read as they are.
    """
    sketch = HyperLogLog()
    for batch in _values(files, field, column):
        sketch.update(batch)
    if save:
        sketch.save(save)
    click.echo(sketch.count())


@click.command()
@_FILES
@_FIELD
@_COLUMN
@click.option("-k", type=click.IntRange(1, 100_000), default=10, show_default=True, metavar="K")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def top(files: Sequence[str], field: int | None, column: str | None, k: int, as_json: bool) -> None:
    """List the K most frequent lines or values, with their counts.

    Counts are exact up to 65,536 distinct values. Past that, a note says how far they may be too
    low. With no FILE, read standard input. Gzip files are read as they are.
    """
    sketch = TopK(k, counters=max(_TOP_COUNTERS, 32 * k))
    for batch in _values(files, field, column):
        sketch.update(batch)
    ranked = [(item_bytes(item).decode(errors="backslashreplace"), n) for item, n in sketch.top()]
    if as_json:
        for value, times in ranked:
            click.echo(json.dumps({"value": value, "count": times}))
    else:
        print_table(["count", "value"], [(str(n), value) for value, n in ranked], numbers=1)
    if sketch.max_error:
        note(f"each count may be up to {sketch.max_error:,} too low")


def _filter_for(state: Path | None, rate: float | None) -> BloomFilter | ScalableBloomFilter:
    if state is None or not state.exists():
        return ScalableBloomFilter(_DEDUPE_CAPACITY, _DEDUPE_RATE if rate is None else rate)
    seen = load(state)
    if not isinstance(seen, BloomFilter | ScalableBloomFilter):
        raise click.ClickException(f"{state} holds a {type(seen).__name__}, not a Bloom filter")
    if rate not in (None, seen.error_rate):
        raise click.ClickException(
            f"{state} has the error rate {seen.error_rate}, which --error-rate cannot change"
        )
    return seen


@click.command()
@_FILES
@click.option(
    "--state", type=TARGET, callback=replaceable, help="Remember the lines here from run to run."
)
@click.option(
    "--error-rate",
    type=click.FloatRange(1e-30, 1, max_open=True),
    metavar="P",
    help="The chance of dropping a new line.  [default: 1e-6]",
)
def dedupe(files: Sequence[str], state: Path | None, error_rate: float | None) -> None:
    """Print each line the first time it is seen.

    Lines are remembered in a Bloom filter, in about five bytes each. It never lets a repeat
    through, but it may drop a new line, by default at a rate of 1e-6.

    The state is saved at the end, and on Ctrl-C while waiting for input. After a failure or a
    closed pipe it stays as it was, so no line is remembered that was not delivered.
    """
    click.get_current_context().with_resource(locked(state))
    seen, output = _filter_for(state, error_rate), sys.stdout.buffer
    all_delivered = True
    try:
        for path in files or ["-"]:
            for text in whole_lines(path, progress=not output.isatty()):
                lines, all_delivered = Lines(text), False
                output.write(lines.select(bytes(seen._answers(lines, True))))
                output.flush()
                all_delivered = True
    except KeyboardInterrupt:
        if state and all_delivered:
            seen.save(state)
        raise
    if state:
        seen.save(state)
