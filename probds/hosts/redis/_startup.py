"""What the loader calls once Python runs inside the server."""

from __future__ import annotations

import logging
import os
import platform
import sys
from typing import Any

from probds._native import module_api, module_commands, module_keys, module_values
from probds._native.memory import allocated
from probds.commands import STRING, WRONG_TYPE, ZSET, CommandError, CommandTable, ValueType
from probds.commands.context import make_zset
from probds.commands.engine import failure_reply
from probds.commands.errors import OUT_OF_MEMORY
from probds.commands.saving import why_unsavable
from probds.commands.table import find_module
from probds.hosts import __version__
from probds.hosts._external import external_table
from probds.hosts.redis._descriptions import data_types, describe, internal
from probds.hosts.redis._settings import Settings

log = logging.getLogger("probds")


class ServerLog(logging.Handler):
    """Sends Python's log records to the server's log."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write a record, a line at a time."""
        level = b"warning" if record.levelno >= logging.WARNING else b"notice"
        try:
            for line in self.format(record).splitlines():
                module_api.log(level, line.encode(errors="backslashreplace"))
        except Exception:
            self.handleError(record)


SERVER_LOG = ServerLog()


def start(context: object, words: list[str]) -> None:
    """Register the modules that the arguments name. The loader logs an exception as a refusal."""
    module_api.initialise(context, info_fields)
    logging.getLogger().addHandler(SERVER_LOG)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or numpy starts threads that only idle

    settings = Settings.parse(words)
    table = load_modules(settings)
    module_keys.configure(
        string=STRING,
        zset=ZSET,
        sorted_set=make_zset,
        wrong_type=WRONG_TYPE,
        reserve=require_room,
        check=require_savable,
    )
    module_commands.register_commands(
        context,
        [(command, describe(name, command)) for name, command in table.items()],
        replay=internal(module_commands.REPLAY, -4, "Internal: repeat a write at its own time."),
        load=internal(module_commands.LOAD, 4, "Internal: restore a value from a rewritten AOF."),
        on_failure=failure_reply,
    )
    kinds = [kind for module in table.modules.values() for kind in module.types]
    # A prefix means that another module has our commands' names, and so perhaps our types' too.
    named = data_types(kinds, own_names=not settings.prefix)
    module_values.register_types(context, named, module_commands.LOAD)
    log.info("version %s serves %s", __version__, ", ".join(table.modules))
    module_values.start_freeing(context)
    module_api.subscribe_to_event_loop(context)


def load_modules(settings: Settings) -> CommandTable:
    sys.path += [path for path in settings.paths if path not in sys.path]
    for source in settings.modules:
        try:
            find_module(source)
        except ImportError as error:
            advice = f"install it for {sys.executable}, or give its directory as path="
            raise ImportError(f"{error}; {advice}") from error
        except BaseException as error:
            log.exception("importing %s raised", source)
            raise ImportError(f"module {source} failed as it was imported: {error!r}") from error
    return external_table(settings.modules, settings.prefix)


def require_room(size: int) -> None:
    """Refuse what could never fit. Like a native command, one may pass a limit that evicts."""
    *counts, policy = module_api.memory_info(
        "used_memory",
        "mem_not_counted_for_evict",
        "maxmemory",
        "total_system_memory",
        "maxmemory_policy",
    )
    used, exempt, limit, installed = (int(count or 0) for count in counts)
    if not limit:  # half, since saving a value takes a copy of it
        room = (installed - used) // 2 if installed else sys.maxsize
    else:
        room = limit - (used - exempt if policy == "noeviction" else 0)
    if size > room:
        raise CommandError(OUT_OF_MEMORY)


def require_savable(kind: ValueType[Any], value: object) -> None:
    if (problem := why_unsavable(kind, value)) is not None:
        raise TypeError(problem)


def info_fields() -> dict[str, object]:
    return {
        "version": __version__,
        "python": platform.python_version(),
        **module_values.value_figures(),
        "kernel_bytes": allocated(),
        "python_blocks": sys.getallocatedblocks(),
    }
