"""Times probds and its peers on the same work, in turns, and checks every answer."""

import gc
import mmap
import operator
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

ROUNDS = 9

Pauses = Iterator[tuple[str, Callable[[], object]]]
Cells = Iterator[tuple[str, ...]]


@dataclass
class Side:
    """One contender. Only `run` is timed; it gets what `prepare` made."""

    name: str
    run: Callable[[Any], Any]
    is_right: Callable[[Any], bool]
    prepare: Callable[[], Any] = lambda: None
    times: list[float] = field(default_factory=list, init=False)

    def take_turn(self) -> None:
        state = self.prepare()
        gc.collect()
        gc.disable()  # or a collection would walk the other contenders' data
        try:
            start = time.perf_counter()
            answer = self.run(state)
            self.times.append(time.perf_counter() - start)
        finally:
            gc.enable()
        if not self.is_right(state if answer is None else answer):
            raise AssertionError(f"{self.name} gave a wrong answer")


@dataclass
class Row:
    work: str
    items: int
    ours: Side
    peers: list[Side]
    bar: float | None = None
    goal: float | None = None
    rounds: int = ROUNDS

    def measure(self) -> dict[str, Any]:
        """The ratio is the median of the rounds' own, since a best round rewards luck."""
        for _ in range(self.rounds):
            for side in (self.ours, *self.peers):
                side.take_turn()
        peer = min(self.peers, key=lambda side: median(side.times))
        ours, theirs = median(self.ours.times), median(peer.times)
        return {
            "work": self.work,
            "ours_ns": ours / self.items * 1e9,
            "peer": peer.name,
            "peer_ns": theirs / self.items * 1e9,
            "ratio": median(map(operator.truediv, peer.times, self.ours.times)),
            "bar": self.bar,
            "goal": self.goal,
        }


class Growth(NamedTuple):
    """A structure's calls to add item i, and to take it out again if that gives memory back."""

    add: Callable[[int], object]
    remove: Callable[[int], object] | None = None


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def each(method: Callable[[Any], Any], items: Iterable[Any]) -> None:
    for item in items:
        method(item)


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))
