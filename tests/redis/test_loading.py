"""`probds module-args`, and what a server says when it cannot load the module."""

import ctypes.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import redis
from click.testing import CliRunner

import probds
from probds import BloomFilter
from probds.cli.module_args import module_args as command
from probds.hosts.redis import module_args
from tests.platforms import not_on_windows
from tests.redis.harness import EXAMPLES, HERE, Client, loading, module_server, wait_for_child
from tests.servers import RealServer

PACKAGE = Path(probds.__file__).parent

pytestmark = [pytest.mark.usefixtures("can_load"), not_on_windows("Windows has no Redis module")]


@pytest.fixture
def can_load():
    loading()


def run_probds(*words, directory, package=PACKAGE, **options):
    return subprocess.run(
        [sys.executable, "-m", "probds", *words],
        cwd=directory,
        env={**os.environ, "PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
        **options,
    )


def printed(*options, directory):
    return run_probds("module-args", *options, directory=directory, check=True)


def compile_library(source, library):
    compiler = shlex.split(sysconfig.get_config_var("CC"))
    options = ["-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run([*compiler, *options], input=source, text=True, check=True)
    return library


@pytest.fixture
def bare_environment(monkeypatch):
    """A service manager gives a server nothing of the user's shell."""
    for name in ("PYTHONPATH", "VIRTUAL_ENV", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.usefixtures("bare_environment")
def test_the_printed_line_is_all_that_a_server_needs(flavour, tmp_path):
    (line,) = printed("--load", "histogram_module", directory=EXAMPLES).stdout.splitlines()
    with (
        RealServer(flavour, tmp_path, "--loadmodule", *line.split()) as server,
        Client(server) as db,
    ):
        assert db.many([("BF.ADD", "seen", 1), ("HIST.CREATE", "latency", 1)]) == [1, b"OK"]
        assert db("RL.HIT", "api", 10, 60_000) == [1, 9, 0, 60_000]
        assert "serves bloom, limit, histogram" in server.log.read_text()


@pytest.mark.usefixtures("bare_environment")
def test_a_users_module_wins_over_a_later_standard_one_of_its_name(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "cuckoo.py").write_text(
        "from probds.commands import Module\n"
        "module = Module('cuckoo')\n"
        "module.command('CF.ADD')(lambda db: 'mine')"
    )
    line = printed("--load", "cuckoo", "--load", "expiring", directory=tmp_path / "own").stdout
    with (
        RealServer("redis", tmp_path, "--loadmodule", *line.split()) as server,
        Client(server) as db,
    ):
        assert db.many([("CF.ADD",), ("EF.RESERVE", "recent", 0.01, 9, 9)]) == [b"mine", b"OK"]


def test_a_path_with_spaces_is_quoted_for_a_configuration_file(flavour, tmp_path):
    (home := tmp_path / "my modules").mkdir()
    shutil.copy(EXAMPLES / "histogram_module.py", home)
    options = "--path", home, "--load", "histogram_module", "--without", "bloom", "--prefix", "my."
    result = printed(*options, directory=tmp_path)
    assert "configuration file" in result.stderr
    assert shlex.split(result.stdout)[-1] == f"path={home}"
    (settings := tmp_path / "server.conf").write_text(f"loadmodule {result.stdout}")
    with RealServer(flavour, tmp_path, "--include", str(settings)) as server, Client(server) as db:
        assert db("MY.HIST.CREATE", "latency", 1) == b"OK"
        assert db("COMMAND", "INFO", "MY.BF.ADD") == [None]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--load no_such_module", "No module named 'no_such_module'"),
        ("--load keys", "runs only in an Engine"),
        ("--prefix *", "cannot name a command"),
        ("--without bloom --without limit", "name at least one module"),
    ],
)
def test_the_command_line_refuses_what_a_server_would(options, complaint, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    result = CliRunner().invoke(command, options.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert complaint in result.stderr


def test_a_python_without_a_shared_library_is_told_so(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setitem(sysconfig.get_config_vars(), "LIBDIR", str(tmp_path))
    result = CliRunner().invoke(command)
    assert result.exit_code == 1
    assert "has no shared library" in result.stderr
    assert "--enable-shared" in result.stderr


def test_a_loader_that_cannot_run_or_was_not_built_is_explained(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "probds")
    (loader,) = package.glob(f"_native/{Path(module_args()[0]).name}")
    loader.chmod(0o644)
    result = run_probds("module-args", directory=tmp_path, package=package)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"chmod +x {loader}" in result.stderr

    for compiled in (loader, *package.glob("_native/module_*.so")):
        compiled.unlink()
    result = run_probds("module-args", directory=tmp_path, package=package)
    assert (result.returncode, result.stdout) == (1, "")
    assert "this installation of probds has no Redis module" in result.stderr
    assert run_probds("count", directory=tmp_path, package=package, input="a\nb\n").stdout == "2\n"


def test_the_loader_needs_no_python_symbol():
    if not (nm := shutil.which("nm")):
        pytest.skip("no nm")
    undefined = subprocess.check_output([nm, "-u", module_args()[0]], text=True)
    assert "dlopen" in undefined
    assert "Py" not in undefined


@pytest.fixture(scope="module")
def old_libpython(tmp_path_factory):
    """A library that gives another version, which is all that the loader asks before refusing."""
    library = tmp_path_factory.mktemp("old") / "libpython3.4.so"
    source = 'const char *Py_GetVersion(void) { return "3.4.10 (default)"; }'
    return compile_library(source, library)


def test_each_refusal_says_what_to_do_and_a_later_attempt_works(flavour, tmp_path, old_libpython):
    (tmp_path / "broken_module.py").write_text("raise SystemExit('not configured')")
    (tmp_path / "clashing_module.py").write_text(
        "from probds.commands import Module\n"
        "module = Module('clashing')\n"
        "module.command('GET')(lambda db: None)"
    )
    loader, *good = module_args(paths=[tmp_path])
    rerun = "pass exactly the arguments that `probds module-args` prints"
    refusals = [
        ([], "python= and libpython= are required", rerun),
        ([*good, "python=/no/python"], "/no/python: No such file", rerun),
        ([*good, "libpython=/no/libpython.so"], "install the shared library of Python", rerun),
        ([*good, f"libpython={ctypes.util.find_library('m')}"], "is not a libpython", rerun),
        (
            [*good, f"libpython={old_libpython}"],
            "is Python 3.4.10 but this probds was built",
            rerun,
        ),
        ([*good, "module=bloom"], "unknown argument 'module=bloom'", "modules="),
        ([*good, "modules=absent"], "No module named 'absent'", "give its directory as path="),
        ([*good, "modules=broken_module"], "module broken_module failed", "not configured"),
        ([*good, "modules=session"], "runs only in an Engine", "commands of its own"),
        ([*good, "modules=bloom,hll"], "already has a command named PFADD", "load with prefix="),
        ([*good, "modules=clashing_module"], "already has a command named GET", "modules="),
    ]
    with (
        RealServer(flavour, tmp_path, "--enable-module-command", "yes") as server,
        Client(server) as db,
    ):

        def refusal(*words):
            with pytest.raises(redis.ResponseError):
                db("MODULE", "LOAD", loader, *words)
            return server.log.read_text().rpartition("cannot load: ")[2].splitlines()[0]

        for words, cause, advice in refusals:
            line = refusal(*words)
            assert cause in line
            assert advice in line
            assert db("COMMAND", "INFO", "BF.ADD") == [None]
        db("MODULE", "LOAD", loader, *good)
        assert "loaded already" in refusal(*good)
        assert db("BF.ADD", "seen", "ann") == 1
        db.bgsave()
        assert wait_for_child(db)["rdb_last_bgsave_status"] == "ok"
        with pytest.raises(redis.ResponseError, match="data types"):
            db("MODULE", "UNLOAD", "probds")


def test_a_refusal_at_start_up_ends_the_server_without_a_crash(flavour, tmp_path):
    server = module_server(flavour, tmp_path, modules=["zset"])
    with pytest.raises(RuntimeError, match="already has a command named Z"):
        server.start()
    assert server.process.returncode == 1


def test_a_python_that_cannot_start_is_a_refusal(flavour, tmp_path, monkeypatch):
    server = module_server(flavour, tmp_path)
    monkeypatch.setenv("PYTHONHOME", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"did not start as Python .*; unset PYTHONHOME"):
        server.start()
    assert server.process.returncode == 1


def test_a_prefix_makes_room_beside_another_bloom_module(flavour, tmp_path):
    source = (HERE / "rival_module.c").read_text()
    rival = ("--loadmodule", str(compile_library(source, tmp_path / "rival.so")))
    with pytest.raises(RuntimeError, match=r"command named BF\.ADD; load with prefix="):
        module_server(flavour, tmp_path, *rival).start()
    with module_server(flavour, tmp_path, *rival, prefix="PY.") as server, Client(server) as db:
        assert db.many([("BF.ADD", "seen", "ann"), ("PY.BF.ADD", "seen", "ann")]) == [b"rival", 1]
    with (
        module_server(flavour, tmp_path, *rival, modules=["limit"]) as server,
        Client(server) as db,
    ):
        assert db("RL.HIT", "api", 10, 60_000)[0] == 1


def test_keys_do_not_load_without_their_module_but_scandump_takes_them_out(flavour, tmp_path):
    with module_server(flavour, tmp_path) as server, Client(server) as db:
        db.many([("BF.ADD", "seen", "ann"), ("NOTE", "ADD", "notes", "kept"), ("SAVE",)])
        chunks = [db("BF.SCANDUMP", "seen", 0)]
        while chunks[-1][0]:
            chunks.append(db("BF.SCANDUMP", "seen", chunks[-1][0]))
    assert "ann" in BloomFilter.from_redis(chunks)
    with pytest.raises(RuntimeError, match="MBbloom--"):
        module_server(flavour, tmp_path, modules=["probe_module"]).start()
    with pytest.raises(RuntimeError, match="'a list of notes'; add it to modules="):
        module_server(flavour, tmp_path, modules=["bloom"]).start()


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_numpy_imports_and_starts_no_thread(db):
    threads = Path(f"/proc/{db.server.process.pid}/task")
    before = len(list(threads.iterdir()))
    assert db("PROBE.READ", "key", "import numpy; reply = int(numpy.eye(3).trace())") == 3
    assert len(list(threads.iterdir())) <= before


def test_the_server_keeps_its_signals(flavour, tmp_path):
    with module_server(flavour, tmp_path, "--save", "3600 1") as server, Client(server) as db:
        db("PROBE.WRITE", "key", "import signal; db.put(key, NOTES, [])")
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
    assert (tmp_path / "dump.rdb").exists()
