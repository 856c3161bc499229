"""Runs the Windows Python that windows.mk has set up, and the Linux servers that it asks for."""

import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from importlib.metadata import distribution
from pathlib import Path

from tests.wine import HOST_VARIABLE, Host

CHECKOUT = Path(__file__).parents[2]
ROOT = CHECKOUT / "build" / "windows"
PREFIX = ROOT / "wine"
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("PYTHON")},
    "WINEPREFIX": str(PREFIX),
    "WINEDEBUG": "-all",
    # Microsoft's own C runtime, which conda-forge's Python brings; no debugger, and no downloads.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe,mscoree,mshtml=d",
    "PYTHONPYCACHEPREFIX": f"Z:{ROOT / 'pycache'}",
}
running = ExitStack()


def on_linux(word):
    if drive := re.match(r"[A-Za-z]:\\", word):
        return str(Path(PREFIX, "dosdevices", drive[0][:2].lower(), *word[3:].split("\\")))
    return word


class Programs:
    def which(self, program):
        return shutil.which(program)


class Server(subprocess.Popen):
    def __init__(self, command):
        super().__init__(list(map(on_linux, command)))
        running.callback(self.kill)

    def send_signal(self, name):
        super().send_signal(signal.Signals[name] if isinstance(name, str) else name)


def serve():
    """Return what tells the tests where their host is."""
    Host.register("Programs", Programs)
    Host.register("Server", Server)
    server = Host(("127.0.0.1", 0), (key := secrets.token_hex()).encode()).get_server()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"{server.address[1]} {key}"


def install_checkout():
    """As an editable install would, with the entry point of pytest's plugin."""
    packages, installed = ROOT / "python" / "Lib" / "site-packages", distribution("probds")
    (packages / "probds.pth").write_text(f"Z:{CHECKOUT}\n")
    shutil.copy(Path(__file__).with_name("sitecustomize.py"), packages)
    (record := packages / "probds-0.dist-info").mkdir(exist_ok=True)
    (record / "METADATA").write_text(f"Name: probds\nVersion: {installed.version}\n")
    (record / "entry_points.txt").write_text(installed.read_text("entry_points.txt"))


def start_wine():
    """Its services outlive a program, so they must not inherit the pipe that is read to its end."""
    PREFIX.mkdir(exist_ok=True)
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run(["wine", "winecfg", "-v", "win10"], env=ENVIRONMENT, check=True, **quiet)


def main():
    install_checkout()
    start_wine()
    # With a file as a standard stream, Python does not start under Wine.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = ["wine", ROOT / "python" / "python.exe", "-u", *sys.argv[1:]]
    environment = {**ENVIRONMENT, HOST_VARIABLE: serve()}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with running:
        python = running.enter_context(subprocess.Popen(command, env=environment, **pipes))
        running.callback(python.kill)
        python.stdin.close()
        while output := python.stdout.read1():
            os.write(1, output)
        return python.wait()


sys.exit(main())
