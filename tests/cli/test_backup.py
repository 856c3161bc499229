"""`probds backup`, against a server that is being written to."""

import os
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import pytest
import redis

from probds.hosts.server import Server
from probds.storage import FormatError
from tests.cli.conftest import COMMAND, run
from tests.commands import slips
from tests.platforms import IS_WINDOWS, limits_resources, opens_terminal, resource, signal_named
from tests.server.harness import ServerProcess, client, connect, files_in, opened, until
from tests.server.traffic import Traffic, counts

either_server = pytest.mark.parametrize("is_durable", [False, True])


def url(server):
    return f"redis://127.0.0.1:{server.port}"


def failure(*arguments):
    result = run("backup", *arguments)
    assert result.returncode
    assert result.stderr.count(b"\n") == 1
    return result.stderr.decode()


@either_server
def test_a_copy_taken_under_writes_holds_one_instant(tmp_path, is_durable):
    options = ("--dir", tmp_path / "live", "--compact-after", "1kb") if is_durable else ()
    traffic = Traffic()
    with ServerProcess(*options) as server, traffic.running(server, saves=is_durable):
        for name in "ab":
            before = list(traffic.acknowledged)
            assert run("backup", url(server), tmp_path / "new" / name).returncode == 0
            with opened(tmp_path / "new" / name) as db:
                for least, count, most in zip(
                    before, counts(db), traffic.acknowledged, strict=True
                ):
                    assert least <= count <= most + 1
                assert db.zcard("large") >= 600


def test_a_slow_reader_gets_its_instant_and_holds_up_no_compaction(tmp_path):
    with opened(tmp_path / "live") as db:
        db.set("k", "x" * 3_000_000)
        db.save()
        db.set("n", 1)
        expected = files_in(tmp_path / "live")
        db.execute_command("PROBDS.BACKUP", "START")
        received, done, total = {"lock": b""}, 0, 1
        while done < total:
            db.flushall()
            with pytest.raises(redis.ResponseError, match="open") if IS_WINDOWS else nullcontext():
                db.save()
            name, data, done, total = db.execute_command("PROBDS.BACKUP", "READ")
            received[name.decode()] = received.get(name.decode(), b"") + data
        assert received == expected
        assert db.save()
        with pytest.raises(redis.ResponseError, match="no backup under way"):
            db.execute_command("PROBDS.BACKUP", "READ")


def test_it_needs_the_password(tmp_path, monkeypatch):
    with Server(password="sesame") as server:
        for given in ((), ("--password", "guess")):
            message = failure(url(server), tmp_path / "copy", *given)
            assert "PROBDS_PASSWORD" in message
            assert not (tmp_path / "copy").exists()
        assert (
            run("backup", url(server).replace("//", "//:sesame@"), tmp_path / "a").returncode == 0
        )
        monkeypatch.setenv("PROBDS_PASSWORD", "sesame")
        assert run("backup", url(server), tmp_path / "b").returncode == 0


def test_it_never_writes_over_data(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "todo").write_text("keep")
    with Server(directory=tmp_path / "live") as server:
        for name in ("notes", "live"):
            before = files_in(tmp_path / name)
            assert "is not empty" in failure(url(server), tmp_path / name)
            assert files_in(tmp_path / name) == before
        assert "is a file" in failure(url(server), tmp_path / "notes" / "todo")


@contextmanager
def relay(server, most, edit=bytes):
    """Yield the URL of a server's first `most` bytes, and an event that then hangs up."""
    hang_up = threading.Event()

    def forward(source, target, most, edit):
        with suppress(OSError):
            while most > 0 and (data := source.recv(min(most, 2**16))):
                target.sendall(edit(data))
                most -= len(data)

    def serve():
        with listener.accept()[0] as near, connect(server) as far:
            requests = threading.Thread(target=forward, args=(near, far, 2**40, bytes))
            requests.start()
            forward(far, near, most, edit)
            hang_up.wait()
            with suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)
            requests.join()
        listener.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"redis://127.0.0.1:{listener.getsockname()[1]}", hang_up
        hang_up.set()


@pytest.fixture
def filled():
    with Server() as server, client(server) as db:
        db.set("k", "x" * 3_000_000)
        yield server


@pytest.mark.parametrize("blow", ["hang-up", *map(signal_named, ["SIGINT", "SIGTERM"]), "SIGKILL"])
def test_one_that_is_cut_short_leaves_nothing_that_opens(tmp_path, filled, blow):
    copy = tmp_path / "copy"
    with relay(filled, 2_000_000) as (address, hang_up):
        process = subprocess.Popen([*COMMAND, "backup", address, copy], stderr=subprocess.DEVNULL)
        until(lambda: any(path.stat().st_size for path in copy.glob("*/snapshot")))
        if blow == "hang-up":
            hang_up.set()
        elif blow == "SIGKILL":
            process.kill()
        else:
            process.send_signal(getattr(signal, blow))
        assert process.wait()
    if blow != "SIGKILL":
        assert not copy.exists()
        return
    with pytest.raises(FormatError, match="backup that did not finish"), opened(copy):
        pass
    assert run("backup", url(filled), copy).returncode == 0
    with opened(copy) as db:
        assert db.strlen("k") == 3_000_000


def test_a_server_that_is_killed_during_one_loses_nothing_and_leaves_no_copy(tmp_path):
    copy, live = tmp_path / "copy", tmp_path / "live"
    with ServerProcess("--dir", live) as server, relay(server, 2_000_000) as (address, _):
        with client(server) as db:
            db.set("k", "x" * 3_000_000)
        process = subprocess.Popen([*COMMAND, "backup", address, copy], stderr=subprocess.DEVNULL)
        until(lambda: any(path.stat().st_size for path in copy.glob("*/journal.*")))
        server.process.kill()
    assert process.wait()
    assert not copy.exists()
    with opened(live) as db:
        assert db.strlen("k") == 3_000_000


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"xxxx", b"xyxx", "is damaged"), (b"journal.1", b"../../a.1", "sent a file named")],
)
def test_what_arrives_is_checked(tmp_path, filled, old, new, message):
    with relay(filled, 2**40, lambda data: data.replace(old, new)) as (address, _):
        assert message in failure(address, tmp_path / "copy")
    assert not list(tmp_path.iterdir())


@limits_resources
def test_a_full_disk_leaves_the_directory_empty(tmp_path, filled):
    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [*COMMAND, "backup", url(filled), tmp_path]
    result = subprocess.run(command, capture_output=True, preexec_fn=cap)
    assert (result.returncode, b"File too large" in result.stderr) == (1, True)
    assert not list(tmp_path.iterdir())


def test_a_server_that_cannot_give_one_says_why(tmp_path, real_server):
    assert "it is not `probds serve`" in failure(url(real_server), tmp_path / "copy")
    with Server(table=slips.table()) as server, ExitStack() as stack:
        first, *others = (stack.enter_context(client(server)) for _ in range(4))
        first.execute_command("SLIP", "k", "s", "db.put(key, UNLISTED, b'x')")
        assert "the key b'k' cannot be saved" in failure(url(server), tmp_path / "copy")
        for db in (first, *others):
            db.execute_command("PROBDS.BACKUP", "START")
        assert "4 backups are running already" in failure(url(server), tmp_path / "copy")
    assert not list(tmp_path.iterdir())


@opens_terminal
def test_a_terminal_shows_progress(tmp_path, filled):
    reader, terminal = os.openpty()
    command = [*COMMAND, "backup", url(filled), tmp_path]
    process = subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while data := os.read(reader, 4096):
            shown += data
    os.close(reader)
    assert (process.wait(), b"100%" in shown, b"backed up in" in shown) == (0, True, True)
