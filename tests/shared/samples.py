"""A small file of each kind. `python -m tests.shared.samples DIRECTORY` writes fixtures of them."""

import pickle
import sys
from pathlib import Path

from probds import BloomFilter, GCRALimiter, HyperLogLog, SlidingWindowLimiter
from probds._native.counters import FIXED_WINDOW, MOVING_WINDOW, SLIDING_COUNTER
from probds.shared import SharedBloomFilter, SharedHyperLogLog, SharedLimiter
from probds.shared._counters import LimitsStorageFile

RATES = "30/minute; 100/hour"


def stopped_clock():
    return 1000.0


def hit_keys(limiter):
    for key in range(24):
        for _ in range(1 + key % 3 * 9):
            limiter.allow(f"user:{key}", 1 + key % 2)
    limiter.reset("user:5")
    return limiter


def add_items(sketch):
    sketch.update(range(400))
    return sketch


def rebuilt(bloom):
    add_items(bloom).rebuild(range(200, 500), capacity=bloom.capacity)
    return bloom


# By name: the shared class, its twin, their arguments and options, and how to fill both.
SAMPLES = {
    "sliding": (SharedLimiter, SlidingWindowLimiter, [RATES], {"clock": stopped_clock}, hit_keys),
    "gcra": (SharedLimiter, GCRALimiter, [RATES], {"clock": stopped_clock}, hit_keys),
    "bloom": (SharedBloomFilter, BloomFilter, [500, 1e-4], {}, add_items),
    "rebuilt": (SharedBloomFilter, BloomFilter, [500], {"layout": "redis"}, rebuilt),
    "hll": (SharedHyperLogLog, HyperLogLog, [10], {}, add_items),
}


def opened(name, path, max_size=1 << 20):
    cls, _, arguments, options, _ = SAMPLES[name]
    if cls is SharedLimiter:
        options = options | {"algorithm": name, "max_size": max_size}
    return cls(path, *arguments, **options)


def filled(name, path, **options):
    return SAMPLES[name][-1](opened(name, path, **options))


def plain(name):
    _, twin, arguments, options, fill = SAMPLES[name]
    return fill(twin(*arguments, **options))


def ask_counters(counters, amount):
    """Each strategy of the `limits` storage, on windows that last for centuries."""
    kinds = FIXED_WINDOW, MOVING_WINDOW, SLIDING_COUNTER
    return [
        counters.ask(kind, f"user:{n}", 9, 1e10, amount * n)[1] for kind in kinds for n in range(4)
    ]


class Relative:
    """Pickles as `shared` does, but with its file's name for the path."""

    def __init__(self, shared):
        self.reopen, (path, *rest) = shared.__reduce__()
        self.arguments = Path(path).name, *rest

    def __reduce__(self):
        return self.reopen, self.arguments


def write_fixtures(directory):
    directory.mkdir()
    pickled = {name: Relative(filled(name, directory / name)) for name in SAMPLES}
    (directory / "all.pickle").write_bytes(pickle.dumps(pickled, 4))
    ask_counters(LimitsStorageFile(directory / "storage"), 2)


if __name__ == "__main__":
    from tests.shared import samples  # or the pickle would look for the clock in __main__

    samples.write_fixtures(Path(sys.argv[1]))
