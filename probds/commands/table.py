"""The command table: which modules are loaded, and under which names their commands answer."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from probds.commands import errors
from probds.commands.command import YIELDS, Command, Module, check_name
from probds.commands.context import STRING, ZSET, ValueType
from probds.commands.replies import CommandError, quote

ENTRY_POINTS = "probds.modules"
FIRST_STANDARD = ("session", "keys", "strings", "hll", "bloom", "zset", "geo", "limit", "topk")
"""These names are ours for good. Any later one gives way to a user's module that has it."""
STANDARD: tuple[str, ...] = FIRST_STANDARD
BUILT_IN: dict[str, ValueType[Any]] = {"string": STRING, "zset": ZSET}


def standard_module(name: str) -> Module:
    found: Module = importlib.import_module(f"probds.commands.modules.{name}").module
    return found


def find_module(source: str) -> Module:
    """Return a module by standard name, entry point, `import.path` or `import.path:name`."""
    if source in FIRST_STANDARD:
        return standard_module(source)
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    target = source
    for entry_point in entry_points(group=ENTRY_POINTS, name=source):
        target = entry_point.value
    path, _, attribute = target.partition(":")
    may_be_ours = target in STANDARD
    if may_be_ours and importlib.util.find_spec(path) is None:
        return standard_module(source)
    found = getattr(importlib.import_module(path), attribute or "module", None)
    if isinstance(found, Module):
        return found
    if may_be_ours:
        return standard_module(source)
    raise ImportError(f"{path} has no probds.commands.Module named {attribute or 'module'!r}")


def yields(module: Module) -> bool:
    """Say whether this is a standard module that is newer than users' modules may be."""
    is_later = module.name in STANDARD and module.name not in FIRST_STANDARD
    return is_later and module is standard_module(module.name)


def clash(one: Module, other: Module) -> bool:
    """Say whether two modules have the same name, or different types of the same name."""
    types = {kind.name: kind for kind in one.types}
    return one.name == other.name or any(types.get(k.name, k) is not k for k in other.types)


def joined(
    present: dict[str, Command], new: dict[str, Command], *, insist: bool = False
) -> dict[str, Command]:
    """Return both sets of commands, less those that yield, or raise ValueError for a clash.

    One yields its whole first word, since subcommands would hide a command of that one word.
    """

    def without_yielding(own: dict[str, Command], rival: dict[str, Command]) -> dict[str, Command]:
        taken = {name.split()[0] for name in rival}
        return {
            name: command
            for name, command in own.items()
            if YIELDS not in command.flags or name.split()[0] not in taken
        }

    for name in new:
        check_name(name)
    new = new if insist else without_yielding(new, present)
    present = without_yielding(present, new)
    if taken := next((name for name in new if name in present), None):
        raise ValueError(
            f"{taken} is taken by module {present[taken].module}; "
            "rename or disable that command, or load with a prefix"
        )
    return present | new


class CommandTable(Mapping[str, Command]):
    """Commands by the upper-case name that clients call them. The default is the standard set."""

    def __init__(self, modules: Iterable[Module | str] | None = None) -> None:
        self.modules: dict[str, Module] = {}
        self.types: dict[str, ValueType[Any]] = dict(BUILT_IN)
        self.by_id: dict[bytes, Command] = {}
        """Every loaded command, even if renamed or disabled: a journal may still call it."""
        self._commands: dict[str, Command] = {}
        self._subcommands: dict[bytes, dict[bytes, Command]] = {}
        self.by_word: dict[bytes, Command] = {}
        """Commands by their usual spellings: a dispatcher's shortcut before `resolve`."""
        for module in map(standard_module, STANDARD) if modules is None else modules:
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
        ValueError and adds nothing. But what a later probds has added to the standard set gives
        way to a user's module, whichever is loaded first.
        """
        module = find_module(source) if isinstance(source, str) else source
        rivals = [other for other in self.modules.values() if clash(module, other)]
        if any(rival is module for rival in rivals):
            raise ValueError(f"a module named {module.name} is already loaded")
        if rivals and yields(module):
            return module
        ousted = {rival.name for rival in rivals if yields(rival)}
        if module.name in self.modules.keys() - ousted:
            raise ValueError(f"a module named {module.name} is already loaded")
        kept = [other for other in self.modules.values() if other.name not in ousted]
        types = {kind.name: kind for other in kept for kind in other.types}
        for kind in module.types:
            if (types | BUILT_IN).get(kind.name, kind) is not kind:
                raise ValueError(f"module {module.name}: the type name {kind.name} is taken")
        named = {prefix.upper() + command.name: command for command in module.commands}
        present = {name: one for name, one in self._commands.items() if one.module not in ousted}
        self._commands = joined(present, named)
        for name in ousted:
            for kind in self.modules.pop(name).types:
                self.types.pop(kind.name, None)
        self.modules[module.name] = module
        self.types |= types | {kind.name: kind for kind in module.types}
        self.by_id = {key: one for key, one in self.by_id.items() if one.module not in ousted}
        self.by_id |= {command.id: command for command in module.commands}
        self._index()
        return module

    def rename(self, name: str, new_name: str) -> None:
        """Make a command answer to another name only."""
        self._check_known(name)
        commands = joined(self._commands, {new_name.upper(): self[name]}, insist=True)
        if new_name.count(" ") != name.count(" "):
            raise ValueError(f"{new_name!r} must have as many words as {name!r}")
        if new_name.upper() != name.upper():
            commands.pop(name.upper(), None)
        self._commands = commands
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
