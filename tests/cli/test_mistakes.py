"""Slips that would otherwise lose data or give a wrong answer without a word."""

import bz2
import io
import json
import lzma
import os
import subprocess
import zipfile

import pytest

from tests.cli.conftest import COMMAND, output, run


def refusal(*arguments, stdin=b""):
    result = run(*arguments, stdin=stdin)
    assert (result.returncode > 0, result.stdout, result.stderr.count(b"\n")) == (True, b"", 1)
    return result.stderr.decode()


def test_no_command_saves_over_other_data(saved):
    log, sketch = saved("a\nb\n", "1.log"), saved("", "empty")
    for _ in range(2):
        assert output("count", log, "--save", sketch) == "2\n"
    assert "would be lost" in refusal("count", "--save", log, log)
    assert "would be lost" in refusal("merge", log, sketch)
    assert log.read_text() == "a\nb\n"


@pytest.mark.skipif(os.name != "posix", reason="needs flock")
def test_two_runs_cannot_share_a_state(tmp_path):
    dedupe = "dedupe", "--state", tmp_path / "seen"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *dedupe], bufsize=0, **pipes) as first:
        first.stdin.write(b"a\n")
        assert first.stdout.readline() == b"a\n"
        assert "in use by another run" in refusal(*dedupe, stdin=b"b\n")
        first.communicate()
    assert output(*dedupe, stdin=b"a\nb\n") == "b\n"
    assert [path.name for path in tmp_path.iterdir()] == ["seen"]


def test_a_row_with_too_many_fields_is_reported_and_skipped():
    result = run("top", "--column", "city", stdin=b"name,city\nLee, Ann,Paris\nBo,Paris,\n")
    assert (result.returncode, result.stdout) == (0, b"1\tParis\n")
    assert b"line 2: it has 3 fields and the header 2" in result.stderr


def test_in_a_single_column_a_comma_is_text():
    table = b'name\nLee, Ann\nLee, Bo\n"Lee, Bo"\n'
    assert output("top", "--column", "name", stdin=table) == "2\tLee, Bo\n1\tLee, Ann\n"


def zipped(data):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("lines", data)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("pack", "name"), [(bz2.compress, "bzip2"), (lzma.compress, "xz"), (zipped, "zip")]
)
def test_other_packings_than_gzip_are_named(saved, pack, name):
    assert f"packed with {name}" in refusal("count", saved(pack(b"1\n2\n")))


@pytest.mark.parametrize("start", ["example.org:80 {} - -", "{}:5000 - -", "{} - Ann Lee"])
def test_limit_finds_the_client_after_a_virtual_host(start):
    line = start + ' [17/May/2015:10:05:03 +0000] "GET /" 200 5\n'
    log = line.format("192.0.2.1") + line.format("192.0.2.2")
    report = json.loads(output("limit", "--rate", "1/60s", "--json", stdin=log.encode()))
    assert (report["passed"], report["clients"]) == (2, 2)


def test_a_syntax_error_in_a_module_is_one_line(saved):
    broken = saved("def x(:\n", "broken.py")
    message = refusal("module-args", "--load", "broken", "--path", broken.parent)
    assert "broken.py, line 1" in message
