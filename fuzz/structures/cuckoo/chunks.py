"""CF.SCANDUMP's chunks, through `from_redis` and CF.LOADCHUNK, in the form of bloom/chunks.py."""

from collections.abc import Iterator

from fuzz import CUT, keys
from fuzz.structures import checks
from fuzz.structures.bloom.chunks import chunks_in
from probds import CuckooFilter, FormatError
from probds._cuckoo_chunks import new_header
from probds.commands import OK
from tests.structures.samples import SUBJECTS


def run(data: bytes) -> None:
    chunks, db = chunks_in(data), keys.new_engine()
    replies = [keys.attempt(db, [b"CF.LOADCHUNK", b"key", b"%d" % at, part]) for at, part in chunks]
    try:
        cuckoo = CuckooFilter.from_redis(chunks)
    except FormatError:
        pass
    else:
        assert replies[0] == OK
        if all(reply == OK for reply in replies):
            assert keys.dump(db)[b"key"].data == cuckoo.to_bytes()
        checks.check(cuckoo)
    for request in SUBJECTS[CuckooFilter].requests:
        keys.attempt(db, request.encode().split())
    keys.check(db)


def seeds() -> Iterator[bytes]:
    for settings in [(64,), (8, 2, 20, 2), (12, 3, 1, 1), (40, 1, 500, 0)]:
        (cuckoo := CuckooFilter._from_header(new_header(*settings))).update(range(15))
        header, *rest = (data for _, data in cuckoo.to_redis())
        yield (CUT + b"\0").join([header, *rest])
        yield (CUT + b"\0").join([header, rest[0][:3], rest[0][3:], *rest[1:]])
