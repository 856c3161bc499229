from contextlib import suppress

from probds import CuckooFilter
from tests.structures.bloom.subjects import holds
from tests.structures.subject import (
    NUMBERS,
    PROBES,
    ROOM,
    STORED,
    WORDS,
    Subject,
    batches,
    each,
    filled,
)

MOST_GROWTH = 2**20


def grown_with_extra_copies():
    (cuckoo := filled(CuckooFilter(20), 80)).update(["apple"] * 9)
    return cuckoo


def thinned(cuckoo):
    cuckoo.remove(7)
    return cuckoo


def check(cuckoo):
    assert 0 < cuckoo.error_rate <= 1
    assert cuckoo.contains_many(PROBES).tolist() == [cuckoo.count(item) > 0 for item in PROBES]
    if cuckoo.layout == "redis":
        assert CuckooFilter.from_redis(cuckoo.to_redis()) == cuckoo
    added = []
    with suppress(OverflowError):
        for item in PROBES:
            if cuckoo.layout == "blocked" or cuckoo.nbytes * cuckoo._header.expansion < MOST_GROWTH:
                assert (item in cuckoo) != cuckoo.add(item)
                added.append(item)
    assert all(map(cuckoo.remove, added))


SUBJECTS = [
    Subject(
        cls=CuckooFilter,
        samples={
            "cuckoo-blocked": grown_with_extra_copies,
            "cuckoo-redis": lambda: thinned(filled(CuckooFilter(64, layout="redis"), 100)),
        },
        new=lambda: CuckooFilter(ROOM, 1e-4),
        holds=holds,
        start=lambda _: CuckooFilter(5),
        workout=[
            *each("add", [*range(40), *[0, 1, 2] * 5]),
            *batches("add_many", [WORDS[:200], NUMBERS[:300], [*range(20)] * 6]),
            *each("contains_many", [WORDS]),
            *each("remove", [0, 1, 2]),
            *batches("remove_many", [[*range(20)] * 6, NUMBERS[:300], WORDS[:200]]),
            *STORED,
        ],
        check=check,
        fills_up=lambda cuckoo: cuckoo.layout == "redis",
        requests=[
            "CF.INFO key",
            "CF.INSERT key ITEMS x y x",
            "CF.DEL key x",
            "CF.COMPACT key",
            "CF.SCANDUMP key 1",
        ],
    )
]
