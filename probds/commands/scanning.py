"""What SCAN, ZSCAN and KEYS share: cursors, patterns and their options."""

import re
from collections.abc import Callable
from functools import partial

from probds._native.globs import glob_match
from probds._native.numbers import parse_int
from probds.commands import errors
from probds.commands.grammar import Int, Option, Text
from probds.commands.replies import CommandError

MAX_PATTERN_SIZE = 4096
NUMERAL = re.compile(rb"([+-]?)([0-9]+)")

Matcher = Callable[[bytes], bool]


def parse_cursor(word: bytes) -> int:
    """Take what C's strtoull does, as Redis does, but no plainly written negative integer."""
    text = word.partition(b"\0")[0]
    if (match := NUMERAL.fullmatch(text.lstrip())) and (parse_int(text) or 0) >= 0:
        value = int(match[2].lstrip(b"0")[:21] or 0)
        if value < 2**64:
            return -value % 2**64 if match[1] == b"-" else value
    raise CommandError("ERR invalid cursor")


def parse_pattern(word: bytes) -> Matcher:
    if len(word) > MAX_PATTERN_SIZE:
        raise CommandError(f"ERR a pattern is limited to {MAX_PATTERN_SIZE} bytes")
    return partial(glob_match, word)


CURSOR = Text("cursor", parse_cursor)
PATTERN = Text("pattern", parse_pattern)
SCAN_OPTIONS = (Option("MATCH", PATTERN), Int("COUNT", least=1, range_error=errors.SYNTAX))
