"""What SCAN, ZSCAN and KEYS share: cursors, patterns and their options."""

from collections.abc import Callable
from functools import partial

from probds._native.words import glob_match
from probds.commands import errors
from probds.commands.grammar import Int, Option, Text
from probds.commands.replies import CommandError

LONGEST_PATTERN = 4096

Matcher = Callable[[bytes], bool]


def parse_cursor(word: bytes) -> int:
    digits = word.removeprefix(b"+")
    if not (digits.isdigit() and len(digits) <= 64 and int(digits) < 2**64):
        raise CommandError("ERR invalid cursor")
    return int(digits)


def parse_pattern(word: bytes) -> Matcher:
    if len(word) > LONGEST_PATTERN:
        raise CommandError(f"ERR a pattern is limited to {LONGEST_PATTERN} bytes")
    return partial(glob_match, word)


CURSOR = Text("cursor", parse_cursor)
PATTERN = Text("pattern", parse_pattern)
SCAN_OPTIONS = (Option("MATCH", PATTERN), Int("COUNT", least=1, range_error=errors.SYNTAX))
