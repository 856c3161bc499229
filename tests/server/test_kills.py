"""A kill -9 at any moment loses nothing that was acknowledged, and splits no transaction."""

import random
import subprocess

from tests.platforms import IS_WINDOWS, limits_resources, resource
from tests.server.harness import SERVE, ServerProcess, client, figures, files_in, until
from tests.server.traffic import Traffic, counts


def test_kills_under_constant_compaction(tmp_path):
    chance, traffic = random.Random(1), Traffic()
    for _ in range(6):
        with ServerProcess("--dir", tmp_path, "--compact-after", "1kb") as server:
            with client(server) as db:
                found = counts(db)
            for least, count in zip(traffic.acknowledged, found, strict=True):
                assert least <= count <= least + 1
            traffic.acknowledged = found
            goal = sum(found) + chance.randrange(100, 600)
            with traffic.running(server, saves=True):
                until(lambda goal=goal: sum(traffic.acknowledged) > goal)
                until(lambda: any(tmp_path.glob(".probds-*.tmp")))
                server.process.kill()
    assert (tmp_path / "snapshot").exists()


def test_kills_during_replay_and_during_a_clean_stop(tmp_path, monkeypatch):
    (tmp_path / "pausing.py").write_text(PAUSING)
    options = "--dir", tmp_path / "data", "--load", "pausing"
    with ServerProcess(*options, cwd=tmp_path) as server, client(server) as db:
        for _ in range(3):
            db.incr("n")
            db.execute_command("PAUSE", "k")
    before = files_in(tmp_path / "data")
    monkeypatch.setenv("PAUSE_IN", "handler")
    with subprocess.Popen([*SERVE, *options], cwd=tmp_path, stdout=subprocess.PIPE) as replaying:
        assert replaying.stdout.readline().strip() == b"handler"
        replaying.kill()
    assert files_in(tmp_path / "data") == before
    if not IS_WINDOWS:  # where `terminate` is a kill
        monkeypatch.setenv("PAUSE_IN", "pieces")
        with ServerProcess(*options, cwd=tmp_path, stdout=subprocess.PIPE) as server:
            server.process.terminate()
            with server.process.stdout as output:
                assert output.readline() == "pieces\n"
    monkeypatch.delenv("PAUSE_IN")
    with ServerProcess(*options, cwd=tmp_path) as server, client(server) as db:
        assert (db.get("n"), db.exists("k")) == (b"3", 1)


PAUSING = """
import os, threading
from probds.commands import GROWS, Key, Module, ValueType

def pause(place):
    if os.environ.get("PAUSE_IN") == place:
        print(place, flush=True)
        threading.Event().wait()
    return [b"x"]

KIND = ValueType(
    "paused", bytes, bytes, lambda _: 2**20,
    dump_pieces=lambda _: pause("pieces"), load_stream=lambda stream: stream.read(),
)
module = Module("pausing", types=[KIND])

@module.command("PAUSE", flags=GROWS, args=[Key("key")])
def handler(db, key):
    db.put(key, KIND, pause("handler")[0])
"""


@limits_resources
def test_a_restart_after_a_kill_needs_no_room_on_the_disk(tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))

    with ServerProcess("--dir", tmp_path) as server, client(server) as db:
        db.zadd("history", dict.fromkeys(range(5000), 0))
        db.save()
        db.execute_command("BF.REBUILD", "f", "history")
    with ServerProcess("--dir", tmp_path, preexec_fn=no_room) as server, client(server) as db:
        assert all(db.execute_command("BF.MEXISTS", "f", *range(5000)))
        assert figures(db)["aof_current_size"] > 100
