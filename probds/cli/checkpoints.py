"""Saving a structure while it is in use, but only when it matches what has been delivered."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from probds.cli.output import note
from probds.cli.pipes import OutputPipe
from probds.storage import Stored

_STOPS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
_GRACE = 2.0  # seconds for a slow reader to take what is being written
_SOONEST, _LATEST = 1.0, 30.0
_TICK = 0.25


class StoppedError(BaseException):
    """A signal asked for the end."""

    def __init__(self, number: int) -> None:
        self.number = number


def pause_after_save(uptime: float, save_took: float) -> float:
    """A tenth of the run, within bounds, and long enough that saving takes 5% of the time."""
    return max(min(max(uptime / 10, _SOONEST), _LATEST), 20 * save_took)


class Checkpoints:
    """Saves at the end, on a signal to stop and, if `is_periodic`, now and then.

    After any other exception, the file stays as it was last saved.
    """

    def __init__(
        self, structure: Stored, path: Path, pipe: OutputPipe | None, *, is_periodic: bool
    ) -> None:
        self._structure, self._path, self._is_periodic = structure, path, is_periodic
        self._pipe = pipe
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._started = time.monotonic()
        self._due = self._started + _SOONEST
        self._is_delivering = self._has_news = self._is_ending = False
        self._stop: int | None = None
        self._stopped_at = 0.0

    @contextmanager
    def delivering(self) -> Iterator[None]:
        """Change the structure and write the result within this. A signal waits for its end."""
        with self._lock:
            self._is_delivering = True
            yield
            self._has_news, self._is_delivering = True, False
        if self._stop:
            self._is_ending = True
            raise StoppedError(self._stop)
        if self._is_due():  # a busy stream leaves the other thread few chances
            if self._pipe:
                self._pipe.wait_until_read()
            self._save_if_due()

    def _is_due(self) -> bool:
        return self._is_periodic and self._has_news and time.monotonic() >= self._due

    def _save_if_due(self) -> None:
        """What is still in the pipe would be lost with a reader that dies, so it waits for that."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            is_read = not (self._is_delivering or (self._pipe and self._pipe.unread()))
            if is_read and self._is_due():
                self._save_on_the_way(time.monotonic())
        finally:
            self._lock.release()

    def _save_on_the_way(self, start: float) -> None:
        try:
            self._structure.save(self._path)
        except (OSError, MemoryError) as error:
            note(f"could not save {self._path}, and will try again: {error}")
            self._due = start + _LATEST
        else:
            now, self._has_news = time.monotonic(), False
            self._due = now + pause_after_save(now - self._started, now - start)

    def _watch(self) -> None:
        """The main thread may wait for ever, for input or for its reader."""
        while not self._ended.wait(_TICK):
            if not self._stop:
                self._save_if_due()
            elif self._is_delivering and time.monotonic() > self._stopped_at + _GRACE:
                os.kill(os.getpid(), self._stop)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if self._stop is None:
            self._stopped_at, self._stop = time.monotonic(), number
        is_overdue = time.monotonic() > self._stopped_at + _GRACE
        if not self._is_ending and (is_overdue or not self._is_delivering):
            self._is_ending = True
            raise StoppedError(number)

    @contextmanager
    def running(self) -> Iterator[None]:
        handlers = {number: signal.getsignal(number) for number in _STOPS}
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        try:
            with suppress(StoppedError):
                try:
                    for number, handler in handlers.items():
                        if handler is not signal.SIG_IGN:  # as under nohup
                            signal.signal(number, self._on_signal)
                    yield
                finally:
                    self._is_ending = True
            self._end(watcher)
            if not (self._is_delivering or (self._pipe and self._pipe.has_lost_some())):
                self._structure.save(self._path)
        finally:
            self._end(watcher)
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if self._stop:
            raise StoppedError(self._stop)

    def _end(self, watcher: threading.Thread) -> None:
        self._ended.set()
        watcher.join()
