"""A module whose one handler does whatever a test says, as a careless author's might."""

import json
from dataclasses import dataclass, field

from probds import HyperLogLog, TopK, commands
from probds.commands import GROWS, OK, CommandTable, Key, Module, Text, ValueType


@dataclass
class Tally:
    total: int = 0
    extra: list = field(default_factory=list)


class Plain:
    def __init__(self, total=0, extra=0):
        self.total, self.extra = total, extra


def dump_json(value):
    dumped.append(value)
    return json.dumps(value).encode()


def dump_total(value):
    return b"%d" % value.total


dumped = []
JSON = ValueType("json", dump_json, json.loads, size=lambda value: 8 * len(value))
TALLY = ValueType("tally", dump_total, lambda data: Tally(int(data)), size=lambda _: 8)
PLAIN = ValueType("plain", dump_total, lambda data: Plain(int(data)), size=lambda _: 8)
UNLOADABLE = ValueType("unloadable", bytes, json.loads, len)
UNLISTED = ValueType("unlisted", bytes, bytes, len)

module = Module("slips", types=[JSON, TALLY, PLAIN, UNLOADABLE])
world = {}
"""What lies outside the keys, and may differ after a restart."""


def run(db, key, source, code):
    scope = vars(commands) | globals() | {"HyperLogLog": HyperLogLog, "TopK": TopK}
    scope |= {"db": db, "key": key, "source": source, "reply": OK}
    exec(code, scope)
    return scope["reply"]


ARGS = [Key("key"), Key("source", read_only=True), Text("code")]
module.command("SLIP", flags=GROWS, args=ARGS)(run)
module.command("SLIP.READ", args=ARGS)(run)


def table():
    made = CommandTable()
    made.load(module)
    return made
