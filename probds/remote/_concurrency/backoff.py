"""How long to wait between retries."""

import random
from collections.abc import Iterator


def backoff(first: float, longest: float) -> Iterator[float]:
    """Delays that double up to `longest`, jittered so that rivals drift apart."""
    while True:
        yield first * random.uniform(0.5, 1)
        first = min(2 * first, longest)
