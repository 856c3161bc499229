"""The embedded server as its users run it, and ways to talk to it."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import redis

from probds.hosts.server import Server

ROOT = Path(__file__).parents[2]
SERVE = [sys.executable, "-c", "from probds.cli.serve import serve; serve()", "--port", "0"]


class Clock:
    """A Unix time that only moves when the test says so."""

    def __init__(self):
        self.ms = 1_700_000_000_000

    def __call__(self):
        return self.ms / 1000


def client(server, **options):
    """Return a redis-py client that shows replies as sent, and never retries."""
    made = redis.Redis("127.0.0.1", server.port, retry=None, **{"protocol": 2, **options})
    made.response_callbacks.clear()
    return made


def run(db, script):
    return [db.execute_command(*line.split()) for line in script.strip().splitlines()]


def figures(db):
    """Return INFO's fields, whole numbers as such."""
    fields = re.findall(r"^(\w+):(.*)\r$", db.info().decode(), re.MULTILINE)
    return {name: int(value) if value.isdecimal() else value for name, value in fields}


def until(holds):
    """Wait for what a server does in its own time."""
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def files_in(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@contextmanager
def opened(directory, **options):
    """A client of a server that stops without a snapshot, so the next start replays the journal."""
    with Server(directory=directory, **options) as server, client(server) as db:
        yield db
        db.shutdown(nosave=True)


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def exchange(server, data):
    """Send bytes, close the sending side, and return all that comes back."""
    with connect(server) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return read_to_end(connection)


def read_to_end(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


class ServerProcess:
    """`probds serve` in a process of its own. Leaving the block is a kill -9."""

    def __init__(self, *options, **popen):
        paths = [str(ROOT / "examples"), os.environ.get("PYTHONPATH", "")]
        self.process = subprocess.Popen(
            [*SERVE, *map(str, options)],
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))},
            **popen,
        )
        self.log = ""
        self.port = None
        for line in self.process.stderr:
            self.log += line
            if ready := re.search(r"ready to accept connections on \S+:(\d+)", line):
                self.port = int(ready[1])
                break

    def memory(self, field="VmHWM"):
        """Return the most bytes that it has had resident, or another field of its status."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.process.stderr.close()
