"""`probds info` and `merge`."""

from collections.abc import Sequence
from pathlib import Path

import click

import probds
from probds._key_columns import names_of
from probds.cli.groups import group_rows
from probds.cli.output import print_table, printable
from probds.cli.targets import TARGET, replaceable
from probds.storage import is_shared_file, plurals_with

_SAVED = click.Path(exists=True, dir_okay=False)


@click.command()
@click.argument("path", type=_SAVED)
@click.option("--groups", is_flag=True, help="Instead, print a map's counts, as `count --by` does.")
def info(path: str, groups: bool) -> None:
    """Check a saved structure or a shared file, and describe it."""
    if is_shared_file(path):
        from probds.shared._file import open_any

        found = open_any(path)
    else:
        found = probds.load(path)
    if groups:
        if not isinstance(found, probds.HyperLogLogMap):
            raise click.ClickException(
                f"{path} holds a {type(found).__name__}, which has no groups"
            )
        print_table(
            ["count", *names_of(found._columns, found._width)], group_rows(found), numbers=1
        )
        return
    facts = {"kind": type(found).__name__, **found._describe(), "memory": f"{found.nbytes} bytes"}
    for name, value in facts.items():
        click.echo(f"{name + ':':<15}{printable(str(value))}")


@click.command(
    help=f"Merge saved structures of one kind into OUT.\n\n{plurals_with('_merges')} merge. "
    "OUT is replaced. To add to it, name it among the PATHs too.",
)
@click.argument("out", type=TARGET, callback=replaceable)
@click.argument("paths", nargs=-1, required=True, type=_SAVED, metavar="PATH...")
def merge(out: Path, paths: Sequence[str]) -> None:
    merged = probds.load(paths[0])
    if not merged._merges:
        raise click.ClickException(
            f"{paths[0]} holds a {type(merged).__name__}; "
            f"only {plurals_with('_merges')} can be merged"
        )
    for path in paths[1:]:
        try:
            merged.merge(other := probds.load(path))
        except TypeError:
            raise click.ClickException(
                f"{path} holds a {type(other).__name__}, but {paths[0]} a {type(merged).__name__}"
            ) from None
    merged.save(out)
