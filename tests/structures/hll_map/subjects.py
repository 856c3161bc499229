from datetime import date, datetime, timezone
from uuid import UUID

import numpy as np

from probds import HyperLogLogMap
from tests import models
from tests.structures.subject import ITEMS, NUMBERS, PROBES, STORED, WORDS, Batch, Subject


def map_of(keys, items, precision=14):
    (sketches := HyperLogLogMap(precision)).update(keys, items)
    return sketches


def map_of_every_type():
    moment = datetime(2024, 5, 17, 10, 5, 3, 250_000)
    keys = [*ITEMS, None, "", 2**70, UUID(int=7), moment.date(), moment]
    keys.append(moment.replace(year=1969, tzinfo=timezone.utc))
    return map_of(keys * 2, range(2 * len(keys)))


def map_of_a_table():
    keys = np.zeros(300, [("page", "U2"), ("day", "M8[D]"), ("status", "i2")])
    keys[:3] = [("/é", date(2024, 5, 17), 200), ("/", "NaT", 404), ("/é", date(2024, 5, 17), 200)]
    return map_of(keys, NUMBERS[:300], 8)


def fill_one_key(sketches, batch):
    sketches.update([("page",) * (sketches._width or 1)] * len(batch), batch)


def holds_under_one_key(sketches, items):
    return list(sketches) == ["page"] * bool(items) and (
        not items or sketches["page"].registers == models.registers(items)
    )


def check_map(sketches):
    keys = list(sketches)
    assert len(keys) == len(sketches)
    for key in keys[:20]:
        assert sketches.count(key) == sketches[key].count()
    assert (sketches | sketches.copy()) == sketches
    fill_one_key(sketches, PROBES)
    for key in keys[::2]:
        del sketches[key]
        assert key not in sketches


SUBJECTS = [
    Subject(
        cls=HyperLogLogMap,
        samples={"hll-map": map_of_every_type, "hll-map-table": map_of_a_table},
        new=HyperLogLogMap,
        fill=fill_one_key,
        element=lambda item: ("page", item),
        holds=holds_under_one_key,
        start=lambda _: HyperLogLogMap(10),
        workout=[
            *(lambda m, i=i: m.add(i % 3 and "key" * i, i) for i in range(60)),
            Batch("update", [["busy"] * 700, WORDS]),
            lambda m: m.merge(map_of(NUMBERS[:900] % 30, NUMBERS[:900], m.precision)),
            lambda m: m.merge(map_of([0] * 3000, NUMBERS, m.precision)),
            lambda m: m.count(0),
            *STORED,
        ],
        check=check_map,
    ),
]
