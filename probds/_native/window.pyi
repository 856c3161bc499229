from typing import Protocol, type_check_only

from probds._native.limiter import LimiterBase

@type_check_only
class _Scores(Protocol):
    def score_at(self, rank: int) -> float: ...

class SlidingWindowLimiterBase(LimiterBase): ...

def window_step(
    zset: _Scores,
    used: int,
    newest: float,
    now: int,
    limit: int,
    window: int,
    cost: int,
    charge: bool,
    /,
) -> list[int]: ...
