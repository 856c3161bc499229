"""How long a batch can keep Ctrl-C, or another thread, waiting."""

import signal
import threading
import time
from collections.abc import Callable
from itertools import pairwise

from bench.harness import figure, print_header, print_row
from bench.structures import defined

TICK = 0.005
BAR_MS = 250


def longest_waits(batch: Callable[[], object]) -> tuple[float, float]:
    """Seconds between two runs of a signal handler, and of a thread, that are due every tick."""
    signals, turns, done = [time.perf_counter()], [time.perf_counter()], threading.Event()

    def take_turns() -> None:
        while not done.wait(TICK):
            turns.append(time.perf_counter())

    thread = threading.Thread(target=take_turns)
    thread.start()
    signal.signal(signal.SIGALRM, lambda *_: signals.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, TICK, TICK)
    batch()
    signal.setitimer(signal.ITIMER_REAL, 0)
    end = time.perf_counter()
    done.set()
    thread.join()
    for_signal, for_turn = (max(b - a for a, b in pairwise([*t, end])) for t in (signals, turns))
    return for_signal, for_turn


def main() -> None:
    print_header("Batch", "A signal waits, ms", "A thread waits, ms", "Bar")
    for batches in defined("pauses"):
        for name, batch in batches():
            waits = (figure(round(wait * 1000)) for wait in longest_waits(batch))
            print_row(name, *waits, BAR_MS)
