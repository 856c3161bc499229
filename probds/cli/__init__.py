"""The `probds` command. Each subcommand is imported only when it runs."""

import os
import sys
from importlib import import_module
from typing import NoReturn

import click

import probds
from probds.cli.output import printable

_MODULES = {
    "count": "streams",
    "dedupe": "streams",
    "top": "streams",
    "near": "near",
    "limit": "limit",
    "info": "saved",
    "merge": "saved",
    "serve": "serve",
    "backup": "backup",
    "bigkeys": "bigkeys",
    "module-args": "module_args",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"probds.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has all that it wants
            _discard_output()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(probds.__version__, prog_name="probds")
def _probds() -> None:
    """Count, dedupe, search and rate-limit with Redis's sketches and indexes."""


def _discard_output() -> None:
    """Without this, the interpreter would fail again when it flushes on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int = 1) -> NoReturn:
    click.echo(f"probds: {printable(' '.join(message.splitlines()))}", err=True)
    sys.exit(status)


def main() -> None:
    try:
        _probds.main(prog_name="probds", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except OSError as error:
        _discard_output()
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, MemoryError) as error:
        _fail(str(error) or "out of memory")
