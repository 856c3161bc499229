"""Finding columns by name."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import click


class NoColumnError(Exception):
    """What a header lacks, to follow "has no", and any advice."""

    def explained(self, name: str, instead: str) -> click.ClickException:
        lacking, *advice = self.args
        return click.ClickException("; ".join([f"{name} has no {lacking}", instead, *advice]))


def normalized(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold())) or name.strip()


def listed(names: Iterable[str]) -> str:
    return ", ".join(names)[:200]


class Headings:
    """The names of a file's columns. Those that `fold` makes equal match."""

    def __init__(self, names: Iterable[str], fold: Callable[[str], str] = normalized) -> None:
        self.names, self._fold = list(names), fold

    def find(self, *names: str) -> int | None:
        """Return the position of the first of these that there is."""
        folded = list(map(self._fold, self.names))
        for name in names:
            found = [i for i, title in enumerate(self.names) if title == name]
            wanted = self._fold(name)
            found = found or [i for i, title in enumerate(folded) if title == wanted]
            if len(found) > 1:
                raise click.ClickException(f"the header has {len(found)} columns called {name!r}")
            if found:
                return found[0]
        return None

    def require(self, name: str) -> int:
        if (position := self.find(name)) is None:
            raise NoColumnError(f"column {name!r}")
        return position


Choose: TypeAlias = Callable[[Headings], Sequence[int]]
"""Gives the positions of the columns that a command reads, or raises NoColumnError."""
