import struct
from collections import Counter
from contextlib import suppress
from datetime import date
from uuid import UUID

from probds import TopK
from tests.structures.subject import PROBES, ROOM, STORED, WORDS, Subject, batches, each, filled


def has_half_life(sketch):
    _, _, half_life = struct.unpack_from("<IId", sketch._dump()[0])
    return half_life > 0


def top_of_tuples():
    day = date(2024, 5, 17)
    (sketch := TopK(4)).update([("/home", day, None, 7), day, UUID(int=7), (b"a", "b"), day])
    return sketch


def check(sketch):
    assert len(sketch.top(sketch.counters + 1)) <= sketch.counters
    for item, count in sketch.top()[:8]:
        low, high = sketch.bounds(item)
        assert 0 <= low <= high
        assert low <= count
    sketch.update(PROBES)
    with suppress(OverflowError):
        sketch.merge(sketch)
    sketch.decay()
    assert sketch.total >= 0
    assert sketch.max_error >= 0


SUBJECTS = [
    Subject(
        cls=TopK,
        samples={
            "topk": lambda: filled(filled(TopK(2, counters=8), 20)),
            "topk-of-tuples": top_of_tuples,
        },
        new=lambda: TopK(10),
        holds=lambda sketch, items: dict(sketch.top(ROOM)) == Counter(items),
        start=lambda _: TopK(2, counters=16),
        workout=[
            *each("add", [*range(40), 1, 1, 2]),
            lambda t: t.merge(t),
            *STORED,
            *batches("update", [WORDS[:60]]),
        ],
        timed=lambda clock: TopK(1, counters=4, half_life=1, clock=clock),
        ages=has_half_life,
        check=check,
        requests=["TOP.INFO key", "TOP.ADD key x y", "TOP.LIST key", "TOP.DECAY key 0.1"],
    )
]
