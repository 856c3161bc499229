"""TopK's rows."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.harness import Growth, Pauses, Row, Side
from bench.inputs import MILLION, long_columns
from probds import TopK


def topk() -> Iterator[Row]:
    weights = np.arange(1, MILLION + 1) ** -1.1
    ranks = np.random.default_rng(0).choice(MILLION, 10 * MILLION, p=weights / weights.sum())
    names = [f"user:{rank}" for rank in range(MILLION)]
    stream = [names[rank] for rank in ranks.tolist()]
    truth = {names[rank] for rank in np.argsort(-np.bincount(ranks))[:100]}

    def top(sketch: TopK) -> Any:
        sketch.update(stream)
        return sketch.top()

    def is_right(pairs: list[tuple[str, int]]) -> bool:
        return dict(pairs).keys() == truth

    yield Row(
        "TopK `update`, list of 10M Zipf keys",
        len(stream),
        Side("probds", top, is_right, lambda: TopK(100)),
        [Side("collections.Counter", lambda _: Counter(stream).most_common(100), is_right)],
        2,
        rounds=3,
    )


def pauses() -> Pauses:
    ids, _, _ = long_columns()
    yield "TopK, with `counts`", lambda: TopK(10).update(ids, counts=ids)


PLACE = 3
SPEED = {"topk": topk}
GROWTH = {TopK: lambda _: Growth(TopK(100).add)}
