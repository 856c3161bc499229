"""Taking named values out of lines of JSON. The json module decides what a line says.

msgspec, if it is there, reads the lines that it can, and builds only the values that are wanted.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

from probds._native.cells import value_cells
from probds._native.lines import Lines, braced_lines
from probds.cli.files.blocks import Block, Need
from probds.cli.files.spelling import spell

_MAX_DOTS = 6  # each doubles the ways in which a name can be nested
_BLANKS = b" \t\r"

_Path = tuple[str, ...]


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Yield a key and the name within it, for each dot, the longest key first."""
    return ((name[:at], name[at + 1 :]) for at in reversed(range(len(name))) if name[at] == ".")


def _paths(name: str) -> Iterator[_Path]:
    """A dot may be part of a key, or lead into an object."""
    yield (name,)
    yield from ((key, *path) for key, rest in _splits(name) for path in _paths(rest))


def _value_at(record: Any, name: str) -> Any:
    if not isinstance(record, dict):
        return None
    if (value := record.get(name)) is not None:
        return value
    inner = (_value_at(record[key], rest) for key, rest in _splits(name) if key in record)
    return next((value for value in inner if value is not None), None)


def parsed(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line.decode().removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg}: column {error.colno})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    return record


def _attribute(key: str) -> str:
    return sys.intern(f"key_{key.encode().hex()}")


def _struct(paths: Sequence[_Path]) -> Any:
    """Return a type with these paths alone. It is a ValueError if one leads into another."""
    import msgspec

    fields: list[tuple[str, Any, None]] = []
    for key in (keys := dict.fromkeys(path[0] for path in paths)):
        inner = [path[1:] for path in paths if path[0] == key]
        if any(inner) and not all(inner):
            raise ValueError(f"{key!r} is wanted whole and in part")
        kind = _struct(inner) | str | int | float | bool | list | None if all(inner) else Any
        fields.append((_attribute(key), kind, None))
    return msgspec.defstruct(
        "Keys", fields, rename={_attribute(key): key for key in keys}, gc=False
    )


def _values_at(records: list[Any], paths: list[_Path]) -> list[Any]:
    """Like `_value_at`, for each of the structs."""
    found: list[Any] | None = None
    for path in paths:
        values = records
        for key in path:
            values = list(map(getattr, values, repeat(_attribute(key)), repeat(None)))
        if values[:1] == [None] and values.count(None) == len(values):
            continue
        pairs = zip(found or (), values, strict=False)
        found = [other if one is None else one for one, other in pairs] or values
    return found or [None] * len(records)


class KeyReader:
    def __init__(self, names: Sequence[str], need: Need) -> None:
        self.names, self._need = names, need
        self._decoder: Any = None

    def hurry(self) -> bool:
        """Turn to msgspec, and return whether that was possible."""
        if self._decoder is None and all(name.count(".") <= _MAX_DOTS for name in self.names):
            with suppress(ImportError, ValueError):
                import msgspec

                self._paths = [list(_paths(name)) for name in self.names]
                every_path = [path for paths in self._paths for path in paths]
                self._decoder = msgspec.json.Decoder(_struct(every_path))
                self._refusals = msgspec.MsgspecError, RecursionError
        return self._decoder is not None

    def block(self, piece: bytes) -> tuple[Block, int]:
        """Return its records, with line numbers from 0, and how many lines it has."""
        if not piece.isascii():
            piece.decode()  # msgspec checks only what it keeps
        # decode_lines would also take an object of two lines, or two on a line.
        if self._decoder and self._need.is_cells_alone and (lines := braced_lines(piece)) >= 0:
            with suppress(*self._refusals):
                if len(records := self._decoder.decode_lines(piece)) == lines:
                    return Block(self._cells(records)), lines
        split = piece.split(b"\n")[:-1]
        if self._decoder:
            with suppress(*self._refusals):
                records = list(map(self._decoder.decode, split))
                block = Block(self._cells(records), range(len(split)), self._select([piece]))
                return block, len(split)
        return self._line_by_line(split), len(split)

    def _select(self, parts: Iterable[bytes]) -> Callable[[bytes], bytes] | None:
        return Lines(b"".join(parts)).select if self._need is Need.RECORDS else None

    def _cells(self, records: list[Any]) -> list[Any]:
        return [value_cells(_values_at(records, paths), spell) for paths in self._paths]

    def _line_by_line(self, lines: list[bytes]) -> Block:
        structs, numbers, skipped = [], list[int](), []
        others: dict[int, dict[str, Any]] = {}
        for number, line in enumerate(lines):
            struct = None
            if self._decoder:
                try:
                    struct = self._decoder.decode(line)
                except self._refusals:  # the json module also takes NaN, which it writes
                    struct = None
            if struct is None:
                try:
                    if not line.strip(_BLANKS):
                        continue
                    others[len(numbers)] = parsed(line)
                except ValueError as error:
                    skipped.append((number, str(error)))
                    continue
            structs.append(struct)
            numbers.append(number)
        columns = []
        for place, name in enumerate(self.names):
            values = _values_at(structs, self._paths[place] if self._decoder else [])
            for row, record in others.items():
                values[row] = _value_at(record, name)
            columns.append(value_cells(values, spell))
        kept = (lines[number] + b"\n" for number in numbers)
        return Block(columns, numbers, self._select(kept), skipped)
