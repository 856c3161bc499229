import warnings

from probds import BloomFilter, ScalableBloomFilter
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
REQUESTS = ["BF.INFO key", "BF.MADD key x y", "BF.SCANDUMP key 0", "BF.REBUILD key none"]
WORKOUT = [
    *each("add", range(40)),
    *batches("add_many", [WORDS, NUMBERS, range(9)]),
    *each("contains_many", [WORDS]),
    lambda f: f.rebuild(WORDS),
    lambda f: f.rebuild(NUMBERS, capacity=9000),
    *STORED,
]


def holds(bloom, items):
    """At the rate of `new`, three false positives in 200 come once in a million times."""
    absent = [f"absent {i}" for i in range(200)]
    return bloom.contains_many(items).all() and bloom.contains_many(absent).sum() < 3


def check(bloom):
    assert 0 <= bloom.estimated_error_rate <= 1
    assert bloom.contains_many(PROBES).tolist() == [item in bloom for item in PROBES]
    if bloom.layout == "redis":
        chunks = list(bloom.to_redis())
        assert list(bloom.from_redis(chunks).to_redis()) == chunks
    if isinstance(bloom, BloomFilter):
        assert (bloom & bloom).bits == bloom.bits
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a full filter
        for item in PROBES:
            try:
                if isinstance(bloom, ScalableBloomFilter) and bloom._growth_size() > MOST_GROWTH:
                    return
            except (OverflowError, MemoryError):  # there can be no further layer
                return
            count = bloom.count()
            assert bloom.add(item) == (bloom.count() > count)
            assert item in bloom
    bloom.rebuild(PROBES, capacity=50)
    assert bloom.contains_many(PROBES).all()


SUBJECTS = [
    Subject(
        cls=BloomFilter,
        samples={
            "bloom-blocked": lambda: filled(BloomFilter(2000, 1e-4), 500),
            "bloom-redis": lambda: filled(BloomFilter(20, layout="redis")),
        },
        new=lambda: BloomFilter(ROOM, 1e-4),
        holds=holds,
        start=lambda _: BloomFilter(9000),
        workout=[*WORKOUT, lambda f: f | f],
        check=check,
        requests=REQUESTS,
    ),
    Subject(
        cls=ScalableBloomFilter,
        samples={
            "scalable-blocked": lambda: filled(ScalableBloomFilter(10, growth=3), 100),
            "scalable-redis": lambda: filled(ScalableBloomFilter(10, layout="redis"), 100),
        },
        new=lambda: ScalableBloomFilter(50, 1e-4, layout="redis"),
        holds=holds,
        start=lambda _: ScalableBloomFilter(5, layout="redis"),
        workout=WORKOUT,
        check=check,
        requests=REQUESTS,
    ),
]
