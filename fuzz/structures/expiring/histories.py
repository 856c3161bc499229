"""Waits and adds beside a dict of times: a byte picks the filter, and four more make each step."""

import random
from collections.abc import Iterator

from tests.structures.expiring.model import SHAPES, check_history


def run(data: bytes) -> None:
    if data:
        check_history(data[0], zip(*(data[at:160:4] for at in (1, 2, 3, 4)), strict=False))


def seeds() -> Iterator[bytes]:
    for number in range(2 * len(SHAPES)):
        yield bytes([number]) + random.Random(number).randbytes(60)
