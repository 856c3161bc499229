"""`probds info` and `merge`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import probds
from probds.cli.output import printable
from probds.cli.targets import TARGET, replaceable

_SAVED = click.Path(exists=True, dir_okay=False)
_MERGEABLE = (probds.HyperLogLog, probds.BloomFilter, probds.TopK)


def _facts(structure: Any) -> Iterator[tuple[str, object]]:
    yield "kind", type(structure).__name__
    match structure:
        case probds.HyperLogLog():
            yield "count", structure.count()
            yield "95% bounds", "{} to {}".format(*structure.bounds())
            yield "precision", structure.precision
            yield "form", "sparse" if structure.is_sparse else "dense"
        case probds.BloomFilter() | probds.ScalableBloomFilter():
            yield "count", structure.count()
            yield "capacity", structure.capacity
            yield (
                "error rate",
                f"{structure.error_rate:g} (now {structure.estimated_error_rate:.2g})",
            )
            yield "layout", structure.layout
            yield "layers", getattr(structure, "layers", 1)
            yield "needs rebuild", "yes" if structure.needs_rebuild else "no"
        case probds.SortedSet() | probds.GeoIndex():
            yield "members", len(structure)
        case probds.SlidingWindowLimiter() | probds.GCRALimiter():
            yield "rates", "; ".join(f"{limit}/{window:g}s" for limit, window in structure.rates)
            yield "keys", structure.key_count
        case probds.TopK():
            yield "total", structure.total
            yield "max error", structure.max_error
            yield "top", ", ".join(f"{item!r} ({count})" for item, count in structure.top(5))
    yield "memory", f"{structure.nbytes} bytes"


@click.command()
@click.argument("path", type=_SAVED)
def info(path: str) -> None:
    """Check a saved structure, and describe it."""
    for name, value in _facts(probds.load(path)):
        click.echo(f"{name + ':':<15}{printable(str(value))}")


@click.command()
@click.argument("out", type=TARGET, callback=replaceable)
@click.argument("paths", nargs=-1, required=True, type=_SAVED, metavar="PATH...")
def merge(out: Path, paths: Sequence[str]) -> None:
    """Merge saved HyperLogLogs, fixed Bloom filters or TopKs into OUT.

    OUT is replaced. To add to it, name it among the PATHs too.
    """
    merged = probds.load(paths[0])
    if not isinstance(merged, _MERGEABLE):
        raise click.ClickException(
            f"{paths[0]} holds a {type(merged).__name__}; "
            "only HyperLogLogs, fixed Bloom filters and TopKs can be merged"
        )
    for path in paths[1:]:
        try:
            merged.merge(other := probds.load(path))
        except TypeError:
            raise click.ClickException(
                f"{path} holds a {type(other).__name__}, but {paths[0]} a {type(merged).__name__}"
            ) from None
    merged.save(out)
