"""BF.SCANDUMP's chunks, through `from_redis` and BF.LOADCHUNK.

A chunk starts with a signed byte: how far its cursor is from the right one.
"""

from collections.abc import Iterator

from fuzz import CUT, keys
from fuzz.structures import checks
from probds import BloomFilter, FormatError, ScalableBloomFilter
from probds.commands import OK

REQUESTS = ["BF.INFO b", "BF.MADD b x y z", "BF.EXISTS b x", "BF.SCANDUMP b 0", "BF.REBUILD b none"]


def chunks_in(data: bytes) -> list[tuple[int, bytes]]:
    header, *parts = data.split(CUT)
    chunks = [(1, header)]
    for part in parts:
        skew = int.from_bytes(part[:1], "little", signed=True)
        chunks.append((chunks[-1][0] + len(part[1:]) + skew, part[1:]))
    return chunks


def run(data: bytes) -> None:
    chunks, db = chunks_in(data), keys.new_engine()
    replies = [keys.attempt(db, [b"BF.LOADCHUNK", b"b", b"%d" % at, part]) for at, part in chunks]
    try:
        bloom = BloomFilter.from_redis(chunks)
    except FormatError:
        pass
    else:
        assert replies[0] == OK
        if all(reply == OK for reply in replies):
            assert keys.dump(db)[b"b"].data == bloom.to_bytes()
        checks.check(bloom)
    for request in REQUESTS:
        keys.attempt(db, request.encode().split())
        if request.startswith(("BF.MADD", "BF.REBUILD")):
            keys.check(db)


def seeds() -> Iterator[bytes]:
    filters: list[BloomFilter | ScalableBloomFilter] = [
        BloomFilter(20, layout="redis"),
        BloomFilter(50, 1e-9, layout="redis"),
        ScalableBloomFilter(30, layout="redis"),
        ScalableBloomFilter(2, 0.2, growth=1, layout="redis"),
        ScalableBloomFilter(3, growth=4, layout="redis"),
    ]
    for bloom in filters:
        bloom.update(range(15))
        header, *rest = (data for _, data in bloom.to_redis())
        yield (CUT + b"\0").join([header, *rest])
        yield (CUT + b"\0").join([header, rest[0][:3], rest[0][3:], *rest[1:]])
