"""Transactions, and the commands that need no key."""

from probds._native.resp_reader import request_size
from probds.commands import errors
from probds.commands.command import FAST, Module, Trait
from probds.commands.context import Context
from probds.commands.engine import Session, aborted
from probds.commands.grammar import Key, Many, Maybe, Text
from probds.commands.replies import NULL_ARRAY, OK, CommandError, Reply, Status

module = Module("session", "Transactions and connection checks.")

CONTROL = Trait.SESSION | Trait.IMMEDIATE
WATCH_OVERHEAD = 256
PONG = Status("PONG")


@module.command(
    "PING", flags=FAST, args=[Maybe(Text("message"))], unknown=errors.ARITY, reply="PONG or message"
)
def ping(db: Context, message: bytes | None) -> Reply:
    """Check that the server answers."""
    return PONG if message is None else message


@module.command("ECHO", flags=FAST, args=[Text("message")], reply="the message")
def echo(db: Context, message: bytes) -> Reply:
    """Return the message."""
    return message


@module.command("TIME", flags=FAST, reply="seconds and microseconds")
def time(db: Context) -> Reply:
    """Return the server's Unix time, to the millisecond."""
    seconds, milliseconds = divmod(db.now, 1000)
    return [b"%d" % seconds, b"%d" % (milliseconds * 1000)]


@module.command("MULTI", flags=CONTROL | FAST, reply="OK")
def multi(session: Session) -> Reply:
    """Queue the commands that follow, until EXEC or DISCARD."""
    if session.queue is not None:
        raise CommandError("ERR MULTI calls can not be nested")
    session.queue = []
    return OK


@module.command(
    "EXEC",
    flags=CONTROL,
    reply="the commands' replies, or null if a watched key changed",
    complexity="that of the commands",
)
def execute(session: Session) -> Reply:
    """Run the queued commands with nothing in between."""
    queue, had_errors = session.queue, session.aborted
    if queue is None:
        raise CommandError("ERR EXEC without MULTI")
    dirty = session.end_transaction()
    if had_errors:
        raise CommandError("EXECABORT Transaction discarded because of previous errors.")
    if dirty:
        return NULL_ARRAY
    if size := sum(request_size(request) for command, request in queue if command.writes):
        try:
            session.admit(any(command.grows for command, _ in queue), size)
        except CommandError as error:
            raise aborted(error) from None
    return session.collect(session.run(command, request) for command, request in queue)


@module.command("DISCARD", flags=CONTROL | FAST, reply="OK")
def discard(session: Session) -> Reply:
    """Drop the queued commands."""
    if session.queue is None:
        raise CommandError("ERR DISCARD without MULTI")
    session.end_transaction()
    return OK


@module.command(
    "WATCH", flags=CONTROL | FAST, args=[Many(Key("key"))], reply="OK", complexity="O(1) a key"
)
def watch(session: Session, keys: list[bytes]) -> Reply:
    """Make the next EXEC do nothing if one of these keys changes first."""
    if session.queue is not None:
        raise CommandError("ERR WATCH inside MULTI is not allowed")
    fresh = set(keys) - session.watch.keys
    session.charge(sum(len(key) + WATCH_OVERHEAD for key in fresh))
    for key in fresh:
        session.keyspace.watch(key, session.watch)
    return OK


@module.command("UNWATCH", flags=Trait.SESSION | FAST, reply="OK")
def unwatch(session: Session) -> Reply:
    """Forget all watched keys."""
    session.end_transaction()
    return OK
