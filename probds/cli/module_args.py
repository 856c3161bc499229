"""`probds module-args`."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

import click

from probds.commands.command import RESERVED_MODULES
from probds.hosts import redis
from probds.hosts._external import external_table
from probds.hosts.redis._settings import DEFAULT_MODULES

NEEDS_QUOTES = re.compile(r"""[\s"']""")


def import_paths(sources: list[str]) -> list[Path]:
    """Return the directories of imported modules that a server's Python would not look in."""
    found = []
    for source in sources:
        package = sys.modules.get(re.split(r"[.:]", source)[0])
        if source in RESERVED_MODULES or package is None or package.__name__ == "probds":
            continue
        for place in getattr(package, "__path__", None) or [package.__file__]:
            if (root := Path(str(place)).parent).name not in ("site-packages", "dist-packages"):
                found.append(root)
    return found


@click.command("module-args")
@click.option("--load", multiple=True, metavar="IMPORT.PATH", help="Also load this module.")
@click.option(
    "--without", multiple=True, type=click.Choice(DEFAULT_MODULES), help="Leave this module out."
)
@click.option("--prefix", default="", help="Put this before every command's name, such as PY.")
@click.option(
    "--path",
    "paths",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Also look for modules in this directory.",
)
def module_args(
    load: tuple[str, ...], without: tuple[str, ...], prefix: str, paths: tuple[Path, ...]
) -> None:
    """Print the arguments that load probds into Redis or Valkey.

    \b
        redis-server --loadmodule $(probds module-args)
    """
    defaults = [name for name in DEFAULT_MODULES if name not in without]
    sources = list(dict.fromkeys([*defaults, *load]))
    given = [path.absolute() for path in paths]
    if load:
        sys.path += [*map(str, given), str(Path.cwd())]
    try:
        external_table(sources, prefix)  # a mistake is better met here than in the server's log
        words = redis.module_args(
            sources, prefix=prefix, paths=dict.fromkeys([*given, *import_paths(sources)])
        )
    except (ImportError, OSError, SyntaxError, ValueError) as error:
        raise click.ClickException(str(error)) from error
    if any(map(NEEDS_QUOTES.search, words)):
        click.echo(
            "A path needs quotes, which $(...) does not honour. "
            "Put this line after `loadmodule` in the server's configuration file.",
            err=True,
        )
    click.echo(" ".join(map(quoted, words)))


def quoted(word: str) -> str:
    return json.dumps(word, ensure_ascii=False) if NEEDS_QUOTES.search(word) else word
