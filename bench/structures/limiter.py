"""The limiters' rows."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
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


def growth(kind: type[SlidingWindowLimiter | GCRALimiter], size: int) -> Growth:
    """Each hit has a new key. A day later, one key's hits sweep them all away."""
    readings = chain(repeat(0.0, size), repeat(86_400.0))
    allow = kind(10, 3600, clock=readings.__next__).allow
    return Growth(allow, lambda _: allow("the last"))


PLACE = 6
SPEED = {"limiter": limiter}
GROWTH = {kind: partial(growth, kind) for kind in (SlidingWindowLimiter, GCRALimiter)}
