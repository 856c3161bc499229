"""Real Redis and Valkey servers for tests, on loopback ports of their own.

A server is found through PROBDS_REDIS, PROBDS_REDIS7 or PROBDS_VALKEY (the path of its
executable), or else on PATH. Without one its tests skip, except in CI, where they fail.
"""

import os
import shutil
import signal
import socket
import subprocess
import time

import pytest
import redis

from tests import wine

PROGRAMS = {"redis": "redis-server", "redis7": None, "valkey": "valkey-server"}


def which(program):
    return wine.host().Programs().which(program) if wine.IS_RUNNING else shutil.which(program)


def executable(flavour):
    variable = f"PROBDS_{flavour.upper()}"
    program = os.environ.get(variable) or PROGRAMS[flavour]
    if program and (found := which(program)):
        return found
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"no {flavour} server: set {variable} to its executable")


def free_port():
    """It is left in TIME_WAIT: a server can bind it, but for a minute nobody else is given it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
    return address[1]


class RealServer:
    """One server process. It can be stopped and started again on the same port and directory."""

    def __init__(self, flavour, directory, *options):
        self.port = free_port()
        self.log = directory / f"{self.port}.log"
        self.command = [
            executable(flavour),
            *("--port", str(self.port), "--bind", "127.0.0.1", "--save", ""),
            *("--dir", str(directory), "--logfile", str(self.log)),
            *options,
        ]
        self.process = None

    def client(self, **options):
        return redis.Redis("127.0.0.1", self.port, **options)

    def start(self):
        self.process = (wine.host().Server if wine.IS_RUNNING else subprocess.Popen)(self.command)
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                with self.client(retry=None) as client:
                    client.ping()
            except redis.ConnectionError:
                time.sleep(0.01)
            else:
                return self
        self.stop()
        raise RuntimeError(f"the server did not start:\n{self.log.read_text()}")

    def send(self, name):
        """Send a signal by its name, which Windows has no number for."""
        self.process.send_signal(name if wine.IS_RUNNING else signal.Signals[name])

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
