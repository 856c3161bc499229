"""Writes the command reference from the declarations.

`python -m probds.commands.reference MODULE...` prints it for modules named as for `--load`.
"""

import argparse
from collections.abc import Iterator

from probds.commands.command import Command, Module
from probds.commands.table import STANDARD, find_module

INTRODUCTION = """\
# Commands

<!-- Generated from the declarations by probds.commands.reference. -->

Names and keywords may be sent in any case. N is the size of the value, or the number of keys, and
M the number of results. A command marked *grows* is refused when memory is full.
"""


def entry(command: Command) -> str:
    facts = [f"Reply: {command.reply}."] if command.reply else []
    facts.append(f"Time: {command.complexity}.")
    if command.writes:
        facts.append("*Writes, grows.*" if command.grows else "*Writes.*")
    return f"### {command.name}\n\n`{command.syntax}`\n\n{command.doc}\n\n{' '.join(facts)}\n"


def sections(modules: list[Module]) -> Iterator[str]:
    yield INTRODUCTION
    yield "| Module | Purpose |\n|---|---|\n" + "".join(
        f"| [{module.name}](#module-{module.name}) | {module.summary} |\n" for module in modules
    )
    for module in modules:
        yield f"## Module {module.name}\n"
        yield from map(entry, sorted(module.commands, key=lambda command: command.name))


def render(modules: list[Module]) -> str:
    return "\n".join(sections(modules))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print the reference of modules of commands.")
    parser.add_argument("modules", nargs="*", default=STANDARD, help="named as for --load")
    try:
        print(render([find_module(source) for source in parser.parse_args().modules]), end="")
    except ImportError as error:
        parser.error(str(error))
