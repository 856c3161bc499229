import gzip
import json
import os
import signal
import subprocess

import pytest

import probds
from tests.cli.conftest import COMMAND, output, run
from tests.structures.samples import SAMPLES

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")

PLACES = 'id,name,lon,lat\n1,Bern,7.4474,46.948\n2,"Köniz, BE",7.4146,46.9244\n3,Rome,12.5,41.9\n'
AROUND_BERN = "--lon", 7.45, "--lat", 46.95, "--radius", "10km"
LOG = "".join(
    f'{client} - {user} [17/May/2015:{time}] "GET / HTTP/1.1" 200 5\n'
    for client, user, time in [
        ("a", "-", "10:00:09 +0000"),
        ("a", "Ann Lee", "12:00:00 +0200"),
        ("b", "-", "10:00:01 +0000"),
        ("a", "-", "10:00:10 +0000"),
    ]
)

AS_SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "no last line feed": str.rstrip,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
}
TABLES_AS_SAVED = AS_SAVED | {
    "tabs": lambda text: text.replace(",", "\t").replace("\t BE", ", BE"),
    "decimal commas": lambda text: text.replace(",", ";").replace("; BE", ", BE").replace(".", ","),
    "other titles": lambda text: text.replace("id,name,lon,lat", 'ID, Name ,"Longitude",LAT'),
    "a title": lambda text: "Places near Bern, 2026\n,,,\n" + text + ",,,\n",
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "swapped": lambda _: (
        'lat,lon,name,id\n46.948,7.4474,Bern,1\n46.9244,7.4146,"Köniz, BE",2\n41,12,Rome,3'
    ),
}


@pytest.mark.parametrize("variant", TABLES_AS_SAVED)
def test_a_table_as_people_save_it_gives_the_clean_answer(saved, variant):
    path = saved(TABLES_AS_SAVED[variant](PLACES))
    assert output("near", path, *AROUND_BERN) == "0.298\t1\tBern\n3.916\t2\tKöniz, BE\n"
    assert output("top", path, "--column", "name") == "1\tBern\n1\tKöniz, BE\n1\tRome\n"


@pytest.mark.parametrize("variant", AS_SAVED)
def test_a_log_as_people_save_it_gives_the_clean_answer(saved, variant):
    path = saved(AS_SAVED[variant](LOG))
    assert output("top", path, "--field", 1) == "3\ta\n1\tb\n"
    assert output("count", path, saved(LOG, "clean")) == "4\n"
    assert json.loads(output("limit", path, "--rate", "1/10s", "--json")) == {
        "passed": 3,
        "refused": 1,
        "clients": 2,
        "clients_refused": 1,
        "most_refused": [{"client": "a", "refused": 1, "requests": 3}],
    }


def test_limit_reads_other_spellings_of_time_and_reports_other_lines(saved):
    log = "a - - [1/MAY/2015:10:00:00] x\nnonsense\na - - [2015-05-01T11:00:05+01:00] x\n"
    result = run("limit", saved(log), "--rate", "1/10s")
    assert result.stdout.decode().splitlines() == [
        "1 passed, 1 refused; 1 of 1 clients were refused at least once",
        "1\t2\ta",
    ]
    assert b"skipped line 2" in result.stderr


def test_near_reports_and_skips_bad_rows_and_lets_ids_repeat(saved):
    table = "name,x,y\nA,7.45,46.95\nB,0,86\nC,east,1\nD,7\nE,7,45,46,95\nA,7.46,46.95\n"
    result = run("near", saved(table), *AROUND_BERN, "--json")
    assert [json.loads(line)["id"] for line in result.stdout.splitlines()] == ["A", "A"]
    reasons = [
        "3: lat must be from -85.05112878",
        "4: lon 'east'",
        "5: lat is empty",
        "6: it has 5",
    ]
    for line, reason in zip(result.stderr.decode().splitlines(), reasons, strict=True):
        assert f"skipped line {reason}" in line


def test_lines_keep_their_bytes_across_chunks():
    lines = [b"\xff\x00%d" % (i * i % 200_003) + b"x" * (i % 40) for i in range(120_000)]
    lines[500] = b"long" * 700_000
    result = run("dedupe", "--error-rate", 1e-12, stdin=b"\n".join(lines))
    assert result.stdout.split(b"\n") == [*dict.fromkeys(lines), b""]


def test_dedupe_remembers_from_run_to_run(tmp_path):
    state = "--state", tmp_path / "seen"
    assert output("dedupe", *state, stdin=b"a\r\nb\na\n") == "a\r\nb\n"
    assert output("dedupe", *state, stdin=b"b\nc\na") == "c\n"
    assert "may drop a new line, by default at a rate of 1e-6" in " ".join(
        output("dedupe", "--help").split()
    )


def test_a_closed_pipe_ends_dedupe_quietly_and_saves_nothing(saved, tmp_path):
    path = saved("".join(f"{i}\n" for i in range(500_000)))
    command = [*COMMAND, "dedupe", path, "--state", tmp_path / "seen"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"0\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert not (tmp_path / "seen").exists()


@posix
def test_dedupe_passes_lines_on_at_once_and_ends_cleanly_on_ctrl_c():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

    def obey_ctrl_c():  # a background job inherits "ignore"
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [*COMMAND, "dedupe"], bufsize=0, preexec_fn=obey_ctrl_c, **pipes
    ) as process:
        process.stdin.write(b"first\n")
        assert process.stdout.readline() == b"first\n"
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read().strip(), process.wait()) == (b"", 130)


@posix
def test_a_terminal_gets_progress_and_a_table_with_control_characters_escaped(saved):
    import pty

    terminal, device = pty.openpty()
    command = [*COMMAND, "top", saved("[red]\x1b]0;title\x07\n")]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "200"}
    subprocess.run(command, stdout=device, stderr=device, env=environment, check=True)
    shown = os.read(terminal, 1 << 16)
    while b"\\x07" not in shown:
        shown += os.read(terminal, 1 << 16)
    os.close(device)
    os.close(terminal)
    assert b"100%" in shown
    assert rb"[red]\x1b]0;title\x07" in shown
    assert b"\x07" not in shown


def test_saved_counts_merge(tmp_path):
    for name, lines in [("monday", b"a\nb\nc\n"), ("tuesday", b"c\nd\n")]:
        output("count", "--save", tmp_path / name, stdin=lines)
    output("merge", tmp_path / "week", tmp_path / "monday", tmp_path / "tuesday")
    assert probds.load(tmp_path / "week").count() == 4
    assert "count: 4" in " ".join(output("info", tmp_path / "week").split())


@pytest.mark.parametrize("name", SAMPLES)
def test_info_describes_every_kind(saved, name):
    lines = output("info", saved((structure := SAMPLES[name]()).to_bytes())).splitlines()
    assert lines[0].split() == ["kind:", type(structure).__name__]
    assert len(lines) >= 3


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        ("", "count missing.txt", "does not exist"),
        ("", "count {} --field 0", "--field"),
        ("", "count {} --field 1 --column a", "one of --field and --column"),
        ("", "count {} --save nowhere/sketch", "cannot write"),
        ("a,b\n", "count {} --field 2", "use --column"),
        ("a,b\n1,2\n", "count {} --column c", "no column 'c'; its header seems to be a, b"),
        ("a,A\n1,2\n", "count {} --column a_", "2 columns called"),
        ('a\n"1\n2\n', "count {} --column a", "bad quoting"),
        (b"a\n\xe9\n", "count {} --column a", "not UTF-8"),
        ("a\nb\n".encode("utf-16"), "count {}", "UTF-16"),
        ("a\rb\r", "count {}", "carriage returns"),
        (gzip.compress(b"a\n" * 99)[:-9], "dedupe {}", "damaged gzip"),
        ("", "dedupe {} --error-rate 1", "--error-rate"),
        ("", "dedupe {} --error-rate nan", "error_rate must be"),
        ("notes", "dedupe {} --state {}", "not a saved probds structure"),
        (probds.HyperLogLog().to_bytes(), "dedupe --state {}", "not a Bloom filter"),
        (probds.BloomFilter(9).to_bytes(), "dedupe --state {} --error-rate 0.5", "cannot change"),
        ("a,b\n1,2\n", "near {} --lon 0 --lat 0 --radius 1km", "no longitude column"),
        ("lon,lat\n0,99\n", "near {} --lon 0 --lat 0 --radius 1km", "no usable line"),
        (PLACES, "near {} --lon 0 --lat 0 --radius 5parsecs", "not a length"),
        (PLACES, "near {} --lon 0 --lat 0 --radius 1,500m", "thousands or decimals"),
        (PLACES, "near {} --lon 0 --lat 0 --radius 1km --id code", "no column 'code'"),
        (PLACES, "limit {} --rate 1/s", "not in the common or combined log format"),
        (LOG, "limit {} --rate fast", "a rate looks like"),
        (probds.HyperLogLog().to_bytes()[:-1], "info {}", "cut short"),
        (probds.SortedSet().to_bytes(), "merge {} {}", "only HyperLogLogs"),
        ("", "frobnicate", "No such command"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_failure_is_one_line_that_names_the_cause(saved, content, arguments, cause):
    path = saved(content)
    before = path.read_bytes()
    result = run(*(path if word == "{}" else word for word in arguments.split()))
    (line,) = result.stderr.decode().splitlines()
    assert result.returncode != 0
    assert cause in line
    assert path.read_bytes() == before


def test_merging_two_kinds_names_both_files(saved, tmp_path):
    paths = [saved(SAMPLES[name]().to_bytes(), name) for name in ("hll-dense", "topk")]
    assert b"topk holds a TopK, but" in run("merge", tmp_path / "out", *paths).stderr
    assert not (tmp_path / "out").exists()
