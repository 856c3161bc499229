"""The command table: which modules are loaded, and under which names their commands answer."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from probds.commands import errors
from probds.commands.command import Command, Module, check_name
from probds.commands.context import STRING, ZSET, ValueType
from probds.commands.replies import CommandError, quote

ENTRY_POINTS = "probds.modules"
STANDARD = ("session", "keys", "strings", "hll", "bloom", "zset", "geo", "limit", "topk")


def find_module(source: str) -> Module:
    """Return a module by standard name, entry point, `import.path` or `import.path:name`."""
    if source in STANDARD:
        source = f"probds.commands.modules.{source}"
    else:
        from importlib.metadata import entry_points  # slow to import, and seldom needed

        for entry_point in entry_points(group=ENTRY_POINTS, name=source):
            source = entry_point.value
    path, _, attribute = source.partition(":")
    found = getattr(importlib.import_module(path), attribute or "module", None)
    if not isinstance(found, Module):
        raise ImportError(f"{path} has no probds.commands.Module named {attribute or 'module'!r}")
    return found


class CommandTable(Mapping[str, Command]):
    """Commands by the upper-case name that clients call them. The default is the standard set."""

    def __init__(self, modules: Iterable[Module | str] = STANDARD) -> None:
        self.modules: dict[str, Module] = {}
        self.types: dict[str, ValueType[Any]] = {kind.name: kind for kind in (STRING, ZSET)}
        self.by_id: dict[bytes, Command] = {}
        """Every loaded command, even if renamed or disabled: a journal may still call it."""
        self._commands: dict[str, Command] = {}
        self._subcommands: dict[bytes, dict[bytes, Command]] = {}
        self.by_word: dict[bytes, Command] = {}
        """Commands by their usual spellings: a dispatcher's shortcut before `resolve`."""
        for module in modules:
            self.load(module)

    def __getitem__(self, name: str) -> Command:
        return self._commands[name.upper()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._commands)

    def __len__(self) -> int:
        return len(self._commands)

    def load(self, source: Module | str, *, prefix: str = "") -> Module:
        """Add a module's commands, each behind `prefix`, and return the module.

        `source` is a module, or names one as for `find_module`. If any name clashes, this raises
        ValueError and adds nothing.
        """
        module = find_module(source) if isinstance(source, str) else source
        if module.name in self.modules:
            raise ValueError(f"a module named {module.name} is already loaded")
        for kind in module.types:
            if self.types.get(kind.name, kind) is not kind:
                raise ValueError(f"module {module.name}: the type name {kind.name} is taken")
        named = {prefix.upper() + command.name: command for command in module.commands}
        for name in named:
            self._check_free(name)
        self.modules[module.name] = module
        self.types |= {kind.name: kind for kind in module.types}
        self.by_id |= {command.id: command for command in module.commands}
        self._commands |= named
        self._index()
        return module

    def rename(self, name: str, new_name: str) -> None:
        """Make a command answer to another name only."""
        self._check_known(name)
        self._check_free(new_name.upper())
        if new_name.count(" ") != name.count(" "):
            raise ValueError(f"{new_name!r} must have as many words as {name!r}")
        self._commands[new_name.upper()] = self._commands.pop(name.upper())
        self._index()

    def disable(self, name: str) -> None:
        """Make a command unknown to clients."""
        self._check_known(name)
        del self._commands[name.upper()]
        self._index()

    def resolve(self, request: list[bytes]) -> Command:
        """Return the command that a request calls, or raise the error that Redis would."""
        word = request[0].upper()
        subcommands = self._subcommands.get(word)
        if subcommands is None:
            if command := self.by_word.get(word):
                return command
            shown = ""
            for argument in request[1:]:
                if len(shown) >= 128:
                    break
                shown += f"'{quote(argument[: 128 - len(shown)])}' "
            tail = f", with args beginning with: {shown}" if shown else ""
            raise CommandError(f"ERR unknown command '{quote(request[0])}'{tail}")
        if len(request) == 1:
            if command := self._commands.get(word.decode()):
                return command
            raise CommandError(errors.ARITY.format(command=word.decode().lower()))
        if command := subcommands.get(request[1].upper()):
            return command
        known = ", ".join(sorted(name.decode() for name in subcommands))
        raise CommandError(f"ERR unknown subcommand '{quote(request[1])}'. Try {known}.")

    def _check_known(self, name: str) -> None:
        if name not in self:
            raise ValueError(f"no command is named {name.upper()}")

    def _check_free(self, name: str) -> None:
        check_name(name)
        if taken := self._commands.get(name):
            raise ValueError(
                f"{name} is taken by module {taken.module}; "
                "rename or disable that command, or load with a prefix"
            )

    def _index(self) -> None:
        self._subcommands.clear()
        self.by_word.clear()
        split = [(name.encode().split(), command) for name, command in self._commands.items()]
        for (word, *rest), command in split:
            if rest:
                self._subcommands.setdefault(word, {})[rest[0]] = command
        for (word, *_), command in split:
            if word not in self._subcommands:
                self.by_word[word] = self.by_word[word.lower()] = command
