"""How a write ended, in terms that running it again must match."""

from __future__ import annotations

import errno
import re
from typing import NamedTuple

from probds.commands import errors
from probds.commands.replies import CommandError, Reply

HANDLER_FAILURE = re.compile(r"ERR '[^']*' failed: (\w+): (?:\[Errno (\d+)\])?")
NO_ROOM = {str(code) for code in (errno.EDQUOT, errno.EFBIG, errno.ENOMEM, errno.ENOSPC)}
LACKED_ROOM = "lack of room"
REPLICATED = -1
"""In place of a count of keys, for a request that stands in for another and has not run itself."""


class Outcome(NamedTuple):
    """It leaves out a reply's values and an error's wording, which may differ harmlessly."""

    keys: int = 1
    """How many different keys changed."""
    errors: str = ""
    refused: tuple[int, ...] = ()
    """Which calls of `reserve` were refused."""

    @property
    def lacked_room(self) -> bool:
        """Whether it ran out of memory or disk."""
        return LACKED_ROOM in self.errors

    @property
    def is_repeatable(self) -> bool:
        """Whether a replay can end the same. It is told of `refused`, but of no other shortage."""
        return self != UNREPEATABLE and (bool(self.refused) or not self.lacked_room)

    def __str__(self) -> str:
        keys = "" if self.keys < 0 else f"{self.keys} key{'s' * (self.keys != 1)} changed and "
        return keys + (self.errors or "no error")


USUAL = Outcome()
UNREPEATABLE = Outcome(-2)


def errors_in(reply: Reply) -> dict[int, CommandError]:
    """Return the errors among the items of a reply, by position. The reply itself is at -1."""
    if isinstance(reply, CommandError):
        return {-1: reply}
    items = reply if isinstance(reply, list | tuple) else ()
    return {at: item for at, item in enumerate(items) if isinstance(item, CommandError)}


def cause_of(error: CommandError) -> str:
    text = str(error)
    failure = HANDLER_FAILURE.match(text)
    if text == errors.OUT_OF_MEMORY or (failure and failure[2] in NO_ROOM):
        return LACKED_ROOM
    return failure[1] if failure else text.partition(" ")[0][:32]


def outcome_of(reply: Reply, keys: int, refused: list[int]) -> Outcome:
    summary = ""
    if found := errors_in(reply):
        causes = ", ".join(sorted(set(map(cause_of, found.values()))))
        first = min(found)
        where = "an error" if first < 0 else f"errors for {len(found)} from item {first + 1} on"
        summary = f"{where} ({causes})".encode(errors="replace").decode()
    return Outcome(keys, summary, tuple(refused))
