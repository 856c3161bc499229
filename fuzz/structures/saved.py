"""The saved format. The first byte is a kind, whose sections get true checksums, or 0 for raw."""

import io
from collections.abc import Iterator

from fuzz import CUT, keys
from fuzz.structures import checks
from probds import FormatError, storage
from tests.structures.samples import SAMPLES, subject_of

VALUE_TYPES = [kind for module in keys.TABLE.modules.values() for kind in module.types]
"""Inside Redis, a client's RESTORE reaches these types' `load`."""


def sealed(kind: int, sections: list[bytes]) -> bytes:
    stream = io.BytesIO()
    storage._write(stream, kind, sections)
    return stream.getvalue()


def run(data: bytes) -> None:
    if not data:
        return
    saved = sealed(data[0], data[1:].split(CUT)) if data[0] else data[1:]
    kind = storage.STRUCTURES.get(int.from_bytes(saved[10:12], "little"), storage.STRUCTURES[1])
    try:
        structure = kind.from_bytes(saved)
    except FormatError:
        return
    checks.check(structure)
    for value_type in VALUE_TYPES:
        try:
            value = value_type.load(saved)
        except FormatError:
            continue
        db = keys.new_engine()
        db.keyspace.put(b"key", value_type, value)
        for request in subject_of(structure).requests:
            keys.attempt(db, request.encode().split())
        keys.check(db)


def seeds() -> Iterator[bytes]:
    for make in SAMPLES.values():
        sample = make()
        yield b"\0" + sample.to_bytes()
        yield bytes([sample._kind]) + CUT.join(map(bytes, sample._dump()))
