"""What the hosts inside external servers share: those have keys and sessions of their own."""

from collections.abc import Iterable

from probds.commands import CommandTable, Module

ENGINE_ONLY = ("session", "keys", "strings")


def external_table(modules: Iterable[Module | str], prefix: str) -> CommandTable:
    table = CommandTable([])
    for source in modules:
        module = table.load(source, prefix=prefix)
        if source in ENGINE_ONLY or any(command.takes_session for command in module.commands):
            raise ValueError(
                f"module {module.name} runs only in an Engine; this server has commands of its "
                "own for keys, strings and sessions"
            )
    if not table:
        raise ValueError("there is no command to load; name at least one module")
    return table
