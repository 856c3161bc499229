"""The arguments of a command, as data.

One declaration parses requests, finds their keys, gives the arity and writes the manual.
Positional arguments become a handler's positional parameters. Options come after them, in any
order, and become keyword parameters under their lower-case names; one that is left out is not
passed, so its default is the handler's own. In an error text, `{command}` stands for the
command's name and `{word}` for the word at fault.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from probds._native.numbers import parse_float, parse_int
from probds.commands import errors
from probds.commands.context import ValueType
from probds.commands.replies import CommandError, Status, quote


class Words:
    """A request being read from left to right."""

    __slots__ = ("at", "command", "counted", "keys", "request")

    def __init__(self, command: str, request: list[bytes], at: int) -> None:
        self.command = command
        self.request = request
        self.at = at
        self.counted = 0
        self.keys: list[tuple[bytes, Key]] = []

    @property
    def left(self) -> int:
        """How many words are still to be read."""
        return len(self.request) - self.at

    def take(self) -> bytes:
        """Return the next word, or raise a syntax error if there is none."""
        if self.at >= len(self.request):
            raise self.error(errors.SYNTAX)
        self.at += 1
        return self.request[self.at - 1]

    def error(self, text: str, word: bytes = b"") -> CommandError:
        """Return the error of this text, with `{command}` and `{word}` filled in."""
        return CommandError(text.replace("{command}", self.command).replace("{word}", quote(word)))


class Argument:
    """A part of a command's grammar."""

    name: str
    fewest = 1
    """The words that it takes at the least."""
    fixed = True
    """Whether it always takes just that many."""
    documented = True

    def read(self, words: Words) -> object:
        """Take its words and return its value, or raise CommandError."""
        raise NotImplementedError

    def syntax(self) -> str:
        """Return it as the manual shows it."""
        return self.name

    def describe(self) -> dict[str, object]:
        """Return its entry in COMMAND DOCS."""
        raise NotImplementedError

    def parts(self) -> Sequence[Argument]:
        """Return the arguments directly inside it."""
        return ()

    def walk(self) -> Iterator[Argument]:
        """Yield it, and then all the arguments inside it at any depth."""
        yield self
        for part in self.parts():
            yield from part.walk()


@dataclass
class Word(Argument):
    """One word, which `convert` turns into a value."""

    name: str
    type_name: ClassVar[str] = "string"

    def convert(self, word: bytes) -> object:
        """Return the value of a word, or raise CommandError."""
        return word

    def read(self, words: Words) -> object:
        return self.convert(words.take())

    def describe(self) -> dict[str, object]:
        return {"name": self.name.lower(), "type": self.type_name}


@dataclass
class Text(Word):
    """Any bytes, or with `parse` whatever that makes of them. It may raise CommandError."""

    parse: Callable[[bytes], object] | None = None

    def convert(self, word: bytes) -> object:
        return self.parse(word) if self.parse else word


@dataclass
class Key(Word):
    """The name of a key. Mark one that a writing command only reads as `read_only`.

    If it holds another kind than `checked_as`, that is reported ahead of a later argument's fault.
    """

    _: KW_ONLY
    read_only: bool = False
    checked_as: ValueType[Any] | None = None
    type_name = "key"

    def read(self, words: Words) -> bytes:
        key = words.take()
        words.keys.append((key, self))
        return key


@dataclass
class Int(Word):
    """A signed 64-bit integer from `least` to `most`."""

    _: KW_ONLY
    least: int = -(2**63)
    most: int = 2**63 - 1
    error: str = ""
    range_error: str = ""
    type_name = "integer"

    def convert(self, word: bytes) -> int:
        value = parse_int(word)
        if value is None:
            raise CommandError(self.error or errors.NOT_INTEGER)
        if not self.least <= value <= self.most:
            rule = f"ERR {self.name.lower()} must be from {self.least} to {self.most}"
            raise CommandError(self.range_error or self.error or rule)
        return value


@dataclass
class Float(Word):
    """A double other than NaN, strictly between `above` and `below` where they are given."""

    _: KW_ONLY
    above: float | None = None
    below: float | None = None
    error: str = ""
    range_error: str = ""
    type_name = "double"

    def convert(self, word: bytes) -> float:
        value = parse_float(word)
        if value is None:
            raise CommandError(self.error or errors.NOT_FLOAT)
        above, below = self.above, self.below
        if (above is not None and value <= above) or (below is not None and value >= below):
            low = -math.inf if above is None else above
            high = math.inf if below is None else below
            rule = f"ERR {self.name.lower()} must be above {low} and below {high}"
            raise CommandError(self.range_error or self.error or rule)
        return value


@dataclass
class Choice(Word):
    """One of some upper-case words, sent in any case. Its value is that word in lower case."""

    choices: Sequence[str]
    _: KW_ONLY
    error: str = errors.SYNTAX

    def convert(self, word: bytes) -> str:
        choice = word[:64].upper().decode("latin-1")
        if choice not in self.choices:
            raise CommandError(self.error)
        return choice.lower()

    def syntax(self) -> str:
        return "|".join(self.choices)

    def describe(self) -> dict[str, object]:
        tokens = [Flag(choice).describe() for choice in self.choices]
        return {"name": self.name.lower(), "type": "oneof", "arguments": tokens}


class Group(Argument):
    """Several arguments in a row. Its value is their tuple, or the value of the only one."""

    def __init__(self, *items: Argument) -> None:
        self.items = items
        self.name = "-".join(item.name for item in items)
        self.fewest = sum(item.fewest for item in items)

    def parts(self) -> Sequence[Argument]:
        return self.items

    def read(self, words: Words) -> object:
        if len(self.items) == 1:
            return self.items[0].read(words)
        return tuple([item.read(words) for item in self.items])

    def syntax(self) -> str:
        return " ".join(item.syntax() for item in self.items)

    def describe(self) -> dict[str, object]:
        if len(self.items) == 1:
            return self.items[0].describe()
        arguments = [item.describe() for item in self.items]
        return {"name": self.name.lower(), "type": "block", "arguments": arguments}


class Maybe(Group):
    """A last positional argument that may be left out, and is None then."""

    fixed = False

    def __init__(self, item: Argument) -> None:
        super().__init__(item)
        self.fewest = 0

    def read(self, words: Words) -> object:
        return super().read(words) if words.left else None

    def syntax(self) -> str:
        return f"[{super().syntax()}]"

    def describe(self) -> dict[str, object]:
        return flagged(super().describe(), "optional")


class Many(Group):
    """All remaining words as a list: of values for one item, of tuples for several."""

    fixed = False

    def __init__(self, *items: Word, optional: bool = False, error: str = errors.SYNTAX) -> None:
        super().__init__(*items)
        self.fewest = 0 if optional else len(items)
        self.error = error

    def repeats(self, words: Words) -> int:
        """Return how many times its items come, or raise CommandError."""
        count, uneven = divmod(words.left, len(self.items))
        if uneven or words.left < self.fewest:
            raise words.error(self.error)
        return count

    def read(self, words: Words) -> list[object]:
        read = super().read
        return [read(words) for _ in range(self.repeats(words))]

    def syntax(self) -> str:
        once = super().syntax()
        return f"{once} [{once} ...]" if self.fewest else f"[{once} ...]"

    def describe(self) -> dict[str, object]:
        entry = flagged(super().describe(), "multiple")
        return entry if self.fewest else flagged(entry, "optional")


class PerCounted(Many):
    """One item for each that an earlier `Counted` took, as the weights of ZUNION."""

    def repeats(self, words: Words) -> int:
        if words.counted > words.left:
            raise words.error(errors.SYNTAX)
        return words.counted


class Counted(PerCounted):
    """A number and then that many items, as a list. `none` is the error for a number under 1."""

    def __init__(self, count: Int, item: Word, *, none: str = errors.SYNTAX) -> None:
        super().__init__(item)
        self.count = count
        self.none = none
        self.fewest = 2

    def repeats(self, words: Words) -> int:
        words.counted = self.count.convert(words.take())
        if words.counted < 1:
            raise words.error(self.none)
        return super().repeats(words)

    def syntax(self) -> str:
        return f"{self.count.name} {super().syntax()}"

    def describe(self) -> dict[str, object]:
        arguments = [self.count.describe(), super().describe()]
        return {"name": self.name, "type": "block", "arguments": arguments}


class Switches(Argument):
    """Any of some upper-case words ahead of other arguments, as a set in lower case."""

    name = "switches"
    fewest = 0
    fixed = False

    def __init__(self, *tokens: str) -> None:
        self.tokens = {token.encode(): token.lower() for token in tokens}

    def read(self, words: Words) -> set[str]:
        found = set()
        while words.left and (token := self.tokens.get(words.request[words.at].upper())):
            found.add(token)
            words.at += 1
        return found

    def syntax(self) -> str:
        return " ".join(f"[{token.decode()}]" for token in self.tokens)

    def describe(self) -> dict[str, object]:
        tokens = [flagged(Flag(token.decode()).describe(), "optional") for token in self.tokens]
        return {"name": self.name, "type": "block", "arguments": tokens}


class Option(Group):
    """A keyword and the arguments after it. Of repeats the last counts, unless `once` bars them.

    A single word needs no Option: among options, `Int("COUNT")` means COUNT and an integer.
    """

    def __init__(
        self,
        name: str,
        *items: Argument,
        once: bool = False,
        required: bool = False,
        incomplete: str = errors.SYNTAX,
    ) -> None:
        super().__init__(*items)
        self.name = name
        self.parameter = name.lower().replace("-", "_")
        self.fewest += 1  # the keyword
        self.once = once
        self.required = required
        self.incomplete = incomplete

    def hidden(self) -> Option:
        """Return the same option, left out of the manual."""
        option = copy.copy(self)
        option.documented = False
        return option

    def read(self, words: Words) -> object:
        if words.left < self.fewest - 1:  # the keyword has been taken
            raise words.error(self.incomplete)
        return super().read(words) if self.items else True

    def syntax(self) -> str:
        shown = super().syntax()
        return f"{self.name} {shown.lower() if shown == self.name else shown}".rstrip()

    def describe(self) -> dict[str, object]:
        if not self.items:
            return {"name": self.parameter, "type": "pure-token", "token": self.name}
        # A block is named after its items, and not after its keyword.
        return {**Group(*self.items).describe(), "token": self.name}


class Flag(Option):
    """A keyword alone, whose value is True."""

    def __init__(self, name: str, *, once: bool = False) -> None:
        super().__init__(name, once=once)


class OneOf(Argument):
    """Options that exclude each other, passed as one parameter: (lower-case keyword, value).

    With `last_wins`, a later one replaces an earlier one instead.
    """

    def __init__(self, name: str, *options: Option | Word, last_wins: bool = False) -> None:
        self.name = name
        self.options = [as_option(option) for option in options]
        self.last_wins = last_wins

    def parts(self) -> Sequence[Argument]:
        return self.options

    def syntax(self) -> str:
        return " | ".join(option.syntax() for option in self.options)

    def describe(self) -> dict[str, object]:
        arguments = [option.describe() for option in self.options]
        return {"name": self.name, "type": "oneof", "arguments": arguments}


def as_option(item: Option | Word) -> Option:
    return item if isinstance(item, Option) else Option(item.name, item)


def flagged(entry: Mapping[str, object], flag: str) -> dict[str, object]:
    flags = entry.get("flags")
    return {**entry, "flags": [*(flags if isinstance(flags, list) else ()), Status(flag)]}


@dataclass
class Grammar:
    """All that follows a command's name. `unknown` is the error for a word that fits nowhere."""

    args: Sequence[Argument]
    options: Sequence[Option | OneOf]
    unknown: str
    keywords: dict[bytes, tuple[Option, OneOf | None]] = field(init=False, default_factory=dict)
    required: list[Option] = field(init=False)

    def __post_init__(self) -> None:
        for entry in self.options:
            if isinstance(entry, OneOf):
                self.keywords |= {one.name.upper().encode(): (one, entry) for one in entry.options}
            else:
                self.keywords[entry.name.upper().encode()] = (entry, None)
        self.required = [option for option, _ in self.keywords.values() if option.required]

    @property
    def fewest(self) -> int:
        """The words that a request has at the least, after the command's name."""
        return sum(item.fewest for item in (*self.args, *self.required))

    @property
    def fixed(self) -> bool:
        """Whether every request has just that many."""
        return not self.options and all(item.fixed for item in self.args)

    @property
    def key_count(self) -> int:
        """How many keys are declared; one that repeats counts once."""
        parts = [part for item in (*self.args, *self.options) for part in item.walk()]
        return sum(isinstance(part, Key) for part in parts)

    def read(self, words: Words) -> tuple[list[object], dict[str, object]]:
        """Return a handler's positional and keyword arguments, or raise CommandError."""
        values = [item.read(words) for item in self.args]
        named: dict[str, object] = {}
        chosen: dict[str, Option] = {}
        while words.left:
            word = words.take()
            if (found := self.keywords.get(word.upper())) is None:
                raise words.error(self.unknown, word)
            option, group = found
            parameter = group.name if group else option.parameter
            if parameter in named:
                conflicts = group and not group.last_wins and chosen[parameter] is not option
                if conflicts or option.once:
                    raise words.error(errors.SYNTAX)
            value = option.read(words)
            chosen[parameter] = option
            named[parameter] = (option.parameter, value) if group else value
        for option in self.required:
            if option.parameter not in named:
                raise words.error(errors.ARITY)
        return values, named

    def syntax(self) -> list[str]:
        """Return each argument and option as the manual shows it."""
        options = [
            entry.syntax() if entry in self.required else f"[{entry.syntax()}]"
            for entry in self.options
            if entry.documented
        ]
        return [item.syntax() for item in self.args] + options

    def describe(self) -> list[dict[str, object]]:
        """Return the entry of each argument and option in COMMAND DOCS."""
        options = [
            entry.describe() if entry in self.required else flagged(entry.describe(), "optional")
            for entry in self.options
            if entry.documented
        ]
        return [item.describe() for item in self.args] + options
