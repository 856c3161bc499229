"""`probds dedupe`."""

import os
import signal
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import click

from probds import BloomFilter, ExpiringFilter, ScalableBloomFilter, load
from probds._native.column import Columns
from probds._native.lines import Lines
from probds.cli import keys
from probds.cli.files.options import ENCODING, FORMAT, Reading
from probds.cli.files.sources import each_opened
from probds.cli.output import note
from probds.cli.targets import TARGET, locked, replaceable
from probds.rates import parse_rates

if TYPE_CHECKING:
    from probds.cli.files.blocks import Block

_ERROR_RATE = 1e-6
_CAPACITY = 1 << 20
_SHORT_PIECE = 1 << 16

_Filter: TypeAlias = BloomFilter | ScalableBloomFilter | ExpiringFilter


def _seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        (rate,) = parse_rates(f"1/{text}")
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a time such as 90s, 15m, 12h or 7d") from None
    return rate.window


def _filter_for(state: Path | None, error_rate: float | None, ttl: float | None) -> _Filter:
    if state is None or not state.exists():
        rate = _ERROR_RATE if error_rate is None else error_rate
        return (
            ExpiringFilter(_CAPACITY, rate, ttl=ttl)
            if ttl
            else ScalableBloomFilter(_CAPACITY, rate)
        )
    seen = load(state)
    if not isinstance(seen, _Filter):
        raise click.ClickException(
            f"{state} holds a {type(seen).__name__}, not a Bloom filter or an expiring filter"
        )
    if error_rate not in (None, seen.error_rate):
        raise click.ClickException(
            f"{state} has the error rate {seen.error_rate}, which --error-rate cannot change"
        )
    own_ttl = seen.ttl if isinstance(seen, ExpiringFilter) else None
    if ttl not in (None, own_ttl):
        does = f"forgets after {own_ttl:.15g} s" if own_ttl else "never forgets"
        raise click.ClickException(f"{state} {does}, which --ttl cannot change; name a new state")
    return seen


def _is_stored(file: str | int) -> bool:
    return stat.S_ISREG(os.stat(file).st_mode)  # noqa: PTH116  (Path takes no descriptor)


def _write(text: bytes) -> None:
    """With no buffer, what has been written has been delivered, and nothing is left to flush."""
    if sys.platform == "win32" and sys.stdout.isatty():  # a console takes bytes in its code page
        click.echo(text.decode(errors="replace"), nl=False)
        return
    rest = memoryview(text)
    while rest:
        rest = rest[os.write(sys.stdout.fileno(), rest) :]


class _Run:
    def __init__(self, seen: _Filter) -> None:
        self._seen, self.keyless = seen, 0
        self.delivering: Callable[[], AbstractContextManager[None]] = nullcontext

    def _are_new(self, batch: Columns) -> bytes:
        seen = self._seen
        return bytes(
            seen._added(batch) if isinstance(seen, ExpiringFilter) else seen._answers(batch, True)
        )

    def pass_lines(self, files: Sequence[str], reading: Reading) -> None:
        for source in each_opened(files, reading):
            for lines in map(Lines, source.pieces()):
                with self.delivering():
                    _write(lines.select(self._are_new(lines)))

    def pass_records(self, blocks: Iterator["Block"]) -> None:
        from probds._native.cells import joined

        for block in blocks:
            assert block.select
            batch = joined(block.columns)
            with self.delivering():
                wanted = self._are_new(batch)
                if batch.null_count:  # nothing says that these are repeats
                    self.keyless += batch.null_count
                    wanted = bytes(
                        new or not key for new, key in zip(wanted, batch.tolist(), strict=True)
                    )
                _write(block.select(wanted))

    def pass_tables(self, files: Sequence[str], reading: Reading, columns: Sequence[str]) -> None:
        from probds.cli.files.blocks import Need
        from probds.cli.files.tables import read_tables

        first = None
        for name, table in read_tables(files, reading, columns, Need.RECORDS):
            if first is None:
                first = name, table.layout
                _write(table.heading)
            elif table.layout != first[1]:
                raise click.ClickException(
                    f"{name} has {table.layout}, but {first[0]} {first[1]}, so their records "
                    "cannot be printed together; run them one by one, with --state"
                )
            self.pass_records(table.blocks)

    def pass_all(
        self, files: Sequence[str], reading: Reading, fields: Sequence[int], columns: Sequence[str]
    ) -> None:
        if columns:
            self.pass_tables(files, reading, columns)
        elif fields:
            self.pass_records(keys.field_blocks(files, reading, fields))
        else:
            self.pass_lines(files, reading)
        if self.keyless:
            note(f"records with an empty key were all printed: {self.keyless:,}")


@click.command()
@keys.FILES
@keys.FIELDS
@keys.COLUMNS
@click.option(
    "--state", type=TARGET, callback=replaceable, help="Remember the lines here from run to run."
)
@click.option(
    "--ttl", metavar="TIME", callback=_seconds, help="Forget a line after this long, such as 7d."
)
@click.option(
    "--error-rate",
    type=click.FloatRange(1e-30, 1, max_open=True),
    metavar="P",
    help="The chance of dropping a new line.  [default: 1e-6]",
)
@FORMAT
@ENCODING
def dedupe(
    files: Sequence[str],
    fields: Sequence[int],
    columns: Sequence[str],
    state: Path | None,
    ttl: float | None,
    error_rate: float | None,
    format: str | None,
    encoding: str | None,
) -> None:
    """Print each line, or each record with a new key, the first time it is seen.

    Lines are remembered in a filter, in about five bytes each. It never lets a repeat through, but
    it may drop a new line, by default at a rate of 1e-6.

    The state is saved at the end, on Ctrl-C, SIGTERM and SIGHUP, and now and then while a stream
    runs. No line is remembered that was not delivered.
    """
    keys.check_choice(fields, columns)
    reading = Reading(format, encoding, shows_progress=not sys.stdout.isatty())
    if state is None:
        _Run(_filter_for(None, error_rate, ttl)).pass_all(files, reading, fields, columns)
        return
    from probds.cli.checkpoints import Checkpoints, StoppedError
    from probds.cli.pipes import output_pipe

    has_stored_output, pipe = _is_stored(sys.stdout.fileno()), output_pipe()
    if not has_stored_output:  # a signal cannot be obeyed in the middle of a piece
        reading = reading._replace(room=pipe.room if pipe else lambda: _SHORT_PIECE)
    inputs = (sys.stdin.fileno() if path == "-" else path for path in files or ["-"])
    # A run from files to a file that failed is simply run again, and must print everything again.
    is_periodic = not (has_stored_output and all(map(_is_stored, inputs)))
    try:
        with locked(state):
            run = _Run(seen := _filter_for(state, error_rate, ttl))
            checkpoints = Checkpoints(seen, state, pipe, is_periodic=is_periodic)
            run.delivering = checkpoints.delivering
            with checkpoints.running():
                run.pass_all(files, reading, fields, columns)
    except StoppedError as stop:
        signal.raise_signal(stop.number)  # to end as it would have ended us
