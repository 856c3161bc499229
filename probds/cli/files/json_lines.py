"""JSON Lines. Its columns are its keys, with dots for nested ones."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import click

from probds.cli.files.blocks import Block, Need, Table
from probds.cli.files.headings import Choose, Headings, NoColumnError, listed
from probds.cli.files.json_keys import KeyReader, parsed
from probds.cli.files.sources import Source, not_utf8

_SAMPLED_LINES = 100
_SAMPLED_DEPTH = 8
_SHORT = 1 << 18  # the json module reads that much in less time than msgspec takes to load
_LONG = 32 << 20  # likewise, msgspec and starting a process
_DOCUMENT = (
    rb"\s*(?:\[\s*(?:[{\]]|$)|\{(?:[^\n]*[\[{,])?[ \t\r]*\n)"  # an array, or a first line left open
)


class _Keys(Headings):
    """Those of the first lines. Any other may yet come."""

    def require(self, name: str) -> int:
        if (position := self.find(name)) is None:
            self.names.append(name)
        return len(self.names) - 1 if position is None else position


def _dotted(record: dict[str, Any], depth: int = _SAMPLED_DEPTH) -> Iterator[str]:
    for key, value in record.items():
        yield key
        if depth and isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _dotted(value, depth - 1))


def _sampled_keys(piece: bytes) -> list[str]:
    keys: dict[str, None] = {}
    for line in islice(piece.split(b"\n", _SAMPLED_LINES), _SAMPLED_LINES):
        with suppress(ValueError):
            keys.update(dict.fromkeys(_dotted(parsed(line))))
    return list(keys)


def _numbered(name: str, results: Iterator[tuple[Block, int]], need: Need) -> Iterator[Block]:
    first_line = 1
    try:
        for block, lines in results:
            numbers = [first_line + n for n in block.numbers] if need is Need.NUMBERS else ()
            skipped = [(first_line + number, reason) for number, reason in block.skipped]
            yield block._replace(numbers=numbers, skipped=skipped)
            first_line += lines
    except UnicodeDecodeError as error:
        raise not_utf8(name, first_line, error) from None
    except RecursionError:
        raise click.ClickException(f"{name} has a value that is nested too deeply") from None


def _results(
    source: Source, pieces: Iterator[bytes], reader: KeyReader, need: Need
) -> Iterator[tuple[Block, int]]:
    if need.is_cells_alone and source.size >= _LONG and reader.hurry():
        from probds.cli.files.json_workers import can_share, shared_results

        if can_share(source):
            yield from shared_results(source, reader)
            return
    size = 0
    for piece in pieces:
        if size < _SHORT <= (size := size + len(piece)):
            reader.hurry()
        yield reader.block(piece)


def _checked(
    name: str, blocks: Iterator[Block], unseen: dict[int, str], keys: list[str]
) -> Iterator[Block]:
    """Raise at the end if there were records, and none had a value for one of the `unseen`."""
    has_records = False
    for block in blocks:
        has_records = has_records or len(block.columns[0]) > 0
        for place, cells in enumerate(block.columns):
            if cells.null_count < len(cells):
                unseen.pop(place, None)
        yield block
    if has_records and unseen:
        lacking = NoColumnError(f"value for the key {next(iter(unseen.values()))!r}")
        raise lacking.explained(name, f"its first lines have {listed(keys)}")


def _document(name: str) -> click.ClickException:
    return click.ClickException(
        f"{name} is a JSON document, not an object on each line; convert it, "
        "as with jq -c '.[]' for an array or to_json(orient='records', lines=True) in pandas"
    )


def _may_hold_columns(piece: bytes, names: list[str]) -> bool:
    """Whether it is one object with many values under a wanted name, as pandas writes a table."""
    with suppress(ValueError):
        record = {} if b"\n" in piece.strip() else parsed(piece)
        return any(isinstance(record.get(name), dict | list) for name in names)
    return False


def read_json_lines(source: Source, pieces: Iterator[bytes], choose: Choose, need: Need) -> Table:
    first = next(pieces, b"")
    if source.format is None and re.match(_DOCUMENT, first):
        raise _document(source.name)
    keys = _sampled_keys(first)
    headings = _Keys(keys, str.casefold)
    try:
        positions = choose(headings)
    except NoColumnError as error:
        raise error.explained(source.name, f"its first lines have {listed(keys)}") from None
    names = [headings.names[position] for position in positions]
    if source.format is None and _may_hold_columns(first, names):
        if not (second := next(pieces, b"")):
            raise _document(source.name)
        first += second
    unseen = {place: name for place, name in enumerate(names) if name not in keys}
    results = _results(source, chain([first], pieces), KeyReader(names, need), need)
    blocks = _checked(source.name, _numbered(source.name, results, need), unseen, keys)
    return Table(names, blocks, "JSON objects")
