"""A command as data, and a module as a named group of them."""

from __future__ import annotations

import enum
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from probds._native.dispatch import CommandBase
from probds._native.item_handler import ItemHandler
from probds.commands import errors
from probds.commands.binding import Call, bind, is_key_and_items
from probds.commands.context import ValueType
from probds.commands.grammar import (
    Argument,
    Counted,
    Grammar,
    Key,
    Many,
    OneOf,
    Option,
    Word,
    Words,
    as_option,
)
from probds.commands.replies import CommandError, Reply, quote

Handler = TypeVar("Handler", bound=Callable[..., Reply])

RESERVED_MODULES = ("session", "keys", "strings", "hll", "bloom", "zset", "geo", "limit", "topk")
"""These names are ours for good. Any later one gives way to a user's module that has it."""
STANDARD_ID_PREFIX = "probds:"
"""Starts the ids of a later one's commands, so that it never replays that user's journal."""


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_][\w.:-]*( [\w-]+)?", name, re.ASCII):
        raise ValueError(f"{name!r} cannot name a command: use letters, digits and . _ - :")


def echoing(call: Call, context: Any, request: list[bytes]) -> Reply:
    try:
        return call(context, request)
    except CommandError as error:
        raise CommandError(str(error).replace("{name}", quote(request[0]))) from None


class Trait(enum.Flag):
    """What a host must know about a command before running it."""

    WRITE = enum.auto()
    """It may change keys."""
    GROWS = enum.auto()
    """It may use more memory, so it is refused when memory is full."""
    FAST = enum.auto()
    """It takes constant or logarithmic time."""
    TIMED = enum.auto()
    """What it writes depends on `now`: replicate it with that time, or by its effects."""
    SESSION = enum.auto()
    """Its handler is given the client's session instead of a context."""
    IMMEDIATE = enum.auto()
    """It runs at once inside MULTI."""
    NO_AUTH = enum.auto()
    """It runs before the client has authenticated."""
    NO_MULTI = enum.auto()
    """It is refused inside MULTI."""
    CACHES = enum.auto()
    """It counts as a read, but may store its answer in the value that it read."""
    OVERRIDABLE = enum.auto()
    """It is newer than users' modules may be, so it gives way to their command of its name."""
    ECHOES = enum.auto()
    """Its errors may have `{name}` for the command's name, as the client spelt it."""


READ = Trait(0)
WRITE = Trait.WRITE
GROWS = Trait.WRITE | Trait.GROWS
FAST = Trait.FAST
TIMED = Trait.TIMED
OVERRIDABLE = Trait.OVERRIDABLE


class Command(CommandBase):
    """One declared command. `call(context, request)` parses a request and runs the handler.

    A request is a list of bytes that starts with the command's name, in whatever spelling the
    host gave it. `call` raises CommandError for the client's mistakes.
    """

    def __init__(
        self,
        name: str,
        handler: Callable[..., Reply],
        grammar: Grammar,
        *,
        module: str,
        flags: Trait,
        reply: str,
        complexity: str,
        fewest: int | None,
        most: int | None,
    ) -> None:
        check_name(name)
        self.name = name.upper()
        self.words = self.name.encode().split()
        self.label = name.lower().replace(" ", "|")
        home = str(getattr(handler, "__module__", ""))
        is_ours = f"{home}.".startswith(f"probds.commands.modules.{module}.")
        origin = STANDARD_ID_PREFIX if is_ours and module not in RESERVED_MODULES else ""
        self._id_prefix = f"{origin}{module}/".encode()
        self.id = self._id_prefix + self.name.encode()
        self.handler = handler
        self.grammar = grammar
        self.module = module
        self.flags = flags
        self.reply = reply
        self.complexity = complexity
        self.doc = inspect.getdoc(handler) or ""
        self.summary = " ".join(self.doc.partition("\n\n")[0].split())
        # Testing an enum flag costs more than some handlers do.
        self.writes = Trait.WRITE in flags
        self.grows = Trait.GROWS in flags
        self.takes_session = Trait.SESSION in flags
        self._is_standard = home.startswith("probds.commands.")

        self._fewest = len(self.words) + (grammar.fewest if fewest is None else fewest)
        self._most = sys.maxsize if most is None else len(self.words) + most
        self.arity = self._fewest if grammar.fixed else -self._fewest
        self.key_range, self.movable_keys = self._locate_keys()
        self._has_keys = grammar.key_count > 0
        self.call = bind(
            grammar, handler, self._parse_and_call, len(self.words), self._fewest, self._most
        )
        if Trait.ECHOES in flags:
            self.call = partial(echoing, self.call)
        elif isinstance(handler, ItemHandler) and len(self.words) == 1:
            is_unbounded = fewest is None and most is None
            if is_unbounded and is_key_and_items(grammar, many=handler.takes_list):
                self._item_handler = handler

    def __repr__(self) -> str:
        return f"<Command {self.syntax}>"

    @property
    def syntax(self) -> str:
        """The name and the arguments on one line, as the manual shows them."""
        return " ".join([self.name, *self.grammar.syntax()])

    def check_arity(self, request: list[bytes]) -> None:
        """Raise CommandError if the request's number of words does not fit `arity`."""
        if len(request) < self._fewest or 0 < self.arity < len(request):
            raise self._wrong_arity()

    def keys(self, request: list[bytes]) -> list[bytes]:
        """Return the keys that a request names, as far as it can be parsed."""
        if not self.movable_keys:
            first, last, step = self.key_range
            return request[first : last + 1 or None : step] if first else []
        return [key for key, _ in self._declared_keys(request)]

    def _declared_keys(self, request: list[bytes]) -> list[tuple[bytes, Key]]:
        words = Words(self.label, request, len(self.words))
        try:
            self.check_arity(request)
            self.grammar.read(words)
        except Exception:  # also a user's converter; running the request reports it
            pass
        return words.keys

    def _wrong_arity(self) -> CommandError:
        return CommandError(errors.ARITY.format(command=self.label))

    def _parse_and_call(self, context: Any, request: list[bytes]) -> Reply:
        self.check_arity(request)
        if len(request) > self._most:
            raise self._wrong_arity()
        words = Words(self.label, request, len(self.words))
        try:
            values, named = self.grammar.read(words)
        except CommandError:
            for key, declared in words.keys:
                if declared.checked_as is not None:
                    context.get(key, declared.checked_as)
            raise
        return self.handler(context, *values, **named)

    def _locate_keys(self) -> tuple[tuple[int, int, int], bool]:
        """Return the (first, last, step) of COMMAND INFO, and whether that misses any key."""
        first = last = step = found = 0
        for position, item in enumerate(self.grammar.args, len(self.words)):
            adjoins = not first or position == last + 1
            if isinstance(item, Key) and adjoins:
                first, last, step, found = first or position, position, 1, found + 1
            elif isinstance(item, Many) and not isinstance(item, Counted):
                width = len(item.parts())
                if isinstance(item.parts()[0], Key) and adjoins and (width == 1 or not first):
                    first, last, step, found = first or position, -1, width, found + 1
            if not isinstance(item, Word):
                break
        return (first, last, step), found < self.grammar.key_count


class Module:
    """A named group of commands, and the value types that they own."""

    def __init__(
        self, name: str, summary: str = "", *, types: Sequence[ValueType[Any]] = ()
    ) -> None:
        self.name = name
        self.summary = summary
        self.types = tuple(types)
        self.commands: list[Command] = []

    def __repr__(self) -> str:
        return f"<Module {self.name} of {len(self.commands)} commands>"

    def command(
        self,
        name: str,
        *,
        flags: Trait = READ,
        args: Sequence[Argument] = (),
        options: Sequence[Option | OneOf | Word] = (),
        reply: str = "",
        complexity: str = "O(1)",
        unknown: str = errors.SYNTAX,
        fewest: int | None = None,
        most: int | None = None,
    ) -> Callable[[Handler], Handler]:
        """Declare the decorated function as a command; its docstring is the summary.

        `reply` and `complexity` are for the manual. `unknown` is the error for a word that is
        no option. `fewest` and `most` bound the number of arguments beyond what the grammar says.
        """
        keywords = [as_option(item) if isinstance(item, Word) else item for item in options]

        def declare(handler: Handler) -> Handler:
            command = Command(
                name,
                handler,
                Grammar(args, keywords, unknown),
                module=self.name,
                flags=flags,
                reply=reply,
                complexity=complexity,
                fewest=fewest,
                most=most,
            )
            if any(command.name == other.name for other in self.commands):
                raise ValueError(f"module {self.name} declares {command.name} twice")
            self.commands.append(command)
            return handler

        return declare
