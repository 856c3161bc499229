"""What a handler returns. A reply knows no protocol: each host spells it in its own.

| Python                   | RESP2                 | RESP3          |
|--------------------------|-----------------------|----------------|
| int                      | integer               | integer        |
| bool                     | integer               | boolean        |
| float                    | bulk string           | double         |
| bytes, str               | bulk string           | bulk string    |
| Status                   | simple string         | simple string  |
| None, NULL_ARRAY         | null bulk, null array | null           |
| list, tuple              | array                 | array          |
| set                      | array                 | set            |
| dict                     | flat array            | map            |
| Fields                   | array of the values   | map            |
| Pairs                    | flat array            | array of pairs |
| CommandError             | error                 | error          |
"""

import numbers
from typing import TypeAlias

from probds._native.numbers import format_double
from probds._native.resp import NULL_ARRAY, CommandError, Fields, Pairs, Status

__all__ = [
    "NULL_ARRAY",
    "OK",
    "CommandError",
    "Fields",
    "Pairs",
    "Reply",
    "Status",
    "format_double",
    "plain",
    "quote",
]

Reply: TypeAlias = object

OK = Status("OK")


def as_word(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return b"%d" % int(value)
    if isinstance(value, float):
        return repr(float(value)).encode()
    raise TypeError(f"a command is made of str, bytes, int or float, not {type(value).__name__}")


def quote(word: bytes) -> str:
    """Return the start of a client's word for an error text; it is sent as the same bytes."""
    return word[:128].decode(errors="surrogateescape")


def plain(reply: Reply) -> Reply:
    """Return the reply for a caller in this process, who has one None."""
    if type(reply) is list:
        return [plain(item) for item in reply]
    return None if reply is NULL_ARRAY else reply
