"""What the reader of each format yields."""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from probds._native.cells import Cells


class Need(enum.Enum):
    """What a command wants beside the cells. The less, the faster a reader can be."""

    ANY_ORDER = enum.auto()
    ORDER = enum.auto()
    NUMBERS = enum.auto()
    RECORDS = enum.auto()
    """Also, each as soon as it has arrived."""

    @property
    def is_cells_alone(self) -> bool:
        return self in (Need.ANY_ORDER, Need.ORDER)


class Block(NamedTuple):
    """Some records of a file."""

    columns: list[Cells]
    numbers: Sequence[int] = ()
    """Each record's line, or row in Parquet, for Need.NUMBERS."""
    select: Callable[[bytes], bytes] | None = None
    """Joins the records whose byte in its argument is set, for Need.RECORDS."""
    skipped: Sequence[tuple[int, str]] = ()
    """The lines that were left out, and why."""


class Table(NamedTuple):
    headings: list[str]
    """Of the chosen columns, as the file spells them."""
    blocks: Iterator[Block]
    layout: str
    """The same for files whose records can stand under one heading."""
    heading: bytes = b""
