import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "probds"]
DATA = Path(os.environ.get("PROBDS_DATA", Path(__file__).parents[3] / "shared" / "data"))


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
