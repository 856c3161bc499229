"""The `probds` command. Each subcommand is imported only when it runs."""

import errno
import gc
import io
import os
import stat
import sys
from importlib import import_module
from typing import NoReturn

import click

import probds
from probds.cli.output import note, printable

_MODULES = {
    "count": "streams",
    "dedupe": "dedupe",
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
# Scripts start these with defaults, and append their own callers' flags.
_OVERRIDABLE = ("serve", "backup", "bigkeys", "module-args")


def _repeated_flags(command: click.Command, args: list[str]) -> list[str]:
    """Return those of which click would keep only the last value."""
    options = [one for one in command.params if isinstance(one, click.Option) and not one.is_flag]
    repeatable = click.Command(
        None,
        params=[click.Option([*one.opts, f"_{i}"], multiple=True) for i, one in enumerate(options)],
        add_help_option=False,
    )
    given = repeatable.make_context(
        None, list(args), resilient_parsing=True, ignore_unknown_options=True
    ).params
    return [
        one.opts[0]
        for i, one in enumerate(options)
        if not one.multiple and len(set(given[f"_{i}"] or ())) > 1
    ]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"probds.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        for flag in _repeated_flags(command, rest) if command else ():
            if name not in _OVERRIDABLE:
                raise click.UsageError(f"{flag} takes one value, and was given several")
            note(f"{flag} was given several values; the last counts")
        return name, command, rest

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except OSError as error:
            if not _is_broken_pipe(error):
                raise
            _discard_output()  # the reader has all that it wants


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(probds.__version__, prog_name="probds")
def _probds() -> None:
    """Count, dedupe, search and rate-limit with Redis's sketches and indexes."""


def _is_broken_pipe(error: OSError) -> bool:
    if sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None:
        return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)  # Windows says no more
    return isinstance(error, BrokenPipeError)


def _discard_output() -> None:
    """Without this, the interpreter would fail again when it flushes on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int = 1) -> NoReturn:
    click.echo(f"probds: {printable(' '.join(message.splitlines()))}", err=True)
    sys.exit(status)


def main() -> None:
    gc.freeze()  # or the way out would search all that was imported, for some milliseconds
    if sys.platform == "win32":  # or a pipe or a file would get the ANSI code page, and CR LF
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")
    try:
        _probds.main(prog_name="probds", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        import signal

        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C would print a traceback
        sys.exit(130)
    except OSError as error:
        _discard_output()
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, MemoryError) as error:
        _fail(str(error) or "out of memory")
