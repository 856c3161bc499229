"""State shared between the processes of one machine, in a mapped file, with no server.

Each class opens its file, or creates it. Any process that opens the same path has the same state.
"""

from probds.shared import _counters  # noqa: F401  (so that every kind of file is known)
from probds.shared.bloom import SharedBloomFilter
from probds.shared.hyperloglog import SharedHyperLogLog
from probds.shared.limiter import SharedLimiter

__all__ = ["SharedBloomFilter", "SharedHyperLogLog", "SharedLimiter"]
