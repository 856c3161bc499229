"""The command table: which modules are loaded, and under which names their commands answer."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from probds.commands import errors
from probds.commands.command import OVERRIDABLE, RESERVED_MODULES, Command, Module, check_name
from probds.commands.context import STRING, ZSET, ValueType
from probds.commands.grammar import Words
from probds.commands.replies import CommandError, as_word, quote

ENTRY_POINTS = "probds.modules"
STANDARD: tuple[str, ...] = (*RESERVED_MODULES, "cuckoo", "expiring")
BUILT_IN = Module("<built-in>", types=[STRING, ZSET])


def standard_module(name: str) -> Module:
    found: Module = importlib.import_module(f"probds.commands.modules.{name}").module
    return found


def find_module(source: str) -> Module:
    """Return a module by standard name, entry point, `import.path` or `import.path:name`."""
    if source in RESERVED_MODULES:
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


def is_overridable(module: Module) -> bool:
    """Say whether this is a standard module that is newer than users' modules may be."""
    is_later = module.name in STANDARD and module.name not in RESERVED_MODULES
    return is_later and module is standard_module(module.name)


def clash(new: Module, loaded: Module) -> str | None:
    """Say why two modules cannot be in one table, whatever their commands are called."""
    if new.name == loaded.name:
        return f"a module named {new.name} is already loaded"
    types = {kind.name: kind for kind in loaded.types}
    for kind in new.types:
        if types.get(kind.name, kind) is not kind:
            return f"module {new.name}: the type name {kind.name} is taken"
    return None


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
            if OVERRIDABLE not in command.flags or name.split()[0] not in taken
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
        self.types: dict[str, ValueType[Any]] = {}
        self.by_id: dict[bytes, Command] = {}
        """Every loaded command, even if renamed or disabled: a journal may still call it."""
        self._commands: dict[str, Command] = {}
        self._subcommands: dict[bytes, dict[bytes, Command]] = {}
        self.by_word: dict[bytes, Command] = {}
        """Commands by their usual spellings: a dispatcher's shortcut before `resolve`."""
        self._index()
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
        rivals = {other: why for other in self.modules.values() if (why := clash(module, other))}
        if rivals and module not in rivals and is_overridable(module):
            return module
        for rival, reason in rivals.items():
            if rival is module or not is_overridable(rival):
                raise ValueError(reason)
        if why := clash(module, BUILT_IN):
            raise ValueError(why)
        ousted = {rival.name for rival in rivals}
        present = {name: one for name, one in self._commands.items() if one.module not in ousted}
        named = {prefix.upper() + command.name: command for command in module.commands}
        self._commands = joined(present, named)
        for name in ousted:
            del self.modules[name]
        self.modules[module.name] = module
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

    def _substitute(self, command: Command, given: list[bytes]) -> tuple[Command, list[bytes]]:
        """Return what a request from a handler's `replicate` calls, and its words, or raise."""
        request = list(map(as_word, given))
        one, two = (command._id_prefix + b" ".join(request[:n]).upper() for n in (1, 2))
        if (found := self.by_id.get(one) or self.by_id.get(two)) is None:
            raise CommandError(f"ERR module {command.module} has no command {request[:1]}")
        if not command._is_standard:
            found.check_arity(request)
            found.grammar.read(Words(found.label, request, len(found.words)))
        return found, request

    def _check_known(self, name: str) -> None:
        if name not in self:
            raise ValueError(f"no command is named {name.upper()}")

    def _index(self) -> None:
        modules = BUILT_IN, *self.modules.values()
        self.types.clear()
        self.types |= {kind.name: kind for module in modules for kind in module.types}
        self.by_id = {command.id: command for module in modules for command in module.commands}
        self._subcommands.clear()
        self.by_word.clear()
        split = [(name.encode().split(), command) for name, command in self._commands.items()]
        for (word, *rest), command in split:
            if rest:
                self._subcommands.setdefault(word, {})[rest[0]] = command
        for (word, *_), command in split:
            if word not in self._subcommands:
                self.by_word[word] = self.by_word[word.lower()] = command
