"""Finds the files that a server needs to run this installation of probds."""

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from probds.hosts.redis._settings import DEFAULT_MODULES, Settings

COMPILED = ("module_api", "module_values", "module_keys", "module_commands")


def module_args(
    modules: Iterable[str] = DEFAULT_MODULES,
    *,
    prefix: str = "",
    paths: Iterable[str | os.PathLike[str]] = (),
) -> list[str]:
    """Return the words that follow --loadmodule, or MODULE LOAD, for this installation.

    `modules` are named as for `CommandTable.load`, and are also looked for in the directories
    `paths`. Raise OSError if this installation cannot run inside a server.
    """
    if isinstance(modules, str) or isinstance(paths, str):
        raise TypeError("modules and paths must each be a list, not a str")
    settings = Settings(tuple(modules), prefix, tuple(str(Path(one).absolute()) for one in paths))
    if sys.platform == "win32":
        raise OSError("the Redis module cannot be loaded on Windows; `probds serve` runs there")
    python = f"python={sys.executable}", f"libpython={find_libpython()}"
    return [find_loader(), *python, *settings.words()]


def find_loader() -> str:
    specs = [importlib.util.find_spec(f"probds._native.{name}") for name in ("_loader", *COMPILED)]
    if not (all(specs) and specs[0] and (loader := specs[0].origin)):
        raise FileNotFoundError(
            "this installation of probds has no Redis module: it is built only on Linux and "
            "macOS; there, `pip install -v --force-reinstall probds` shows why it failed"
        )
    if not os.access(loader, os.X_OK):
        raise PermissionError(f"a server loads only executable files; run: chmod +x {loader}")
    return loader


def find_libpython() -> Path:
    setting = sysconfig.get_config_var
    stem = f"libpython{setting('LDVERSION')}"
    names = [f"{stem}.so.1.0", f"{stem}.so", f"{stem}.dylib"]
    # LIBDIR is where Python was built to be, which a relocated one is not.
    libraries = [Path(sys.base_prefix, sys.platlibdir), Path(setting("LIBDIR") or sys.base_prefix)]
    folders = [place / part for place in libraries for part in ("", setting("MULTIARCH") or "")]
    for candidate in (folder / name for folder in folders for name in names):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(
        f"{sys.executable} has no shared library, {names[0]}; install it (Debian and Ubuntu call "
        f"it {stem}), or use a Python that was built with --enable-shared"
    )
