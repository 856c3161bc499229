"""Turns a grammar into the compiled shortcut that well-formed requests take."""

from collections.abc import Callable, Sequence
from typing import Any

from probds._native.binding import Binding, CallConverter, Converter, FloatConverter, IntConverter
from probds.commands.grammar import (
    Argument,
    Float,
    Grammar,
    Int,
    Key,
    Many,
    Maybe,
    Switches,
    Text,
    Word,
)
from probds.commands.replies import Reply

Call = Callable[[Any, list[bytes]], Reply]


def is_raw(argument: Argument) -> bool:
    """Say whether a handler gets this argument as the one word that the client sent."""
    return type(argument) is Key or (type(argument) is Text and argument.parse is None)


def is_key_and_items(grammar: Grammar, *, many: bool) -> bool:
    """Say whether a handler gets just a key, and one word or a list of all the others."""
    if len(grammar.args) != 2 or grammar.keywords or many != (type(grammar.args[1]) is Many):
        return False
    key, last = grammar.args
    items = last.parts() if many else (last,)
    return type(key) is Key and [type(item) for item in items] == [Text] and is_raw(items[0])


def converter(word: Word) -> Converter:
    if is_raw(word):
        return Converter()
    if type(word) is Int:
        return IntConverter(word.least, word.most)
    if type(word) is Float and word.above is None and word.below is None:
        return FloatConverter()
    return CallConverter(word.convert)


def converters(items: Sequence[Argument]) -> tuple[Converter, ...] | None:
    """Return one for each item, or None unless each is a single word."""
    words = [item for item in items if isinstance(item, Word)]
    return tuple(map(converter, words)) if len(words) == len(items) else None


def bind(
    grammar: Grammar,
    handler: Callable[..., Reply],
    general: Call,
    skip: int,
    fewest: int,
    most: int,
) -> Call:
    """Return a function that does what `general` does, faster if the grammar has a usual shape."""
    head = list(grammar.args)
    last = head.pop() if head and type(head[-1]) in (Many, Maybe) else None
    switches = None
    if type(last) is Many and head and isinstance(before := head[-1], Switches):
        switches = frozenset(before.tokens)
        head.pop()
    leading, trailing = converters(head), converters(last.parts() if last else ())
    if leading is None or trailing is None or grammar.required:
        return general
    options: dict[bytes, tuple[str, str | None, tuple[Converter, ...]]] = {
        keyword: (group.name, option.parameter, found) if group else (option.parameter, None, found)
        for keyword, (option, group) in grammar.keywords.items()
        if (found := converters(option.parts())) is not None
    }
    return Binding(
        handler,
        general,
        skip=skip,
        fewest=fewest,
        most=most,
        head=leading,
        switches=switches,
        repeated=trailing if type(last) is Many else (),
        optional=trailing[0] if type(last) is Maybe else None,
        options=options,
    ).call
