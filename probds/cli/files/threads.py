"""Reading on all cores, in the file's order, with a few blocks in memory at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat, takewhile
from typing import TypeVar, cast

from probds._native.threads import thread_limit

_T = TypeVar("_T")


def in_order(tasks: Iterable[Callable[[], _T]], threads: int | None = None) -> Iterator[_T]:
    """Run the tasks on other threads, and yield their results. None may wait for a pipe."""
    if thread_limit() == 1:
        yield from (task() for task in tasks)
        return
    threads = threads or thread_limit()
    running: deque[Future[_T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            running.append(pool.submit(task))
            if len(running) > threads + 1:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def read_ahead(items: Iterator[_T]) -> Iterator[_T]:
    """Yield the items while another thread makes the next."""
    made = in_order(repeat(lambda: next(items, None)), threads=1)
    yield from cast(Iterator[_T], takewhile(lambda item: item is not None, made))
