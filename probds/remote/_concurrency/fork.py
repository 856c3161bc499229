"""State that does not survive a fork."""

from __future__ import annotations

import os
import weakref


class ProcessLocal:
    """State that a forked child resets, since the threads that had a part in it are gone."""

    def __init__(self) -> None:
        self._reset_process_state()
        _process_locals.add(self)

    def _reset_process_state(self) -> None:
        raise NotImplementedError


_process_locals: weakref.WeakSet[ProcessLocal] = weakref.WeakSet()


def _after_fork() -> None:
    for state in list(_process_locals):
        state._reset_process_state()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
