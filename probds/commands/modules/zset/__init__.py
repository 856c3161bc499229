"""Sorted sets: single members, ranges, and unions and intersections."""

from probds.commands.modules.zset import algebra, members, ranges
from probds.commands.modules.zset.common import module

__all__ = ["algebra", "members", "module", "ranges"]
