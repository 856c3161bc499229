"""`dedupe` over time: forgetting, signals, and saves on the way."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

import probds
from probds.cli.checkpoints import pause_after_save
from tests.cli.conftest import COMMAND, interruptible, output, refusal
from tests.platforms import IS_WINDOWS, sends_signals
from tests.server.harness import until

linux = pytest.mark.skipif(sys.platform != "linux", reason="asks a pipe how full it is")

STOPS = ["SIGINT", "SIGTERM", "SIGHUP"]
MANY = [b"%07d" % i for i in range(400_000)]


@pytest.fixture
def state(tmp_path):
    return tmp_path / "seen"


@contextmanager
def running(*arguments, ignored=()):
    def set_signals():  # a background job inherits "ignore"
        for name in STOPS:
            signal.signal(
                signal.Signals[name], signal.SIG_IGN if name in ignored else signal.SIG_DFL
            )

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*COMMAND, "dedupe", *map(str, arguments)]
    prepare = None if IS_WINDOWS else set_signals
    with subprocess.Popen(command, bufsize=0, preexec_fn=prepare, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def passes(process, line):
    process.stdin.write(line)
    return process.stdout.readline() == line


def test_a_state_keeps_its_ttl(state):
    assert output("dedupe", "--state", state, "--ttl", "7d", stdin=b"a\na\n") == "a\n"
    assert output("dedupe", "--state", state, stdin=b"a\nb\n") == "b\n"
    assert output("dedupe", "--state", state, "--ttl", "168h", stdin=b"b\nc\n") == "c\n"
    assert probds.load(state).ttl == 7 * 86400
    assert "forgets after 604800 s" in refusal("dedupe", "--state", state, "--ttl", "1h")


def test_a_line_comes_again_after_its_ttl(state):
    for _ in range(2):
        assert output("dedupe", "--state", state, "--ttl", "20ms", stdin=b"a\na\n") == "a\n"
        time.sleep(0.03)  # the command has the real clock


def test_a_state_that_never_forgets_opens_but_takes_no_ttl(state):
    (seen := probds.ScalableBloomFilter(1 << 20, 1e-6)).add("a")
    seen.save(state)
    assert "never forgets" in refusal("dedupe", "--state", state, "--ttl", "1h")
    assert output("dedupe", "--state", state, stdin=b"a\nb\n") == "b\n"


@pytest.mark.parametrize("ttl", ["0", "soon", "1h30m", "-1d", "1h;1/s"])
def test_a_bad_ttl_is_refused(ttl):
    assert "not a time such as" in refusal("dedupe", "--ttl", ttl)


@sends_signals
@pytest.mark.parametrize("name", STOPS)
def test_a_signal_saves_the_state(state, name):
    with running("--state", state, "--ttl", "1d") as process:
        assert passes(process, b"a\n")
        process.send_signal(number := signal.Signals[name])
        assert process.wait() == (130 if name == "SIGINT" else -number)
        assert not process.stderr.read().strip()
    assert list(state.parent.iterdir()) == [state]
    assert output("dedupe", "--state", state, stdin=b"a\nb\n") == "b\n"


@pytest.mark.parametrize("name", ["SIGINT", "SIGBREAK"] if IS_WINDOWS else ["SIGINT"])
def test_a_consoles_interrupt_saves_the_state(state, name):
    with interruptible(name, "dedupe", "--state", state) as (process, interrupt):
        assert passes(process, b"a\n")
        interrupt()
        process.stdin.close()  # as the program before it in the pipeline ends
        assert process.wait() == (130 if name == "SIGINT" else 3)
        assert not process.stderr.read().strip()
    assert list(state.parent.iterdir()) == [state]
    assert output("dedupe", "--state", state, stdin=b"a\nb\n") == "b\n"


@sends_signals
def test_under_nohup_it_carries_on(state):
    with running("--state", state, ignored=["SIGHUP"]) as process:
        assert passes(process, b"a\n")
        process.send_signal(signal.SIGHUP)
        assert passes(process, b"b\n")
        assert passes(process, b"c\n")


@pytest.mark.parametrize(
    ("first", "second"), [(b"id,n\n", b"1,a\n"), (b'{"id": 1}\n', b'{"id": 2}\n')]
)
def test_records_are_passed_on_as_they_come(first, second):
    with running("--column", "id") as process:
        assert passes(process, first)
        assert passes(process, second)


def test_a_waiting_stream_is_saved_so_that_a_kill_repeats_little(state):
    with running("--state", state) as process:
        assert passes(process, b"a\n")
        until(state.exists)
    assert output("dedupe", "--state", state, stdin=b"a\nb\n") == "b\n"


def remembered(state):
    return int(probds.load(state).contains_many(MANY).sum()) if state.exists() else 0


@linux
@pytest.mark.parametrize("flags", [(), ("--field", 1), ("--column", "0000000")])
def test_a_signal_saves_just_what_a_stalled_reader_was_given(saved, state, flags):
    with running(
        saved(b"\n".join(MANY)), "--state", state, "--error-rate", 1e-12, *flags
    ) as process:
        delivered = b""
        while len(delivered) < 100_000:
            delivered += process.stdout.read(999)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
        delivered += process.stdout.read()
    assert remembered(state) + ("--column" in flags) == len(delivered) / 8 < len(MANY)


@sends_signals
@pytest.mark.parametrize("is_read", [True, False])
def test_a_signal_in_mid_write_waits_a_little_for_the_reader(saved, state, is_read):
    line = b"x" * 300_000 + b"\n"
    with running(saved(line), "--state", state) as process:
        start = process.stdout.read(8)
        process.terminate()
        assert not is_read or start + process.stdout.read() == line
        assert process.wait() == -signal.SIGTERM
    assert state.exists() == is_read


@linux
def test_what_a_dying_reader_left_in_the_pipe_is_not_remembered(state):
    with running("--state", state) as process:
        process.stdin.write(b"a\nb\n")
        assert process.stdout.readline() == b"a\n"
        time.sleep(1.5)  # past the first save that is due
        process.stdout.close()
        process.stdin.close()
        assert process.wait() == 0
    assert not state.exists()


@linux
def test_a_slow_reader_has_taken_all_that_is_saved_on_the_way(saved, state):
    with running(saved(b"\n".join(MANY)), "--state", state, "--error-rate", 1e-12) as process:
        taken = 0
        while not state.exists() and (part := process.stdout.read(4096)):
            taken += len(part)
            time.sleep(0.005)
        assert 0 < remembered(state) <= taken / 8 < len(MANY) - 10_000


@pytest.mark.parametrize("is_stream", [True, False])
def test_a_run_from_files_to_a_file_that_fails_remembers_nothing(saved, state, is_stream):
    at_once = "from probds.cli import checkpoints, main; checkpoints._SOONEST = 0; main()"
    files = "-" if is_stream else saved("a\n"), saved(b"PK\3\4", "zip")
    with saved("", "out").open("wb") as out:
        command = [sys.executable, "-c", at_once, "dedupe", *files, "--state", state]
        done = subprocess.run(command, input=b"a\n", stdout=out, stderr=subprocess.DEVNULL)
    assert (done.returncode, state.exists()) == (1, is_stream)


def test_saves_grow_rarer_and_take_a_small_share_of_the_time():
    assert [pause_after_save(uptime, 0.01) for uptime in (1, 60, 86400)] == [1, 6, 30]
    assert pause_after_save(86400, 10) == 200
