from probds import HyperLogLog
from tests import models
from tests.structures.subject import NUMBERS, PROBES, STORED, WORDS, Subject, batches, each, filled


def sketch_of(size, precision=14):
    sketch = HyperLogLog(precision)
    sketch.update(NUMBERS[:size] * 3)
    return sketch


def check(sketch):
    before = sketch.registers
    low, high = sketch.bounds()
    assert 0 <= low <= sketch.count() <= high
    assert (HyperLogLog(sketch.precision) | sketch).registers == before
    assert (HyperLogLog(4) | sketch).precision == 4
    sketch.update(PROBES)
    assert not any(sketch.add(item) for item in PROBES)
    assert (sketch | sketch.copy()) == sketch


SUBJECTS = [
    Subject(
        cls=HyperLogLog,
        samples={
            "hll-sparse": lambda: filled(HyperLogLog()),
            "hll-dense": lambda: filled(HyperLogLog(8), 500),
        },
        new=HyperLogLog,
        holds=lambda sketch, items: sketch.registers == models.registers(items),
        start=lambda _: HyperLogLog(),
        workout=[
            *each("add", range(40)),
            *batches("update", [WORDS[:9], WORDS]),
            lambda h: h.merge(sketch_of(20), sketch_of(30)),
            *STORED,
            lambda h: h.merge(sketch_of(20, 13)),
            *batches("update", [NUMBERS]),
            lambda h: h.merge(sketch_of(3000, 12)),
            *STORED,
        ],
        check=check,
    )
]
