"""The limiters' rows."""

from collections.abc import Iterator
from typing import Any

from bench.harness import Growth, Row, Side, each
from probds import GCRALimiter, SlidingWindowLimiter


def limiter() -> Iterator[Row]:
    import limits

    keys = [f"198.18.{i // 250}.{i % 250}" for i in range(1000)] * 100
    rate = limits.parse("100/minute")

    def theirs(peer: Any) -> None:
        hit = peer.hit
        for key in keys:
            hit(rate, key)

    yield Row(
        "Limiter `allow`, admitted",
        len(keys),
        Side(
            "probds",
            lambda ours: each(ours.allow, keys),
            lambda ours: ours.peek(keys[-1]).remaining == 0,
            lambda: SlidingWindowLimiter(100, 60),
        ),
        [
            Side(
                "limits, moving window",
                theirs,
                lambda peer: peer.get_window_stats(rate, keys[-1]).remaining == 0,
                lambda: limits.strategies.MovingWindowRateLimiter(limits.storage.MemoryStorage()),
            )
        ],
        20,
        60,
    )


PLACE = 6
SPEED = {"limiter": limiter}
GROWTH = {
    SlidingWindowLimiter: Growth(lambda _: SlidingWindowLimiter(10, 3600).allow),
    GCRALimiter: Growth(lambda _: GCRALimiter(10, 3600).allow),
}
