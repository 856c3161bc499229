"""Every structure as Redis commands: declare them, load them into a table, run them in any host."""

from probds.commands.command import FAST, GROWS, READ, TIMED, WRITE, Command, Module
from probds.commands.context import STRING, ZSET, Context, ValueType, ZsetAccess
from probds.commands.engine import Engine
from probds.commands.errors import WRONG_TYPE
from probds.commands.grammar import Choice, Flag, Float, Int, Key, Many, Maybe, OneOf, Option, Text
from probds.commands.replies import NULL_ARRAY, OK, CommandError, Fields, Pairs, Status
from probds.commands.table import CommandTable

__all__ = [
    "FAST",
    "GROWS",
    "NULL_ARRAY",
    "OK",
    "READ",
    "STRING",
    "TIMED",
    "WRITE",
    "WRONG_TYPE",
    "ZSET",
    "Choice",
    "Command",
    "CommandError",
    "CommandTable",
    "Context",
    "Engine",
    "Fields",
    "Flag",
    "Float",
    "Int",
    "Key",
    "Many",
    "Maybe",
    "Module",
    "OneOf",
    "Option",
    "Pairs",
    "Status",
    "Text",
    "ValueType",
    "ZsetAccess",
]
