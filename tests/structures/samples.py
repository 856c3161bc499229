"""One small structure of each stored kind. tests/fixtures holds each as its release saved it."""

from probds import (
    BloomFilter,
    GCRALimiter,
    GeoIndex,
    HyperLogLog,
    ScalableBloomFilter,
    SlidingWindowLimiter,
    SortedSet,
    TopK,
)
from tests.models import Clock

ITEMS = [b"\x00\xff\x80", "é", 7, "apple"]
CENTURY = 3.2e9  # so that saved hits are still inside their window


def filled(structure, extra=0):
    structure.update([*ITEMS, *range(100, 100 + extra)])
    return structure


def with_hits(limiter):
    for item in ITEMS:
        limiter.allow(item, 2)
    return limiter


def places():
    index = GeoIndex()
    index.add_many(ITEMS, lon=[-180, 0, 2.2945, 180], lat=[-85, 0, 48.8584, 85])
    return index


SAMPLES = {
    "hll-sparse": lambda: filled(HyperLogLog()),
    "hll-dense": lambda: filled(HyperLogLog(8), 500),
    "bloom-blocked": lambda: filled(BloomFilter(2000, 1e-4), 500),
    "bloom-redis": lambda: filled(BloomFilter(20, layout="redis")),
    "scalable-blocked": lambda: filled(ScalableBloomFilter(10, growth=3), 100),
    "scalable-redis": lambda: filled(ScalableBloomFilter(10, layout="redis"), 100),
    "sortedset": lambda: SortedSet(zip(ITEMS, [-float("inf"), 0.1, 0.1, 1e300], strict=True)),
    "geo": places,
    "window": lambda: with_hits(SlidingWindowLimiter([(3, CENTURY), (9, 1)], clock=Clock(5))),
    "gcra": lambda: with_hits(GCRALimiter(1, CENTURY, burst=3, clock=Clock(5))),
    "topk": lambda: filled(filled(TopK(2, counters=8), 20)),
}
