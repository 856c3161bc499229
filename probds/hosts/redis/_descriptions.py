"""Commands and value types in the terms of a Redis server."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from probds.commands import FAST, Command, Key, ValueType
from probds.commands.binding import is_raw
from probds.commands.command import Trait

SHARED_TYPE = "probds-py"
"""The data type of values that cannot have one of their own. Saved files hold these names."""


class Keys(NamedTuple):
    """Keys from the word `first`: just that one if `last` is 0, and to the end if it is -1."""

    first: int
    last: int
    step: int
    written: bool


class Description(NamedTuple):
    """What a server is told of one command as it is registered."""

    name: str
    arity: int
    flags: str
    categories: str
    keys: list[Keys]
    summary: str
    complexity: str = "O(1)"
    is_plain: bool = False
    """Whether the handler takes just the words after the name, as they are."""
    may_write: bool = True


def internal(name: bytes, arity: int, summary: str) -> Description:
    return Description(name.decode(), arity, "write", "write slow", [Keys(1, 0, 1, True)], summary)


def describe(name: str, command: Command) -> Description:
    fast, caches = FAST in command.flags, Trait.CACHES in command.flags
    flags = {
        "write": command.writes,
        "readonly": not command.writes,
        "may-replicate": caches,
        "deny-oom": command.grows,
        "fast": fast,
        "getkeys-api": command.movable_keys,
    }
    return Description(
        name,
        command.arity,
        " ".join(flag for flag, applies in flags.items() if applies),
        f"{'write' if command.writes else 'read'} {'fast' if fast else 'slow'}",
        [] if command.movable_keys else list(fixed_keys(command)),
        command.summary,
        command.complexity,
        command.arity == len(command.grammar.args) + 1 and all(map(is_raw, command.grammar.args)),
        command.writes or caches,
    )


def fixed_keys(command: Command) -> Iterator[Keys]:
    for position, argument in enumerate(command.grammar.args, len(command.words)):
        for key in argument.walk():
            if isinstance(key, Key):
                last, step = (0, 1) if key is argument else (-1, len(argument.parts()))
                yield Keys(position, last, step, command.writes and not key.read_only)


def data_types(kinds: Iterable[ValueType[Any]], *, own_names: bool) -> dict[str, list[object]]:
    """Group value types by the server's name for them, which must have just nine characters."""
    grouped: dict[str, list[object]] = {SHARED_TYPE: []}
    for kind in kinds:
        fits = own_names and re.fullmatch(r"[\w-]{1,9}", kind.name, re.ASCII)
        grouped.setdefault(kind.name.ljust(9, "-") if fits else SHARED_TYPE, []).append(kind)
    return grouped
