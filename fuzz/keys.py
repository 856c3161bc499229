"""What must hold of an engine, whatever it was asked or loaded."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from probds._native.resp_writer import ReplyWriter
from probds.commands import ZSET, CommandError, CommandTable, Engine
from probds.commands.checking import Saved, saved
from probds.commands.keyspace import memory_of

TABLE = CommandTable()
START = 1_700_000_000.0
MEMORY = 2**18

FILL = [
    "SET string 10 EX 100",
    "PFADD hll a b c",
    "BF.INSERT bloom CAPACITY 2 ITEMS a b c",
    "ZADD zset 1 a 1 b 2.5 c -inf 1",
    "GEOADD geo 1 1 1 1.1 1.1 a -180 -85 b",
    "RL.HIT limit 3 1000",
    "TOP.ADD topk a a b",
    "CF.INSERT cuckoo CAPACITY 4 ITEMS a a b c d e",
    "EF.RESERVE expiring 0.01 2 100000",
]
"""A key for each module, named after it."""


def new_engine(clock: Callable[[], float] = lambda: START, *, checking: bool = False) -> Engine:
    return Engine(TABLE, clock=clock, max_memory=MEMORY, checking=checking)


class Alarm(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info[1] if record.exc_info else None
        if record.levelno >= logging.ERROR:
            raise AssertionError(record.getMessage()) from cause


@contextmanager
def no_failures() -> Iterator[None]:
    """An engine logs a handler's unexpected exception and carries on. Here, it is a fault."""
    log, alarm = logging.getLogger("probds"), Alarm()
    log.addHandler(alarm)
    try:
        yield
    finally:
        log.removeHandler(alarm)


def attempt(db: Engine, request: list[bytes]) -> object:
    """Return a request's reply or error. Either can be sent, and an error changes nothing."""
    changes = db.keyspace.changes
    try:
        with no_failures():
            reply = db.execute(*request)
    except CommandError as error:
        reply = error.with_traceback(None)
        assert db.keyspace.changes == changes, f"{request} failed after it changed a key"
    for protocol in (2, 3):
        writer = ReplyWriter(sys.maxsize, protocol)
        writer.add(reply)
        assert not writer.take().startswith(b"-ERR cannot send"), request
    return reply


def dump(db: Engine) -> dict[bytes, Saved | None]:
    return {key: saved(entry) for key, entry in db.keyspace.scan(0, 2**62)[1]}


def check(db: Engine) -> None:
    """Every value is valid, can be loaded again, and is accounted for."""
    db.keyspace.sweep()
    _, entries = db.keyspace.scan(0, 2**62)
    assert len(entries) == len(db.keyspace)
    assert db.keyspace.expiring == sum(entry.expiry is not None for _, entry in entries)
    assert db.keyspace.used_memory == sum(memory_of(key, entry) for key, entry in entries)
    for _, entry in entries:
        data = entry.kind.dump(entry.value)
        assert entry.kind.dump(entry.kind.load(data)) == data
        if entry.kind is ZSET:
            entry.value._check()
            assert entry.value
            assert all(type(member) is bytes for member in entry.value)
