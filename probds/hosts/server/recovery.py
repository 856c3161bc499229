"""Loads an engine from a directory. No file changes until all of it has loaded."""

from __future__ import annotations

import logging
import os
import time
from pathlib import Path
from typing import NamedTuple

from probds.commands.engine import Engine
from probds.commands.guard import Policy
from probds.hosts.server import frames, layout, snapshot
from probds.hosts.server.replay import replay
from probds.storage import FormatError

log = logging.getLogger("probds")


class Recovered(NamedTuple):
    """What a directory held."""

    journals: dict[int, int]
    """The size of each by its generation, from the snapshot's on."""
    is_current: bool
    """Whether the last of them is in the format that is written today."""
    snapshot_memory: int
    load_seconds: float
    replay_seconds: float


def recover(directory: Path, engine: Engine) -> Recovered:
    if (directory / layout.UNFINISHED_BACKUP).exists():
        raise FormatError(f"{directory} holds a backup that did not finish; take it again")
    started, saved = time.perf_counter(), directory / layout.SNAPSHOT
    first = snapshot.Loader(saved, engine).load() if saved.exists() else 0
    loaded, memory = time.perf_counter(), engine.keyspace.used_memory
    paths = {n: path for n, path in layout.journals_in(directory).items() if n >= first}
    sizes, version = {}, frames.VERSION
    for number in range(first, max(paths, default=first) + 1 if paths or first else 0):
        if number not in paths:
            lost = layout.journal_name(number) if number or 1 in paths else layout.SNAPSHOT
            raise FormatError(f"{directory / lost} is missing; restore it from a backup")
        version, generation = frames.read_header(paths[number], frames.JOURNAL_MAGIC)
        if generation != number:
            raise FormatError(f"{paths[number]} has another generation than its name says")
        engine._guard.policy = Policy.ALLOW if version == 1 else Policy.REPEAT
        sizes[number] = replay_whole_commits(number, paths, version, engine)
    for number, size in sizes.items():
        if lost_bytes := paths[number].stat().st_size - size:
            message = "%s has a torn tail, as after a crash: dropped %d bytes"
            log.warning(message, paths[number], lost_bytes)
            os.truncate(paths[number], size)
    layout.remove_obsolete(directory, first)
    seconds = loaded - started, time.perf_counter() - loaded
    return Recovered(sizes, version == frames.VERSION, memory, *seconds)


def replay_whole_commits(number: int, paths: dict[int, Path], version: int, engine: Engine) -> int:
    """Return where the last whole commit of a journal ends."""
    try:
        replay(paths[number], version, engine)
    except frames.TornTailError as torn:
        if any(path.stat().st_size > frames.FILE_START for n, path in paths.items() if n > number):
            raise
        return torn.offset
    return paths[number].stat().st_size
