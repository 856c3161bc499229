"""Noticing a last line that is probably no row. It stays one, since Total is also a name."""

import re

from probds.cli.files.headers import Header
from probds.cli.output import note

_PADDING = b' \t\r\n,;|"'
_FILLED = re.compile(b"[^%b]" % _PADDING)
# A spreadsheet's total, a database shell's count of rows, or the end of a Markdown block.
_FOOTER = re.compile(
    rb'(?:(?:grand )?totals?|sum):?[ "]*(?:[\t,;|]|$)|\(\d+ rows?(?: affected)?\)$|```$',
    re.IGNORECASE,
)
_SHOWN = 60


class Footer:
    def __init__(self, name: str) -> None:
        self._name, self._last_piece = name, b""

    def watch(self, piece: bytes) -> bytes:
        if _FILLED.search(piece):
            self._last_piece = piece
        return piece

    def report(self, header: Header) -> None:
        line = next(filter(_FILLED.search, reversed(self._last_piece.splitlines())), b"")
        if _FOOTER.match(line.strip(_PADDING)) and line.strip() != header.text.encode().strip():
            shown = line[:_SHOWN].decode(errors="replace")
            note(f"{self._name} ends with {shown!r}; if that is a footer and no row, remove it")
