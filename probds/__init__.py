"""Redis's sketches and indexes, in your own process."""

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
