"""A server's snapshot and journal.

With an odd first byte, the parts are a snapshot's payloads and then the journal's, and they get
true checksums. Otherwise they are the two files as they are.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from fuzz import CUT, keys
from probds import FormatError, SortedSet
from probds.commands import Engine
from probds.hosts.server import frames, snapshot
from probds.hosts.server.directory import Directory

NEXT_FRAME = b"\xfeFRAME"


def framed(magic: bytes, payloads: list[bytes]) -> bytes:
    parts = [part for payload in payloads for part in frames.frame(payload)]
    return frames.file_header(magic, 1) + b"".join(parts)


def opened(path: Path, db: Engine) -> closing[Directory]:
    return closing(Directory(path, db, "no", 2**40))


def run(data: bytes) -> None:
    first, *rest = data[1:].split(CUT)
    files = {"snapshot": first, "journal.1": b"".join(rest)}
    if data and data[0] & 1:
        files["snapshot"] = framed(frames.SNAPSHOT_MAGIC, [*first.split(NEXT_FRAME), b""])
        files["journal.1"] = framed(frames.JOURNAL_MAGIC, rest)
    with tempfile.TemporaryDirectory() as name, keys.no_failures():
        path, db = Path(name), keys.new_engine()
        for file, content in files.items():
            (path / file).write_bytes(content)
        try:
            opening = opened(path, db)
        except (FormatError, MemoryError):
            assert files == {file: (path / file).read_bytes() for file in files}
            return
        with opening as directory:
            db.tick()
            keys.check(db)
            for key in list(keys.dump(db))[:8]:
                for request in (b"PTTL %s", b"ZSCAN %s 0", b"BF.ADD %s x", b"PFADD %s x"):
                    keys.attempt(db, [key if word == b"%s" else word for word in request.split()])
            directory.save()
        with opened(path, again := keys.new_engine()):
            again.tick()
            assert keys.dump(again) == keys.dump(db)


def seeds() -> Iterator[bytes]:
    later = ["INCR string", "ZINCRBY zset 2 a", "PFCOUNT hll", "BF.ADD bloom d", "PEXPIRE geo 5"]
    for before, after in [*(([line], later) for line in keys.FILL), ([], keys.FILL)]:
        with tempfile.TemporaryDirectory() as name:
            with opened(path := Path(name), db := keys.new_engine()) as directory:
                for line in before:
                    db.execute(*line.split())
                directory.save()
                for line in after:
                    db.execute(*line.split())
                    directory.commit()
                directory.journal.record_sweep(db.keyspace.now)
            files = path / "snapshot", path / "journal.1"
            yield b"\0" + CUT.join(file.read_bytes() for file in files)
            saved, commits = (
                [b"".join(frame.pieces) for frame in frames.read_frames(file)] for file in files
            )
            yield b"\1" + CUT.join([NEXT_FRAME.join(saved[:-1]), *commits])
    yield b"\1" + NEXT_FRAME.join(value_in_pieces())


def value_in_pieces() -> list[bytes]:
    data = SortedSet({b"a": 1}).to_bytes() + SortedSet({b"b": 2}).to_bytes()
    head = snapshot.RECORD.pack(1, 4, snapshot.NO_EXPIRY, 0) + b"zzset"
    return [b"V" + head, b"P" + data[:20], b"R", b"P" + data[20:], b"E"]
