"""Parquet, through pyarrow. Only the wanted columns are read, a batch at a time."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, zip_longest
from typing import Any

import click
import pyarrow as pa
from pyarrow import parquet

from probds._native.cells import Cells, column_cells, value_cells
from probds._native.threads import thread_limit
from probds.cli.files.blocks import Block, Need, Table
from probds.cli.files.headings import Choose, Headings, NoColumnError, listed
from probds.cli.files.sources import Source
from probds.cli.files.spelling import spell, within_json
from probds.cli.files.threads import read_ahead

_BATCH = 1 << 14
_BATCH_OF_RECORDS = 1 << 12
_BATCH_BYTES = 1 << 20
_SAMPLED_ROWS = 256

_Path = tuple[str, ...]


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, KeyError, OSError, OverflowError, UnicodeDecodeError) as error:
        raise click.ClickException(f"{name} cannot be read as Parquet: {error}") from None


def _paths(fields: Iterable[Any]) -> Iterator[_Path]:
    for field in fields:
        yield (field.name,)
        if pa.types.is_struct(field.type):
            yield from ((field.name, *path) for path in _paths(field.type))


def _column(batch: Any, path: _Path) -> Any:
    column = batch.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]  # with the parent's nulls
    return column


def _values(column: Any) -> list[Any]:
    if pa.types.is_float32(column.type):  # or 0.1 would be 0.10000000149011612
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_temporal(column.type):
        with suppress(TypeError):
            return [text.decode() or None for text in column_cells(column).tolist()]
    values: list[Any] = column.to_pylist(maps_as_pydicts="lossy")
    return values


def _cells(column: Any) -> Cells:
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.string())
    elif pa.types.is_float64(column.type):
        with suppress(pa.ArrowInvalid):  # pandas saves integers so, if any is missing
            column = column.cast(pa.int64())
    try:
        return column_cells(column)
    except TypeError:
        return value_cells(_values(column), spell)


def _as_json(batch: Any, wanted: bytes) -> bytes:
    flags = pa.Array.from_buffers(pa.uint8(), len(wanted), [None, pa.py_buffer(wanted)])
    rows = batch.filter(flags.cast(pa.bool_()))
    encode = json.JSONEncoder(
        ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=spell
    ).encode
    names, lines = batch.schema.names, []
    for row in zip(*map(_values, rows.columns), strict=True):
        record = dict(zip(names, row, strict=True))
        try:
            lines.append(encode(record) + "\n")
        except (ValueError, TypeError):
            lines.append(encode(within_json(record)) + "\n")
    return "".join(lines).encode()


def _open(stream: Any, metadata: Any = None) -> Any:
    return parquet.ParquetFile(
        stream,
        metadata=metadata,
        buffer_size=1 << 18,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Spark's; as nanoseconds, the year 9999 would wrap
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )


def _rows_that_fit(file: Any, groups: range, columns: list[str] | None) -> int:
    """Go by the first rows. Asked about a damaged column's size, pyarrow aborts the process."""
    for first in file.iter_batches(_SAMPLED_ROWS, groups, columns, use_threads=False):
        return 1 + _BATCH_BYTES * len(first) // (1 + int(first.get_total_buffer_size()))
    return _BATCH


def _blocks(
    source: Source, file: Any, groups: range, paths: list[_Path], need: Need
) -> Iterator[Block]:
    is_whole, first_row = need is Need.RECORDS, 1
    columns = None if is_whole else list(dict.fromkeys(map(".".join, paths)))
    with _explained(source.name):
        size = min(
            _BATCH_OF_RECORDS if is_whole else _BATCH, _rows_that_fit(file, groups[:1], columns)
        )
        for group in groups:
            for batch in file.iter_batches(size, [group], columns, use_threads=False):
                cells = [_cells(_column(batch, path)) for path in paths]
                yield Block(
                    cells, range(first_row, first_row + len(batch)), partial(_as_json, batch)
                )
                first_row += len(batch)
            source.advance(source.size // file.num_row_groups)


def read_parquet(source: Source, choose: Choose, need: Need) -> Table:
    if source.offset != 0:
        raise click.ClickException(
            f"{source.name} is Parquet, which is read from its end, so not through a pipe or a "
            "compressor; save it as a plain file"
        )
    pa.set_memory_pool(pa.system_memory_pool())  # the default keeps tens of MB for each thread
    with _explained(source.name):
        file = _open(stream := pa.PythonFile(source.file, "r"))
        paths = list(_paths(file.schema_arrow))
    headings = Headings(map(".".join, paths))
    try:
        positions = choose(headings)
    except NoColumnError as error:
        raise error.explained(source.name, f"it is Parquet with {listed(headings.names)}") from None
    chosen, groups = [paths[position] for position in positions], range(file.num_row_groups)
    turns = thread_limit() if need is Need.ANY_ORDER else 1
    shares = [
        read_ahead(_blocks(source, _open(stream, file.metadata), groups[turn::turns], chosen, need))
        for turn in range(turns)
    ]
    blocks = filter(None, chain.from_iterable(zip_longest(*shares)))
    return Table([headings.names[position] for position in positions], blocks, "JSON objects")
