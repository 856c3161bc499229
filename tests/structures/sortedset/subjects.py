import math

from probds import SortedSet
from tests.structures.subject import ITEMS, NUMBERS, PROBES, STORED, WORDS, Batch, Subject, each


def state(zset):
    zset._check()
    return zset.to_bytes()


def check(zset):
    zset._check()
    for rank, (member, score) in enumerate(zset.range()):
        assert (zset.rank(member), zset[member]) == (rank, score)
    assert zset.count_by_score(-math.inf, math.inf) == len(zset)
    for score, item in enumerate(PROBES):
        zset[item] = score % 3
    zset.pop_min(2)
    zset.remove_range(1, 4)
    zset._check()


SUBJECTS = [
    Subject(
        cls=SortedSet,
        samples={
            "sortedset": lambda: SortedSet(zip(ITEMS, [-math.inf, 0.1, 0.1, 1e300], strict=True))
        },
        new=SortedSet,
        fill=lambda zset, batch: zset.add_many(batch, [1.5] * len(batch)),
        holds=lambda zset, items: dict(zset.items()) == dict.fromkeys(items, 1.5),
        change=lambda zset: zset.discard(7),
        start=lambda _: SortedSet(),
        workout=[
            lambda z: z.add_many(WORDS[:300], NUMBERS[:300]),  # an empty set takes all or none
            *[lambda z, i=i: z.add(i, i * 37 % 300) for i in range(200)],
            *each("incr", [*range(50), "new"]),
            lambda z: z.scan(0, 50),
            *STORED,
            lambda z: z.remove_range(5, 400),
            lambda z: z.pop_max(70),
            lambda z: z.union(z),
            Batch("add_many", [WORDS[:300], NUMBERS[:300]]),
        ],
        state=state,
        check=check,
    )
]
