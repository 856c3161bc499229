"""The libraries of the `files` extra."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click


@contextmanager
def without_numpy() -> Iterator[None]:
    """pyarrow loads numpy if it can, which takes as long as reading three million rows."""
    is_hidden = sys.modules.setdefault("numpy", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules["numpy"]


@contextmanager
def needing_extra(why: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise click.ClickException(f'{why}, which needs pip install "probds[files]"') from None
