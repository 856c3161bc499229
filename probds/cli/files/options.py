"""The arguments that all commands that read files share."""

from collections.abc import Callable
from typing import NamedTuple

import click


class Reading(NamedTuple):
    format: str | None = None
    encoding: str | None = None
    piece: int = 1 << 20
    """The bytes to read at a time."""
    shows_progress: bool = True
    room: Callable[[], int] | None = None
    """Asked before each piece is handed on, for the most bytes that it should have."""


def _known_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding such as cp1252 or utf-16") from None
    return name


FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)
FORMAT = click.option(
    "--format",
    type=click.Choice(["lines", "csv", "tsv", "raw-tsv", "jsonl", "parquet"], case_sensitive=False),
    help="For when the content leaves it open. In raw-tsv, quotes are text.",
)
ENCODING = click.option(
    "--encoding", metavar="NAME", callback=_known_encoding, help="Of the text.  [default: utf-8]"
)
