"""Ways to interrupt a call at its nth step. Each returns whether the call had that many."""

import asyncio
import contextlib
import linecache
import sys
import types
from pathlib import Path

import probds

PACKAGE = str(Path(probds.__file__).parent)


def at_line(n, call, action):
    """Run `action` just before the nth line of probds that `call` reaches in this thread."""
    reached = 0

    def trace(frame, event, _):
        nonlocal reached
        path = frame.f_code.co_filename
        if not path.startswith(PACKAGE):
            return None
        # A tracer also stops between the end of a `with` block and its exit. A signal does not.
        if event == "line" and not linecache.getline(path, frame.f_lineno).lstrip().startswith(
            "with "
        ):
            reached += 1
            if reached == n:
                action()
        return trace

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(None)
    return reached >= n


@contextlib.contextmanager
def at_each_yield(action):
    """A kernel lets signals and threads in by calling a function that does nothing."""

    def notice(frame, event, _):
        if event == "call" and frame.f_code.co_filename == "<string>":
            action()

    sys.setprofile(notice)
    try:
        yield
    finally:
        sys.setprofile(None)


def control_c(n, call):
    def press():
        raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        assert not at_line(n, call, press), "the interrupt was swallowed"
        return False
    return True


async def cancel(n, steps, *, for_good=False):
    """Cancel at the nth suspension, and with `for_good` at each later one, as anyio does."""
    suspensions = 0

    @types.coroutine
    def counted():
        nonlocal suspensions
        resume, value = steps.send, None
        while True:
            try:
                awaited = resume(value)
            except StopIteration:
                return
            suspensions += 1
            if suspensions == n or (for_good and suspensions > n):
                asyncio.current_task().cancel()
            try:
                resume, value = steps.send, (yield awaited)
            except (Exception, asyncio.CancelledError) as error:
                resume, value = steps.throw, error

    async def run():
        await counted()

    task = asyncio.create_task(run())
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return suspensions >= n
