"""Redis's sketches and indexes, in your own process."""

# Each structure loads on first use, so a program starts no slower for those that it does not use.
TYPE_CHECKING = False  # importing typing would take longer than all else here
if TYPE_CHECKING:
    from probds import geohash
    from probds.bloom import BloomFilter, ScalableBloomFilter
    from probds.cuckoo import CuckooFilter
    from probds.expiring import ExpiringFilter
    from probds.geo import GeoIndex
    from probds.hyperloglog import HyperLogLog
    from probds.hyperloglog_map import HyperLogLogMap
    from probds.limiter import GCRALimiter, SlidingWindowLimiter
    from probds.rates import Decision, RateLimitExceeded
    from probds.sortedset import SortedSet
    from probds.storage import FormatError, load
    from probds.topk import TopK

__version__ = "0.1.0"

__all__ = [
    "BloomFilter",
    "CuckooFilter",
    "Decision",
    "ExpiringFilter",
    "FormatError",
    "GCRALimiter",
    "GeoIndex",
    "HyperLogLog",
    "HyperLogLogMap",
    "RateLimitExceeded",
    "ScalableBloomFilter",
    "SlidingWindowLimiter",
    "SortedSet",
    "TopK",
    "geohash",
    "load",
]

_EXPORTS = {
    "bloom": ("BloomFilter", "ScalableBloomFilter"),
    "cuckoo": ("CuckooFilter",),
    "expiring": ("ExpiringFilter",),
    "geo": ("GeoIndex",),
    "geohash": (),
    "hyperloglog": ("HyperLogLog",),
    "hyperloglog_map": ("HyperLogLogMap",),
    "limiter": ("GCRALimiter", "SlidingWindowLimiter"),
    "rates": ("Decision", "RateLimitExceeded"),
    "sortedset": ("SortedSet",),
    "storage": ("FormatError", "load"),
    "topk": ("TopK",),
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module_name, names in _EXPORTS.items():
            if name == module_name or name in names:
                module = import_module(f"probds.{module_name}")
                value = getattr(module, name) if name in names else module
                return globals().setdefault(name, value)
        raise AttributeError(f"module 'probds' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_EXPORTS} - {"TYPE_CHECKING"})
