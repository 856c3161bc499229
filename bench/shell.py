"""`probds count` and `dedupe` against the usual pipelines and DuckDB, on ten million rows."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import duckdb
import numpy as np

from bench.harness import print_header, print_row
from bench.inputs import MILLION

PROBDS = f"{shlex.quote(sys.executable)} -m probds"
EVENTS = f"""
    select (timestamp '2024-05-17' + to_milliseconds(7 * i))::varchar as time,
        'user' || hash(i) % {2 * MILLION} as visitor,
        (hash(i) % {2 * MILLION})::bigint as account,
        '/articles/' || hash(-i) % 100000 as page,
        (200 + hash(i + 1) % 3 * 100)::int as status,
        (hash(i + 2) % 50000)::int as bytes
    from range({10 * MILLION}) rows(i)
"""
COLUMNS = {"visitor": "2M texts", "account": "2M integers", "page": "100k texts"}
FORMATS = {"csv": "CSV", "json": "JSON Lines", "parquet": "Parquet"}
# A process inherits its parent's peak size, so a small one has to start the command.
LAUNCH = (
    "import os, sys; pid = os.spawnlp(os.P_NOWAIT, 'sh', 'sh', '-c', sys.argv[1]); "
    "_, status, usage = os.wait4(pid, 0); print(usage.ru_maxrss); sys.exit(bool(status))"
)


def run(command: str, output: Path) -> tuple[float, float]:
    """Return the seconds that a pipeline took, and the MB of its largest process."""
    launch = [sys.executable, "-S", "-c", LAUNCH, f"{command} > {shlex.quote(str(output))}"]
    start = time.perf_counter()
    peak = subprocess.check_output(launch, env={**os.environ, "LC_ALL": "C"})
    return time.perf_counter() - start, int(peak) / 1024


def write_lines(path: Path) -> None:
    """Ten million URLs of about 50 bytes, of which some eight million are distinct."""
    ids = np.random.default_rng(0).integers(0, 20 * MILLION, 10 * MILLION)
    with path.open("w") as lines:
        for part in np.split(ids, 100):
            lines.writelines(
                f"https://example.org/articles/{i}/index.html\n" for i in part.tolist()
            )


def lacks_only_a_few(ours: Path, exact: Path) -> bool:
    """Whether `ours` is `exact` less a few lines, which is all that a Bloom filter may lose."""
    lost = 0
    with ours.open("rb") as kept, exact.open("rb") as wanted:
        upcoming = next(kept, None)
        for line in wanted:
            if line == upcoming:
                upcoming = next(kept, None)
            else:
                lost += 1
    return upcoming is None and lost <= 20


def counts_agree(ours: Path, exact: Path) -> bool:
    return abs(int(ours.read_text()) / int(exact.read_text()) - 1) < 0.03


def compare(
    directory: Path, ours: str, peer: str, is_right: Callable[[Path, Path], bool], rounds: int
) -> tuple[str, str, str, str]:
    """Return each side's time and memory, and the medians of the rounds' ratios of both."""
    outputs = directory / "ours", directory / "theirs"
    turns = np.array([(run(ours, outputs[0]), run(peer, outputs[1])) for _ in range(rounds)])
    if not is_right(*outputs):
        raise AssertionError(f"{ours} and {peer} disagree")
    own, theirs = (f"{seconds:.2f} s, {size:,.0f} MB" for seconds, size in np.median(turns, axis=0))
    faster, smaller = (f"{median(ratios):.3g}" for ratios in (turns[:, 1] / turns[:, 0]).T)
    return own, theirs, faster, smaller


def lines_against_pipelines(directory: Path) -> None:
    print_header("Command", "probds", "Peer", "Its time and memory", "Faster", "Smaller", "Bars")
    write_lines(lines := directory / "lines")
    source = f"< {shlex.quote(str(lines))}"
    for command, peer, rest, is_right, bar in [
        ("count", "sort -u", " | wc -l", counts_agree, 10),
        ("dedupe", "awk '!s[$0]++'", "", lacks_only_a_few, 3),
    ]:
        commands = f"{PROBDS} {command} {source}", f"{peer} {source}{rest}"
        own, *others = compare(directory, *commands, is_right, rounds=3)
        shown = f"`{peer}{rest}`".replace("|", "\\|")
        print_row(f"`probds {command}`", own, shown, *others, f"{bar}, 10")
    lines.unlink()


def columns_against_duckdb(directory: Path) -> None:
    print_header(
        "`count --column`", "Distinct", "probds", "DuckDB", "Faster", "Smaller", "Bar, goal"
    )
    for suffix, format_name in FORMATS.items():
        path = directory / f"events.{suffix}"
        with duckdb.connect() as database:
            database.execute("set enable_progress_bar = false")
            database.execute(f"copy ({EVENTS}) to '{path}'")
        for column, distinct in COLUMNS.items():
            query = f"select count(distinct {column}) from '{path}'"
            exact = (
                "import duckdb; d = duckdb.connect(); d.execute('set enable_progress_bar = false');"
                f"print(d.execute({query!r}).fetchall()[0][0])"
            )
            ours = f"{PROBDS} count {shlex.quote(str(path))} --column {column}"
            peer = shlex.join([sys.executable, "-c", exact])
            print_row(
                format_name, distinct, *compare(directory, ours, peer, counts_agree, 7), "0.8, 1.5"
            )
        path.unlink()


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        columns_against_duckdb(Path(directory))
        lines_against_pipelines(Path(directory))
