"""Delimited text below a fixed header: pyarrow's path must say what the csv module's does."""

from collections.abc import Iterator

import click

from fuzz import CUT
from probds.cli.files.blocks import Need
from probds.cli.files.delimited import _fast_tasks, _plain_block
from probds.cli.files.headers import Header
from probds.cli.files.text import Text


def read(pieces: list[bytes], separator: str, need: Need, *, is_fast: bool) -> object:
    text, header = Text("table", iter(pieces)), Header(["a", "b"], [1, 0], separator, "")
    try:
        if is_fast:
            blocks = [block for task in _fast_tasks(text, header, need) for block in task()]
        else:
            blocks = [_plain_block(text, header, need) for _ in iter(text.peek, b"")]
    except click.ClickException:
        return None
    rows = [
        row for block in blocks for row in zip(*(c.tolist() for c in block.columns), strict=True)
    ]
    records = [block.select(b"\1" * len(block.columns[0])) for block in blocks if block.select]
    skipped = [pair for block in blocks for pair in block.skipped]
    return list(filter(any, rows)), skipped, need is Need.RECORDS and b"".join(records)


def run(data: bytes) -> None:
    pieces = [piece + b"\n" for piece in data.split(CUT)]
    for separator in ",\t":
        for need in (Need.ORDER, Need.RECORDS):
            plain = read([b"".join(pieces)], separator, need, is_fast=False)
            assert read(pieces, separator, need, is_fast=True) == plain


def seeds() -> Iterator[bytes]:
    for text in (
        b"1,2\r\n3, 4",
        b'"1,""","2' + CUT + b'3"',
        b'1,"2\n3,4"',
        b"a,b\n,\n1,2,3",
        b'\xef\xbb\xbf"1' + CUT + b'2",3',
    ):
        yield from (text, text.replace(b",", b"\t"))
