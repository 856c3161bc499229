"""The names and Arrow types of a map's key columns, as its first table or array had them.

They are saved as JSON. A type is a dict of:

format      Arrow's format string; for a dictionary, that of its indices
metadata    the field's, if it has any, in Latin-1
values      for a dictionary: the type of its values
is_ordered  for a dictionary
categories  for an ordered one: its values' spellings, in Latin-1
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

ArrowType: TypeAlias = dict[str, Any]

RESERVED = ("count", "sketch")


class KeyColumn(NamedTuple):
    name: str | None
    type: ArrowType | None


KeyColumns: TypeAlias = tuple[KeyColumn, ...]


def described(
    names: Sequence[str] | None, types: Sequence[ArrowType | None] | None
) -> KeyColumns | None:
    """The columns of a batch of keys. Python objects have neither names nor types."""
    if types is None:
        return None
    for arrow_type in filter(None, types):
        if arrow_type.get("metadata", {}).get("ARROW:extension:name") == "pandas.period":
            raise TypeError(
                "a pandas Period would be a bare number as a key; "
                "pass series.dt.start_time or series.astype(str)"
            )
    _check_names(names or ())
    return tuple(KeyColumn(*pair) for pair in zip_longest(names or (), types))


def _check_names(names: Sequence[str]) -> None:
    seen: set[str] = set()
    for name in names:
        name.encode()  # Arrow needs it to have UTF-8
        if name in RESERVED:
            raise ValueError(
                f"a key column cannot be named {name!r}, as to_arrow's own is; rename it"
            )
        if name in seen:
            raise ValueError(f"two key columns are named {name!r}; rename or drop one")
        seen.add(name)


def agreed(ours: KeyColumns | None, theirs: KeyColumns | None) -> KeyColumns | None:
    """What a map knows after it takes further keys. It keeps the first names and types."""
    if ours is None or theirs is None:
        return ours or theirs
    names = [[column.name for column in columns] for columns in (ours, theirs)]
    if None not in names[0] + names[1] and names[0] != names[1]:
        raise ValueError(
            f"the map's key columns are {names[0]}, not {names[1]}; "
            "select or rename them to match, in that order"
        )
    if len(ours) != len(theirs):
        raise ValueError(f"the map's keys have {len(ours)} columns, not {len(theirs)}")
    return tuple(
        KeyColumn(other.name if one.name is None else one.name, one.type or other.type)
        for one, other in zip(ours, theirs, strict=True)
    )


def names_of(columns: KeyColumns | None, width: int) -> list[str]:
    names = [column.name for column in columns or () if column.name is not None]
    return names or (["key"] if width <= 1 else [f"key_{place}" for place in range(width)])


def dump(columns: KeyColumns | None) -> bytes:
    import json

    return json.dumps(columns or (), separators=(",", ":")).encode()


def restore(data: bytes, width: int) -> KeyColumns | None:
    """Raise ValueError unless there is a column for each part, or none. Types are not checked."""
    import json

    try:
        pairs = [(name, arrow_type) for name, arrow_type in json.loads(data.decode())]
    except (TypeError, RecursionError):
        raise ValueError("its key columns are damaged") from None
    names = [name for name, _ in pairs if name is not None]
    if (
        len(pairs) not in (0, width)
        or len(names) not in (0, width)
        or not all(isinstance(name, str) for name in names)
        or not all(isinstance(arrow_type, dict | None) for _, arrow_type in pairs)
    ):
        raise ValueError("its key columns are damaged")
    _check_names(names)
    return tuple(KeyColumn(*pair) for pair in pairs) or None
