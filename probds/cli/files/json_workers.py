"""Reading a long file of JSON Lines on all cores. msgspec keeps the GIL, so that takes processes.

The file is cut into spans, and a line belongs to the span that it starts in. The command and its
helpers take spans in turn. A helper gets the open file as its standard input, and writes pickled
blocks to a pipe, so it keeps only a few blocks ahead and ends when the command does. If it fails,
the command reads those spans itself, and meets any error there.
"""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import cycle
from typing import IO

from probds._native.threads import thread_limit
from probds.cli.files.blocks import Block, Need
from probds.cli.files.json_keys import KeyReader
from probds.cli.files.sources import MAX_LINE, Source, long_line

_SPAN = 1 << 19
_STEP = 1 << 14
_HELPER = (
    f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as w; w.help_with(sys.argv[1])"
)


def _next_line(file: int, offset: int, limit: int) -> int:
    """Return the offset after the first line feed at or past `offset`, or else `limit`."""
    for start in range(offset, limit, _STEP):
        if (found := os.pread(file, _STEP, start).find(b"\n")) >= 0:
            return min(start + found + 1, limit)
    return limit


def _lines_in(file: int, name: str, spans: range, start: int) -> bytes:
    stop = min(start + spans.step, spans.stop)
    if start > spans.start and (start := _next_line(file, start - 1, stop)) == stop:
        return b""
    end = _next_line(file, stop - 1, min(stop + MAX_LINE + 1, spans.stop))
    if end > stop + MAX_LINE:
        raise long_line(name)
    text = os.pread(file, end - start, start)
    return text if text.endswith(b"\n") else text + b"\n"


def help_with(job: str) -> None:
    names, bounds, turn, turns = json.loads(job)
    reader, spans = KeyReader(names, Need.ORDER), range(*bounds)
    reader.hurry()
    for start in spans[turn::turns]:
        pickle.dump(reader.block(_lines_in(0, "", spans, start)), sys.stdout.buffer)
        sys.stdout.flush()


def can_share(source: Source) -> bool:
    return source.offset is not None and thread_limit() > 1 and hasattr(os, "pread")


def shared_results(source: Source, reader: KeyReader) -> Iterator[tuple[Block, int]]:
    spans, turns = range(source.offset or 0, source.size, _SPAN), thread_limit()
    pipes: list[IO[bytes] | None] = [None] * turns
    with ExitStack() as stack:
        for turn in range(1, turns):
            job = json.dumps([reader.names, [spans.start, spans.stop, spans.step], turn, turns])
            with suppress(OSError):
                helper = subprocess.Popen(
                    [sys.executable, "-c", _HELPER, job, *sys.path],
                    stdin=source.file,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    pipesize=1 << 18,
                )
                pipes[turn] = stack.enter_context(helper).stdout
                stack.callback(helper.kill)
        for start, turn in zip(spans, cycle(range(turns))):
            result = None
            if pipe := pipes[turn]:
                with suppress(EOFError, pickle.UnpicklingError):
                    result = pickle.load(pipe)
            yield result or reader.block(_lines_in(source.file.fileno(), source.name, spans, start))
            source.advance(spans.step)
