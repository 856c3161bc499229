"""A cuckoo filter beside a Counter. hypothesis and the fuzzer both write its history."""

from collections import Counter

from probds import CuckooFilter
from tests.structures.cuckoo.lookalikes import LOOKALIKES

ITEMS = [*LOOKALIKES, *range(208)]
MAKERS = [
    lambda: CuckooFilter(1, 0.9),
    lambda: CuckooFilter(40),
    lambda: CuckooFilter(20, 1e-3),
    lambda: CuckooFilter(20, 1e-30),
    lambda: CuckooFilter(256, layout="redis"),
]


class Model:
    def __init__(self, number):
        self.filter, self.copies = MAKERS[number % len(MAKERS)](), Counter()

    def add(self, items, nx=False):
        for item in items:
            was_found = item in self.filter
            assert self.filter.add(item, nx=nx) is not was_found
            self.copies[item] += not (nx and was_found)

    def add_absent(self, items):
        self.add(items, nx=True)

    def remove(self, items):
        for item in items:
            if self.copies[item]:
                assert self.filter.remove(item) is True
                self.copies[item] -= 1

    def add_many(self, items):
        twin = self.filter.copy()
        assert self.filter.add_many(items).tolist() == list(map(twin.add, items))
        assert self.filter == twin
        self.copies.update(items)

    def remove_many(self, items):
        twin, held = self.filter.copy(), list((self.copies & Counter(items)).elements())
        assert self.filter.remove_many(held).all()
        assert all(map(twin.remove, held))
        assert self.filter == twin
        self.copies.subtract(held)

    def reload(self, _):
        self.filter = CuckooFilter.from_bytes(self.filter.to_bytes())

    STEPS = (add, add_absent, remove, add_many, remove_many, reload)

    def take(self, step, first, count):
        """Each argument is a byte."""
        try:
            self.STEPS[step % len(self.STEPS)](self, ITEMS[first : first + 1 + count % 64])
        except OverflowError:
            assert self.filter.layout == "redis"
            return False
        assert self.filter.count() == self.copies.total()
        assert self.filter.contains_many(list(+self.copies)).all()
        return True


def check_history(maker, steps):
    model = Model(maker)
    if all(model.take(*step) for step in steps):
        assert all(model.filter.count(item) >= copies for item, copies in model.copies.items())
        model.remove(list(model.copies.elements()))
        assert not model.filter.contains_many(ITEMS).any()
        assert model.filter.layout == "redis" or model.filter == Model(maker).filter
