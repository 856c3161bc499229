"""What the tests need under Wine. `python -m tests.wine ARGUMENTS` runs the Windows Python.

A Windows process can start a Linux one, but cannot then signal it or wait for it. So the launcher,
which stays on Linux, runs the real servers for it.
"""

import functools
import os
from multiprocessing.managers import BaseManager

HOST_VARIABLE = "PROBDS_WINE_HOST"
IS_RUNNING = HOST_VARIABLE in os.environ


class Host(BaseManager):
    pass


Host.register("Programs")
Host.register("Server")


@functools.cache
def host():
    port, key = os.environ[HOST_VARIABLE].split()
    (manager := Host(("127.0.0.1", int(port)), key.encode())).connect()
    return manager
