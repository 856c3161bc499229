"""For each structure, steps that between them reach every place where it allocates."""

import itertools
import pickle

import numpy as np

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

NUMBERS = np.arange(3000)
WORDS = [f"word {i}" for i in range(700)]


def sketch_of(size, precision=14):
    sketch = HyperLogLog(precision)
    sketch.update(NUMBERS[:size] * 3)
    return sketch


def each(method, items):
    return [lambda x, item=item: getattr(x, method)(item) for item in items]


def ticking():
    return itertools.count(0, 0.01).__next__


STORED = [lambda x: x.copy(), lambda x: pickle.loads(pickle.dumps(x)), repr]
LIMITS = [*each("hit", [*range(40), *[0] * 300]), *each("reset", range(30)), *STORED]
FILTERS = [
    *each("add", range(40)),
    *each("add_many", [WORDS, NUMBERS, range(9)]),
    *each("contains_many", [WORDS]),
    lambda f: f.rebuild(WORDS),
    lambda f: f.rebuild(NUMBERS, capacity=9000),
    *STORED,
]

WORKOUTS = {
    "HyperLogLog": (
        HyperLogLog,
        [
            *each("add", range(40)),
            *each("update", [WORDS[:9], WORDS]),
            lambda h: h.merge(sketch_of(20), sketch_of(30)),
            *STORED,
            lambda h: h.merge(sketch_of(20, 13)),
            *each("update", [NUMBERS]),
            lambda h: h.merge(sketch_of(3000, 12)),
            *STORED,
        ],
    ),
    "BloomFilter": (lambda: BloomFilter(9000), [*FILTERS, lambda f: f | f]),
    "ScalableBloomFilter": (lambda: ScalableBloomFilter(5, layout="redis"), FILTERS),
    "SortedSet": (
        SortedSet,
        [
            lambda z: z.add_many(WORDS[:300], NUMBERS[:300]),
            *[lambda z, i=i: z.add(i, i * 37 % 300) for i in range(200)],
            *each("incr", [*range(50), "new"]),
            lambda z: z.scan(0, 50),
            *STORED,
            lambda z: z.remove_range(5, 400),
            lambda z: z.pop_max(70),
            lambda z: z.union(z),
        ],
    ),
    "GeoIndex": (
        GeoIndex,
        [
            lambda g: g.add_many(WORDS, lon=NUMBERS[:700] / 9, lat=NUMBERS[:700] % 80),
            lambda g: g.add("one", lon=1, lat=2),
            lambda g: list(g.search(lon=9, lat=9, radius=3000, unit="km")),
            lambda g: g.nearest(3, member="one").members,
            *STORED,
        ],
    ),
    "SlidingWindowLimiter": (lambda: SlidingWindowLimiter(200, 2, clock=ticking()), LIMITS),
    "GCRALimiter": (lambda: GCRALimiter(200, 2, clock=ticking()), LIMITS),
    "TopK": (
        lambda: TopK(2, counters=16),
        [*each("add", [*range(40), 1, 1, 2]), lambda t: t.merge(t), *STORED],
    ),
}
