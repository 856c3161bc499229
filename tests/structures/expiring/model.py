"""An expiring filter beside a dict of times. hypothesis and the fuzzer both write its history."""

from probds import ExpiringFilter
from tests.models import Clock
from tests.structures.cuckoo.lookalikes import LOOKALIKES

TTL = 8
EXACT = 1e-12
ITEMS = [*LOOKALIKES, *range(208)]
SHAPES = [(1, EXACT), (50, EXACT), (30, 1e-15), (1, 0.9), (30, 0.01)]
WAITS = [0, 0.1, 0.5, 1, 1.2, 3, TTL, 1.25 * TTL, -0.5, -20, 0.145 * TTL * 2**16, 1e9]


class Model:
    """At a rate of EXACT the numbers among the items have no false positives."""

    def __init__(self, number):
        capacity, rate = SHAPES[number // 2 % len(SHAPES)]
        self.clock, self.latest, self.started = Clock(), 0, {}
        self.filter = ExpiringFilter(
            capacity, rate, ttl=TTL, refresh=number % 2 == 1, clock=self.clock
        )

    def note(self, item, was_absent):
        if was_absent or self.filter.refresh:
            self.started[item] = self.latest

    def add(self, items):
        for item in items:
            was_absent = item not in self.filter
            assert self.filter.add(item) is was_absent
            self.note(item, was_absent)

    def add_many(self, items):
        twin = self.filter.copy()
        for item, was_absent in zip(items, self.filter.add_many(items), strict=True):
            assert twin.add(item) == was_absent
            self.note(item, was_absent)
        assert self.filter == twin

    def take(self, wait, step, first, count):
        """Each argument is a byte."""
        self.clock.sleep(WAITS[wait % len(WAITS)])
        self.clock.now = max(self.clock.now, self.latest - 31 * TTL)  # or it may be followed
        self.latest = max(self.latest, self.clock.now)
        self.check()
        (self.add_many if step % 2 else self.add)(ITEMS[first : first + 1 + count % 64])
        self.check()

    def check(self):
        ages = {item: self.latest - started for item, started in self.started.items()}
        young = {item for item, age in ages.items() if age <= TTL}
        possible = {item for item, age in ages.items() if age < 1.25 * TTL}
        answers = zip(ITEMS, self.filter.contains_many(ITEMS), strict=True)
        found = {item for item, is_found in answers if is_found}
        assert young <= found
        assert self.filter.count() <= len(possible)
        if self.filter.error_rate <= EXACT:
            assert found - possible <= set(LOOKALIKES)
        assert possible or not found


def check_history(shape, steps):
    model = Model(shape)
    for step in steps:
        model.take(*step)
