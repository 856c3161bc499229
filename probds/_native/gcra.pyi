from probds._native.limiter import Decision, LimiterBase

class GCRALimiterBase(LimiterBase): ...

def gcra_step(
    level: float, elapsed: float, limit: int, window: float, burst: int, cost: int, /
) -> tuple[Decision, float]: ...
