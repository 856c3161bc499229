"""Requests to an engine with a ready key of each type: one a line, words apart by spaces.

A word of one high byte stands for a command, or for a keyword or an awkward value, so that one
mutation makes a likely request. A line of + or - moves the clock.
"""

import sys
from collections.abc import Iterator

from fuzz import keys
from probds._native.numbers import parse_int
from probds.commands import Choice, Command, Engine, Float, Key, Maybe, OneOf, Option
from probds.commands.engine import Session
from probds.commands.grammar import Argument, Counted, Switches, Word
from probds.commands.outcome import REPLICATED, Outcome

MAX_REQUESTS = 24
COMMANDS = list(keys.TABLE.values())
AWKWARD = [
    *(line.split()[1].encode() for line in keys.FILL),
    *(
        b"%d" % (sign * 2**bits - less)
        for bits in (31, 52, 63)
        for sign in (1, -1)
        for less in (0, 1)
    ),
    *b"0 -0 1 -1 2 100 0.5 1e-9 1e-300 5e-324 1e308 -1e308 inf -inf nan 0x1p3".split(),
    *b"180 -180 85.05112878 90 m km (1 (inf [a (a - + * [^a-]? 18446744073709551615".split(),
    b"",
    b" \r\n",
    b"x" * 300,
]


class Recording:
    """A journal in a list."""

    room = sys.maxsize

    def __init__(self) -> None:
        self.entries: list[tuple[int, Command | None, list[bytes], Outcome | None]] = []

    def admit(self, size: int) -> None:
        """There is always room."""

    def record(
        self, now: int, command: Command, request: list[bytes], outcome: Outcome | None
    ) -> None:
        self.entries.append((now, command, request, outcome))

    def record_sweep(self, now: int) -> None:
        self.entries.append((now, None, [], None))

    def replay(self) -> Engine:
        replica = Engine(keys.TABLE)
        session = Session(replica)
        for replica.keyspace.now, command, request, first in self.entries:
            replica.keyspace.sweep()
            if command is not None:
                replica.keyspace.to_refuse = first.refused if first else ()
                again = session.outcome(session.run(command, request))
                is_substitute = first is not None and first.keys == REPLICATED
                assert again == first or is_substitute, f"{request} ended otherwise"
        return replica


def parse(line: bytes) -> list[bytes]:
    name, *words = line.split(b" ")
    if len(name) == 1 and name[0] > 127:
        name, *subcommand = COMMANDS[name[0] % len(COMMANDS)].words
        words[:0] = subcommand
    command = keys.TABLE.by_word.get(name)
    choices = [*(command.grammar.keywords if command else ()), *AWKWARD]
    return [name] + [
        choices[word[0] % len(choices)] if len(word) == 1 and word[0] > 127 else word
        for word in words
    ]


def asks_for_much(request: list[bytes]) -> bool:
    """ZRANDMEMBER may be asked for a million repeats, which takes as long as it should."""
    counts = map(parse_int, request[2:3]) if request[0].upper() == b"ZRANDMEMBER" else ()
    return any(count and -(10**6) <= count < -1000 for count in counts)


def run(data: bytes) -> None:
    now = keys.START
    db = keys.new_engine(lambda: now, checking=True)
    db.recorder = recording = Recording()
    requests = [parse(line) for line in data.split(b"\n")[:MAX_REQUESTS]]
    named = {word for request in requests for word in request}
    for setup in map(str.split, keys.FILL):
        if setup[1].encode() in named:  # checking all keys would take most of the time
            db.execute(*setup)
    for request in requests:
        if request in ([b"+"], [b"-"]):
            now += 60.5 if request == [b"+"] else -60
        elif not asks_for_much(request):
            keys.attempt(db, request)
    keys.check(db)
    with keys.no_failures():
        replica = recording.replay()
    replica.keyspace.now = db.keyspace.now
    assert keys.dump(replica) == keys.dump(db), "the journal gives other keys"


def example(argument: Argument, key: str) -> list[str]:
    if isinstance(argument, Key):
        return [key]
    if isinstance(argument, Choice):
        return [argument.choices[0]]
    if isinstance(argument, Word):
        return [
            "km" if "km" in argument.name.lower() else "0.1" if type(argument) is Float else "1"
        ]
    if isinstance(argument, Switches):
        return [next(iter(argument.tokens)).decode()]
    words = [word for part in argument.parts() for word in example(part, key)]
    if isinstance(argument, Option):
        return [argument.name, *words]
    return ["1", *words] if isinstance(argument, Counted) else words


def seeds() -> Iterator[bytes]:
    """Yield each command without options, and with each of them."""
    for command in COMMANDS:
        key = {"strings": "string", "keys": "zset"}.get(command.module, command.module)
        args = command.grammar.args
        required = [word for option in command.grammar.required for word in example(option, key)]
        shortest = [word for arg in args if type(arg) is not Maybe for word in example(arg, key)]
        fullest = [word for arg in args for word in example(arg, key)]
        yield " ".join([command.name, *shortest, *required]).encode()
        for entry in command.grammar.options:
            for option in entry.options if isinstance(entry, OneOf) else [entry]:
                yield " ".join([command.name, *fullest, *example(option, key), *required]).encode()
    yield b"WATCH string\nMULTI\nINCR string\nZADD zset 1 z\n+\nEXEC\n+\nGET string\n-\nTTL string"
    yield b"GEOSEARCH geo FROMLONLAT 1 1 BYBOX 400 400 km ASC COUNT 2 WITHCOORD WITHDIST WITHHASH"
    yield b"GEOSEARCHSTORE zset geo FROMMEMBER a BYRADIUS 500 km STOREDIST\nGEOPOS zset a"
    yield b"GEOSEARCH geo BYPOLYGON 4 0 0 9 0 0 9 9 9 DESC COUNT 2 WITHDIST"
    yield b"ZRANGE zset [a + BYLEX LIMIT 0 2\nZUNIONSTORE out 2 zset geo WEIGHTS 0 inf"
    yield b"BF.RESERVE new 0.1 1 EXPANSION 1\nBF.MADD new a b c d\nCOPY new bloom REPLACE"
    yield b"RL.WEIGH new 9 1000 COST 4\nRL.RESERVE new out WEIGHTED 9 1000 a\nRL.WEIGH new 3 1000"
    yield b"SETRANGE hll 16 \x82\nPFCOUNT hll\nRL.GCRA new 2 1000\nRL.GCRA new 2 1000 COST 2"
