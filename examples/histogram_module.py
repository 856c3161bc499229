"""A third party's module with a value type of its own: counts of values in equal-width bins.

probds serve --dir data --load histogram_module      # from this directory

redis-cli HIST.CREATE latency 10
redis-cli HIST.ADD latency 3 12 14 250
redis-cli HIST.QUANTILE latency 0.5
"""

import json
import math
from collections import Counter
from dataclasses import dataclass, field

from probds.commands import (
    FAST,
    GROWS,
    OK,
    CommandError,
    Context,
    Float,
    Key,
    Many,
    Module,
    Status,
    ValueType,
)


@dataclass
class Histogram:
    width: float
    bins: Counter[int] = field(default_factory=Counter)


def dump(histogram: Histogram) -> bytes:
    return json.dumps({"width": histogram.width, "bins": list(histogram.bins.items())}).encode()


def load(data: bytes) -> Histogram:
    saved = json.loads(data)
    bins = {int(index): int(count) for index, count in saved["bins"]}
    return Histogram(float(saved["width"]), Counter(bins))


HISTOGRAM = ValueType("histogram", dump, load, size=lambda histogram: 100 * len(histogram.bins))

module = Module("histogram", "Counts of values in bins.", types=[HISTOGRAM])


def existing(db: Context, key: bytes) -> Histogram:
    if (histogram := db.get(key, HISTOGRAM)) is None:
        raise CommandError("ERR no such histogram")
    return histogram


@module.command(
    "HIST.CREATE", flags=GROWS | FAST, args=[Key("key"), Float("width", above=1e-9, below=1e18)]
)
def create(db: Context, key: bytes, width: float) -> Status:
    """Create an empty histogram."""
    if db.get(key, HISTOGRAM) is not None:
        raise CommandError("ERR the histogram exists")
    db.put(key, HISTOGRAM, Histogram(width))
    return OK


@module.command(
    "HIST.ADD", flags=GROWS, args=[Key("key"), Many(Float("value", above=-1e18, below=1e18))]
)
def add(db: Context, key: bytes, values: list[float]) -> int:
    """Count values, and return how many there are in all."""
    histogram = existing(db, key)
    histogram.bins.update(math.floor(value / histogram.width) for value in values)
    db.changed(key)
    return histogram.bins.total()


@module.command("HIST.QUANTILE", args=[Key("key"), Float("fraction", above=0, below=1)])
def quantile(db: Context, key: bytes, fraction: float) -> float | None:
    """Return the upper edge of the bin that holds that fraction of the values."""
    histogram = existing(db, key)
    wanted = fraction * histogram.bins.total()
    for index, count in sorted(histogram.bins.items()):
        wanted -= count
        if wanted <= 0:
            return (index + 1) * histogram.width
    return None
