"""Slips that would otherwise lose data or give a wrong answer without a word."""

import subprocess

import pytest

from tests.cli.conftest import COMMAND, output, refusal, run
from tests.platforms import IS_WINDOWS


def test_no_command_saves_over_other_data(saved):
    log, sketch = saved("a\nb\n", "1.log"), saved("", "empty")
    for _ in range(2):
        assert output("count", log, "--save", sketch) == "2\n"
    assert "would be lost" in refusal("count", "--save", log, log)
    assert "would be lost" in refusal("merge", log, sketch)
    assert log.read_text() == "a\nb\n"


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


def test_a_syntax_error_in_a_module_is_one_line(saved):
    broken = saved("def x(:\n", "broken.py")
    message = refusal("module-args", "--load", "broken", "--path", broken.parent)
    assert "broken.py, line 1" in message


@pytest.mark.parametrize(
    "arguments",
    [
        "count --save a --save=b",
        "top -k 1 -k2",
        "top --encoding latin-1 --json --encoding utf-8",
        "dedupe --ttl 1s --ttl 2s",
        "limit --rate 1/s --client 1 --client 2",
        "near - --lon 1 --lat 1 --radius 1 --radius 2",
    ],
)
def test_a_flag_that_takes_one_value_refuses_two(arguments):
    assert "takes one value, and was given several" in refusal(*arguments.split())


def test_a_flag_may_be_repeated_with_its_value_or_overridden_for_a_server():
    assert output("top", "-k", 1, "-k", 1, stdin=b"a\nb\nb\n") == "2\tb\n"
    result = run("serve", "--port", 1, "--port", 2, "--help")
    assert (result.returncode, result.stderr) == (
        0,
        b"--port was given several values; the last counts\n",
    )


if IS_WINDOWS:

    def test_the_redis_module_is_refused_by_name():
        assert "cannot be loaded on Windows" in refusal("module-args")
