import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "probds"]
DATA = Path(os.environ.get("PROBDS_DATA", Path(__file__).parents[3] / "shared" / "data"))

INTERRUPTIBLE = """
import signal, socket, sys, threading
from probds.cli import main

def press(number, port):
    with socket.create_connection(("127.0.0.1", port)) as test:
        test.recv(1)
        signal.raise_signal(number)

signal.signal(signal.SIGINT, signal.default_int_handler)
arguments = signal.Signals[sys.argv.pop(1)], int(sys.argv.pop(1))
threading.Thread(target=press, args=arguments, daemon=True).start()
main()
"""


@contextmanager
def interruptible(name, *arguments):
    """Yield a process, and what raises a signal in it as a Windows console does: on a thread."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = map(str, (name, listener.getsockname()[1], *arguments))
        command = [sys.executable, "-c", INTERRUPTIBLE, *words]
        with subprocess.Popen(command, bufsize=0, **pipes) as process:
            try:
                with listener.accept()[0] as key:
                    yield process, lambda: (key.send(b"!"), key.recv(1))
            finally:
                process.kill()


def run(*arguments, stdin=b""):
    return subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True)


def output(*arguments, stdin=b""):
    result = run(*arguments, stdin=stdin)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout.decode()


def refusal(*arguments, stdin=b""):
    result = run(*arguments, stdin=stdin)
    assert (result.returncode > 0, result.stdout, result.stderr.count(b"\n")) == (True, b"", 1)
    return result.stderr.decode()


@pytest.fixture
def real_data():
    if not DATA.is_dir():
        pytest.skip("the real access log and places are absent; set PROBDS_DATA")
    return DATA


@pytest.fixture
def saved(tmp_path):
    def write(content, name="input"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write
