"""COMMAND and its subcommands, answered from the declarations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from probds.commands.command import Command, Module, Trait
from probds.commands.engine import Session
from probds.commands.grammar import Argument, Counted, Key, Many, Text, Word
from probds.commands.replies import CommandError, Reply, Status
from probds.commands.table import CommandTable

module = Module("introspection", "The command table. Only the embedded server has these.")
table_command = partial(module.command, flags=Trait.SESSION, complexity="O(commands)")

Step = tuple[str, Mapping[str, object]]
"""One half of a key specification: its type and its settings."""

NAMES = Many(Text("name"), optional=True)
FLAG_NAMES = {
    Trait.WRITE: "write",
    Trait.GROWS: "denyoom",
    Trait.FAST: "fast",
    Trait.NO_AUTH: "no_auth",
    Trait.NO_MULTI: "no_multi",
}


def labels(table: CommandTable) -> list[str]:
    """Return the first words of all commands, in lower case as Redis lists them."""
    return list(dict.fromkeys(name.split()[0].lower() for name in table))


def parts_of(table: CommandTable, label: str) -> tuple[Command | None, list[str]]:
    """Return the command of that label, and the labels of its subcommands."""
    name = label.replace("|", " ").upper()
    below = [other.lower().replace(" ", "|") for other in table if other.startswith(f"{name} ")]
    return table.get(name), below


def key_searches(command: Command) -> Iterator[tuple[Argument, Step, Step]]:
    """Yield each declared key with where a client starts to look, and how it goes on from there."""
    just_one = "range", {"lastkey": 0, "keystep": 1, "limit": 0}
    for position, item in enumerate(command.grammar.args, len(command.words)):
        start = "index", {"index": position}
        if isinstance(item, Word):
            yield item, start, just_one
            continue
        if isinstance(item, Counted):
            yield item.parts()[0], start, ("keynum", {"keynumidx": 0, "firstkey": 1, "keystep": 1})
        elif isinstance(item, Many):
            rest = "range", {"lastkey": -1, "keystep": len(item.parts()), "limit": 0}
            yield item.parts()[0], start, rest
        break  # what follows has no fixed position
    for option, _ in command.grammar.keywords.values():
        if option.parts():
            start_after = {"keyword": option.name, "startfrom": abs(command.arity)}
            yield option.parts()[0], ("keyword", start_after), just_one


def key_specs(command: Command) -> Iterator[Reply]:
    found = [search for search in key_searches(command) if isinstance(search[0], Key)]
    if len(found) < command.grammar.key_count:
        unknown: Step = "unknown", {}
        found.append((Key(""), unknown, unknown))
    for key, (begin, begin_spec), (find, find_spec) in found:
        is_written = command.writes and isinstance(key, Key) and not key.read_only
        flags = ("RW", "access", "update") if is_written else ("RO", "access")
        yield {
            "flags": set(map(Status, flags)),
            "begin_search": {"type": begin, "spec": begin_spec},
            "find_keys": {"type": find, "spec": find_spec},
        }


def info_entry(table: CommandTable, label: str) -> Reply:
    command, below = parts_of(table, label)
    subcommands = [info_entry(table, other) for other in below]
    if command is None:
        return [label, -2, set(), 0, 0, 0, set(), set(), [], subcommands] if below else None
    flags = {name for trait, name in FLAG_NAMES.items() if trait in command.flags}
    categories = {"@fast" if Trait.FAST in command.flags else "@slow"}
    if command.writes:
        categories.add("@write")
    elif not command.takes_session and (command.key_range[0] or command.movable_keys):
        flags.add("readonly")
        categories.add("@read")
    if command.movable_keys:
        flags.add("movablekeys")
    arity = -abs(command.arity) if below else command.arity
    head = [label, arity, set(map(Status, flags)), *command.key_range]
    return [*head, set(map(Status, categories)), set(), list(key_specs(command)), subcommands]


def docs_entry(table: CommandTable, label: str) -> Reply:
    command, below = parts_of(table, label)
    entry: dict[str, object] = {}
    if command is not None:
        entry = {"summary": command.summary, "group": command.module}
        entry["complexity"] = command.complexity
        if arguments := command.grammar.describe():
            entry["arguments"] = arguments
    elif below:
        entry = {"summary": f"The {label.upper()} subcommands.", "group": "server"}
    if below:
        entry["subcommands"] = {other: docs_entry(table, other) for other in below}
    return entry or None


def entries(
    session: Session, names: list[bytes], describe: Callable[[CommandTable, str], Reply]
) -> list[tuple[str, Reply]]:
    table = session.engine.table
    wanted = [name.decode(errors="replace").lower() for name in names] or labels(table)
    known = {*labels(table), *(name.lower().replace(" ", "|") for name in table)}
    described = {label: describe(table, label) for label in known.intersection(wanted)}
    return [(label, described.get(label)) for label in wanted]


@table_command("COMMAND", reply="as COMMAND INFO")
def describe_all(session: Session) -> Reply:
    """Describe every command."""
    return info(session, [])


@table_command(
    "COMMAND INFO",
    args=[NAMES],
    reply="for each: name, arity, flags, first key, last key, step, and more",
)
def info(session: Session, names: list[bytes]) -> Reply:
    """Describe commands for programs."""
    return [entry for _, entry in entries(session, names, info_entry)]


@table_command("COMMAND DOCS", args=[NAMES], reply="summaries and arguments by name")
def docs(session: Session, names: list[bytes]) -> Reply:
    """Describe commands for people."""
    return {label: entry for label, entry in entries(session, names, docs_entry) if entry}


@table_command("COMMAND COUNT", reply="a count", complexity="O(1)")
def count(session: Session) -> Reply:
    """Count the commands."""
    return len(labels(session.engine.table))


@table_command("COMMAND LIST", reply="their names")
def list_names(session: Session) -> Reply:
    """Name the commands."""
    return [name.lower().replace(" ", "|") for name in session.engine.table]


@table_command(
    "COMMAND GETKEYS", args=[Many(Text("word"))], reply="the keys", complexity="O(words)"
)
def get_keys(session: Session, request: list[bytes]) -> Reply:
    """Find the keys in a request."""
    error = "ERR Invalid command specified"
    try:
        command = session.engine.table.resolve(request)
        error = "ERR Invalid number of arguments specified for command"
        command.check_arity(request)
    except CommandError:
        raise CommandError(error) from None
    if keys := command.keys(request):
        return keys
    if command.movable_keys:
        raise CommandError("ERR Invalid arguments specified for command")
    raise CommandError("ERR The command has no key arguments")
