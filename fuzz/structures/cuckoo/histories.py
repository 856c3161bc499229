"""Adds and removals beside a Counter: a byte picks the filter, and three more make each step."""

import random
from collections.abc import Iterator

from tests.structures.cuckoo.model import MAKERS, check_history


def run(data: bytes) -> None:
    if data:
        check_history(data[0], zip(data[1:120:3], data[2::3], data[3::3], strict=False))


def seeds() -> Iterator[bytes]:
    for number in range(2 * len(MAKERS)):
        yield bytes([number]) + random.Random(number).randbytes(45)
