"""Marks for the tests that cannot apply on Windows. None of them skips anywhere else."""

import sys
from importlib import import_module

import pytest

IS_WINDOWS = sys.platform == "win32"
resource = None if IS_WINDOWS else import_module("resource")


def not_on_windows(reason):
    return pytest.mark.skipif(IS_WINDOWS, reason=reason)


forks = not_on_windows("Windows has no fork")
sends_signals = not_on_windows("Windows has no such signals")
limits_resources = not_on_windows("Windows has no resource limits")
opens_terminal = not_on_windows("Windows has no pty")
cuts_mapped_file = not_on_windows("Windows lets nobody cut or remove a file that is mapped")


def signal_named(name):
    return pytest.param(name, marks=sends_signals)
