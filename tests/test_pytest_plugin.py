"""The `probds_server` fixture, as another project's suite gets it."""

import subprocess
import sys

import redis

SUITE = """
import sys
import pytest

def test_unused():
    assert "probds" not in sys.modules

@pytest.fixture
def probds_table(probds_table):
    probds_table.rename("PING", "KNOCK")
    return probds_table

@pytest.mark.parametrize("turn", [1, 2])
def test_used(probds_server, turn):
    import redis
    with redis.Redis(probds_server.host, probds_server.port) as db:
        assert (db.incr("n"), db.execute_command("KNOCK")) == (1, b"PONG")
"""


def test_another_suite_finds_it_and_imports_nothing_until_it_asks(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b"3 passed" in result.stdout, result.stdout.decode()


def test_its_clock_moves_only_when_told(probds_server):
    with redis.from_url(probds_server.url) as db:
        db.set("k", "v", ex=60)
        probds_server.clock.advance(59.5)
        assert db.pttl("k") == 500
        probds_server.clock.advance(1)
        assert db.get("k") is None
