"""How far the reader of our output has got. Only Linux says, and only of a pipe."""

import select
import sys

if sys.platform == "linux":
    import fcntl
    import termios

_PAGE = 4096
_GLANCES = 20
_PATIENCE_MS = 10


class OutputPipe:
    def __init__(self, descriptor: int, capacity: int) -> None:
        self._descriptor, self._capacity = descriptor, capacity

    def unread(self) -> int:
        return int.from_bytes(
            fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4)), sys.byteorder
        )

    def _poll(self, events: int, timeout_ms: int | None) -> int:
        (poller := select.poll()).register(self._descriptor, events)
        return sum(happened for _, happened in poller.poll(timeout_ms))

    def has_lost_some(self, timeout_ms: int = 0) -> bool:
        """Whether the reader has gone, and left something unread."""
        return bool(self._poll(select.POLLERR, timeout_ms) and self.unread())

    def wait_until_read(self) -> None:
        while self.unread():
            if self.has_lost_some(_PATIENCE_MS):
                raise BrokenPipeError

    def room(self) -> int:
        """Wait for room, and return how many bytes can be written without waiting again."""
        for _ in range(_GLANCES):  # a fast reader is all but done, and long pieces are faster
            if not self.unread():
                return self._capacity
        self._poll(select.POLLOUT, None)
        unread = self.unread()  # its pages may be half empty, and the first and last almost so
        return max(_PAGE, self._capacity - 2 * (unread + _PAGE) if unread else self._capacity)


def output_pipe() -> OutputPipe | None:
    if sys.platform != "linux":
        return None
    try:
        return OutputPipe(sys.stdout.fileno(), fcntl.fcntl(sys.stdout, fcntl.F_GETPIPE_SZ))
    except OSError:
        return None
