"""Replies recorded from Redis 8.8.0 with RedisBloom 8.8.0. `replay.py` describes their form."""

import json
import lzma
from pathlib import Path


def cases(family):
    """Return the recorded cases of bloom, cuckoo, geo, hll, keyspace or zset."""
    with lzma.open(Path(__file__).with_name(f"{family}.jsonl.xz")) as lines:
        return [json.loads(line) for line in lines if line.strip()]
