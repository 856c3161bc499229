"""Runs a journal's requests again, each at its own time, and insists that each ends as it did."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from probds._native.numbers import parse_int
from probds._native.resp_reader import ProtocolError, RequestReader
from probds.commands import errors
from probds.commands.command import STANDARD_ID_PREFIX, Command
from probds.commands.engine import Engine, Session
from probds.commands.outcome import REPLICATED, USUAL, Outcome, errors_in
from probds.commands.replies import CommandError, Reply
from probds.hosts.server import frames
from probds.storage import FormatError

MAX_TIME = 10**18  # Unix milliseconds that an engine takes from its clock
END = b"*1\r\n$4\r\n@end\r\n"


def entries(path: Path) -> Iterator[tuple[int, list[bytes]]]:
    """Yield each entry, with the offset of its commit."""
    reader = RequestReader(sys.maxsize, sys.maxsize)
    for frame in frames.read_frames(path):
        try:
            for piece in frame.pieces:
                reader.feed(piece)
                for entry in reader:
                    yield frame.offset, entry
            reader.feed(END)  # an unfinished entry would swallow this
            is_whole = list(reader) == [[b"@end"]]
        except ProtocolError:
            is_whole = False
        if not is_whole:
            raise FormatError(f"{path} holds a commit that is not a list of requests")


def replay(path: Path, version: int, engine: Engine) -> None:
    """Raise FormatError or MemoryError for an entry that does not end as it first did."""
    session, keyspace, commands = Session(engine), engine.keyspace, engine.table.by_id
    expected = USUAL
    for offset, (name, *request) in entries(path):
        if (command := commands.get(name)) is not None:
            if command.takes_session or not request:
                raise FormatError(f"{path} holds a {command.name} that no server would write")
            reply = session.run(command, request)
            outcome = session.outcome(reply) or USUAL
            if outcome is not expected and not agree(command, version, expected, outcome, reply):
                raise refusal(f"{path}, byte {offset}", command, version, expected, outcome, reply)
            if expected is not USUAL:
                expected, keyspace.to_refuse = USUAL, ()
        elif name in (b"@time", b"@sweep"):
            now = parse_int(request[0]) if request else None
            if now is None or not 0 <= now <= MAX_TIME:
                raise FormatError(f"{path} holds a time that no clock gives")
            keyspace.now = now
            if keyspace.expiring:
                keyspace.sweep()
        elif name == b"@ended":
            expected = read_outcome(path, request)
            keyspace.to_refuse = expected.refused
        else:
            module, _, missing = name.decode(errors="replace").rpartition("/")
            module = module.removeprefix(STANDARD_ID_PREFIX)
            raise FormatError(f"{path} holds the command {missing}; load the module {module}")
    keyspace.to_refuse = ()


def read_outcome(path: Path, words: list[bytes]) -> Outcome:
    try:
        keys, summary, *refused = words
        return Outcome(int(keys), summary.decode(), tuple(map(int, refused)))
    except ValueError:
        raise FormatError(f"{path} holds an outcome that no server would write") from None


def agree(command: Command, version: int, first: Outcome, now: Outcome, reply: Reply) -> bool:
    if version == 1 or first.keys == REPLICATED:
        # All that is known is that it changed something, or was meant to. WRONGTYPE follows from
        # the keys alone, so it is the mark of a handler that replicated and then failed.
        if now.lacked_room:
            return False
        fails_at_once = isinstance(reply, CommandError) and not now.keys
        return not fails_at_once or now.errors == first.errors or str(reply) == errors.WRONG_TYPE
    if not command.writes and not now.keys:  # a cache that the snapshot has refreshed already
        return first.errors == now.errors
    return first == now


def refusal(
    place: str, command: Command, version: int, first: Outcome, now: Outcome, reply: Reply
) -> Exception:
    cause = next(map(str, errors_in(reply).values()), "")
    if cause == errors.OUT_OF_MEMORY:
        return MemoryError(f"{place}: there is not enough memory to replay {command.name}")
    was = "took effect" if version == 1 or first.keys == REPLICATED else f"ended with {first}"
    return FormatError(
        f"{place}: {command.name} first {was}, but its replay ends with {now}"
        f"{cause and ': '}{cause}. No file was changed; mend the cause and start again"
    )
